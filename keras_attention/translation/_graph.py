"""A translator's graph: what its exports serve, and what it runs itself."""

import dataclasses

import keras
import tensorflow as tf
import tensorflow_text

from keras_attention._backend import limits, loops
from keras_attention._backend.groups import in_groups
from keras_attention._core import reserved
from keras_attention._core.tensors import MINUS_INFINITY, Nest, Tensor
from keras_attention.errors import InputError
from keras_attention.models._decoding import out_of_reach, problem_of
from keras_attention.search import Search
from keras_attention.search._calling import cache_key, check_search
from keras_attention.search._engine import replay, run_search
from keras_attention.search._result import Found
from keras_attention.text._conventions import SWITCHES
from keras_attention.translation import _flat, _forcing, _tokens
from keras_attention.translation._atoms import Switches, clean
from keras_attention.translation._details import Details
from keras_attention.translation._reading import Items, Source, read
from keras_attention.translation._shortlist import Shortlist
from keras_attention.translation._tokens import Tokens
from keras_attention.translation._writing import write

_MOST_REPETITION = 32
_FLAGS = (*SWITCHES, "taught")
_OF_SEGMENTS = {"texts": tf.string, "scores": tf.float32, "lengths": tf.int32}
_OF_SEGMENTS |= {"cut": tf.bool, "unread": tf.bool}


class Graph:
    """The signatures under one search, with the translator's settings as they are now."""

    def __init__(self, translator: keras.Model, search: Search, projected: Nest = None) -> None:
        self._model, self._tokenizer = translator.model, translator.tokenizer
        self._max_length, self._projected = translator.max_length, projected
        self._conventions = translator.treatments.conventions
        self.flags = [getattr(translator.treatments, name) for name in _FLAGS]
        self._search = check_search(search)
        if search.max_length is None and translator.max_output_length is not None:
            longest = max(translator.max_output_length + 1, search.min_length)  # with the end id
            self._search = dataclasses.replace(search, max_length=longest)
        if translator.treatments.trim_repeats and search.max_repetition is None:
            self._search = dataclasses.replace(self._search, max_repetition=_MOST_REPETITION)
        self._shortlist = _shortlist_for(translator, search)
        self._attention = self._model.decoder.attention
        self._is_local = self._attention is not None and self._attention.window.is_local
        level = self._shortlist and self._shortlist.level
        lengths = (self._max_length, self._model.length_margin)
        self.key = (cache_key(self._search), *lengths, level, self._conventions)

    def answer(self, name: str, seed: Tensor | None, flags: Tensor, *texts: Tensor) -> Nest:
        on = dict(zip(_FLAGS, tf.unstack(flags, len(_FLAGS)), strict=True))
        # TF Serving does not compare a request's shape with the signature's.
        texts, cuts = zip(
            *(_tokens.cut_bytes(tf.reshape(x, [-1]), self._max_length) for x in texts), strict=True
        )
        size = tf.add_n([tf.reduce_sum(tf.cast(tf.strings.length(x), tf.int64)) for x in texts])
        batch = tf.size(texts[0])
        text = limits.checked(
            texts[0], batch, size, limits.MOST_BYTES * len(texts), "bytes of text"
        )
        if name == "score":
            outputs = self._score(clean(text, on), clean(texts[1], on))
        else:
            seed = loops.new_seed(None) if seed is None else tf.convert_to_tensor(seed)
            source = read(self._tokenizer, text, self._max_length, on, self._conventions)
            outputs = self._translate(source, seed, on, detailed=name == "detailed")
        if name != "serving_default" and self._is_local:
            outputs["window_radius"] = tf.fill([batch], self._attention.window.radius)
        return outputs | {"truncated": tf.reduce_any([outputs["truncated"], *cuts], 0)}

    def _translate(self, source: Source, seed: Tensor, on: Switches, detailed: bool) -> Nest:
        rows, sizes, batch = source.segments.rows, source.segments.sizes, tf.size(source.tails)
        sizes = limits.checked(sizes, batch, tf.reduce_sum(sizes), limits.MOST_TOKENS, "tokens")
        details = Details(source, self._search.n_best, self._is_local) if detailed else None
        found, places = in_groups(
            sizes,
            lambda numbers, group: self._group(source, numbers, seed + group, on, details),
            _OF_SEGMENTS | (details.dtypes if details else {}),
        )
        texts, scores, lengths, cut, unread = (
            tf.gather(found.pop(x), places) for x in _OF_SEGMENTS
        )

        # A text's nth translation has the nth of each segment, or its best if it has too few.
        exists = _flat.totals(lengths > 0, rows, batch) > 0
        texts = tf.strings.unsorted_segment_join(texts, rows, batch) + source.tails[:, None]
        texts = tf.where(exists, tensorflow_text.normalize_utf8(texts, "NFC"), "")  # from jamo
        shares = tf.cast(lengths[:, :1], tf.float32)
        shares /= tf.gather(tf.math.unsorted_segment_sum(shares, rows, batch), rows)
        scores = tf.math.unsorted_segment_sum(scores * shares, rows, batch)
        scores, cut = tf.where(exists, scores, MINUS_INFINITY), _flat.totals(cut, rows, batch) > 0
        truncated = source.truncated | cut[:, 0] | (_flat.totals(unread, rows, batch) > 0)
        if details is None:
            outputs = {"translation": texts[:, 0], "score": scores[:, 0]}
            return outputs | {"output_truncated": cut[:, 0], "truncated": truncated}
        outputs = {"translations": texts, "scores": scores, **details.joined(found, exists)}
        if self._attention is None:
            del outputs["alignments"]
        return outputs | {"output_truncated": cut & exists, "truncated": truncated}

    def _group(
        self, source: Source, numbers: Tensor, seed: Tensor, on: Switches, details: Details | None
    ) -> Nest:
        """The hypotheses of some segments, each `(segments, n_best)`, and any of their details."""
        items, segments = source.group(numbers)
        tokens, n_best = _tokens_of(items), self._search.n_best if details else 1
        aligning = details is not None or self._tokenizer.has_unknowns
        found = self._find(
            tokens.ids, seed, n_best, aligning or tf.reduce_any(items.is_mark | items.is_slot)
        )
        target = _tokens.spell(self._tokenizer, found.ids)
        if self._tokenizer.has_unknowns and self._attention is not None:
            target = _tokens.replace_unknowns(target, tokens, found.alignments)

        def for_each(values: Nest) -> Nest:
            picks = tf.range(tf.size(numbers) * n_best) // n_best
            return (
                values
                if n_best == 1
                else tf.nest.map_structure(lambda x: tf.gather(x, picks), values)
            )

        steps = tf.shape(found.ids)[2]
        target = Tokens(*(tf.reshape(x, [-1, steps]) for x in target))
        items, segments, ids = for_each((items, segments, tokens.ids))
        weights = _by_item(tf.reshape(found.alignments, [-1, steps, tf.shape(ids)[1]]), items)
        written = write(self._tokenizer, target, items, segments, weights[..., :-1], on["taught"])
        texts = tf.reshape(tf.strings.reduce_join(written.gaps + written.texts, 1), [-1, n_best])
        values = (texts, found.scores, found.lengths, found.truncated, found.unread)
        outputs = dict(zip(_OF_SEGMENTS, values, strict=True))
        if details is None:
            return outputs
        centres = None
        if self._is_local:  # a search keeps only the weights
            centres = _forcing.force(self._model, ids, target.ids)[1]["window_centres"]
        return outputs | details.of_group(numbers, items, target, written, weights, centres)

    def _find(self, source: Tensor, seed: Tensor, n_best: int, aligning: Tensor) -> Found:
        """A missing hypothesis has length 0, and is otherwise a copy of the best."""
        model, search = self._model, self._search
        problem = problem_of(model, source, self._projected, logits=self._shortlist is None)
        if self._shortlist is not None:
            problem, pieces = self._shortlist.narrow(problem, source, model, search)
        found = run_search(search, problem, seed, with_alignments=False)
        lengths = found.lengths[:, :n_best]
        ids = tf.where(lengths[..., None] > 0, found.ids[:, :n_best], found.ids[:, :1])
        scores = tf.where(lengths > 0, found.scores[:, :n_best], found.scores[:, :1])
        steps, width = tf.shape(ids)[2], tf.shape(source)[1]

        def align() -> Tensor:
            if self._attention is not None:
                return _forcing.by_source_token(model, replay(problem, ids, n_best, steps), source)
            counts = tf.math.count_nonzero(source, 1, dtype=tf.int32)[:, None, None]
            return tf.one_hot(tf.range(steps) * counts // tf.maximum(lengths, 1)[..., None], width)

        if aligning is True:
            alignments = align()
        else:
            alignments = tf.cond(
                aligning, align, lambda: tf.zeros([tf.shape(ids)[0], n_best, steps, width])
            )
        chosen = ids if self._shortlist is None else tf.gather(pieces, ids, batch_dims=1)
        return Found(chosen, lengths, scores, alignments, found.truncated[:, :n_best], found.unread)

    def _score(self, *texts: Tensor) -> Nest:
        batch, model = tf.size(texts[0]), self._model
        (source, cut), (target, target_cut) = (
            _tokens.encode(self._tokenizer, text, self._max_length) for text in texts
        )
        blank = tf.equal(source.ids[:, :1], reserved.END)  # a model reads that as all padding
        source = Tokens(tf.where(blank, 0, source.ids), tf.where(blank, "", source.spellings))
        lengths = [tf.math.count_nonzero(x.ids, -1, dtype=tf.int32) for x in (target, source)]
        widths = [tf.shape(x.ids)[1] for x in (target, source)]

        def of_group(rows: Tensor, _: Tensor) -> Nest:
            steps, width = (tf.maximum(tf.reduce_max(tf.gather(x, rows)), 1) for x in lengths)
            labels, ids = (
                tf.gather(target.ids[:, :steps], rows),
                tf.gather(source.ids[:, :width], rows),
            )
            outputs = _forcing.score(model, ids, labels)
            padding = [[0, 0], [0, widths[0] - steps], [0, widths[1] - width]]
            for name in outputs.keys() - {"score"}:
                axes = padding if name == "alignments" else [*padding[:2], [0, 0]]
                outputs[name] = tf.pad(outputs[name], axes[: len(outputs[name].shape)])
            return outputs

        sizes = limits.within_reply(tf.maximum(*lengths), batch, *widths)
        sizes = limits.checked(sizes, batch, tf.reduce_sum(sizes), limits.MOST_TOKENS, "tokens")
        names = ["score", "alignments", "window_centres"]
        names = names[: 1 + (self._attention is not None) + self._is_local]
        found, places = in_groups(sizes, of_group, dict.fromkeys(names, tf.float32))
        return {
            **{name: tf.gather(x, places) for name, x in found.items()},
            **{"target_tokens": target.spellings, "source_tokens": source.spellings},
            **{"target_lengths": lengths[0], "source_lengths": lengths[1]},
            "truncated": cut | target_cut | out_of_reach(model, source.ids > 0),
        }


def _tokens_of(items: Items) -> Tokens:
    """What the model reads. A blank row is all padding, which gets the end id alone."""
    is_token = items.ids > 0
    counts = _flat.count(is_token)
    lengths = counts[:, -1:]
    columns = tf.range(tf.maximum(tf.reduce_max(lengths), 0) + 1) + 0 * lengths
    picks = tf.minimum(tf.searchsorted(counts, columns, "right"), tf.shape(counts)[1] - 1)
    ids, pieces = (tf.gather(x, picks, batch_dims=1) for x in (items.ids, items.pieces))
    rest = tf.where(tf.equal(columns, lengths) & (lengths > 0), reserved.END, reserved.PADDING)
    return Tokens(tf.where(columns < lengths, ids, rest), pieces)


def _by_item(weights: Tensor, items: Items) -> Tensor:
    """Weights on tokens as weights on items, and then on the end token."""
    is_token = tf.pad(items.ids, [[0, 0], [0, 1]], constant_values=reserved.END) > 0
    picked = tf.gather(weights, _flat.count(is_token, exclusive=True), axis=2, batch_dims=1)
    only_marks = items.is_mark[:, :1] & tf.reduce_all(items.ids <= 0, 1, keepdims=True)
    picked = tf.where(only_marks[..., None], 1.0, tf.cast(picked, tf.float32))
    return tf.where(is_token[:, None], picked, 0.0)


def _shortlist_for(translator: keras.Model, search: Search) -> Shortlist | None:
    """Samples keep the whole vocabulary, as its tail is part of their distribution."""
    if translator.use_shortlist and translator.shortlist is None:
        raise InputError(
            "This translator has no shortlist. `train` learns one unless the targets use so "
            "few pieces that it would gain nothing."
        )
    allowed = vars(type(search)).get("allows_shortlist", False)
    return translator.shortlist if translator.use_shortlist and allowed else None
