"""Text to ids and back, inside the TensorFlow graph."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
import tensorflow_text

from keras_attention import _ids
from keras_attention._tensors import Tensor, serializable

_MODEL_FILE = "sentencepiece.model"
_BYTES_PER_TOKEN = 32
"""Text is cut at this many bytes for each allowed token: far above any language's average."""
_LINE_ENDS = r"[\n\r\x{0B}\x{0C}\x{1C}-\x{1E}\x{85}\x{2028}\x{2029}]+"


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
        self.model = model
        self.sentencepiece = tensorflow_text.SentencepieceTokenizer(model)

    def encode(self, text: Tensor, max_tokens: int) -> tuple[Tensor, Tensor]:
        """The ids of each string, ragged, and whether it had to be cut to `max_tokens`."""
        # Cut before tokenizing, as one huge string costs seconds and gigabytes. A cut by
        # characters would let a run of invalid bytes through.
        max_bytes = max_tokens * _BYTES_PER_TOKEN
        ids = self.sentencepiece.tokenize(tf.strings.substr(text, 0, max_bytes))
        truncated = (tf.strings.length(text) > max_bytes) | (ids.row_lengths() > max_tokens)
        return ids[:, :max_tokens], truncated

    def decode(self, ids: Tensor) -> Tensor:
        """One line of text for each row of `(rows, target)` ids."""
        ordinary = (ids >= _ids.RESERVED) | tf.equal(ids, _ids.UNKNOWN)
        text = self.sentencepiece.detokenize(tf.ragged.boolean_mask(ids, ordinary))
        # Byte pieces can spell a line end, which would shift every later line of a file.
        return tf.strings.strip(tf.strings.regex_replace(text, _LINE_ENDS, " "))

    def pieces(self, ids: Tensor) -> Tensor:
        """The spelling of each id; empty for padding."""
        flat = self.sentencepiece.id_to_string(tf.reshape(ids, [-1]))
        return tf.where(tf.equal(ids, _ids.PADDING), "", tf.reshape(flat, tf.shape(ids)))

    def save_assets(self, dir_path: str) -> None:
        Path(dir_path, _MODEL_FILE).write_bytes(self.model)

    def load_assets(self, dir_path: str) -> None:
        self._set_model(Path(dir_path, _MODEL_FILE).read_bytes())

    def get_config(self) -> dict[str, Any]:
        return super().get_config()  # Keras's default would try to put `model` in the JSON
