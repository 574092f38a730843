"""A model and its tokenizer: text in, text out, in one `.keras` file."""

import functools
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_attention import _checks, _files, _ids, _loops, _run_layout
from keras_attention._tensors import Nest, Tensor, deserialize_parts, serializable
from keras_attention.errors import InputError, TruncationWarning
from keras_attention.export import _require_tensorflow_backend, _Signature, _write_version
from keras_attention.models import Seq2Seq
from keras_attention.models._loading import load_model
from keras_attention.models._seq2seq import check_search
from keras_attention.search import Beam, Search
from keras_attention.text._batching import batches_by_length
from keras_attention.text._tokenizer import Tokenizer

__all__ = ["Translator"]

_FORMAT_VERSION = 1
_DEFAULT_SEARCH = Beam(5)
_INPUTS = {"serving_default": ("text",), "detailed": ("text",), "score": ("source", "target")}


@serializable
class Translator(keras.Model):
    """Translates raw text. `keras-attention train` makes one, and `Translator.load` opens it.

    It runs the same graph as its exports, so the two give the same text.

    Attributes:
        model: The `models.Seq2Seq` that works on ids.
        max_length: Text is cut after this many tokens, and flagged as truncated.
    """

    def __init__(
        self, model: Seq2Seq, tokenizer: Tokenizer, max_length: int = 1024, **kwargs: Any
    ) -> None:
        _require_tensorflow_backend()
        super().__init__(**{"name": "translator", **kwargs})
        self.model, self.tokenizer = model, tokenizer
        self.max_length = _checks.whole_number("max_length", max_length)
        self._compiled_signatures = _loops.Compiled()
        self.built = True

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Translator":
        """Open a `.keras` file, or the best model of a run directory."""
        file = Path(path)
        if file.is_dir():
            file = file / _run_layout.MODEL
            if not file.exists():
                raise InputError(
                    f"{path} holds no {_run_layout.MODEL}: it is not a run directory, or its "
                    "training has not yet saved a model."
                )
        elif file.suffix != ".keras" and file.exists():
            raise InputError(f"{path} is neither a run directory nor a .keras file.")
        file.stat()  # a missing file gets the usual error
        translator = load_model(file, compile=False)
        if not isinstance(translator, cls):
            raise InputError(
                f"{file} holds a {type(translator).__name__}, which has no tokenizer. "
                "`keras-attention train` makes translators."
            )
        return translator

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True, **kwargs: Any) -> None:
        """Write one `.keras` file. If that fails, an earlier file of that name stays whole."""
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and `overwrite` is false.")
        with _files.replacing(Path(filepath)) as draft:
            super().save(draft, **kwargs)

    def translate(self, texts: Iterable[str], search: Search = _DEFAULT_SEARCH) -> list[str]:
        """The best translation of each text, in order. A blank text gives an empty one."""
        texts = _as_texts(texts)
        translations = [""] * len(texts)
        for batch in batches_by_length(texts):
            reply = self._run("serving_default", {"text": [texts[i] for i in batch]}, search)
            for at, text, cut in zip(batch, reply["translation"], reply["truncated"], strict=True):
                translations[at] = text.decode(errors="replace")
                if cut:
                    message = f"Text {at} was cut to its first {self.max_length} tokens."
                    warnings.warn(message, TruncationWarning, stacklevel=2)
        return translations

    def export(self, base_path: str | os.PathLike[str], search: Search = _DEFAULT_SEARCH) -> Path:
        """Write the next version under `base_path`, for TF Serving, and return its directory.

        The signatures `serving_default`, `detailed` and `score` take raw text, and `search` is
        fixed inside them.
        """
        seed = check_search(search)._draw_seed()
        example = np.array(["A short request, to warm up."], object)
        signatures = {
            name: _Signature(
                functools.partial(self._signature, name, search, seed),
                [tf.TensorSpec([None], tf.string, input_name) for input_name in inputs],
                [example] * len(inputs),
            )
            for name, inputs in _INPUTS.items()
        }
        return _write_version([self.model, self.tokenizer], signatures, Path(base_path))

    def call(self, inputs: Nest, training: bool = False) -> Tensor:
        """The logits of `model`."""
        return self.model(inputs, training=training)

    def _run(self, name: str, inputs: Nest, search: Search) -> dict[str, np.ndarray]:
        """What an export's signature would answer."""
        # Text from `surrogateescape` gets its original bytes back.
        texts = [
            tf.constant([text.encode(errors="surrogateescape") for text in inputs[key]], tf.string)
            for key in _INPUTS[name]
        ]
        key = (name, check_search(search), self.max_length, *map(id, self.weights))
        function = functools.partial(self._signature, name, search)
        outputs = self._compiled_signatures.run(
            key, function, tf.constant(search._draw_seed()), *texts
        )
        return {output: tensor.numpy() for output, tensor in outputs.items()}

    def _signature(self, name: str, search: Search, seed: Tensor, *texts: Tensor) -> Nest:
        # TF Serving does not compare a request's shape with the signature's.
        texts = tuple(tf.reshape(text, [-1]) for text in texts)
        source, truncated = self._source_ids(texts[0])
        if name == "score":
            outputs, target_truncated = self._score(source, texts[1])
            return {
                **outputs,
                **self._describe("source", source),
                "truncated": truncated | target_truncated,
            }

        detailed = name == "detailed"
        result = self.model._search(source, search, tf.convert_to_tensor(seed), detailed)
        if not detailed:
            translation = self.tokenizer.decode(result.ids[:, 0])
            return {
                "translation": translation,
                "score": result.scores[:, 0],
                "truncated": truncated,
            }
        translations = self.tokenizer.decode(tf.reshape(result.ids, [-1, tf.shape(result.ids)[2]]))
        return {
            "translations": tf.reshape(translations, [-1, search.n_best]),
            "scores": result.scores,
            **self._describe("target", result.ids),
            **self._describe("source", source),
            **({} if result.alignments is None else {"alignments": result.alignments}),
            "truncated": truncated,
        }

    def _source_ids(self, text: Tensor) -> tuple[Tensor, Tensor]:
        """A blank text is all padding, which the search answers with the end id alone."""
        ids, truncated = self.tokenizer.encode(text, self.max_length)
        return tf.where((ids.row_lengths() > 0)[:, None], _with_end(ids), _ids.PADDING), truncated

    def _score(self, source: Tensor, target_text: Tensor) -> tuple[Nest, Tensor]:
        ids, truncated = self.tokenizer.encode(target_text, self.max_length)
        labels = _with_end(ids)
        real = tf.not_equal(labels, _ids.PADDING)
        previous = _previous_ids(labels)
        aligned = self.model.decoder.attention is not None
        decoded = self.model._decode(source, previous, False, return_attention_scores=aligned)
        states, *weights = decoded if aligned else [decoded]
        # Only real steps are projected: one long row must not multiply the cost of the others.
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
            tf.boolean_mask(labels, real), self.model.projection(tf.boolean_mask(states, real))
        )
        rows = tf.where(real)[:, 0]
        outputs = {
            "score": -tf.math.unsorted_segment_sum(losses, rows, tf.shape(labels)[0]),
            **self._describe("target", labels),
        }
        for matrix in weights:
            outputs["alignments"] = tf.reduce_mean(matrix, 1) if len(matrix.shape) == 4 else matrix
        return outputs, truncated

    def _describe(self, side: str, ids: Tensor) -> dict[str, Tensor]:
        return {
            f"{side}_tokens": self.tokenizer.pieces(ids),
            f"{side}_lengths": tf.math.count_nonzero(ids, axis=-1, dtype=tf.int32),
        }

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": _FORMAT_VERSION,
            "name": self.name,
            "model": keras.saving.serialize_keras_object(self.model),
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "max_length": self.max_length,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Translator":
        config = dict(config)
        if (version := config.pop("format_version")) > _FORMAT_VERSION:
            raise InputError(
                f"This translator has format version {version}, and this release reads up to "
                f"{_FORMAT_VERSION}. Upgrade keras-attention-layers."
            )
        with keras.saving.custom_object_scope(custom_objects or {}):
            return cls(**deserialize_parts(config, "model", "tokenizer"))


def _with_end(ids: tf.RaggedTensor) -> Tensor:
    """Padded ids, with the end id after each row's last."""
    padded = tf.pad(ids.to_tensor(), [[0, 0], [0, 1]])
    return padded + _ids.END * tf.one_hot(ids.row_lengths(), tf.shape(padded)[1], dtype=tf.int32)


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
