"""What a layer that attends returns beside its output, and the shapes of that."""

from typing import TYPE_CHECKING, Any

import keras
from keras import ops

from keras_attention import windows
from keras_attention._tensors import Shape, Tensor
from keras_attention.errors import InputError

if TYPE_CHECKING:
    from keras_attention.layers._attention import Attention

Trace = dict[str, Tensor]
"""`weights` and the window's details, float32, with axes `(batch, target, [heads], ...)`."""


def needs_reward(attention: "Attention | None") -> bool:
    window = attention and attention.window
    return isinstance(window, windows.Hard) and window.estimator == "reinforce"


class Report:
    """The meaning of `return_attention_scores` and `return_attention_details` for one call."""

    def __init__(
        self, attention: "Attention | None", scores: bool, details: bool, training: Any = False
    ) -> None:
        self._scores, self._details = scores, details
        if attention is None and (scores or details):
            raise InputError(
                "This cell has no attention, so it has no alignments. "
                "`BahdanauCell` and `LuongCell` have."
            )
        if training and needs_reward(attention) and not details:
            raise InputError(
                'Hard attention with estimator="reinforce" cannot learn without a reward. Use it '
                "in `models.Seq2Seq`, add a loss from `return_attention_details=True`, or keep "
                'estimator="straight_through".'
            )
        self._heads = (attention.num_heads,) if attention and attention.num_heads else ()
        self._detail_names = attention.window.detail_names if attention and details else ()
        self.dtypes = dict.fromkeys([*["weights"] * scores, *self._detail_names], "float32")

    def select(self, trace: Trace) -> Trace:
        return {name: trace[name] for name in self.dtypes}

    def results(self, output: Tensor, trace: Trace) -> Any:
        trace = self.select(trace)
        if self._heads and len(output.shape) == 3:
            trace = {name: ops.swapaxes(value, 1, 2) for name, value in trace.items()}
        return self._arrange(output, trace)

    def specs(self, output_shape: Shape, dtype: str, source: int | None) -> Any:
        """`results`, as symbolic tensors."""
        shape = (output_shape[0], *self._heads, *output_shape[1:-1])
        trace = {
            name: keras.KerasTensor((*shape, source) if name == "weights" else shape, "float32")
            for name in self.dtypes
        }
        return self._arrange(keras.KerasTensor(output_shape, dtype), trace)

    def _arrange(self, output: Tensor, trace: Trace) -> Any:
        extras = [trace["weights"]] if self._scores else []
        if self._details:
            extras.append({name: trace[name] for name in self._detail_names})
        return (output, *extras) if extras else output
