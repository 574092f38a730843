"""A translator's graph: what its exports serve, and what it runs itself."""

import dataclasses
import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_attention._backend import loops
from keras_attention._core import reserved
from keras_attention._core.tensors import Nest, Tensor
from keras_attention._storage.saved_models import SignatureFunction
from keras_attention.errors import InputError
from keras_attention.layers._sequence_layer import SequenceLayer
from keras_attention.models._copying import mean_of_heads
from keras_attention.models._decoding import (
    encode,
    out_of_reach,
    problem_of,
    projected_inputs,
    teacher_force,
)
from keras_attention.search import Search
from keras_attention.search._calling import cache_key, check_search, draw_seed, fixed_seed
from keras_attention.search._engine import run_search
from keras_attention.text._batching import TextInputs
from keras_attention.text._replies import SIGNATURES
from keras_attention.translation import _tokens
from keras_attention.translation._shortlist import Shortlist
from keras_attention.translation._tokens import Tokens

_MOST_PROJECTED_BYTES = 64 * 2**20


def run_signature(
    translator: keras.Model, compiled: loops.Compiled, search: Search, name: str, inputs: TextInputs
) -> dict[str, np.ndarray]:
    """What an export's signature would answer."""
    graph = _Graph(translator, search)
    texts = [_tokens.as_tensor(inputs[key]) for key in SIGNATURES[name]]
    arguments = [tf.constant(draw_seed(search)), *texts]
    function = functools.partial(graph.answer, name)
    outputs = compiled.run((name, *graph.key), function, arguments, translator.weights)
    return {output: tensor.numpy() for output, tensor in outputs.items()}


def for_export(
    translator: keras.Model, search: Search
) -> tuple[list[Any], dict[str, SignatureFunction]]:
    """What an export must hold, and its signatures."""
    projected = _projected_vocabulary(translator.model)
    graph = _Graph(translator, search, projected)
    example = np.array(["A short request, to warm up."], object)
    signatures = {
        name: SignatureFunction(
            functools.partial(graph.answer, name, fixed_seed(search)),
            [tf.TensorSpec([None], tf.string, input_name) for input_name in inputs],
            [example] * len(inputs),
        )
        for name, inputs in SIGNATURES.items()
    }
    tables = keras.tree.flatten(() if projected is None else projected)
    return [translator.model, translator.tokenizer, *tables], signatures


def _projected_vocabulary(model: keras.Model) -> Nest:
    """The decoder's work on every id of the vocabulary. An export's weights never change."""
    size, one = model.projection.vocab_size, projected_inputs(model, tf.range(1))
    if one is None:
        return None
    if size * sum(x.numpy().nbytes for x in keras.tree.flatten(one)) > _MOST_PROJECTED_BYTES:
        return None
    return keras.tree.map_structure(tf.Variable, projected_inputs(model, tf.range(size)))


class _Graph:
    """The signatures under one search, with the translator's settings as they are now."""

    def __init__(self, translator: keras.Model, search: Search, projected: Nest = None) -> None:
        self._model, self._tokenizer = translator.model, translator.tokenizer
        self._max_length, self._projected = translator.max_length, projected
        self._search = check_search(search)
        if search.max_length is None and translator.max_output_length is not None:
            longest = max(translator.max_output_length + 1, search.min_length)  # with the end id
            self._search = dataclasses.replace(search, max_length=longest)
        self._shortlist = _shortlist_for(translator, search)
        self._attention = self._model.decoder.attention
        self._is_local = self._attention is not None and self._attention.window.is_local
        level = self._shortlist and self._shortlist.level
        self.key = (cache_key(self._search), self._max_length, self._model.length_margin, level)

    def answer(self, name: str, seed: Tensor | None, *texts: Tensor) -> dict[str, Tensor]:
        # TF Serving does not compare a request's shape with the signature's.
        texts = tuple(tf.reshape(text, [-1]) for text in texts)
        source, truncated = self._source_tokens(texts[0])
        truncated |= out_of_reach(self._model, tf.not_equal(source.ids, reserved.PADDING))
        if name == "score":
            target, cut = _tokens.encode(self._tokenizer, texts[1], self._max_length)
            outputs = {**self._score(source.ids, target.ids), **_describe("target", target)}
        else:
            seed = loops.new_seed(None) if seed is None else tf.convert_to_tensor(seed)
            outputs, cut = self._translate(source, seed, detailed=name == "detailed")
        if name != "serving_default":
            outputs |= _describe("source", source)
            if self._is_local:
                outputs["window_radius"] = tf.fill(tf.shape(cut), self._attention.window.radius)
        return {**outputs, "truncated": truncated | cut}

    def _source_tokens(self, text: Tensor) -> tuple[Tokens, Tensor]:
        """A blank text is all padding, which the search answers with the end id alone."""
        (ids, spellings), truncated = _tokens.encode(self._tokenizer, text, self._max_length)
        blank = tf.equal(ids[:, :1], reserved.END)
        source = Tokens(tf.where(blank, reserved.PADDING, ids), tf.where(blank, "", spellings))
        return source, truncated

    def _translate(self, source: Tokens, seed: Tensor, detailed: bool) -> tuple[Nest, Tensor]:
        """The outputs, and whether each best hypothesis was cut."""
        model, tokenizer, search = self._model, self._tokenizer, self._search
        aligning = (detailed or tokenizer.has_unknowns) and self._attention is not None
        problem = problem_of(model, source.ids, self._projected, logits=self._shortlist is None)
        if self._shortlist is not None:
            problem, pieces = self._shortlist.narrow(problem, source.ids, model, search)
        found = run_search(search, problem, seed, aligning)
        ids = found.ids if self._shortlist is None else tf.gather(pieces, found.ids, batch_dims=1)
        alignments = _by_source_token(model, found.alignments, source.ids) if aligning else None
        target, cut = _tokens.spell(tokenizer, ids), found.truncated[:, 0]
        if tokenizer.has_unknowns and aligning:
            target = _tokens.replace_unknowns(target, source, alignments)
        if not detailed:
            best = _tokens.decode(tokenizer, Tokens(*(tensor[:, 0] for tensor in target)))
            return {"translation": best, "score": found.scores[:, 0], "output_truncated": cut}, cut
        outputs = {
            "translations": _tokens.decode(tokenizer, target),
            "scores": found.scores,
            "output_truncated": found.truncated,
            **_describe("target", target),
        }
        if aligning:
            outputs["alignments"] = alignments
        if self._is_local:  # a search keeps only the weights
            batch, _, steps = tf.unstack(tf.shape(ids))
            sources = tf.repeat(source.ids, search.n_best, axis=0)
            centres = self._force(sources, tf.reshape(ids, [-1, steps]))[1]["window_centres"]
            shape = [batch, search.n_best, steps, *centres.shape[2:]]
            outputs["window_centres"] = tf.reshape(centres, shape)
        return outputs, cut

    def _score(self, source: Tensor, labels: Tensor) -> Nest:
        states, attention = self._force(source, labels)
        real = tf.not_equal(labels, reserved.PADDING)
        # Only real steps are projected: one long row must not multiply the cost of the others.
        states, rows = tf.boolean_mask(states, real), tf.where(real)[:, 0]
        logits = self._model.projection(states)
        if self._model.copy:
            weights = tf.boolean_mask(attention["alignments"], real)
            logits = self._model.copier.mix(logits, states, weights, tf.gather(source, rows))
        labels_found = tf.boolean_mask(labels, real)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels_found, logits)
        score = -tf.math.unsorted_segment_sum(losses, rows, tf.shape(labels)[0])
        return {"score": score, **attention}

    def _force(self, source: Tensor, labels: Tensor) -> tuple[Tensor, Nest]:
        """The decoder's outputs as it writes `labels`, and what its first attention attends to."""
        decode = functools.partial(teacher_force, self._model, source, _tokens.previous_ids(labels))
        if self._attention is None:
            return decode(), {}
        states, *extras = decode(return_attention_scores=True, return_attention_details=True)
        weights, details = (x[0] if isinstance(x, list) else x for x in extras)
        heads = len(weights.shape) == 4
        weights = mean_of_heads(weights, 3)
        attention = {"alignments": _by_source_token(self._model, weights, source)}
        if self._is_local:  # a mean of the heads' centres would lie where none of them looks
            centres = details["centre"]
            attention["window_centres"] = tf.transpose(centres, [0, 2, 1]) if heads else centres
        return states, attention


def _by_source_token(model: keras.Model, weights: Tensor, source: Tensor) -> Tensor:
    """Weights on the memory, `(batch, ..., steps)`, as weights on the source's tokens.

    If the encoder changes the length, a step shares its weight among the tokens that it spans.
    """
    if isinstance(model.encoder, SequenceLayer):
        return weights
    masks = (
        keras.tree.flatten(encode(model, source).mask)[0],
        tf.not_equal(source, reserved.PADDING),
    )
    spans = []
    for mask in masks:  # each real step covers an equal part of [0, 1]
        widths = tf.cast(mask, tf.float32)
        widths = tf.math.divide_no_nan(widths, tf.reduce_sum(widths, axis=1, keepdims=True))
        spans.append((tf.cumsum(widths, axis=1, exclusive=True), tf.cumsum(widths, axis=1)))
    (starts, ends), (token_starts, token_ends) = spans
    overlap = tf.minimum(ends[..., None], token_ends[:, None]) - tf.maximum(
        starts[..., None], token_starts[:, None]
    )
    shares = tf.math.divide_no_nan(tf.nn.relu(overlap), (ends - starts)[..., None])
    return tf.einsum("b...m,bms->b...s", weights, shares)


def _shortlist_for(translator: keras.Model, search: Search) -> Shortlist | None:
    """Samples keep the whole vocabulary, as its tail is part of their distribution."""
    if translator.use_shortlist and translator.shortlist is None:
        raise InputError(
            "This translator has no shortlist. `train` learns one unless the targets use so "
            "few pieces that it would gain nothing."
        )
    allowed = vars(type(search)).get("allows_shortlist", False)
    return translator.shortlist if translator.use_shortlist and allowed else None


def _describe(side: str, tokens: Tokens) -> dict[str, Tensor]:
    return {
        f"{side}_tokens": tokens.spellings,
        f"{side}_lengths": tf.math.count_nonzero(tokens.ids, axis=-1, dtype=tf.int32),
    }
