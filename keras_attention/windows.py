"""Windows: which source positions a query may read, and how their scores become weights.

Any window works with any score. Pass one to `layers.Attention` as an object or by name.
Positions start at 0 and count real steps only; `S` is an example's number of real source steps.
Windows compute in float32 under every precision policy.
"""

import dataclasses
from typing import Any

import keras
from keras import ops

from keras_attention._core import checks
from keras_attention._core.monotonic import arrivals
from keras_attention._core.sublayers import dense, gain_for, serializable
from keras_attention._core.tensors import (
    MINUS_INFINITY,
    Shape,
    Tensor,
    exclude,
    gumbel_noise,
    masked_softmax,
)

__all__ = ["Global", "Hard", "Local", "LocalM", "LocalP", "Monotonic", "View", "Window"]


_PULL = 0.2  # a model still learns to reverse its source
_QUERY_GRADIENT = 0.25


@dataclasses.dataclass(frozen=True)
class View:
    """What a window knows of the scores that it weighs.

    Every tensor broadcasts against those scores, `(batch, target, positions)`.

    Attributes:
        mask: True where a position may get weight.
        positions: The source position of each score, int32.
        steps: The target position of each query, int32.
        lengths: `S`, int32.
        centre: What `Local.centre` returned; None for other windows.
        state: What `next_state` returned after the previous step; None without `has_state`.
        noise: What `draw_noise` returned; None outside training.
    """

    mask: Tensor
    positions: Tensor
    steps: Tensor
    lengths: Tensor
    centre: Tensor | None = None
    state: Tensor | None = None
    noise: Tensor | None = None


class Window(keras.Layer):
    """Base of all windows. A subclass overrides `weigh`, or derives from `Local`.

    A window that depends on earlier steps sets `has_state` and defines `next_state`. It then finds
    one number for each score, at first 0, in `view.state`.
    """

    has_state = False
    allows_heads = True
    """False if `num_heads` makes no sense with it. A window with a state never has heads."""
    is_local = False
    """Whether it has a `radius` and a `centre`, as `Local` does."""
    guided = False
    """Whether training calls `guided_centre`."""
    needs_reward = False
    """Whether it learns by REINFORCE, from the details `log_probability` and `entropy`. It then has
    an `entropy_weight` too."""
    detail_names: tuple[str, ...] = ()
    """The keys of what `details` returns."""

    def build(self, query_shape: Shape) -> None:
        """Create the weights. By default, one step builds the sublayers made in `__init__`."""
        scores, ones = ops.zeros((1, 1, 1), "float32"), ops.ones((1, 1, 1), "int32")
        view = View(
            mask=ones > 0,
            positions=ones - 1,
            steps=ones - 1,
            lengths=ones,
            centre=self._trial_centre(query_shape),
            state=scores if self.has_state else None,
        )
        self.weigh(scores, view)

    def _trial_centre(self, query_shape: Shape) -> Tensor | None:
        return None

    def weigh(self, scores: Tensor, view: View) -> Tensor:
        """Turn float32 scores into weights of the same shape. By default, a softmax.

        Whatever is returned outside `view.mask` is replaced by 0.
        """
        return masked_softmax(scores, view.mask)

    def next_state(self, state: Tensor, weights: Tensor, view: View) -> Tensor:
        """The state after a step that gave `weights`. All are `(batch, target, source)`."""
        raise NotImplementedError(f"{type(self).__name__} must define `next_state`.")

    def draw_noise(self, shape: tuple[Any, ...]) -> Tensor | None:
        """Random numbers for `view.noise`, one for each score. Called before any loop."""
        return None

    def details(self, scores: Tensor, weights: Tensor, view: View) -> dict[str, Tensor]:
        """Figures for `return_attention_details`, each `(batch, target)`."""
        return {}


@serializable
class Global(Window):
    """`a = softmax(scores)` over all real positions, `(batch, target, source)`.

    Bahdanau et al. 2015, equation 6; Luong et al. 2015, section 3.1.
    """


class Local(Window):
    """Base of the windows around a centre `p`. A subclass needs only `centre`.

    With `k = min(floor(p), S - 1)`, the positions `k - radius` to `k + radius` that exist are
    read. On a long source the others are never scored.

    Args:
        radius: How many positions are read on each side of the centre.
    """

    detail_names = ("centre",)
    is_local = True

    def __init__(self, radius: int = 10, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.radius = checks.whole_number("radius", radius)

    def centre(self, query: Tensor, steps: Tensor, lengths: Tensor) -> Tensor:
        """`p` for each query: `(batch, target)`.

        Args:
            query: `(batch, target, width)`.
            steps: Target positions, `(batch, target)` int32.
            lengths: `S`, `(batch, 1)` int32.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `centre`.")

    def guided_centre(
        self, query: Tensor, steps: Tensor, lengths: Tensor, diagonal: Tensor
    ) -> Tensor:
        """`centre` in training, if `guided` is set. `diagonal` is `S (t + 1/2) / T` for each query.

        Inference does not know `T`, the target's length, so it may change the gradient only.
        """
        return self.centre(query, steps, lengths)

    def _trial_centre(self, query_shape: Shape) -> Tensor:
        query = ops.zeros((1, 1, query_shape[-1]), self.compute_dtype)
        centre = self.centre(query, ops.zeros((1, 1), "int32"), ops.ones((1, 1), "int32"))
        return ops.expand_dims(ops.cast(centre, "float32"), -1)

    def details(self, scores: Tensor, weights: Tensor, view: View) -> dict[str, Tensor]:
        return {"centre": ops.squeeze(view.centre, -1)}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "radius": self.radius}


@serializable
class LocalM(Local):
    """A softmax around `p = min(t, S - 1)` at target step `t` (Luong et al. 2015, section 3.2).

    The weights are `(batch, target, source)`, and 0 further than `radius` from `p`.
    """

    def centre(self, query: Tensor, steps: Tensor, lengths: Tensor) -> Tensor:
        return ops.maximum(ops.minimum(steps, lengths - 1), 0)


@serializable
class LocalP(Local):
    """A window around a predicted centre (Luong et al. 2015, equations 9 and 10).

        p = S sigmoid(v_pᵀ tanh(W_p h))
        a_s = softmax(scores in the window)_s exp(-(s - p)² / 2σ²),  σ = radius / 2

    `W_p` is `(units, query width)`. The weights are `(batch, target, source)`.

    Trained plainly, the sigmoid saturates and leaves every `p` at 0 or `S`. Three things prevent
    that, and none changes the equation or the loss:

    - `W_p` and `v_p` are trained matrices times about `4 / sqrt(width)` and `2 / sqrt(units)`, so
      that one update does not move `p` out of its window.
    - The gradient `g` of `p` becomes `g + 0.2 |g| sign(p - d)`, where `d = S (t + 1/2) / T` is the
      diagonal. That draws `p` to the diagonal while `g` is noise, and never changes the sign of
      `g`, so the data can lead it anywhere else.
    - A quarter of the gradient of `p` passes into `h`. In a recurrent decoder, all of it would grow
      from step to step.

    Args:
        radius: How many positions are read on each side of the centre.
        units: Width of the predictor's hidden layer. Defaults to the query's width.
        renormalize: Make the weights sum to 1. In the paper they sum to less.
        guided: If false, the last two are left out, and training has the exact gradient.
    """

    def __init__(
        self,
        radius: int = 10,
        units: int | None = None,
        renormalize: bool = False,
        guided: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(radius, **kwargs)
        self.units = checks.optional_whole_number("units", units)
        self.renormalize = bool(renormalize)
        self.guided = bool(guided)

    def build(self, query_shape: Shape) -> None:
        units = self.units or query_shape[-1]
        width = query_shape[-1]
        gain = gain_for(width, 16)
        self.hidden_dense = dense(self, "hidden", width, units, activation="tanh", gain=gain)
        # Sixteen bits cannot tell neighbouring positions of a long source apart.
        gain = gain_for(units, 4)
        self.centre_dense = dense(self, "centre", units, 1, dtype="float32", gain=gain)

    def centre(self, query: Tensor, steps: Tensor, lengths: Tensor) -> Tensor:
        fraction = ops.sigmoid(self.centre_dense(self.hidden_dense(query)))
        return ops.cast(lengths, "float32") * ops.squeeze(fraction, -1)

    def guided_centre(
        self, query: Tensor, steps: Tensor, lengths: Tensor, diagonal: Tensor
    ) -> Tensor:
        fixed = ops.stop_gradient(query)
        centre = self.centre(fixed + (query - fixed) * _QUERY_GRADIENT, steps, lengths)
        return _pulled(centre, _PULL * ops.sign(ops.stop_gradient(centre) - diagonal))

    def weigh(self, scores: Tensor, view: View) -> Tensor:
        deviations = (ops.cast(view.positions, "float32") - view.centre) / (self.radius / 2)
        log_gaussian = -0.5 * ops.square(deviations)
        if self.renormalize:
            return masked_softmax(scores + log_gaussian, view.mask)
        return masked_softmax(scores, view.mask) * ops.exp(log_gaussian)

    def get_config(self) -> dict[str, Any]:
        own = {"units": self.units, "renormalize": self.renormalize, "guided": self.guided}
        return {**super().get_config(), **own}


def _pulled(values: Tensor, pull: Tensor) -> Tensor:
    """`values`, whose gradient `g` becomes `g + |g| pull`.

    Unlike an added loss, that works inside any loop, and follows the scale and mask of any loss.
    """

    @ops.custom_gradient
    def identity(values: Tensor, pull: Tensor) -> Any:
        def gradient(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, Tensor]:
            upstream = args[0] if upstream is None else upstream  # PyTorch passes it by name
            return upstream + ops.abs(upstream) * pull, ops.zeros_like(pull)

        return values, gradient

    return identity(values, pull)


@serializable
class Hard(Window):
    """All weight on one position (Xu et al. 2015, section 4.1): `(batch, target, source)`.

    In training the position is sampled from `softmax(scores)`; otherwise it is the likeliest.

    Args:
        estimator: How the scores learn. `"straight_through"` gives them the softmax's gradient,
            and works in any model. `"reinforce"` needs a reward: `models.Seq2Seq` supplies the
            log-probability of the next token, with a learned baseline. In a model of your own,
            build the loss from the `log_probability` and `entropy` of `return_attention_details`.
        entropy_weight: Under `"reinforce"`, the bonus for keeping the choice uncertain. Raise it,
            to as much as 0.3, if the model stops trying some positions.
        seed: Makes the samples repeatable.
    """

    detail_names = ("entropy", "log_probability")
    allows_heads = False

    def __init__(
        self,
        estimator: str = "straight_through",
        entropy_weight: float = 0.01,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.estimator = checks.one_of("estimator", estimator, ("straight_through", "reinforce"))
        self.needs_reward = self.estimator == "reinforce"
        self.entropy_weight = checks.non_negative("entropy_weight", entropy_weight)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def draw_noise(self, shape: tuple[Any, ...]) -> Tensor:
        return gumbel_noise(keras.random.uniform(shape, dtype="float32", seed=self.seed_generator))

    def weigh(self, scores: Tensor, view: View) -> Tensor:
        contest = exclude(scores if view.noise is None else scores + view.noise, view.mask)
        # An argmax fails on a source of no steps.
        contest = ops.pad(contest, ((0, 0), (0, 0), (0, 1)), constant_values=MINUS_INFINITY)
        winner = ops.expand_dims(ops.argmax(contest, axis=-1), -1)
        chosen = ops.cast(ops.equal(ops.arange(ops.shape(scores)[-1]), winner), "float32")
        if self.needs_reward:
            return chosen
        soft = masked_softmax(scores, view.mask)
        return chosen + (soft - ops.stop_gradient(soft))

    def details(self, scores: Tensor, weights: Tensor, view: View) -> dict[str, Tensor]:
        logs = ops.where(view.mask, ops.log_softmax(exclude(scores, view.mask), axis=-1), 0.0)
        return {
            "entropy": -ops.sum(ops.exp(logs) * logs, axis=-1),
            "log_probability": ops.sum(ops.stop_gradient(weights) * logs, axis=-1),
        }

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "estimator": self.estimator,
            "entropy_weight": self.entropy_weight,
            "seed": self.seed,
        }


@serializable
class Monotonic(Window):
    """A scan that only moves forward through the source (Raffel et al. 2017, sections 2.2-2.3).

    Position `s` stops the scan with probability `p_s = sigmoid(score_s + r)`, where `r` is learned.
    Training adds noise inside the sigmoid, and takes the expected alignment

        a_s = p_s Σ_{k ≤ s} previous a_k Π_{k ≤ l < s} (1 - p_l)

    Otherwise all weight goes to the first position, at or after the last one chosen, that has
    `p_s ≥ 0.5`. If there is none, that step has no weight. Weights are `(batch, target, source)`.

    Args:
        noise: Standard deviation of the noise, which pushes the probabilities towards 0 and 1.
        initial_offset: `r` before training.
        seed: Makes the noise repeatable.
    """

    has_state = True

    def __init__(
        self,
        noise: float = 1.0,
        initial_offset: float = -1.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.noise = checks.non_negative("noise", noise)
        self.initial_offset = checks.finite("initial_offset", initial_offset)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, query_shape: Shape) -> None:
        initializer = keras.initializers.Constant(self.initial_offset)
        self.offset = self.add_weight(
            name="offset", shape=(), initializer=initializer, dtype="float32", autocast=False
        )

    def draw_noise(self, shape: tuple[Any, ...]) -> Tensor:
        return keras.random.normal(shape, dtype="float32", seed=self.seed_generator) * self.noise

    def _starts(self, view: View) -> Tensor:
        """Where the scan begins. The first one begins at index 0, and passes over any padding."""
        at_front = ops.equal(ops.arange(ops.shape(view.state)[-1]), 0)
        return ops.where(ops.equal(view.steps, 0), ops.cast(at_front, "float32"), view.state)

    def weigh(self, scores: Tensor, view: View) -> Tensor:
        energies, starts = scores + self.offset, self._starts(view)
        if view.noise is None:
            stops = ops.logical_and(view.mask, energies >= 0)
            stops = ops.cast(ops.logical_and(stops, ops.cumsum(starts, axis=-1) > 0), "float32")
            return ops.where(ops.cumsum(stops, axis=-1) < 2, stops, 0.0)
        energies = energies + view.noise
        log_passes = ops.where(view.mask, ops.log_sigmoid(-energies), 0.0)
        return ops.sigmoid(energies) * arrivals(starts, log_passes)

    def next_state(self, state: Tensor, weights: Tensor, view: View) -> Tensor:
        if view.noise is not None:
            return weights
        return ops.where(ops.sum(weights, axis=-1, keepdims=True) > 0, weights, self._starts(view))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "noise": self.noise,
            "initial_offset": self.initial_offset,
            "seed": self.seed,
        }
