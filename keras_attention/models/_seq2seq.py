"""An encoder and a decoder, wired into a functional model that can also generate."""

import inspect
import math
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_attention import _checks, _ids, _loops
from keras_attention._tensors import Nest, Tensor, deserialize_parts, serializable
from keras_attention.errors import InputError
from keras_attention.layers import Decoder, TransformerDecoder
from keras_attention.layers._report import needs_reward
from keras_attention.models import _sources
from keras_attention.models._projection import VocabularyProjection
from keras_attention.models._reinforce import Reinforce
from keras_attention.search import Greedy, Result, Search
from keras_attention.search._problem import Problem

_PARTS = ("encoder", "decoder", "source_embedding", "target_embedding")


@serializable
class Seq2Seq(keras.Model):
    """A functional model from `[source_ids, target_ids]` to logits `(batch, target, vocabulary)`.

    Id 0 is padding, 1 unknown, 2 start and 3 end. `target_ids` begins with the start id, and
    `logits[:, t]` predicts the token after `target_ids[:, t]`. The logits are masked where
    `target_ids` is padding or the end id, so Keras's losses and metrics leave those steps out.

    Copy a model with `Seq2Seq.from_config(model.get_config())`. `keras.models.clone_model` gives a
    plain functional model, with its embeddings untied.

    Args:
        encoder: Any layer or model from `(batch, source, width)` to the memory, such as a
            `layers.RecurrentEncoder`. It is given the source's mask if it takes a `mask`. In
            Keras 3.16, the second of two stacked Keras RNNs gets no mask, and reads the padding.
        decoder: A `layers.Decoder` or `layers.TransformerDecoder`.
        source_embedding: An `Embedding`, which may be the same one as `target_embedding`. With
            `source_width` it is optional and may be any layer. A `Masking` layer marks the
            padding: here, or first in a `Sequential` that is given here or as the encoder.
        target_embedding: An `Embedding`. Its `input_dim` is the size of the target vocabulary.
        source_width: If given, the first input is `source`, floats `(batch, source, source_width)`.
        tie_embeddings: Use the target embedding as the output matrix (Press and Wolf 2017).
        scale_embeddings: Multiply embedded ids by the square root of their width.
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
        **kwargs: Any,
    ) -> None:
        source_width = _checks.optional_whole_number("source_width", source_width)
        _check_encoder(encoder)
        target_embedding = _check_parts(decoder, source_embedding, target_embedding, source_width)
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

        memory, memory_mask = _encode(source, source_embedding, encoder, scale_embeddings)
        real = ops.not_equal(target, _ids.PADDING)
        predicts = ops.logical_and(real, ops.not_equal(target, _ids.END))
        arguments = (_embed(target, target_embedding, scale_embeddings), memory)
        masks = {"inputs_mask": real, "memory_mask": memory_mask}
        if needs_reward(decoder.attention):
            outputs, details = decoder(*arguments, **masks, return_attention_details=True)
            reinforce = Reinforce(decoder.attention.window.entropy_weight, name="reinforce")
            logits = reinforce(projection(outputs, mask=predicts), target, **details, mask=predicts)
        else:
            logits = projection(decoder(*arguments, **masks), mask=predicts)
        super().__init__(inputs=[source, target], outputs=logits, **kwargs)

        self.encoder, self.decoder, self.projection = encoder, decoder, projection
        self.source_embedding: Any = source_embedding
        self.target_embedding = target_embedding
        self.source_width = source_width
        self.tie_embeddings, self.scale_embeddings = bool(tie_embeddings), bool(scale_embeddings)
        self._compiled_searches = _loops.Compiled()

    def generate(self, source_ids: Any, search: Search | None = None) -> Result:
        """Decode a batch of sources.

        Args:
            source_ids: `(batch, source)` ids, or lists of unequal length. With `source_width`,
                floats `(batch, source, source_width)`.
            search: Defaults to `search.Greedy()`.

        Returns:
            A `search.Result` of NumPy arrays.
        """
        search = check_search(Greedy() if search is None else search)
        source = self._check_source(source_ids)
        batch, steps = source.shape[:2]
        if not source.size:  # the loops need a row and a step, and masked ones change nothing
            source = np.zeros((batch or 1, 1, *source.shape[2:]), source.dtype)

        def run(source: Tensor, seed: Tensor) -> Result:
            return search._run(self._problem(source), seed, self.decoder.attention is not None)

        # Quantizing replaces variables, which a function compiled earlier would go on reading.
        key = (search, *map(id, self.weights))
        arguments = map(ops.convert_to_tensor, (source, np.int32(search._draw_seed())))
        *arrays, alignments = self._compiled_searches.run(key, run, *arguments)
        if alignments is not None:
            alignments = ops.convert_to_numpy(alignments)[:batch, ..., :steps]
        ids, lengths, scores = (ops.convert_to_numpy(array)[:batch] for array in arrays)
        return Result(ids, lengths, scores, alignments)

    def _check_source(self, source: Any) -> np.ndarray:
        if ops.is_tensor(source):
            source = ops.convert_to_numpy(source)
        if self.source_width is not None:
            return _sources.check_floats(source, self.source_width)
        return _sources.check_ids(source, self.source_embedding.input_dim)

    def _encode(self, source: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        parts = (self.source_embedding, self.encoder, self.scale_embeddings)
        return _encode(source, *parts, training=training)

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

        return Problem(prepared, start, step, mask, self.projection.vocab_size)

    def _embed_target(self, ids: Tensor) -> Tensor:
        return _embed(ids, self.target_embedding, self.scale_embeddings)

    def _projected_inputs(self, ids: Tensor) -> Nest:
        return self.decoder._project_inputs(self._embed_target(ids))

    def get_config(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _PARTS}
        shared = self.source_embedding is self.target_embedding
        if shared:
            del parts["source_embedding"]
        return {
            "name": self.name,
            "trainable": self.trainable,
            **tree.map_structure(keras.saving.serialize_keras_object, parts),
            "share_embeddings": shared,
            "source_width": self.source_width,
            "tie_embeddings": self.tie_embeddings,
            "scale_embeddings": self.scale_embeddings,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Seq2Seq":
        with keras.saving.custom_object_scope(custom_objects or {}):
            arguments = deserialize_parts(config, *_PARTS)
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
    _checks.whole_number("target_embedding.input_dim", target_embedding.input_dim, _ids.RESERVED)
    return target_embedding


def _embed(ids: Tensor, embedding: keras.layers.Embedding, scale: bool) -> Tensor:
    embedded = embedding(ids)
    return embedded * math.sqrt(embedding.output_dim) if scale else embedded


def _encode(
    source: Tensor, embedding: keras.Layer | None, encoder: keras.Layer, scale: bool, **mode: bool
) -> tuple[Tensor, Tensor]:
    """The memory and its mask. Masks are passed by hand, as not every layer passes them on."""
    if len(source.shape) == 3:
        inputs = source if embedding is None else embedding(source, **mode)
        memory = _check_memory(encoder(inputs, **mode))
        marked = _sources.with_leading_mask(inputs, source, embedding, encoder)
        return memory, _sources.MemoryMask(name="memory_mask")(marked, memory)
    inputs, mask = _embed(source, embedding, scale), ops.not_equal(source, _ids.PADDING)
    takes_mask = "mask" in inspect.signature(encoder.call).parameters
    return _check_memory(encoder(inputs, **({"mask": mask} if takes_mask else {}), **mode)), mask
