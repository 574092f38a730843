"""`Attention` under the names that the papers use."""

from typing import Any

from keras_attention import scores, windows
from keras_attention._core.sublayers import serializable
from keras_attention.layers._attention.layer import Attention


def _without(config: dict[str, Any], *names: str) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in names}


@serializable
class AdditiveAttention(Attention):
    """Global attention with `vᵀ tanh(W h + U m_s)` (Bahdanau et al. 2015).

    Args:
        units: Width of the hidden layer. Defaults to the query's width.
        **kwargs: As for `Attention`, which also gives the shapes.
    """

    def __init__(self, units: int | None = None, **kwargs: Any) -> None:
        score = scores.Additive(units, dtype=kwargs.get("dtype"), name="score")
        super().__init__(score=score, window="global", **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**_without(super().get_config(), "score", "window"), "units": self.score.units}


@serializable
class MultiplicativeAttention(Attention):
    """Global attention with `hᵀ W m_s` or `h · m_s` (Luong et al. 2015, section 3.1).

    Args:
        score: Usually `"general"`, `"dot"` or `"scaled_dot"`.
        **kwargs: As for `Attention`, which also gives the shapes.
    """

    def __init__(self, score: str | scores.Score = "general", **kwargs: Any) -> None:
        super().__init__(score=score, window="global", **kwargs)

    def get_config(self) -> dict[str, Any]:
        return _without(super().get_config(), "window")


@serializable
class LocalMAttention(Attention):
    """Attention around `p = min(t, S - 1)` (Luong et al. 2015, section 3.2).

    Args:
        radius: As for `windows.LocalM`.
        score, **kwargs: As for `Attention`, which also gives the shapes.
    """

    def __init__(
        self, radius: int = 10, score: str | scores.Score = "general", **kwargs: Any
    ) -> None:
        window = windows.LocalM(radius, dtype=kwargs.get("dtype"), name="window")
        super().__init__(score=score, window=window, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**_without(super().get_config(), "window"), "radius": self.window.radius}


@serializable
class LocalPAttention(Attention):
    """Attention around `p = S sigmoid(v_pᵀ tanh(W_p h))` (Luong et al. 2015, section 3.2).

    Args:
        radius, units, renormalize, guided: As for `windows.LocalP`.
        score, **kwargs: As for `Attention`, which also gives the shapes.
    """

    def __init__(
        self,
        radius: int = 10,
        score: str | scores.Score = "general",
        units: int | None = None,
        renormalize: bool = False,
        guided: bool = True,
        **kwargs: Any,
    ) -> None:
        dtype = kwargs.get("dtype")
        window = windows.LocalP(radius, units, renormalize, guided, dtype=dtype, name="window")
        super().__init__(score=score, window=window, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            **_without(super().get_config(), "window"),
            "radius": self.window.radius,
            "units": self.window.units,
            "renormalize": self.window.renormalize,
            "guided": self.window.guided,
        }
