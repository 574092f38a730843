"""The recurrence behind monotonic attention's expected alignment."""

from keras import ops

from keras_attention._core.tensors import Tensor

_BLOCK = 16


def arrivals(starts: Tensor, log_passes: Tensor) -> Tensor:
    """`q_s = Σ_{k ≤ s} starts_k Π_{k ≤ l < s} passes_l` along the last axis.

    The usual closed form divides by a running product, which underflows on long sources and
    silently loses the alignment. Solving within blocks, then between them, needs no division.
    """
    batch, target, source = ops.shape(starts)
    padding = ((0, 0), (0, 0), (0, -source % _BLOCK))
    starts, log_passes = (
        ops.reshape(ops.pad(x, padding), (batch * target, -1, _BLOCK)) for x in (starts, log_passes)
    )
    within = _leaving(starts * ops.exp(log_passes), log_passes)
    leaving_blocks = _leaving(within[..., -1], ops.sum(log_passes, axis=-1))
    entering = ops.expand_dims(_shift(leaving_blocks), -1)
    leaving = within + entering * ops.exp(ops.cumsum(log_passes, axis=-1))
    starts, leaving = (ops.reshape(x, (batch, target, -1)) for x in (starts, leaving))
    return (starts + _shift(leaving))[:, :, :source]


def _leaving(sources: Tensor, log_passes: Tensor) -> Tensor:
    """`x_s = Σ_{k ≤ s} sources_k Π_{k < l ≤ s} passes_l`, by a triangular matrix."""
    index = ops.arange(ops.shape(sources)[-1])
    row, column = ops.expand_dims(index, 1), ops.expand_dims(index, 0)
    spans = ops.cumsum(ops.where(row > column, ops.expand_dims(log_passes, -1), 0.0), axis=-2)
    matrix = ops.where(row >= column, ops.exp(spans), 0.0)
    return ops.sum(matrix * ops.expand_dims(sources, -2), axis=-1)


def _shift(values: Tensor) -> Tensor:
    return ops.concatenate([ops.zeros_like(values[..., :1]), values[..., :-1]], axis=-1)
