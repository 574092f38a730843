"""Copy attention: an output that can point at the source's tokens."""

from typing import Any

import keras
from keras import ops

from keras_attention._core.sublayers import dense, serializable
from keras_attention._core.tensors import Shape, Tensor, merge_leading
from keras_attention.errors import InputError
from keras_attention.models._sources import Sources

LEAST_PROBABILITY = 1e-30
_LEAST_WEIGHT = 1e-3  # of a step in all, below which it copies less
_TRIAL_LENGTH = 60


@serializable
class Copy(keras.Layer):
    """Mixes the vocabulary's softmax with the attention (See et al. 2017, equations 8 and 9).

        g = sigmoid(w · output + b)
        P(y) = g softmax(logits)_y + (1 - g) Σ_{s: x_s = y} a_s

    The decoder's output stands for the paper's context, state and input, from which it is made.
    `a` is the mean over any heads, scaled to a sum of 1. A step without weight copies nothing.
    It returns `log P`, which serves as logits.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.supports_masking = True

    def build(self, logits_shape: Shape, outputs_shape: Shape) -> None:
        self.gate_dense = dense(self, "gate", outputs_shape[-1], 1, use_bias=True)

    def shares(self, outputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """What is left to the vocabulary, `(..., 1)`; and what each position gets."""
        gate = self.gate_dense(ops.cast(outputs, "float32"))
        total = ops.sum(weights, axis=-1, keepdims=True)
        scale = ops.sigmoid(-gate) / ops.maximum(total, _LEAST_WEIGHT)
        unused = ops.sigmoid(-gate) * ops.relu(1 - total / _LEAST_WEIGHT)
        return ops.sigmoid(gate) + unused, weights * scale

    def mix(self, logits: Tensor, outputs: Tensor, weights: Tensor, ids: Tensor) -> Tensor:
        """`log P`, from tensors `(rows, ·)`. `ids` has each position's place among the logits."""
        generated, copied = self.shares(outputs, weights)
        rows, size = ops.shape(logits)
        places = ops.cast(ids, "int32") + ops.expand_dims(ops.arange(rows, dtype="int32") * size, 1)
        by_id = ops.segment_sum(ops.ravel(copied), ops.ravel(places), rows * size)
        mixed = generated * ops.softmax(logits, axis=-1) + ops.reshape(by_id, (rows, size))
        return ops.log(mixed + LEAST_PROBABILITY)

    def call(
        self,
        logits: Tensor,
        outputs: Tensor,
        weights: Tensor,
        source_ids: Tensor,
        mask: Tensor | None = None,
    ) -> Tensor:
        weights = mean_of_heads(weights, 3)
        ids = ops.broadcast_to(ops.expand_dims(source_ids, 1), ops.shape(weights))
        mixed = self.mix(*map(merge_leading, (logits, outputs, weights, ids)))
        return ops.reshape(mixed, ops.shape(logits))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return previous_mask

    def compute_output_spec(self, logits: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return keras.KerasTensor(logits.shape, "float32")


def mean_of_heads(weights: Tensor, rank: int) -> Tensor:
    """`weights` with `rank` axes. One more, after the batch, is that of the heads."""
    return ops.mean(weights, axis=1) if len(weights.shape) > rank else weights


def check_copying(reader: keras.Model, sources: Sources, decoder: Any, vocab_size: int) -> None:
    """`reader` is the model from the sources to their memory."""
    source, *others = sources.each
    if decoder.attention is None:
        raise InputError("`copy` needs a decoder with attention.")
    if others or not source.holds_ids or source.vocab_size not in (None, vocab_size):
        raise InputError(
            f"`copy` needs one source of ids from the target's own vocabulary, of {vocab_size}."
        )
    length = source.shape[0] or _TRIAL_LENGTH
    trial = reader.compute_output_spec([keras.KerasTensor((1, length), "int32")])
    if keras.tree.flatten(trial["memory"])[0].shape[1] not in (None, length):
        raise InputError("`copy` needs an encoder that gives one step for each source token.")
