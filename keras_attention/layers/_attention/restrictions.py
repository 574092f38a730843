"""What each query may read, beside the padding: a causal mask and an `attention_mask`."""

from keras import ops

from keras_attention._core import checks
from keras_attention._core.tensors import Tensor, gather_steps
from keras_attention.errors import InputError

Restrictions = dict[str, Tensor]
"""`lengths`, `(batch, target, 1)`: how many of the first real positions each query may read;
`allowed`, `(batch, target, source)`; and `real`, `(batch, target, 1)`, false at a masked query. Any
may be missing."""


def check_restrictions(query: Tensor, memory: Tensor, allowed: Tensor | None, causal: bool) -> None:
    if causal and (len(query.shape), len(memory.shape)) != (3, 3):
        raise InputError(
            "`use_causal_mask` needs two sequences: a query `(batch, target, width)` and a memory "
            f"`(batch, source, width)`. Received: {tuple(query.shape)} and {tuple(memory.shape)}"
        )
    if allowed is None:
        return
    wanted, shape = (*query.shape[:-1], *memory.shape[1:-1]), tuple(allowed.shape)
    given = [None if size == 1 else size for size in shape]
    if checks.clash(given, wanted) and checks.clash(given, wanted[1:]):
        raise InputError(
            f"`attention_mask` must have a flag for each query and position: the shape {wanted}, "
            f"or that without the batch. Received: {shape}"
        )


def restrictions_of(
    query: Tensor, memory_mask: Tensor, allowed: Tensor | None, causal: bool
) -> Restrictions:
    """From a query `(batch, target, width)` and masks whose source is one axis."""
    (batch, target), source = ops.shape(query)[:2], ops.shape(memory_mask)[1]
    restrictions = {}
    if causal:
        counts = ops.cumsum(ops.pad(ops.cast(memory_mask, "int32"), [(0, 0), (1, 0)]), axis=1)
        last = ops.minimum(ops.arange(target, dtype="int32") + 1, source)
        last = ops.broadcast_to(last, (batch, target))
        restrictions["lengths"] = ops.expand_dims(gather_steps(counts, last), -1)
    if allowed is not None:
        restrictions["allowed"] = ops.reshape(allowed, (batch, target, source))
    return restrictions
