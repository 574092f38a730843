"""What all layers that read padded sequences share: they find their masks, and are versioned."""

import inspect
import traceback
import warnings
from typing import Any, ClassVar, Self

import keras

from keras_attention import _formats
from keras_attention._backend import runtime
from keras_attention._graphs import is_graph, is_symbolic, layer_paths, origin
from keras_attention._mask_recovery import find_trail
from keras_attention._resizing import RECURRENT
from keras_attention._tensors import Tensor, from_parts
from keras_attention.errors import PaddingWarning


class SequenceLayer(keras.Layer):
    """A layer that, in a functional or `Sequential` model, finds a mask that was dropped upstream.

    Args:
        format_version: That of the file from which it is loaded. A layer of version 1 looks for no
            mask, as its weights were trained on the padding.
    """

    _MASKS: ClassVar[tuple[tuple[str, str], ...]] = (("inputs", "mask"),)
    """The arguments of `call` that are sequences, the memory last, each with that of its mask."""
    _PARTS: ClassVar[tuple[str, ...]] = ()
    """The entries of the config that are layers."""

    def __init__(self, format_version: int = _formats.VERSION, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        _formats.require_readable(f"The layer {self.name!r}", format_version)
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
            if isinstance(layer, SequenceLayer):
                layer._jit_choice = value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        symbolic = any(map(is_symbolic, (*args, *kwargs.values())))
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

    def _recover_masks(self, unmasked: dict[str, Any]) -> dict[str, Tensor]:
        sequences = {id(x): x for x in unmasked.values() if is_symbolic(x)}
        masks = {key: self._recover_mask(x) for key, x in sequences.items()}
        return {name: masks[id(x)] for name, x in unmasked.items() if masks.get(id(x)) is not None}

    def _recover_mask(self, sequence: Tensor) -> Tensor | None:
        trail = find_trail(sequence)
        if trail is None or (trail.mask is not None and trail.mask is origin(sequence)[1]):
            return None
        if self._format_version == 1:
            if trail.mask is not None:
                _warn(
                    f"The layer {self.name!r} was saved by a release in which it got no mask here. "
                    "It keeps its results, and so reads the padding. To leave that out, build the "
                    "model again and give it these weights with `load_weights`."
                )
            return None
        mask = trail.recover()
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
        if name not in unmasked or origin(unmasked[name])[1] is not None:
            return
        running = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
        owners = [x for x in running if isinstance(x, keras.Layer)]
        owners = [x for x in owners if not isinstance(x, SequenceLayer)]
        if not owners or is_graph(owners[0]) or type(owners[0]).__module__.startswith(_PACKAGE):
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

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "format_version": self._format_version}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return from_parts(cls, {"format_version": 1, **config}, *cls._PARTS)


_PACKAGE = f"{__name__.partition('.')[0]}."


def _makes_mask(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.Masking) or getattr(layer, "mask_zero", False)


def _listed(names: list[str]) -> str:
    return " and ".join(map(repr, names))


def _warn(message: str) -> None:
    warnings.warn(message, PaddingWarning, stacklevel=2)
