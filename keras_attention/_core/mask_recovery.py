"""Finding the mask of a symbolic sequence again, after a layer or an operation has dropped it.

Keras's recurrent layers, convolutions, nested models and `keras.ops` all drop masks. What is found
here is an ordinary tensor of the graph, so it is saved and exported with the model.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops, tree

from keras_attention._core.graphs import Call, is_graph, is_symbolic, origin, replay
from keras_attention._core.resizing import RECURRENT, Resizing, resizing_of
from keras_attention._core.sublayers import serializable
from keras_attention._core.tensors import Tensor, boolean_mask, with_a_step

_MASK_ARGUMENTS = ("mask", "inputs_mask", "query_mask")
_MERGES = frozenset(
    {"Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Average", "Maximum", "Minimum"}
    | {"Concatenate", "Where"}
)
"""Layers and operations, by name, whose output has the steps of any of their inputs."""
_CONVOLUTIONS = (keras.layers.Conv1D, keras.layers.SeparableConv1D, keras.layers.DepthwiseConv1D)
_SELF_ATTENTIONS = (keras.layers.MultiHeadAttention, keras.layers.Attention)


@serializable
class RecoveredMask(keras.Layer):
    """The mask of `sequence`, from that of an `earlier` tensor and the resizings between them.

    Where neither has a mask when the model runs, every step is real.
    """

    def __init__(self, resizings: Sequence[Sequence[Any]] = (), **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.resizings = tuple(tuple(resizing) for resizing in resizings)

    def call(
        self,
        earlier: Tensor,
        sequence: Tensor,
        earlier_mask: Tensor | None = None,
        sequence_mask: Tensor | None = None,
    ) -> Tensor:
        resizings = [Resizing(*resizing) for resizing in self.resizings]
        # Some versions of Keras pass a mask on without reversing it.
        if sequence_mask is not None and not any(resizing.flipped for resizing in resizings):
            return _by_step(sequence_mask)
        if earlier_mask is None:
            return boolean_mask(sequence, None)
        mask = with_a_step(_by_step(earlier_mask))
        for resizing in resizings:
            mask = resizing.apply(mask)
        # This changes nothing, unless a layer's length could not be foreseen.
        steps = ops.shape(sequence)[1]
        index = ops.arange(steps, dtype="int32")
        scale = ops.cast(ops.shape(mask)[1], "float32") / ops.cast(steps, "float32")
        return ops.take(mask, ops.cast(ops.cast(index, "float32") * scale, "int32"), axis=1)

    def compute_output_spec(self, earlier: Tensor, sequence: Tensor, **masks: Tensor) -> Tensor:
        return keras.KerasTensor(sequence.shape[:2], "bool")

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "resizings": [list(x) for x in self.resizings]}


# What `clone_model` made of a `Seq2Seq` was saved in format 1 with this layer under another name.
keras.saving.get_custom_objects()["keras_attention>MemoryMask"] = RecoveredMask


def _by_step(mask: Tensor) -> Tensor:
    """A step of a nested sequence is real if any of its parts is."""
    mask = ops.cast(mask, "bool")
    return ops.any(mask, axis=tuple(range(2, len(mask.shape)))) if len(mask.shape) > 2 else mask


@dataclasses.dataclass(frozen=True)
class Trail:
    """The way from `sequence` back to a `mask`, or to a model's input that may arrive with one.

    Attributes:
        steps: The calls in between, last first, each with the argument that was followed.
        inside: The calls of the nested models that hold `start`, outermost first.
    """

    sequence: Tensor
    start: Tensor
    mask: Tensor | None = None
    steps: tuple[tuple[Call, Tensor], ...] = ()
    inside: tuple[Call, ...] = ()

    def readers_of_padding(self) -> list[str]:
        """The names of the layers on the way that mixed the padding into real steps."""
        if self.mask is None:
            return []
        names, arrives = [], True
        for call, _ in reversed(self.steps):
            layer = call.operation
            arrives |= any(key.endswith("mask") and x is not None for key, x in call.kwargs.items())
            if mixes_steps(layer) and (isinstance(layer, _CONVOLUTIONS) or not arrives):
                names.append(layer.name)
            arrives &= _passes_masks(layer)
        return names

    def recover(self) -> Tensor | None:
        """The mask of `sequence`. None if its steps are not those that the mask describes."""
        resizings = []
        for call, read in reversed(self.steps):
            resizing = Resizing() if _merges(call) else resizing_of(call, read)
            if resizing is None:
                return None
            resizings.append(resizing)
        resizings = [resizing for resizing in resizings if resizing != Resizing()]
        if self.mask is None:
            return RecoveredMask(resizings)(self.start, self.sequence)
        mask = self._outer_mask()
        foreseen = all(_is_keras_own(call.operation) for call, _ in self.steps)
        if foreseen and not resizings and len(mask.shape) == 2:
            return mask
        return RecoveredMask(resizings)(mask, self.sequence, earlier_mask=mask)

    def recover_grid(self) -> Tensor | None:
        """`recover`, for `(batch, rows, columns, width)`. A mask that does not fit marks rows."""
        if self.mask is None:
            return None
        if self.mask.shape[1:] == self.sequence.shape[1:-1]:
            return self._outer_mask()
        if (rows := self.recover()) is None:
            return None
        return ops.logical_and(
            ops.expand_dims(rows, -1), ops.ones_like(self.sequence[..., 0], "bool")
        )

    def _outer_mask(self) -> Tensor:
        return functools.reduce(lambda x, call: _outside(call, x), reversed(self.inside), self.mask)


def find_trail(sequence: Tensor) -> Trail | None:
    """The way to the nearest mask that belongs to `sequence`, preferring first arguments."""
    waiting, seen, to_an_input = [Trail(sequence, sequence)], set(), None
    while waiting:
        trail = waiting.pop()
        place = (id(trail.start), *(id(call.outputs[0]) for call in trail.inside))
        if len(trail.start.shape) < 3 or place in seen:
            continue
        seen.add(place)
        call, mask = origin(trail.start)
        if call and _joins_steps(call):
            if (mask := _joined_mask(call)) is None:
                continue
        elif call and getattr(call.operation, "go_backwards", False):
            mask = None
        if mask is not None:
            return dataclasses.replace(trail, mask=mask)
        if call is None and not trail.inside:
            dropped = not all(_passes_masks(step.operation) for step, _ in trail.steps)
            if dropped and "float" in trail.start.dtype:
                to_an_input = to_an_input or trail
            continue
        further = list(_further_back(trail, call))
        if further and further[0].mask is not None:
            return further[0]
        waiting.extend(reversed(further))
    return to_an_input


def _further_back(trail: Trail, call: Call | None) -> Iterator[Trail]:
    if call is None:  # an input of a nested model
        *inside, outer = trail.inside
        for inner, given in _inputs_of(outer):
            if inner is trail.start:
                mask = outer.kwargs.get("mask")
                mask = mask if is_symbolic(mask) else None
                yield dataclasses.replace(trail, start=given, mask=mask, inside=tuple(inside))
    elif is_graph(call.operation):
        start = call.operation.outputs[call.position]
        yield dataclasses.replace(trail, start=start, inside=(*trail.inside, call))
    elif _merges(call):
        output = call.outputs[0]
        for x in call.tensors:
            if len(x.shape) == len(output.shape) and (x.shape[1] != 1 or output.shape[1] == 1):
                yield dataclasses.replace(trail, start=x, steps=(*trail.steps, (call, x)))
    elif call.tensors and not _ends_masks(call):
        read = _first_tensor(call)
        steps = (*trail.steps, (call, read))
        yield dataclasses.replace(trail, start=read, mask=_given_mask(call), steps=steps)


def _first_tensor(call: Call) -> Tensor:
    """Flattening would sort the keywords by name."""
    values = (*call.args, *call.kwargs.values())
    return next(x for value in values for x in tree.flatten(value) if is_symbolic(x))


def _given_mask(call: Call) -> Tensor | None:
    masks = (tree.flatten(call.kwargs.get(name))[0] for name in _MASK_ARGUMENTS)
    return next(filter(is_symbolic, masks), None)


def _inputs_of(call: Call) -> list[tuple[Tensor, Tensor]]:
    """Each input of a nested model, with what was passed for it."""
    model, given = call.operation, call.args[0] if call.args else call.kwargs["inputs"]
    if isinstance(given, dict) and not isinstance(getattr(model, "input", None), dict):
        given = [given[x.name] for x in model.inputs]
    return list(zip(model.inputs, tree.flatten(given), strict=False))


def _outside(call: Call, mask: Tensor) -> Tensor:
    """A mask from the graph of a nested model, computed again in the graph around it."""
    needed = set(map(id, keras.utils.get_source_inputs(mask)))
    inner, given = zip(*(pair for pair in _inputs_of(call) if id(pair[0]) in needed), strict=True)
    if mask is inner[0]:
        return given[0]
    return replay(keras.Model(list(inner), mask), list(given), Call.run)[0]


def _merges(call: Call) -> bool:
    return type(call.operation).__name__ in _MERGES and _is_keras_own(call.operation)


def _joins_steps(call: Call) -> bool:
    joins = _merges(call) and type(call.operation).__name__ == "Concatenate"
    return joins and call.operation.axis % len(call.outputs[0].shape) == 1


def _joined_mask(call: Call) -> Tensor | None:
    trails = list(map(find_trail, call.tensors))
    if all(trail is None or trail.mask is None for trail in trails):
        return None
    masks = [trail and trail.recover() for trail in trails]
    pairs = zip(call.tensors, masks, strict=True)
    return ops.concatenate([RecoveredMask()(x, x) if m is None else m for x, m in pairs], axis=1)


def _is_keras_own(operation: Any) -> bool:
    is_lambda = isinstance(operation, keras.layers.Lambda)
    return type(operation).__module__.partition(".")[0] == "keras" and not is_lambda


def _passes_masks(operation: Any) -> bool:
    return getattr(operation, "supports_masking", False)


def _ends_masks(call: Call) -> bool:
    """Whether a layer that knows of masks says that its output has none."""
    if not _passes_masks(call.operation) or not call.args or not is_symbolic(call.args[0]):
        return False
    trial = keras.KerasTensor(call.args[0].shape[:-1], "bool")
    return call.operation.compute_mask(call.args[0], trial) is None


def mixes_steps(layer: Any) -> bool:
    """Whether a real step of its output can depend on the padding of its input."""
    if isinstance(layer, _CONVOLUTIONS):
        return layer.kernel_size[0] > 1 and layer.padding != "valid"
    return isinstance(layer, (*RECURRENT, *_SELF_ATTENTIONS))


@serializable
class WithMask(keras.Layer):
    """Attaches `mask` to `inputs`, for the layers, losses and metrics that follow."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True

    def call(self, inputs: Tensor, mask: Tensor) -> Tensor:
        return ops.copy(inputs)  # a tensor that has a mask already would keep it

    def compute_output_spec(self, inputs: Tensor, mask: Tensor) -> Tensor:
        return keras.KerasTensor(inputs.shape, inputs.dtype)
