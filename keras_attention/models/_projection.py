"""The model's last layer: from decoder outputs to logits."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_attention._tensors import Shape, Tensor, dense, deserialize_parts, serializable
from keras_attention.errors import InputError


@serializable
class VocabularyProjection(keras.Layer):
    """`W_s output + b` in float32. `W_s` is the embedding's table, if one is given.

    The `mask` that it is called with becomes the mask of the loss and the metrics.
    """

    def __init__(
        self, vocab_size: int, embedding: keras.layers.Embedding | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.vocab_size = vocab_size
        self.embedding = embedding

    def build(self, input_shape: Shape) -> None:
        if self.embedding is None:
            self.output_dense = dense(self, "output", input_shape[-1], self.vocab_size)
        elif self.embedding.output_dim != input_shape[-1]:
            raise InputError(
                "Tied embeddings must be as wide as the decoder's output, "
                f"{input_shape[-1]}. Received: {self.embedding.output_dim}"
            )
        self.bias = self.add_weight(
            name="bias", shape=(self.vocab_size,), initializer="zeros", autocast=False
        )

    def table(self) -> Tensor:
        """`W_s`: `(vocabulary, width)`."""
        if self.embedding is None:
            matrix = self.output_dense.kernel
            if self.output_dense.quantization_mode:  # the stored numbers are not the real ones
                matrix = self.output_dense(ops.eye(matrix.shape[0]))
            return ops.transpose(matrix)
        if self.embedding.quantization_mode:
            return self.embedding(ops.arange(self.vocab_size))
        return ops.convert_to_tensor(self.embedding.embeddings)

    def projector(self) -> Callable[[Tensor], Tensor]:
        """`call`, with the work that all steps of a search share already done."""
        project = self.output_dense if self.embedding is None else self._tied_product()
        # TensorFlow would fuse a vector into the product, with a kernel that copies the whole
        # matrix at every step.
        bias = ops.expand_dims(ops.cast(self.bias, "float32"), 0)
        return lambda outputs: ops.cast(project(outputs), "float32") + bias

    def _tied_product(self) -> Callable[[Tensor], Tensor]:
        # An einsum here made TensorFlow's whole search several times slower.
        matrix = ops.transpose(ops.cast(self.table(), self.compute_dtype))
        return lambda outputs: ops.matmul(ops.cast(outputs, self.compute_dtype), matrix)

    def call(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.projector()(outputs)

    def compute_output_spec(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor((*outputs.shape[:-1], self.vocab_size), "float32")

    def get_config(self) -> dict[str, Any]:
        embedding = keras.saving.serialize_keras_object(self.embedding)
        return {**super().get_config(), "vocab_size": self.vocab_size, "embedding": embedding}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "VocabularyProjection":
        return cls(**deserialize_parts(config, "embedding"))
