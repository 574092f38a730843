"""Running anyone's encoder so that a row's memory does not depend on its padding."""

import inspect
import warnings
from typing import Any

import keras
from keras import ops, tree

from keras_attention._graphs import Call, is_graph, layer_paths, origin, replay
from keras_attention._mask_recovery import RecoveredMask, WithMask, find_trail, mixes_steps
from keras_attention._resizing import RECURRENT, Resizing, resizing_of
from keras_attention._tensors import Nest, Packing, Tensor, at_least, count_real
from keras_attention.errors import PaddingWarning
from keras_attention.layers._sequence_layer import SequenceLayer


def run_masked(
    layer: keras.Layer, inputs: Tensor, mask: Tensor | None
) -> tuple[Nest, Tensor | None]:
    """`layer` on a symbolic sequence, and the mask of its first output.

    Each layer of a functional or `Sequential` model gets its mask. One that takes none gets zeros
    in the place of the padding, as it would at the end of a row that came alone.
    """
    if isinstance(layer, SequenceLayer):
        return layer(inputs, **_mask_argument(layer, mask)), mask
    plain = keras.Input(inputs.shape[1:], dtype=inputs.dtype)
    if mask is None:
        arguments, given, masked = plain, inputs, plain
    else:
        flags = keras.Input(mask.shape[1:], dtype="bool")
        arguments, given, masked = [plain, flags], [inputs, mask], WithMask()(plain, mask=flags)
    if isinstance(layer, keras.Sequential) and not layer.built:
        with warnings.catch_warnings():  # of masks that are dropped in its own graph only
            warnings.filterwarnings("ignore", ".*(mask|padding)")
            layer.build(plain.shape)
    if _can_be_replayed(layer):
        flat = replay(layer, [masked], _run_call)
        outputs = flat[0] if len(flat) == 1 else flat
    else:
        outputs = _run_call(Call(layer, (masked,), {}, [], 0))
    first = tree.flatten(outputs)[0]
    found = _mask_of(first)
    model = keras.Model(arguments, [outputs] + [found] * (found is not None), name=layer.name)
    model.supports_masking, model.wrapped = True, layer
    outputs, *masks = _as_list(model(given), found is None and not tree.is_nested(outputs))
    return outputs, masks[0] if masks else None


def unwrapped(layer: keras.Layer) -> keras.Layer:
    """The part that `run_masked` made `layer` for, or else `layer`."""
    return getattr(layer, "wrapped", layer) if is_graph(layer) else layer


def _as_list(results: Nest, is_single: bool) -> list[Nest]:
    """Keras unwraps a list of one output."""
    return [tree.flatten(results)[0]] if is_single else list(results)


def _can_be_replayed(layer: keras.Layer) -> bool:
    return is_graph(layer) and len(layer.inputs) == 1 and layer.inputs[0].shape[1] is None


def _mask_argument(layer: keras.Layer, mask: Tensor | None) -> dict[str, Tensor]:
    takes_mask = "mask" in inspect.signature(layer.call).parameters
    return {"mask": mask} if takes_mask and mask is not None else {}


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
    if isinstance(layer, (*RECURRENT, keras.layers.TimeDistributed)):
        for part in layer_paths(layer):
            if part is layer or isinstance(part, RECURRENT):
                part.supports_masking = True  # or Keras warns, at every call, that the mask is lost
    _, args, kwargs, *_ = call = call.with_tensors(_masked)
    inputs, *others = call.tensors
    mask = origin(inputs)[1]
    if others or layer.supports_masking or not args or args[0] is not inputs:
        return layer(*args, **kwargs)
    if _can_be_replayed(layer) or (isinstance(layer, keras.Sequential) and not layer.built):
        outputs, mask = run_masked(layer, inputs, mask)
        return (
            outputs if mask is None or tree.is_nested(outputs) else WithMask()(outputs, mask=mask)
        )
    if mask is None or len(mask.shape) != 2:
        return layer(*args, **kwargs)
    plain = keras.Input(inputs.shape[1:], dtype=inputs.dtype)
    trial = layer(plain, **kwargs)
    made = None if tree.is_nested(trial) else origin(trial)[0]
    resizing = made and resizing_of(made, plain)
    if resizing is None or resizing.flipped:
        return layer(*args, **kwargs)
    outputs, mask = Shielded(layer, resizing, kwargs)(inputs, mask=mask)
    return WithMask()(outputs, mask=mask)


class Shielded(keras.Layer):
    """Gives a layer each row's real steps first, and then zeros. Returns its outputs and mask."""

    def __init__(self, layer: keras.Layer, resizing: Resizing, options: dict[str, Any]) -> None:
        super().__init__(autocast=False, name=layer.name)
        self.layer, self._resizing, self._options = layer, tuple(resizing), options
        inside = list(layer_paths(layer))[1:]
        self._with_mask = WithMask() if inside else None
        readers = [x.name for x in inside if mixes_steps(x)]
        if readers[1:] and "mask" not in inspect.signature(layer.call).parameters:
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


def run_as_in_format_1(
    embedding: keras.Layer | None, encoder: keras.Layer, source: Tensor, inputs: Tensor
) -> tuple[Nest, Tensor]:
    """How stored models of format 1 were trained: only the encoder as a whole gets a mask."""
    if len(source.shape) == 2:
        mask = ops.not_equal(source, 0)
        return encoder(inputs, **_mask_argument(encoder, mask)), mask
    memory, marked = encoder(inputs), inputs
    for part, read in ((embedding, source), (encoder, inputs)):
        if isinstance(part, keras.Sequential) and isinstance(part.layers[0], keras.layers.Masking):
            marked = part.layers[0](read)
    return memory, RecoveredMask()(marked, memory)
