"""Text to ids and back, inside the TensorFlow graph."""

from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf
import tensorflow_text

from keras_attention import _ids
from keras_attention._tensors import Tensor, serializable
from keras_attention.text._spelling import SPACE
from keras_attention.text._vocabulary import type_of

_MODEL_FILE = "sentencepiece.model"
_BYTES_PER_TOKEN = 32
"""Text is cut at this many bytes for each allowed token: far above any language's average."""
_LINE_ENDS = r"[\n\r\x{0B}\x{0C}\x{1C}-\x{1E}\x{85}\x{2028}\x{2029}]+"


class Tokens(NamedTuple):
    """Rows of tokens, each closed by the end id and then padded."""

    ids: Tensor
    spellings: Tensor
    """An unknown word keeps its own spelling, and padding has none."""


@serializable
class Tokenizer(keras.Layer):
    """A SentencePiece model, which is saved as an asset of the `.keras` file.

    Args:
        model: The serialized model. None only while a saved tokenizer is being loaded.
    """

    def __init__(self, model: bytes | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True
        if model is not None:
            self._set_model(model)

    def _set_model(self, model: bytes) -> None:
        self.model, self._type = model, type_of(model)
        self.has_unknowns = self._type in ("word", "char")
        self.sentencepiece = tensorflow_text.SentencepieceTokenizer(
            model, tf.string if self.has_unknowns else tf.int32
        )

    def encode(self, text: Tensor, max_tokens: int) -> tuple[Tokens, Tensor]:
        """The tokens of each string, and whether it had to be cut to `max_tokens`."""
        # Cut before tokenizing, as one huge string costs seconds and gigabytes. A cut by
        # characters would let a run of invalid bytes through.
        max_bytes = min(max_tokens * _BYTES_PER_TOKEN, tf.int32.max)
        max_tokens = min(max_tokens, tf.int32.max)
        rows = self.sentencepiece.tokenize(tf.strings.substr(text, 0, max_bytes))
        if self.has_unknowns:
            rows = self._part_unknowns(rows)
        truncated = (tf.strings.length(text) > max_bytes) | (rows.row_lengths() > max_tokens)
        rows = rows[:, :max_tokens]
        if not self.has_unknowns:
            return self.spell(_with_end(rows)), truncated
        ids = _with_end(rows.with_values(self.sentencepiece.string_to_id(rows.values)))
        written = rows.to_tensor(shape=tf.shape(ids, tf.int64))
        spellings = tf.where(tf.equal(ids, _ids.UNKNOWN), written, self.spell(ids).spellings)
        return Tokens(ids, spellings), truncated

    def _part_unknowns(self, pieces: tf.RaggedTensor) -> tf.RaggedTensor:
        """SentencePiece makes one piece of a whole run of unknown words or characters."""
        text = tf.strings.reduce_join(pieces.to_tensor(), axis=1)
        if self._type == "char":
            return tf.strings.unicode_split(text, "UTF-8")
        return tf.strings.split(tf.strings.regex_replace(text, SPACE, " " + SPACE))

    def spell(self, ids: Tensor) -> Tokens:
        """`ids` of any shape, with the vocabulary's spelling of each."""
        flat = self.sentencepiece.id_to_string(tf.reshape(ids, [-1]))
        spellings = tf.where(tf.equal(ids, _ids.PADDING), "", tf.reshape(flat, tf.shape(ids)))
        if self._type == "word":
            spellings = tf.where(tf.equal(ids, _ids.UNKNOWN), SPACE + "<unk>", spellings)
        return Tokens(ids, spellings)

    def decode(self, tokens: Tokens) -> Tensor:
        """One line of text for each row of `(..., target)` tokens."""
        ids = tf.reshape(tokens.ids, [-1, tf.shape(tokens.ids)[-1]])
        ordinary = (ids >= _ids.RESERVED) | tf.equal(ids, _ids.UNKNOWN)
        if self.has_unknowns:
            spellings = tf.where(ordinary, tf.reshape(tokens.spellings, tf.shape(ids)), "")
            text = tf.strings.regex_replace(tf.strings.reduce_join(spellings, 1), f"{SPACE}+", " ")
        else:
            text = self.sentencepiece.detokenize(tf.ragged.boolean_mask(ids, ordinary))
        # Byte pieces can spell a line end, which would shift every later line of a file.
        text = tf.strings.strip(tf.strings.regex_replace(text, _LINE_ENDS, " "))
        return tf.reshape(text, tf.shape(tokens.ids)[:-1])

    def save_assets(self, dir_path: str) -> None:
        Path(dir_path, _MODEL_FILE).write_bytes(self.model)

    def load_assets(self, dir_path: str) -> None:
        self._set_model(Path(dir_path, _MODEL_FILE).read_bytes())

    def get_config(self) -> dict[str, Any]:
        return super().get_config()  # Keras's default would try to put `model` in the JSON


def replace_unknowns(target: Tokens, source: Tokens, alignments: Tensor) -> Tokens:
    """Spell each unknown token as the source token that had most weight when it was written.

    Luong et al. 2015, section 4.1, after Jean et al. 2015. `target` is `(batch, n_best, target)`,
    `source` is `(batch, source)`, and `alignments` has both axes.
    """
    copyable = (source.ids >= _ids.RESERVED) | tf.equal(source.ids, _ids.UNKNOWN)
    weights = tf.where(copyable[:, None, None], alignments, 0.0)
    copies = tf.gather(source.spellings, tf.argmax(weights, -1), batch_dims=1)
    replaced = tf.equal(target.ids, _ids.UNKNOWN) & (tf.reduce_max(weights, -1) > 0)
    return Tokens(target.ids, tf.where(replaced, copies, target.spellings))


def _with_end(ids: tf.RaggedTensor) -> Tensor:
    """Padded ids, with the end id after each row's last."""
    padded = tf.pad(ids.to_tensor(), [[0, 0], [0, 1]])
    return padded + _ids.END * tf.one_hot(ids.row_lengths(), tf.shape(padded)[1], dtype=tf.int32)
