"""The reward that teaches hard attention where to look."""

from typing import Any

import keras
from keras import ops

from keras_attention._core import reserved
from keras_attention._core.sublayers import dense, serializable
from keras_attention._core.tensors import Packing, Shape, Tensor, gather_last
from keras_attention.layers._base_decoder import BaseDecoder


@serializable
class Reinforce(keras.Layer):
    """Adds the REINFORCE loss (Williams 1992; Xu et al. 2015, section 4.1), and passes logits on.

    The reward `R_t` for the position chosen at step `t` is the log-probability of the next token.
    The baseline `b_t` is learned from that token and the one before it: it must not see the choice.
    The loss is the mean over real steps of

        -(R_t - b_t) log P(choice_t) + (R_t - b_t)² - entropy_weight H_t
    """

    def __init__(self, entropy_weight: float, end_id: int = reserved.END, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.supports_masking = True
        self.entropy_weight, self.end_id = entropy_weight, end_id

    def build(self, logits_shape: Shape) -> None:
        self.baseline_embedding = keras.layers.Embedding(
            logits_shape[-1], 16, dtype="float32", name="baseline_tokens"
        )
        self.baseline_embedding.build((None,))
        self.baseline_dense = dense(self, "baseline", 32, 1, use_bias=True)

    def call(
        self,
        logits: Tensor,
        target_ids: Tensor,
        log_probability: Tensor,
        entropy: Tensor,
        mask: Tensor,
        training: bool = False,
    ) -> Tensor:
        if not training:
            return logits
        labels = _next_real(target_ids, self.end_id)
        rewards = gather_last(ops.log_softmax(logits, axis=-1), ops.expand_dims(labels, -1))
        seen = ops.concatenate([self.baseline_embedding(x) for x in (target_ids, labels)], axis=-1)
        advantage = ops.squeeze(ops.stop_gradient(rewards) - self.baseline_dense(seen), -1)
        losses = (
            ops.square(advantage)
            - ops.stop_gradient(advantage) * log_probability
            - self.entropy_weight * entropy
        )
        steps = ops.maximum(ops.sum(ops.cast(mask, "float32")), 1.0)
        self.add_loss(ops.sum(ops.where(mask, losses, 0.0)) / steps)
        return logits

    def compute_output_spec(self, logits: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return keras.KerasTensor(logits.shape, logits.dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "entropy_weight": self.entropy_weight,
            "end_id": self.end_id,
        }


def needs_reward(decoder: BaseDecoder) -> bool:
    return any(attention.window.needs_reward for attention in decoder.attentions)


def _next_real(ids: Tensor, end_id: int) -> Tensor:
    """The token after each one, passing over padding. The end id follows the last."""
    packing = Packing(ops.not_equal(ids, reserved.PADDING))
    following = ops.pad(packing.pack(ids)[:, 1:], ((0, 0), (0, 1)))
    return packing.unpack(ops.where(ops.equal(following, reserved.PADDING), end_id, following))
