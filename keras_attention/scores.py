"""Scores: how well a query `h` matches the memory `m_s` at each source position `s`.

Any score works with any window. Pass one to `layers.Attention` as an object or by name.
"""

import math
from typing import Any

from keras import ops

from keras_attention._core import checks
from keras_attention._core.hoisting import hoistable
from keras_attention._core.subclassing import Subclassable
from keras_attention._core.sublayers import dense, gain_for, serializable
from keras_attention._core.tensors import MINUS_INFINITY, Shape, Tensor, gather_last
from keras_attention.errors import InputError

__all__ = [
    "Additive",
    "Coverage",
    "Dot",
    "General",
    "Location",
    "LocationAware",
    "ScaledDot",
    "Score",
]


class Score(Subclassable):
    """Base of all scores. A subclass needs only `call`.

    Padding, windows, heads and beams are handled around it, so a score must treat each row of the
    batch, and each pair of a query and a key, on its own.

    A score that depends on earlier steps sets `has_state` and defines `next_state`. Its `call`
    then takes `state` too: one number for each pair, at first 0.
    """

    has_state = False
    neighbours: int | None = None
    """If set, `state` has a last axis: its numbers from so many real positions before each one to
    so many after it, and 0 beyond the ends."""
    allows_heads = True
    """False if `num_heads` makes no sense with it. A score with a state never has heads."""
    needs_chunks = False
    """Whether each pair has a hidden layer as wide as the keys, so that few fit in memory."""
    reach: int | None = None
    """If not None, only so many positions can get weight. A longer source counts as truncated."""

    def build(self, query_shape: Shape, memory_shape: Shape) -> None:
        """Create the weights. By default, one call builds the sublayers made in `__init__`."""
        query, memory, state = (
            ops.zeros((1, 1, shape[-1]), self.compute_dtype)
            for shape in (query_shape, memory_shape, [1])
        )
        keys = self.keys(memory, ops.zeros((1, 1), "int32"))
        if self.neighbours is not None:
            state = ops.zeros((1, 1, 1, 2 * self.neighbours + 1), self.compute_dtype)
        self.call(query, keys, *([state] if self.has_state else []))

    def keys(self, memory: Tensor, positions: Tensor) -> Tensor:
        """The work that is done once per source. By default, none.

        Args:
            memory: `(batch, source, width)`.
            positions: `(batch, source)` int32, counting real steps only.

        Returns:
            The `keys` of `call`: `(batch, source, any width)`.
        """
        return memory

    def call(self, query: Tensor, keys: Tensor) -> Tensor:
        """Score `(batch, target, width)` against the keys, giving `(batch, target, source)`.

        A position that scores minus infinity gets no weight.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `call(query, keys)`.")

    def next_state(self, state: Tensor, weights: Tensor) -> Tensor:
        """The state after a step that gave `weights`. All are `(batch, target, source)`."""
        raise NotImplementedError(f"{type(self).__name__} must define `next_state`.")


def _dot_products(query: Tensor, keys: Tensor) -> Tensor:
    def product(query: Tensor, keys: Tensor) -> Tensor:
        # In a loop, TensorFlow's einsum is slow, and transposed keys would be copied each step.
        return ops.swapaxes(ops.matmul(keys, ops.swapaxes(query, 1, 2)), 1, 2)

    return hoistable(product, query, keys)


@serializable
class Dot(Score):
    """`h · m_s` (Luong et al. 2015, section 3.1).

    The query `(batch, target, width)` and memory `(batch, source, width)` must be equally wide.
    """

    def build(self, query_shape: Shape, memory_shape: Shape) -> None:
        if query_shape[-1] != memory_shape[-1]:
            raise InputError(
                "A dot score needs a query and a memory of equal width. Received: query width "
                f'{query_shape[-1]}, memory width {memory_shape[-1]}. score="general" and '
                'score="additive" take any widths.'
            )

    def call(self, query: Tensor, keys: Tensor) -> Tensor:
        return _dot_products(query, keys)


@serializable
class ScaledDot(Dot):
    """`h · m_s / sqrt(width)` (Vaswani et al. 2017, equation 1), with the shapes of `Dot`."""

    def call(self, query: Tensor, keys: Tensor) -> Tensor:
        # Scaling first keeps the products inside float16's range.
        return _dot_products(query * (1 / math.sqrt(query.shape[-1])), keys)


@serializable
class General(Score):
    """`hᵀ W m_s` (Luong et al. 2015, section 3.1).

    `W` is `(query width, memory width)`, and `W m_s` is computed once per source.

    At full size, one update changes a wide score by several units. The weights then become one-hot,
    and pass on little gradient. So `W` is a trained matrix times about `2 / sqrt(width)`.
    """

    def build(self, query_shape: Shape, memory_shape: Shape) -> None:
        widths = (memory_shape[-1], query_shape[-1])
        gain = gain_for(math.sqrt(math.prod(widths)), 4)
        self.memory_dense = dense(self, "memory", *widths, gain=gain)

    def keys(self, memory: Tensor, positions: Tensor) -> Tensor:
        return self.memory_dense(memory)

    def call(self, query: Tensor, keys: Tensor) -> Tensor:
        return _dot_products(query, keys)


@serializable
class Additive(Score):
    """`vᵀ tanh(W h + U m_s)` (Bahdanau et al. 2015, appendix A.1.2).

    This is also the "concat" score of Luong et al. 2015. `W` is `(units, query width)`, `U` is
    `(units, memory width)`, and `U m_s` is computed once per source. `layers.Attention` scores a
    few queries at a time, so that the whole `(target, source, units)` tensor never exists.

    Args:
        units: Width of the hidden layer. Defaults to the query's width.
    """

    needs_chunks = True

    def __init__(self, units: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = checks.optional_whole_number("units", units)

    def build(self, query_shape: Shape, memory_shape: Shape) -> None:
        units = self.units or query_shape[-1]
        self.query_dense = dense(self, "query", query_shape[-1], units)
        self.memory_dense = dense(self, "memory", memory_shape[-1], units)
        self.score_dense = dense(self, "score", units, 1)

    def keys(self, memory: Tensor, positions: Tensor) -> Tensor:
        return self.memory_dense(memory)

    def call(self, query: Tensor, keys: Tensor) -> Tensor:
        return self._squash(self._pair_sums(query, keys))

    def _pair_sums(self, query: Tensor, keys: Tensor) -> Tensor:
        """`(batch, target, source, units)`."""
        return ops.expand_dims(self.query_dense(query), 2) + ops.expand_dims(keys, 1)

    def _squash(self, sums: Tensor) -> Tensor:
        return ops.squeeze(self.score_dense(ops.tanh(sums)), -1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}


@serializable
class Coverage(Additive):
    """`vᵀ tanh(W h + U m_s + w cov_s)` (See et al. 2017, equation 11).

    `cov_s` is the sum of the earlier steps' weights on `s`, and `w` is `(units,)`. The rest is as
    in `Additive`.
    """

    has_state = True

    def build(self, query_shape: Shape, memory_shape: Shape) -> None:
        super().build(query_shape, memory_shape)
        self.coverage_dense = dense(self, "coverage", 1, self.query_dense.units)

    def call(self, query: Tensor, keys: Tensor, state: Tensor) -> Tensor:  # type: ignore[override]
        covered = self.coverage_dense(ops.expand_dims(state, -1))
        return self._squash(self._pair_sums(query, keys) + covered)

    def next_state(self, state: Tensor, weights: Tensor) -> Tensor:
        return state + weights


@serializable
class LocationAware(Additive):
    """`vᵀ tanh(W h + U m_s + V f_s)` (Chorowski et al. 2015, equations 8 and 9).

    `f = F * a` is a convolution of the previous step's weights `a`, which at first are 0. `F` is
    `(kernel_size, filters)` and `V` is `(units, filters)`. The rest is as in `Additive`.

    Args:
        units: Width of the hidden layer. Defaults to the query's width.
        filters: How many features `f_s` has.
        kernel_size: How many positions each one reads, with `s` in the middle: an odd number.
    """

    has_state = True

    def __init__(
        self, units: int | None = None, filters: int = 10, kernel_size: int = 31, **kwargs: Any
    ) -> None:
        super().__init__(units, **kwargs)
        self.filters = checks.whole_number("filters", filters)
        self.kernel_size = checks.whole_number("kernel_size", kernel_size)
        if self.kernel_size % 2 == 0:
            raise InputError(f"`kernel_size` must be odd. Received: {kernel_size}")
        self.neighbours = self.kernel_size // 2

    def build(self, query_shape: Shape, memory_shape: Shape) -> None:
        super().build(query_shape, memory_shape)
        self.filter_dense = dense(self, "filter", self.kernel_size, self.filters)
        self.location_dense = dense(self, "location", self.filters, self.query_dense.units)

    def call(self, query: Tensor, keys: Tensor, state: Tensor) -> Tensor:  # type: ignore[override]
        located = self.location_dense(self.filter_dense(state))
        return self._squash(self._pair_sums(query, keys) + located)

    def next_state(self, state: Tensor, weights: Tensor) -> Tensor:
        return weights

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filters": self.filters, "kernel_size": self.kernel_size}


@serializable
class Location(Score):
    """`(W h)_s` (Luong et al. 2015, equation 8): the query alone decides.

    `W` is `(max_length, query width)`.

    Args:
        max_length: Positions from this one on get no weight. `generate` and a translator mark a
            longer source as truncated.
    """

    allows_heads = False

    def __init__(self, max_length: int = 256, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_length = self.reach = checks.whole_number("max_length", max_length)

    def build(self, query_shape: Shape, memory_shape: Shape) -> None:
        self.query_dense = dense(self, "query", query_shape[-1], self.max_length)

    def keys(self, memory: Tensor, positions: Tensor) -> Tensor:
        return ops.expand_dims(positions, -1)

    def call(self, query: Tensor, keys: Tensor) -> Tensor:
        positions = ops.swapaxes(keys, 1, 2) + ops.zeros_like(query[:, :, :1], dtype="int32")
        scores = gather_last(self.query_dense(query), ops.minimum(positions, self.max_length - 1))
        return ops.where(positions < self.max_length, scores, MINUS_INFINITY)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "max_length": self.max_length}
