"""An encoder and a decoder, wired into a functional model that can also generate."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_attention import _checks, _formats, _ids, _loops
from keras_attention._graphs import origin
from keras_attention._mask_recovery import RecoveredMask, WithMask
from keras_attention._tensors import Nest, Tensor, count_real, deserialize_parts, serializable
from keras_attention.errors import InputError, TruncationWarning
from keras_attention.layers import Decoder, TransformerDecoder
from keras_attention.layers._report import needs_reward
from keras_attention.models import _encoding, _sources, _training_data
from keras_attention.models._projection import VocabularyProjection
from keras_attention.models._reinforce import Reinforce
from keras_attention.models._targets import Markers
from keras_attention.search import Greedy, Result, Search
from keras_attention.search._problem import Problem
from keras_attention.search._result import Found

_PARTS = ("encoder", "decoder", "source_embedding", "target_embedding")
_SOURCE_LENGTHS, _LEAST_MARGIN = 3, 10
_HEADROOM = 1.25  # of an output over the longest target that was seen


@serializable
class Seq2Seq(keras.Model):
    """A functional model from `[source_ids, target_ids]` to logits `(batch, target, vocabulary)`.

    Id 0 is padding. `target_ids` begins with the start id, and `logits[:, t]` predicts the token
    after `target_ids[:, t]`, so the labels close with the end id. Targets that do otherwise are an
    error. The logits are masked where `target_ids` is padding or the end id, so Keras's losses and
    metrics leave those steps out.

    Copy a model with `Seq2Seq.from_config(model.get_config())`. `keras.models.clone_model` gives a
    plain functional model, with its embeddings untied.

    Args:
        encoder: Any layer or model from `(batch, source, width)` to the memory, such as a
            `layers.RecurrentEncoder`. Each of its layers gets the mask, or if it takes none,
            zeros in the place of the padding. It may shorten or lengthen the sequence.
        decoder: A `layers.Decoder` or `layers.TransformerDecoder`.
        source_embedding: An `Embedding`, which may be the same one as `target_embedding`. With
            `source_width` it is optional and may be any layer. A `Masking` layer marks the
            padding: here, or in the encoder.
        target_embedding: An `Embedding`. Its `input_dim` is the size of the target vocabulary.
        source_width: If given, the first input is `source`, floats `(batch, source, source_width)`.
        tie_embeddings: Use the target embedding as the output matrix (Press and Wolf 2017).
        scale_embeddings: Multiply embedded ids by the square root of their width.
        start_id, end_id: The ids that open and close a target. They may be the same.
        length_margin: By default, `generate` ends an output at 3 source lengths plus this many
            tokens. `fit` raises it until every target that it has seen fits, with a quarter to
            spare.
    """

    def __init__(
        self,
        encoder: keras.Layer,
        decoder: keras.Layer,
        source_embedding: keras.Layer | None = None,
        target_embedding: keras.layers.Embedding | None = None,
        source_width: int | None = None,
        tie_embeddings: bool = False,
        scale_embeddings: bool = False,
        start_id: int = _ids.START,
        end_id: int = _ids.END,
        length_margin: int = _LEAST_MARGIN,
        **kwargs: Any,
    ) -> None:
        version = kwargs.pop("format_version", _formats.VERSION)
        _formats.require_readable("This model", version)
        source_width = _checks.optional_whole_number("source_width", source_width)
        _check_encoder(encoder)
        target_embedding = _check_parts(decoder, source_embedding, target_embedding, source_width)
        markers = Markers.checked(start_id, end_id, target_embedding.input_dim)
        projection = VocabularyProjection(
            target_embedding.input_dim,
            target_embedding if tie_embeddings else None,
            dtype=decoder.dtype_policy,
            name="logits",
        )
        if source_width is None:
            source = keras.Input((None,), dtype="int32", name="source_ids")
        else:
            source = keras.Input((None, source_width), name="source")
        target = keras.Input((None,), dtype="int32", name="target_ids")

        memory, memory_mask = _encode(source, source_embedding, encoder, scale_embeddings, version)
        real, predicts = ops.not_equal(target, _ids.PADDING), markers.predicts(target)
        arguments = (_embed(target, target_embedding, scale_embeddings), memory)
        masks = {"inputs_mask": real, "memory_mask": memory_mask}
        if needs_reward(decoder.attention):
            outputs, details = decoder(*arguments, **masks, return_attention_details=True)
            reinforce = Reinforce(decoder.attention.window.entropy_weight, end_id, name="reinforce")
            logits = reinforce(projection(outputs, mask=predicts), target, **details, mask=predicts)
        else:
            logits = projection(decoder(*arguments, **masks), mask=predicts)
        super().__init__(inputs=[source, target], outputs=logits, **kwargs)

        self.encoder, self.decoder, self.projection = encoder, decoder, projection
        self.source_embedding: Any = source_embedding
        self.target_embedding = target_embedding
        self.source_width = source_width
        self.tie_embeddings, self.scale_embeddings = bool(tie_embeddings), bool(scale_embeddings)
        self.start_id, self.end_id, self._markers = markers.start, markers.end, markers
        self.length_margin = _checks.whole_number("length_margin", length_margin)
        self.source_reader = keras.Model(source, [memory, memory_mask], name="source_reader")
        self._format_version = version
        self._compiled_searches = _loops.Compiled()

    @property
    def layers(self) -> list[keras.Layer]:
        """The parts as they were given. Files store weights by this list, so it hides the wiring."""
        return [_encoding.unwrapped(layer) for layer in super().layers]

    def call(self, inputs: Nest, training: bool | None = None, mask: Nest = None) -> Tensor:
        """The logits, given `[source_ids, target_ids]`."""
        logits = super().call(inputs, training=training, mask=mask)
        if training:
            self._markers.require_start(self._target_of(inputs))
        return logits

    def _target_of(self, inputs: Nest) -> Tensor:
        return inputs["target_ids"] if isinstance(inputs, dict) else inputs[1]

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if origin(y_pred)[1] is None:  # JAX's gradient returns the logits without their mask
            y_pred = WithMask()(y_pred, mask=self._markers.predicts(self._target_of(x)))
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Keras's `fit`, which also checks the targets and learns `length_margin` from them."""
        with self._watching(x, y) as x:
            return super().fit(x, y, *args, **kwargs)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `fit`, for one batch."""
        with self._watching(x, y) as x:
            return super().train_on_batch(x, y, *args, **kwargs)

    @contextlib.contextmanager
    def _watching(self, x: Any, y: Any) -> Iterator[Any]:
        def watch(source: np.ndarray, target: np.ndarray, labels: Any = None) -> None:
            if target.ndim != 2 or len(source) != len(target) or not target.size:
                return  # for Keras to refuse
            self._markers.check(target, labels)
            # Only the encoder knows how many steps of a float source are real.
            sources = np.count_nonzero(source, axis=1) if source.ndim == 2 else 0
            self._make_room(sources, np.count_nonzero(target, axis=1))

        with _training_data.watched(x, y, [x.name for x in self.inputs], watch) as x:
            yield x

    def _make_room(self, source_lengths: Any, target_lengths: np.ndarray) -> None:
        """Raise `length_margin` until `generate` could write targets of these lengths."""
        needed = np.ceil(_HEADROOM * target_lengths) - _SOURCE_LENGTHS * source_lengths
        self.length_margin = max(self.length_margin, int(needed.max()))

    def generate(self, source_ids: Any, search: Search | None = None) -> Result:
        """Decode a batch of sources.

        Args:
            source_ids: `(batch, source)` ids, or lists of unequal length. With `source_width`,
                floats `(batch, source, source_width)`.
            search: Defaults to `search.Greedy()`.

        Returns:
            A `search.Result` of NumPy arrays. If a best hypothesis is truncated, there is also an
            `errors.TruncationWarning`.
        """
        search = check_search(Greedy() if search is None else search)
        source = self._check_source(source_ids)
        batch, steps = source.shape[:2]
        if not source.size:  # the loops need a row and a step, and masked ones change nothing
            source = np.zeros((batch or 1, 1, *source.shape[2:]), source.dtype)

        def run(source: Tensor, seed: Tensor) -> tuple[Found, Tensor]:
            problem = self._problem(source)
            found = search._run(problem, seed, self.decoder.attention is not None)
            return found, self._out_of_reach(problem.source_mask)

        # Quantizing replaces variables, which a function compiled earlier would go on reading.
        key = (search, self.length_margin, *map(id, self.weights))
        arguments = map(ops.convert_to_tensor, (source, np.int32(search._draw_seed())))
        found, unread = tree.map_structure(
            lambda x: None if x is None else ops.convert_to_numpy(x)[:batch],
            self._compiled_searches.run(key, run, *arguments),
        )
        if found.alignments is not None and not steps:
            found = found._replace(alignments=found.alignments[..., :0])
        if search.max_length != search.min_length:
            _warn(found.truncated[:, 0], "were ended at the length limit", "the search's")
        _warn(unread, "have a source that the score cannot reach all of", "the score's")
        return Result(*found._replace(truncated=found.truncated | unread[:, None]))

    def _out_of_reach(self, memory_mask: Tensor) -> Tensor:
        """True for each row with more real steps than the decoder's score can give weight to."""
        attention, lengths = self.decoder.attention, count_real(memory_mask)
        reach = attention and attention.score.reach
        return lengths > reach if reach else ops.zeros_like(lengths, "bool")

    def _check_source(self, source: Any) -> np.ndarray:
        if ops.is_tensor(source):
            source = ops.convert_to_numpy(source)
        if self.source_width is not None:
            return _sources.check_floats(source, self.source_width)
        return _sources.check_ids(source, self.source_embedding.input_dim)

    def _encode(self, source: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        return self.source_reader(source, training=training)

    def _decode(self, source: Tensor, target_ids: Tensor, training: bool, **returns: bool) -> Nest:
        """What the decoder gives under teacher forcing, before the costly projection."""
        memory, memory_mask = self._encode(source, training)
        return self.decoder(
            self._embed_target(target_ids),
            memory,
            inputs_mask=ops.not_equal(target_ids, _ids.PADDING),
            memory_mask=memory_mask,
            training=training,
            **returns,
        )

    def _problem(self, source: Tensor, projected: Nest = None, logits: bool = True) -> Problem:
        """What `generate` and an export search.

        Args:
            source: A batch, as for `call`.
            projected: `_projected_inputs` of the whole vocabulary, if the caller has that.
            logits: If false, a step gives the decoder's outputs, for the caller to project.
        """
        memory, mask = self._encode(source)
        prepared = self.decoder._prepare(memory, mask)
        project = self.projection.projector() if logits else lambda outputs: outputs

        def step(ids: Tensor, state: Nest, context: Nest, index: Tensor) -> Nest:
            inputs = self._embed_target(ids)
            known = None if projected is None else _loops.take_rows(projected, ids)
            outputs, weights, state = self.decoder._advance(inputs, state, context, index, known)
            if weights is not None and len(weights.shape) == 3:
                weights = ops.mean(weights, axis=1)
            return project(outputs), weights, state

        def start(beams: int) -> Nest:
            return self.decoder._start(memory, mask, prepared, beams)

        lengths = count_real(mask)
        if self.source_width is None:  # the encoder may have shortened it
            lengths = ops.maximum(lengths, count_real(ops.not_equal(source, _ids.PADDING)))
        limits = _SOURCE_LENGTHS * lengths + self.length_margin
        size = self.projection.vocab_size
        return Problem(prepared, start, step, mask, size, self.start_id, self.end_id, limits)

    def _embed_target(self, ids: Tensor) -> Tensor:
        return _embed(ids, self.target_embedding, self.scale_embeddings)

    def _projected_inputs(self, ids: Tensor) -> Nest:
        return self.decoder._project_inputs(self._embed_target(ids))

    def save_own_variables(self, store: Any) -> None:
        store["length_margin"] = np.int64(self.length_margin)  # so that `load_weights` brings it

    def load_own_variables(self, store: Any) -> None:
        if "length_margin" in store.keys():  # noqa: SIM118 (not a container)
            self.length_margin = int(np.asarray(store["length_margin"]))

    def get_config(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _PARTS}
        shared = self.source_embedding is self.target_embedding
        if shared:
            del parts["source_embedding"]
        return {
            "format_version": self._format_version,
            "name": self.name,
            "trainable": self.trainable,
            **tree.map_structure(keras.saving.serialize_keras_object, parts),
            "share_embeddings": shared,
            "source_width": self.source_width,
            "tie_embeddings": self.tie_embeddings,
            "scale_embeddings": self.scale_embeddings,
            "start_id": self.start_id,
            "end_id": self.end_id,
            "length_margin": self.length_margin,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Seq2Seq":
        with keras.saving.custom_object_scope(custom_objects or {}):
            arguments = deserialize_parts({"format_version": 1, **config}, *_PARTS)
        if arguments.pop("share_embeddings"):
            arguments["source_embedding"] = arguments["target_embedding"]
        if arguments["trainable"]:  # passing it on would thaw the parts that were saved frozen
            del arguments["trainable"]
        return cls(**arguments)


def check_search(search: Any) -> Search:
    if not isinstance(search, Search):
        raise InputError(
            "`search` must be a `search.Greedy()`, `search.Beam(…)` or `search.Sample(…)`. "
            f"Received: {search!r}"
        )
    return search


def _warn(flags: np.ndarray, what: str, whose: str) -> None:
    if flags.any():
        message = (
            f"{flags.sum()} of {len(flags)} outputs {what}, the first at index {flags.argmax()}. "
            f"Raise {whose} `max_length`."
        )
        warnings.warn(message, TruncationWarning, stacklevel=3)


def _check_encoder(encoder: Any) -> None:
    if not isinstance(encoder, keras.Layer):
        raise InputError(f"`encoder` must be a Keras layer or model. Received: {encoder!r}")


def _check_memory(memory: Nest) -> Tensor:
    if tree.is_nested(memory):
        raise InputError(
            "`encoder` must return one tensor, the memory. "
            f"Received: {len(tree.flatten(memory))} of them"
        )
    return memory


def _check_parts(
    decoder: Any, source_embedding: Any, target_embedding: Any, source_width: int | None
) -> keras.layers.Embedding:
    if not isinstance(decoder, Decoder | TransformerDecoder):
        raise InputError(
            "`decoder` must be a `layers.Decoder`, which wraps a cell, or a "
            f"`layers.TransformerDecoder`. Received: {decoder!r}"
        )
    if source_width is None and not isinstance(source_embedding, keras.layers.Embedding):
        raise InputError(
            "`source_embedding` must be a `keras.layers.Embedding`, unless the source is floats "
            f"and `source_width` is given. Received: {source_embedding!r}"
        )
    if not isinstance(target_embedding, keras.layers.Embedding):
        raise InputError(
            f"`target_embedding` must be a `keras.layers.Embedding`. Received: {target_embedding!r}"
        )
    return target_embedding


def _embed(ids: Tensor, embedding: keras.layers.Embedding, scale: bool) -> Tensor:
    embedded = embedding(ids)
    return embedded * math.sqrt(embedding.output_dim) if scale else embedded


def _encode(
    source: Tensor, embedding: keras.Layer | None, encoder: keras.Layer, scale: bool, version: int
) -> tuple[Tensor, Tensor]:
    """The memory and its mask, as symbolic tensors."""
    inputs, mask = source, None
    if len(source.shape) == 2:
        inputs, mask = _embed(source, embedding, scale), ops.not_equal(source, _ids.PADDING)
    elif embedding is not None and version == 1:
        inputs = embedding(source)
    elif embedding is not None:
        inputs, mask = _encoding.run_masked(embedding, source, None)
    if version == 1:
        return _encoding.run_as_in_format_1(embedding, encoder, source, inputs)
    memory, mask = _encoding.run_masked(encoder, inputs, mask)
    memory = _check_memory(memory)
    return memory, RecoveredMask()(memory, memory) if mask is None else mask
