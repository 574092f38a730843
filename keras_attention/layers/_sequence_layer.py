"""What all layers that read padded sequences share: they find their masks, and are versioned."""

import inspect
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras
from keras import tree

from keras_attention._backend import runtime
from keras_attention._core import checks
from keras_attention._core.base_layers import (
    BaseLayer,
)
from keras_attention._core.graphs import is_graph, is_symbolic, layer_paths, origin
from keras_attention._core.mask_recovery import find_trail
from keras_attention._core.resizing import RECURRENT
from keras_attention._core.subclassing import is_ours
from keras_attention._core.tensors import Nest, Tensor
from keras_attention._storage import formats
from keras_attention.errors import InputError, PaddingWarning


class SequenceLayer(BaseLayer):
    """A layer that, in a functional or `Sequential` model, finds a mask that was dropped upstream.

    Args:
        format_version: That of the file from which it is loaded. A layer of version 1 looks for no
            mask, as its weights were trained on the padding.
    """

    _MASKS: ClassVar[tuple[tuple[str, str], ...]] = (("inputs", "mask"),)
    """The arguments of `call` that are sequences, the memory last, each with that of its mask."""

    def __init__(self, format_version: int = formats.VERSION, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        formats.require_readable(f"The layer {self.name!r}", format_version)
        self._format_version = format_version
        self._jit_choice: bool | None = None
        self._has_run = False

    @property
    def supports_jit(self) -> bool:
        """False on TensorFlow with a GPU, where XLA would compile again for every length."""
        chosen = self._jit_choice
        return not runtime.compiles_each_length() if chosen is None else chosen

    @supports_jit.setter
    def supports_jit(self, value: bool) -> None:
        self._jit_choice = value
        for layer in layer_paths(self):
            if layer is not self and isinstance(layer, SequenceLayer):
                layer.supports_jit = value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        symbolic = any(map(is_symbolic, tree.flatten((args, kwargs))))
        if symbolic or not self._has_run:
            names = list(inspect.signature(type(self).call).parameters)[1:]
            given = dict(zip(names, args, strict=False)) | kwargs
            unmasked = {
                mask: given[name]
                for name, mask in self._MASKS
                if name in given and mask in names[len(args) :] and given.get(mask) is None
            }
            if symbolic:
                kwargs |= self._recover_masks(unmasked)
            else:
                self._has_run = True
                self._warn_in_subclassed_model(unmasked)
        return super().__call__(*args, **kwargs)

    def _recover_masks(self, unmasked: dict[str, Nest]) -> dict[str, Nest]:
        sequences = {id(x): x for x in tree.flatten(unmasked) if is_symbolic(x)}
        found = {
            key: x for key in sequences if (x := self._recover_mask(sequences[key])) is not None
        }
        return {
            name: tree.map_structure(lambda x: found.get(id(x), origin(x)[1]), nest)
            for name, nest in unmasked.items()
            if found.keys() & set(map(id, tree.flatten(nest)))
        }

    def _recover_mask(self, sequence: Tensor) -> Tensor | None:
        trail = find_trail(sequence)
        is_attached = trail and trail.mask is not None and trail.mask is origin(sequence)[1]
        # After steps, it may be the very mask that a backward RNN passed on without reversing it.
        if trail is None or (is_attached and not trail.steps):
            return None
        if self._format_version == 1:
            if trail.mask is not None:
                _warn(
                    f"The layer {self.name!r} was saved by a release in which it got no mask here. "
                    "It keeps its results, and so reads the padding. To leave that out, build the "
                    "model again and give it these weights with `load_weights`."
                )
            return None
        mask = trail.recover_grid() if len(sequence.shape) == 4 else trail.recover()
        if mask is not None and (readers := trail.readers_of_padding()):
            _warn(
                f"The layer {self.name!r} leaves the padding out, but {_listed(readers)} read it "
                "earlier, so a result depends on how its input was padded. Pass a recurrent or "
                "attention layer its `mask`, or use `layers.RecurrentEncoder`. `models.Seq2Seq` "
                "hides the padding from every layer of its encoder."
            )
        return mask

    def _warn_in_subclassed_model(self, unmasked: dict[str, Any]) -> None:
        """There is no graph to follow, so this looks at the layers that are running."""
        name = self._MASKS[-1][1]
        if name not in unmasked or origin(tree.flatten(unmasked[name])[0])[1] is not None:
            return
        running = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
        owners = [x for x in running if isinstance(x, keras.Layer)]
        owners = [x for x in owners if not isinstance(x, SequenceLayer)]
        if not owners or is_graph(owners[0]) or is_ours(type(owners[0])):
            return
        layers = layer_paths(owners[-1])
        masking = [x.name for x in layers if _makes_mask(x)]
        wrappers = (*RECURRENT, keras.layers.TimeDistributed)
        dropping = [x.name for x in layers if isinstance(x, wrappers) and not x.supports_masking]
        if masking and dropping:
            _warn(
                f"Inside {owners[0].name!r}, `{type(self).__name__}` gets no `{name}`, so it reads "
                f"the padding: {dropping[0]!r} drops the mask of {masking[0]!r}. A dropped mask "
                "is found again only in a functional or `Sequential` model. Pass it yourself, as "
                "`keras.ops.not_equal(ids, 0)`."
            )

    def _check_sequences(self, first: Tensor, memory: Nest, first_mask: Nest, mask: Nest) -> None:
        """For a layer that reads a memory, or a list of them."""
        (name, mask_name), memories = self._MASKS[0], tree.flatten(memory)
        masks = [None] * len(memories) if mask is None else tree.flatten(mask)
        if len(masks) != len(memories):
            raise InputError(
                f"`memory_mask` must have a mask, or None, for each of the {len(memories)} "
                f"memories. Received: {len(masks)}"
            )
        for read, flags in zip(memories, masks, strict=True):
            checks.same_batch(**{name: first, "memory": read})
            checks.mask_fits("memory_mask", flags, read)
        checks.mask_fits(mask_name, first_mask, first)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "format_version": self._format_version}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config({"format_version": 1, **config})


def arguments_of(layer: keras.Layer, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those of a call of `layer` by name, with their defaults."""
    bound = inspect.signature(type(layer).call).bind(layer, *args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _makes_mask(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.Masking) or getattr(layer, "mask_zero", False)


def _listed(names: list[str]) -> str:
    return " and ".join(map(repr, names))


def _warn(message: str) -> None:
    warnings.warn(message, PaddingWarning, stacklevel=2)
