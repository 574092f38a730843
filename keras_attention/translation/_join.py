"""From a search's tokens to one string."""

from typing import Any

import keras
import tensorflow as tf

from keras_attention._core.sublayers import serializable
from keras_attention._core.tensors import Tensor


@serializable
class Join(keras.Layer):
    """Joins the tokens of each sentence's best hypothesis, without its end token.

    It follows a `models.Generator` and a `StringLookup(invert=True)`.

    Args:
        separator: What stands between two tokens.

    Call arguments:
        tokens: Strings, `(batch, n_best, target)`.
        lengths: The generator's, `(batch, n_best)`.

    Returns:
        Strings, `(batch,)`.
    """

    def __init__(self, separator: str = " ", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.separator, self.supports_jit = separator, False

    def call(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        best = tf.RaggedTensor.from_tensor(tokens[:, 0], tf.maximum(lengths[:, 0] - 1, 0))
        return tf.strings.reduce_join(best, axis=1, separator=self.separator)

    def compute_output_spec(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        return keras.KerasTensor(tokens.shape[:1], "string")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "separator": self.separator}
