"""Running anyone's encoder so that a row's memory does not depend on its padding."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops, tree

from keras_attention._core.graphs import Call, is_graph, layer_paths, origin, replay
from keras_attention._core.mask_recovery import RecoveredMask, WithMask, find_trail, mixes_steps
from keras_attention._core.resizing import RECURRENT, Resizing, resizing_of
from keras_attention._core.sublayers import deserialize_parts, serializable
from keras_attention._core.tensors import Nest, Packing, Tensor, at_least, count_real
from keras_attention.errors import PaddingWarning
from keras_attention.layers._sequence_layer import SequenceLayer

_BELOW_ALL = -6e4  # which float16 still holds


def run_masked(
    layer: keras.Layer, inputs: list[Tensor], mask: Tensor | None
) -> tuple[list[Tensor], list[Tensor | None]]:
    """`layer` on symbolic inputs, the first with `mask`: its flat outputs, and the mask of each.

    Each layer of a functional or `Sequential` model gets its mask. One that takes none gets zeros
    in the place of the padding, as it would at the end of a row that came alone.
    """
    if isinstance(layer, SequenceLayer):
        outputs = tree.flatten(layer(*inputs, **_mask_argument(layer, mask)))
        return outputs, [mask, *[None] * (len(outputs) - 1)]
    given = inputs if mask is None else [*inputs, mask]
    # A graph of a fixed length runs on that length only.
    fixed = layer.inputs[0].shape[1] if is_graph(layer) and len(inputs) == 1 else None
    arguments = [keras.Input((x.shape[1] or fixed, *x.shape[2:]), dtype=x.dtype) for x in given]
    inner = arguments[: len(inputs)]
    if mask is not None:
        inner[0] = WithMask()(inner[0], mask=arguments[-1])
    with warnings.catch_warnings():  # each of the masks that Keras says it drops is put back
        warnings.filterwarnings("ignore", ".*does not support masking")
        if isinstance(layer, keras.Sequential) and not layer.built:
            with warnings.catch_warnings(action="ignore", category=PaddingWarning):
                layer.build(inner[0].shape)  # its own graph is never run
        if _can_be_replayed(layer, inner):
            outputs = replay(layer, inner, _run_call)
        else:
            argument = tree.pack_sequence_as(layer.input, inner) if inner[1:] else inner[0]
            outputs = tree.flatten(_run_call(Call(layer, (argument,), {}, [], 0)))
        masks = list(map(_mask_of, outputs))
    # A model must not return its own input, so an unchanged mask stays outside.
    made = [x for x in masks if x is not None and x is not arguments[-1]]
    model = keras.Model(arguments, [*outputs, *made], name=layer.name)
    model.supports_masking, model.wrapped = True, layer
    results = dict(zip(map(id, [*outputs, *made]), tree.flatten(model(given)), strict=True))
    results[id(arguments[-1])] = given[-1]
    return [results[id(x)] for x in outputs], [results.get(id(x)) for x in masks]


def unwrapped(layer: keras.Layer) -> keras.Layer:
    """The part that `run_masked` made `layer` for, or else `layer`."""
    return getattr(layer, "wrapped", layer) if is_graph(layer) else layer


def _can_be_replayed(layer: keras.Layer, inputs: list[Tensor]) -> bool:
    if not is_graph(layer) or len(layer.inputs) != len(inputs):
        return False
    pairs = zip(layer.inputs, inputs, strict=True)
    return all(own.shape[1] in (None, given.shape[1]) for own, given in pairs)


def _mask_argument(layer: keras.Layer, mask: Tensor | None) -> dict[str, Tensor]:
    names = [x for x in ("mask", "padding_mask") if x in inspect.signature(layer.call).parameters]
    return {} if mask is None else dict.fromkeys(names[:1], mask)


def _mask_of(sequence: Tensor) -> Tensor | None:
    trail = find_trail(sequence)
    return None if trail is None or trail.mask is None else trail.recover()


def _masked(sequence: Tensor) -> Tensor:
    mask = _mask_of(sequence)
    is_attached = mask is None or mask is origin(sequence)[1]
    return sequence if is_attached else WithMask()(sequence, mask=mask)


def _run_call(call: Call) -> Nest:
    layer = call.operation
    if not isinstance(layer, keras.Layer):
        return layer(*call.args, **call.kwargs)
    _, args, kwargs, *_ = call = call.with_tensors(_masked)
    inputs, *others = call.tensors
    mask = origin(inputs)[1]
    if isinstance(layer, (*RECURRENT, keras.layers.TimeDistributed)):
        return _run_recurrent(call)
    if others or layer.supports_masking or not args or args[0] is not inputs:
        return layer(*args, **kwargs)
    if _can_be_replayed(layer, [inputs]) or (
        isinstance(layer, keras.Sequential) and not layer.built
    ):
        pairs = zip(*run_masked(layer, [inputs], mask), strict=True)
        outputs = [x if own is None else WithMask()(x, mask=own) for x, own in pairs]
        return outputs if outputs[1:] else outputs[0]
    if mask is None or len(mask.shape) != 2:
        return layer(*args, **kwargs)
    plain = keras.Input(inputs.shape[1:], dtype=inputs.dtype)
    trial = layer(plain, **kwargs)
    made = None if tree.is_nested(trial) else origin(trial)[0]
    resizing = made and resizing_of(made, plain)
    if resizing is None or resizing.flipped:
        if told := _mask_argument(layer, mask):
            return layer(*args, **kwargs | told)
        filling = _BELOW_ALL if isinstance(layer, keras.layers.GlobalMaxPooling1D) else 0
        flags = (
            ops.expand_dims(mask, tuple(range(2, len(inputs.shape)))) if inputs.shape[2:] else mask
        )
        return layer(ops.where(flags, inputs, filling), **kwargs)
    shielded = Shielded(layer, resizing, kwargs, name=layer.name)
    outputs, mask = shielded(inputs, mask=mask)
    return WithMask()(outputs, mask=mask)


def _run_recurrent(call: Call) -> Nest:
    """Its mask is an edge of the graph, both in and out, and so a clone of the model keeps it."""
    outputs = tree.map_structure(_masked, call.run())
    for part in layer_paths(call.operation):
        if part is call.operation or isinstance(part, RECURRENT):
            part.supports_masking = True  # or Keras warns, at every call, that the mask is lost
    return outputs


@serializable
class Shielded(keras.Layer):
    """Gives a layer each row's real steps first, and then zeros. Returns its outputs and mask."""

    def __init__(
        self, layer: keras.Layer, resizing: Sequence[Any], options: dict[str, Any], **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.layer, self._resizing, self._options = layer, tuple(resizing), dict(options)
        self.built = True
        inside = list(layer_paths(layer))[1:]
        self._with_mask = WithMask() if inside else None
        readers = [x.name for x in inside if mixes_steps(x)]
        if readers[1:] and not _mask_argument(layer, True):
            warnings.warn(
                f"The encoder's layer {layer.name!r} takes no `mask`, so the padding is hidden "
                f"from its inputs only, and {readers[-1]!r} inside it can read it. Give its `call` "
                "a `mask` argument, or make it a functional or `Sequential` model.",
                PaddingWarning,
                stacklevel=2,
            )

    def call(self, inputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        resizing, packing = Resizing(*self._resizing), Packing(mask)
        steps, lengths = ops.shape(inputs)[1], ops.expand_dims(count_real(mask), 1)
        # Where "same" padding puts its zeros, and how it pools the last steps, depends on the
        # length. So every row is followed by some zeros, up to a whole number of strides.
        margin = max(getattr(self.layer, "pool_size", (0,))[0], -resizing.offset)
        extra = margin + -(steps + margin) % resizing.down
        packed = packing.pack(inputs)
        if margin or resizing.down > 1:
            packed = ops.pad(packed, [(0, 0), (0, extra), *[(0, 0)] * (len(inputs.shape) - 2)])
        real = ops.arange(steps + extra, dtype="int32") < lengths
        if self._with_mask is not None:
            packed = self._with_mask(packed, mask=real)
        outputs = self.layer(packed, **self._options | _mask_argument(self.layer, real))
        if resizing == Resizing():
            return packing.unpack(outputs[:, :steps]), ops.copy(mask)
        steps = at_least(resizing.length(steps), 1)
        lengths = ops.where(lengths > 0, ops.maximum(resizing.length(lengths), 1), 0)
        return outputs[:, :steps], ops.arange(steps, dtype="int32") < lengths

    def compute_output_spec(self, inputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.layer.compute_output_spec(inputs, **self._options)
        return outputs, keras.KerasTensor(outputs.shape[:2], "bool")

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        own = {"resizing": list(self._resizing), "options": dict(self._options)}
        return {
            **super().get_config(),
            **own,
            "layer": keras.saving.serialize_keras_object(self.layer),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Shielded":
        return cls(**deserialize_parts(config, "layer"))


def run_as_in_format_1(
    embedding: keras.Layer | None, encoder: keras.Layer, source: Tensor, inputs: Tensor
) -> tuple[list[Tensor], list[Any]]:
    """How stored models of format 1 were trained: only the encoder as a whole gets a mask."""
    if len(source.shape) == 2:
        mask = ops.not_equal(source, 0)
        return [encoder(inputs, **_mask_argument(encoder, mask))], [mask]
    memory, marked = encoder(inputs), inputs
    for part, read in ((embedding, source), (encoder, inputs)):
        if isinstance(part, keras.Sequential) and isinstance(part.layers[0], keras.layers.Masking):
            marked = part.layers[0](read)
    return [memory], [RecoveredMask()(marked, memory)]
