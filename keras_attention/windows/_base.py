"""What every window is given, and what it owes."""

import dataclasses
from typing import Any

from keras import ops

from keras_attention._core.subclassing import Subclassable
from keras_attention._core.tensors import Shape, Tensor, masked_softmax


@dataclasses.dataclass(frozen=True)
class View:
    """What a window knows of the scores that it weighs.

    Every tensor broadcasts against those scores, `(batch, target, positions)`.

    Attributes:
        mask: True where a position may get weight.
        positions: The source position of each score, int32.
        steps: The target position of each query, int32.
        lengths: `S`, int32. Under a causal mask, it counts only what the query may see.
        centre: What `Local.centre` returned; None for other windows.
        state: What `next_state` returned after the previous step; None without `has_state`. With
            a `state_size`, it is `(batch, target, state_size)`.
        noise: What `draw_noise` returned; None outside training.
    """

    mask: Tensor
    positions: Tensor
    steps: Tensor
    lengths: Tensor
    centre: Tensor | None = None
    state: Tensor | None = None
    noise: Tensor | None = None


class Window(Subclassable):
    """Base of all windows. A subclass overrides `weigh`, or derives from `Local`.

    A window that depends on earlier steps sets `has_state` and defines `next_state`. It then finds
    one number for each score, at first 0, in `view.state`. If it also sets `state_size`, it keeps
    only so many numbers for each query, whatever the source's length.
    """

    has_state = False
    state_size: int | None = None
    allows_heads = True
    """False if `num_heads` makes no sense with it. A state of each score never has heads."""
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
            state=ops.zeros((1, 1, self.state_size or 1), "float32") if self.has_state else None,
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
        """The state after a step that gave `weights`. All are `(batch, target, source)`.

        With a `state_size`, the state is `(batch, target, state_size)`, and the weights are those
        of `view.positions`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `next_state`.")

    def draw_noise(self, shape: tuple[Any, ...]) -> Tensor | None:
        """Random numbers for `view.noise`, one for each score. Called before any loop."""
        return None

    def details(self, scores: Tensor, weights: Tensor, view: View) -> dict[str, Tensor]:
        """Figures for `return_attention_details`, each `(batch, target)`."""
        return {}
