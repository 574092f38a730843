"""What a layer that attends returns beside its output, and the shapes of that."""

from collections.abc import Sequence
from typing import Any, Protocol

import keras
from keras import ops, tree

from keras_attention._core.tensors import Nest, Shape, Tensor
from keras_attention.errors import InputError
from keras_attention.windows import Window

Trace = dict[str, Tensor]
"""`weights` and the window's details, float32, with axes `(batch, target, [heads], ...)`."""


class Attending(Protocol):
    window: Window
    num_heads: int | None


class Report:
    """The meaning of `return_attention_scores` and `return_attention_details` for one call.

    Args:
        several: Whether the memories came as a list, so that the results are lists too.
    """

    def __init__(
        self,
        attentions: Sequence[Attending],
        scores: bool,
        details: bool,
        training: Any = False,
        several: bool = False,
    ) -> None:
        self._attentions, self.scores, self._details = attentions, scores, details
        self._several = several
        if not attentions and (scores or details):
            raise InputError(
                "This decoder has no attention, so it has no alignments. "
                "`BahdanauCell` and `LuongCell` have."
            )
        if training and not details and any(x.window.needs_reward for x in attentions):
            raise InputError(
                'Hard attention with estimator="reinforce" cannot learn without a reward. Use it '
                "in `models.Seq2Seq`, add a loss from `return_attention_details=True`, or keep "
                'estimator="straight_through".'
            )
        self.dtypes = [
            dict.fromkeys([*["weights"] * scores, *x.window.detail_names * details], "float32")
            for x in (attentions if scores or details else ())
        ]

    def select(self, traces: Sequence[Trace]) -> list[Trace]:
        if len(traces) < len(self.dtypes):
            raise InputError("A step must give a trace for each of its decoder's attentions.")
        return [
            {name: x[name] for name in names} for names, x in zip(self.dtypes, traces, strict=False)
        ]

    def results(self, output: Tensor, traces: Sequence[Trace]) -> Any:
        traces = self.select(traces)
        for attention, trace in zip(self._attentions, traces, strict=False):
            if attention.num_heads and len(output.shape) == 3:
                trace.update({name: ops.swapaxes(value, 1, 2) for name, value in trace.items()})
        return self._arrange(output, traces)

    def specs(self, output_shape: Shape, dtype: str, memory: Nest) -> Any:
        """`results`, as symbolic tensors."""
        traces = []
        for attention, names, read in zip(
            self._attentions, self.dtypes, tree.flatten(memory), strict=False
        ):
            heads = (attention.num_heads,) if attention.num_heads else ()
            shape = (output_shape[0], *heads, *output_shape[1:-1])
            shapes = dict.fromkeys(names, shape) | {"weights": (*shape, *read.shape[1:-1])}
            traces.append({name: keras.KerasTensor(shapes[name], "float32") for name in names})
        return self._arrange(keras.KerasTensor(output_shape, dtype), traces)

    def _arrange(self, output: Tensor, traces: list[Trace]) -> Any:
        extras: list[Any] = []
        if self.scores:
            extras.append([trace.pop("weights") for trace in traces])
        if self._details:
            extras.append(traces)
        return (output, *(x if self._several else x[0] for x in extras)) if extras else output
