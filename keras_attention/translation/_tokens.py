"""Text to ids and back, inside the TensorFlow graph."""

from collections.abc import Iterable
from typing import NamedTuple

import keras
import tensorflow as tf

from keras_attention._core import reserved
from keras_attention._core.tensors import Tensor
from keras_attention._core.utf8 import as_bytes
from keras_attention.errors import InputError
from keras_attention.text._spelling import SPACE

_BYTES_PER_TOKEN = 32
"""Text is cut at this many bytes for each allowed token: far above any language's average."""
_LINE_ENDS = r"[\n\r\x{0B}\x{0C}\x{1C}-\x{1E}\x{85}\x{2028}\x{2029}]+"


class Tokens(NamedTuple):
    """Rows of tokens, each closed by the end id and then padded."""

    ids: Tensor
    spellings: Tensor
    """An unknown word keeps its own spelling, and padding has none."""


def encode(tokenizer: keras.Layer, text: Tensor, max_tokens: int) -> tuple[Tokens, Tensor]:
    """The tokens of each string, and whether it had to be cut to `max_tokens`."""
    # Cut before tokenizing, as one huge string costs seconds and gigabytes. A cut by
    # characters would let a run of invalid bytes through.
    max_bytes = min(max_tokens * _BYTES_PER_TOKEN, tf.int32.max)
    max_tokens = min(max_tokens, tf.int32.max)
    rows = tokenizer.sentencepiece.tokenize(tf.strings.substr(text, 0, max_bytes))
    if tokenizer.has_unknowns:
        rows = _part_unknowns(tokenizer, rows)
    truncated = (tf.strings.length(text) > max_bytes) | (rows.row_lengths() > max_tokens)
    rows = rows[:, :max_tokens]
    if not tokenizer.has_unknowns:
        return spell(tokenizer, _with_end(rows)), truncated
    ids = _with_end(rows.with_values(tokenizer.sentencepiece.string_to_id(rows.values)))
    written = rows.to_tensor(shape=tf.shape(ids, tf.int64))
    spellings = tf.where(tf.equal(ids, reserved.UNKNOWN), written, spell(tokenizer, ids).spellings)
    return Tokens(ids, spellings), truncated


def _part_unknowns(tokenizer: keras.Layer, pieces: tf.RaggedTensor) -> tf.RaggedTensor:
    """SentencePiece makes one piece of a whole run of unknown words or characters."""
    text = tf.strings.reduce_join(pieces.to_tensor(), axis=1)
    if tokenizer.vocab_type == "char":
        return tf.strings.unicode_split(text, "UTF-8")
    return tf.strings.split(tf.strings.regex_replace(text, SPACE, " " + SPACE))


def spell(tokenizer: keras.Layer, ids: Tensor) -> Tokens:
    """`ids` of any shape, with the vocabulary's spelling of each."""
    flat = tokenizer.sentencepiece.id_to_string(tf.reshape(ids, [-1]))
    spellings = tf.where(tf.equal(ids, reserved.PADDING), "", tf.reshape(flat, tf.shape(ids)))
    if tokenizer.vocab_type == "word":
        spellings = tf.where(tf.equal(ids, reserved.UNKNOWN), SPACE + "<unk>", spellings)
    return Tokens(ids, spellings)


def decode(tokenizer: keras.Layer, tokens: Tokens) -> Tensor:
    """One line of text for each row of `(..., target)` tokens."""
    ids = tf.reshape(tokens.ids, [-1, tf.shape(tokens.ids)[-1]])
    ordinary = (ids >= reserved.COUNT) | tf.equal(ids, reserved.UNKNOWN)
    if tokenizer.has_unknowns:
        spellings = tf.where(ordinary, tf.reshape(tokens.spellings, tf.shape(ids)), "")
        text = tf.strings.regex_replace(tf.strings.reduce_join(spellings, 1), f"{SPACE}+", " ")
    else:
        text = tokenizer.sentencepiece.detokenize(tf.ragged.boolean_mask(ids, ordinary))
    # Byte pieces can spell a line end, which would shift every later line of a file.
    text = tf.strings.strip(tf.strings.regex_replace(text, _LINE_ENDS, " "))
    return tf.reshape(text, tf.shape(tokens.ids)[:-1])


def replace_unknowns(target: Tokens, source: Tokens, alignments: Tensor) -> Tokens:
    """Spell each unknown token as the source token that had most weight when it was written.

    Luong et al. 2015, section 4.1, after Jean et al. 2015. `target` is `(batch, n_best, target)`,
    `source` is `(batch, source)`, and `alignments` has both axes.
    """
    copyable = (source.ids >= reserved.COUNT) | tf.equal(source.ids, reserved.UNKNOWN)
    weights = tf.where(copyable[:, None, None], alignments, 0.0)
    copies = tf.gather(source.spellings, tf.argmax(weights, -1), batch_dims=1)
    replaced = tf.equal(target.ids, reserved.UNKNOWN) & (tf.reduce_max(weights, -1) > 0)
    return Tokens(target.ids, tf.where(replaced, copies, target.spellings))


def _with_end(ids: tf.RaggedTensor) -> Tensor:
    """Padded ids, with the end id after each row's last."""
    padded = tf.pad(ids.to_tensor(), [[0, 0], [0, 1]])
    return padded + reserved.END * tf.one_hot(
        ids.row_lengths(), tf.shape(padded)[1], dtype=tf.int32
    )


def previous_ids(labels: Tensor) -> Tensor:
    """What the decoder reads to predict `labels`: the start id, then all but their last."""
    previous = tf.pad(labels[:, :-1], [[0, 0], [1, 0]], constant_values=reserved.START)
    return tf.where(tf.equal(labels, reserved.PADDING), reserved.PADDING, previous)


def as_tensor(texts: Iterable[str], name: str = "texts") -> Tensor:
    return tf.constant(list(map(as_bytes, check_texts(texts, name))), tf.string)


def check_texts(texts: Iterable[str], name: str = "texts") -> list[str]:
    if isinstance(texts, str | bytes):
        raise InputError(f"`{name}` must be a list of strings. For one text, pass `[text]`.")
    texts = list(texts)
    if others := [text for text in texts if not isinstance(text, str)]:
        raise InputError(f"`{name}` must hold only strings. Received: {others[0]!r}")
    return texts
