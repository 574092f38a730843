"""A model and its tokenizer: text in, text out, in one `.keras` file."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_attention import _checks, _files, _formats, _ids, _loops, windows
from keras_attention._tensors import Nest, Tensor, deserialize_parts, serializable
from keras_attention._utf8 import as_bytes
from keras_attention._version_writer import Signature, require_tensorflow_backend, write_version
from keras_attention.alignment import Alignment, _read_alignment
from keras_attention.errors import InputError, TruncationWarning
from keras_attention.models import Seq2Seq
from keras_attention.models._loading import load_model
from keras_attention.models._seq2seq import check_search
from keras_attention.search import Beam, Sample, Search
from keras_attention.text._batching import Row, Texts, rows_in_order
from keras_attention.text._shortlist import Shortlist
from keras_attention.text._tokenizer import Tokenizer, Tokens, replace_unknowns

__all__ = ["Translator"]

_DEFAULT_SEARCH = Beam(5)
_MOST_PROJECTED_BYTES = 64 * 2**20
_INPUTS = {"serving_default": ("text",), "detailed": ("text",), "score": ("source", "target")}


@serializable
class Translator(keras.Model):
    """Translates raw text. `keras-attention train` makes one, and `Translator.load` opens it.

    It runs the same graph as its exports, so the two give the same text.

    Attributes:
        model: The `models.Seq2Seq` that works on ids.
        max_length: Text is cut after this many tokens, and flagged as truncated.
        max_output_length: A translation is ended after this many tokens, and flagged too, unless
            the search has a `max_length`. If None, the limit follows the source's length, with
            room for every target that the model was trained on.
        use_shortlist: Let greedy and beam search choose among the few hundred pieces that the
            training pairs suggest for each source. That is faster, but scores are then those of a
            softmax over these pieces. `train` turns it on if it costs at most 0.1 validation BLEU.
    """

    def __init__(
        self,
        model: Seq2Seq,
        tokenizer: Tokenizer,
        max_length: int = 1024,
        shortlist: Shortlist | None = None,
        use_shortlist: bool = False,
        max_output_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        require_tensorflow_backend()
        super().__init__(**{"name": "translator", **kwargs})
        self.model, self.tokenizer = model, tokenizer
        self.max_length = _checks.whole_number("max_length", max_length)
        self.max_output_length = _checks.optional_whole_number(
            "max_output_length", max_output_length
        )
        if (model.start_id, model.end_id) != (_ids.START, _ids.END):
            raise InputError(
                f"The tokenizer's start and end ids are {_ids.START} and {_ids.END}, and the "
                f"model's must be too. Received: {model.start_id} and {model.end_id}"
            )
        self.shortlist, self.use_shortlist = shortlist, use_shortlist
        self._compiled_signatures = _loops.Compiled()
        self.built = True

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Translator":
        """Open a `.keras` file, or the best model of a run directory."""
        file = _files.local(path)
        if file.is_dir():
            file = file / _formats.RUN_MODEL
            if not file.exists():
                raise InputError(
                    f"{path} holds no {_formats.RUN_MODEL}: it is not a run directory, or its "
                    "training has not yet saved a model."
                )
        elif file.suffix != ".keras" and file.exists():
            raise InputError(f"{path} is neither a run directory nor a .keras file.")
        file.stat()  # a missing file gets the usual error
        translator = load_model(file, compile=False)
        if not isinstance(translator, cls):
            raise InputError(
                f"{file} holds a {type(translator).__name__}, which has no tokenizer. "
                "`keras-attention train` makes translators. Other models are exported from Python, "
                "by `keras_attention.export_model(model, path)`."
            )
        return translator

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True, **kwargs: Any) -> None:
        """Write one `.keras` file. If that fails, an earlier file of that name stays whole."""
        if _files.local(filepath).suffix != ".keras" or kwargs.get("zipped") is False:
            raise InputError(
                "A translator is saved as one zipped .keras file, because no other form keeps its "
                f"tokenizer. Received: {filepath}"
            )
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and `overwrite` is false.")
        with _files.replacing(Path(filepath)) as draft:
            super().save(draft, **kwargs)

    def translate(self, texts: Iterable[str], search: Search = _DEFAULT_SEARCH) -> list[str]:
        """The best translation of each text, in order. A blank text gives an empty one."""
        rows = self._rows("serving_default", {"text": _as_texts(texts)}, search)
        return [row["translation"].decode(errors="replace") for row in rows]

    def align(
        self, source: str, target: str | None = None, search: Search = _DEFAULT_SEARCH
    ) -> Alignment:
        """The tokens and attention weights of one sentence, from which come links and plots.

        Args:
            source: The text to translate.
            target: A translation to force on the decoder. By default, the best that `search` finds.
            search: Has no effect with a `target`.
        """
        if not isinstance(source, str) or not isinstance(target, str | None):
            raise InputError(
                f"`source` and `target` must each be one string. Received: {source!r}, {target!r}"
            )
        if target is None:
            (row,) = self._rows("detailed", {"text": [source]}, search)
        else:
            (row,) = self._rows("score", {"source": [source], "target": [target]}, search)
        return _read_alignment(row, source, target)

    def export(self, base_path: str | os.PathLike[str], search: Search = _DEFAULT_SEARCH) -> Path:
        """Write the next version under `base_path`, for TF Serving, and return its directory.

        The signatures `serving_default`, `detailed` and `score` take raw text, and `search` is
        fixed inside them.
        """
        seed = check_search(search)._fixed_seed
        projected = self._projected_vocabulary()
        example = np.array(["A short request, to warm up."], object)
        signatures = {
            name: Signature(
                functools.partial(self._signature, name, search, projected, seed),
                [tf.TensorSpec([None], tf.string, input_name) for input_name in inputs],
                [example] * len(inputs),
            )
            for name, inputs in _INPUTS.items()
        }
        tracked = [
            self.model,
            self.tokenizer,
            *keras.tree.flatten(() if projected is None else projected),
        ]
        return write_version(tracked, signatures, Path(base_path))

    def _projected_vocabulary(self) -> Nest:
        """The decoder's first product for every piece. An export's weights never change."""
        size = self.model.projection.vocab_size
        one = keras.tree.flatten(self.model._projected_inputs(tf.range(1)))
        if size * sum(x.numpy().nbytes for x in one) > _MOST_PROJECTED_BYTES:
            return None
        return keras.tree.map_structure(tf.Variable, self.model._projected_inputs(tf.range(size)))

    def call(self, inputs: Nest, training: bool = False) -> Tensor:
        """The logits of `model`."""
        return self.model(inputs, training=training)

    def _rows(self, name: str, inputs: Texts, search: Search) -> list[Row]:
        rows = rows_in_order(lambda batch: self._run(name, batch, search), inputs)
        for at, row in enumerate(rows):
            if row["truncated"]:
                message = f"Text {at} was cut to its first {self._readable_tokens} tokens."
                if np.ravel(row.get("output_truncated", False))[0]:
                    message = (
                        f"The translation of text {at} was ended at the length limit. "
                        "`max_output_length` sets another."
                    )
                warnings.warn(message, TruncationWarning, stacklevel=3)
        return rows

    def _run(self, name: str, inputs: Texts, search: Search) -> dict[str, np.ndarray]:
        """What an export's signature would answer."""
        texts = [tf.constant(list(map(as_bytes, inputs[key])), tf.string) for key in _INPUTS[name]]
        shortlist = self._shortlist_for(check_search(search))
        level = shortlist and shortlist.level
        limits = (self.max_length, self.max_output_length, self.model.length_margin)
        key = (name, search, limits, level, *map(id, self.weights))
        function = functools.partial(self._signature, name, search, None)
        outputs = self._compiled_signatures.run(
            key, function, tf.constant(search._draw_seed()), *texts
        )
        return {output: tensor.numpy() for output, tensor in outputs.items()}

    def _signature(
        self, name: str, search: Search, projected: Nest, seed: Tensor | None, *texts: Tensor
    ) -> Nest:
        # TF Serving does not compare a request's shape with the signature's.
        texts = tuple(tf.reshape(text, [-1]) for text in texts)
        source, truncated = self._source_tokens(texts[0])
        truncated |= self.model._out_of_reach(tf.not_equal(source.ids, _ids.PADDING))
        if name == "score":
            target, target_truncated = self.tokenizer.encode(texts[1], self.max_length)
            outputs = {**self._score(source.ids, target.ids), **_describe("target", target)}
            truncated |= target_truncated
        else:
            seed = _new_seed() if seed is None else tf.convert_to_tensor(seed)
            outputs = self._translate(source, search, projected, seed, detailed=name == "detailed")
            ended = outputs["output_truncated"]
            truncated |= ended[:, 0] if name == "detailed" else ended
        if name != "serving_default":
            outputs |= _describe("source", source)
            if self._local_window is not None:
                outputs["window_radius"] = tf.fill(tf.shape(truncated), self._local_window.radius)
        return {**outputs, "truncated": truncated}

    @property
    def _readable_tokens(self) -> int:
        attention = self.model.decoder.attention
        return min(self.max_length, (attention and attention.score.reach) or self.max_length)

    @property
    def _local_window(self) -> windows.Local | None:
        window = getattr(self.model.decoder.attention, "window", None)
        return window if isinstance(window, windows.Local) else None

    def _shortlist_for(self, search: Search) -> Shortlist | None:
        """Samples keep the whole vocabulary, as its tail is part of their distribution."""
        if self.use_shortlist and self.shortlist is None:
            raise InputError(
                "This translator has no shortlist. `train` learns one unless the targets use so "
                "few pieces that it would gain nothing."
            )
        return self.shortlist if self.use_shortlist and not isinstance(search, Sample) else None

    def _source_tokens(self, text: Tensor) -> tuple[Tokens, Tensor]:
        """A blank text is all padding, which the search answers with the end id alone."""
        (ids, spellings), truncated = self.tokenizer.encode(text, self.max_length)
        blank = tf.equal(ids[:, :1], _ids.END)
        return Tokens(tf.where(blank, _ids.PADDING, ids), tf.where(blank, "", spellings)), truncated

    def _translate(
        self, source: Tokens, search: Search, projected: Nest, seed: Tensor, detailed: bool
    ) -> Nest:
        replacing = self.tokenizer.has_unknowns
        aligning = (detailed or replacing) and self.model.decoder.attention is not None
        if search.max_length is None and self.max_output_length is not None:
            longest = max(self.max_output_length + 1, search.min_length)  # with the end id
            search = dataclasses.replace(search, max_length=longest)
        if shortlist := self._shortlist_for(search):
            problem = self.model._problem(source.ids, projected, logits=False)
            problem, pieces = shortlist.narrow(problem, source.ids, self.model.projection, search)
            result = search._run(problem, seed, aligning)
            result = result._replace(ids=tf.gather(pieces, result.ids, batch_dims=1))
        else:
            result = search._run(self.model._problem(source.ids, projected), seed, aligning)
        target = self.tokenizer.spell(result.ids)
        if replacing and result.alignments is not None:
            target = replace_unknowns(target, source, result.alignments)
        if not detailed:
            best = Tokens(*(tensor[:, 0] for tensor in target))
            return {
                "translation": self.tokenizer.decode(best),
                "score": result.scores[:, 0],
                "output_truncated": result.truncated[:, 0],
            }
        outputs = {
            "translations": self.tokenizer.decode(target),
            "scores": result.scores,
            "output_truncated": result.truncated,
            **_describe("target", target),
        }
        if result.alignments is not None:
            outputs["alignments"] = result.alignments
        if self._local_window is not None:  # a search keeps only the weights
            shape = tf.shape(result.ids)
            sources = tf.repeat(source.ids, search.n_best, axis=0)
            _, attention = self._force(sources, tf.reshape(result.ids, [-1, shape[2]]))
            centres = attention["window_centres"]
            outputs["window_centres"] = tf.reshape(
                centres, [shape[0], search.n_best, shape[2], *centres.shape[2:]]
            )
        return outputs

    def _score(self, source: Tensor, labels: Tensor) -> Nest:
        states, attention = self._force(source, labels)
        real = tf.not_equal(labels, _ids.PADDING)
        # Only real steps are projected: one long row must not multiply the cost of the others.
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
            tf.boolean_mask(labels, real), self.model.projection(tf.boolean_mask(states, real))
        )
        rows = tf.where(real)[:, 0]
        score = -tf.math.unsorted_segment_sum(losses, rows, tf.shape(labels)[0])
        return {"score": score, **attention}

    def _force(self, source: Tensor, labels: Tensor) -> tuple[Tensor, Nest]:
        """The decoder's outputs as it writes `labels`, and what it attends to."""
        decode = functools.partial(self.model._decode, source, _previous_ids(labels), False)
        if self.model.decoder.attention is None:
            return decode(), {}
        local = {} if self._local_window is None else {"return_attention_details": True}
        states, weights, *details = decode(return_attention_scores=True, **local)
        heads = len(weights.shape) == 4
        attention = {"alignments": tf.reduce_mean(weights, 1) if heads else weights}
        if local:  # a mean of the heads' centres would lie where none of them looks
            centres = details[0]["centre"]
            attention["window_centres"] = tf.transpose(centres, [0, 2, 1]) if heads else centres
        return states, attention

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": _formats.VERSION,
            "name": self.name,
            "model": keras.saving.serialize_keras_object(self.model),
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "max_length": self.max_length,
            "max_output_length": self.max_output_length,
            "shortlist": keras.saving.serialize_keras_object(self.shortlist),
            "use_shortlist": self.use_shortlist,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Translator":
        config = dict(config)
        _formats.require_readable("This translator", config.pop("format_version"))
        with keras.saving.custom_object_scope(custom_objects or {}):
            return cls(**deserialize_parts(config, "model", "tokenizer", "shortlist"))


def _new_seed() -> Tensor:
    """Another at each call. After `set_seed`, `tf.random` would give every server one series."""
    return tf.raw_ops.RandomUniformInt(shape=tf.shape(0), minval=0, maxval=tf.int32.max)


def _describe(side: str, tokens: Tokens) -> dict[str, Tensor]:
    return {
        f"{side}_tokens": tokens.spellings,
        f"{side}_lengths": tf.math.count_nonzero(tokens.ids, axis=-1, dtype=tf.int32),
    }


def _previous_ids(labels: Tensor) -> Tensor:
    """What the decoder reads to predict `labels`: the start id, then all but their last."""
    previous = tf.pad(labels[:, :-1], [[0, 0], [1, 0]], constant_values=_ids.START)
    return tf.where(tf.equal(labels, _ids.PADDING), _ids.PADDING, previous)


def _as_texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes):
        raise InputError("`texts` must be a list of strings. For one text, pass `[text]`.")
    texts = list(texts)
    if others := [text for text in texts if not isinstance(text, str)]:
        raise InputError(f"`texts` must hold only strings. Received: {others[0]!r}")
    return texts
