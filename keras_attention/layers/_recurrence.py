"""One layer of a recurrent network, with its input projection kept out of the loop."""

from typing import Any

import keras
from keras import ops

from keras_attention import _checks
from keras_attention._tensors import Shape, Tensor, dense, inherited, serializable

State = tuple[Tensor, ...]
"""`(h, c)` for an LSTM, otherwise `(h,)`. Each is `(rows, units)`."""


class Recurrence(keras.Layer):
    """Base of the three kinds. Gates are laid out as in Keras's own cells."""

    gates = 1
    state_size = 1

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, input_shape: Shape) -> None:
        self.input_dense = dense(
            self,
            "input",
            input_shape[-1],
            self.gates * self.units,
            use_bias=True,
            bias_initializer=self._initial_bias(),
        )
        self._add_recurrent_weights()

    def _initial_bias(self) -> Any:
        return "zeros"

    def _add_recurrent_weights(self) -> None:
        self.state_dense = self._square("state", self.gates)

    def _square(self, name: str, gates: int) -> keras.Layer:
        return dense(self, name, self.units, gates * self.units, kernel_initializer="orthogonal")

    def zeros(self, rows: Any) -> State:
        return tuple(
            ops.zeros((rows, self.units), self.compute_dtype) for _ in range(self.state_size)
        )

    def step(self, projected: Tensor, state: State) -> State:
        """The next state, given `input_dense` of the input."""
        raise NotImplementedError


class Simple(Recurrence):
    """`h = tanh(W x + U h + b)` (Elman 1990)."""

    def step(self, projected: Tensor, state: State) -> State:
        return (ops.tanh(projected + self.state_dense(state[0])),)


class GRU(Recurrence):
    """Cho et al. 2014, equations 5 to 8. The reset gate acts before the matrix, as there."""

    gates = 3

    def _add_recurrent_weights(self) -> None:
        self.state_dense = self._square("state", 2)
        self.candidate_dense = self._square("candidate", 1)

    def step(self, projected: Tensor, state: State) -> State:
        (previous,) = state
        gates, candidate = ops.split(projected, [2 * self.units], axis=-1)
        update, reset = ops.split(ops.sigmoid(gates + self.state_dense(previous)), 2, axis=-1)
        candidate = ops.tanh(candidate + self.candidate_dense(reset * previous))
        return (candidate + update * (previous - candidate),)


@serializable
class OpenForgetGate(keras.initializers.Initializer):
    """A bias of 1 for the second of four gates, and 0 for the others."""

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        return ops.repeat(ops.array([0, 1, 0, 0], dtype), shape[0] // 4)


class LSTM(Recurrence):
    """Hochreiter and Schmidhuber 1997, with a forget gate that starts open."""

    gates = 4
    state_size = 2

    def _initial_bias(self) -> Any:
        return OpenForgetGate()

    def step(self, projected: Tensor, state: State) -> State:
        hidden, cell = state
        write, forget, candidate, read = ops.split(projected + self.state_dense(hidden), 4, axis=-1)
        cell = ops.sigmoid(forget) * cell + ops.sigmoid(write) * ops.tanh(candidate)
        return ops.sigmoid(read) * ops.tanh(cell), cell


_KINDS: dict[str, type[Recurrence]] = {"lstm": LSTM, "gru": GRU, "simple": Simple}


class Recurrent(keras.Layer):
    """The settings that the encoder and the cells share."""

    def __init__(
        self, units: int, rnn: str, num_layers: int, dropout: float, seed: int | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.units = _checks.whole_number("units", units)
        self.rnn = _checks.one_of("rnn", rnn, _KINDS)
        self.num_layers = _checks.whole_number("num_layers", num_layers)
        self.dropout = _checks.rate("dropout", dropout)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed) if self.dropout else None

    def _stack(self, name: str, input_width: int, units: int) -> list[Recurrence]:
        stack = []
        for depth in range(self.num_layers):
            stack.append(_KINDS[self.rnn](units, **inherited(self), name=f"{name}_{depth}"))
            stack[-1].build((None, self.units if depth else input_width))
        return stack

    def _drop(self, values: Tensor, training: bool) -> Tensor:
        if not (training and self.dropout):
            return values
        return keras.random.dropout(values, self.dropout, seed=self.seed_generator)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "rnn": self.rnn,
            "num_layers": self.num_layers,
            "dropout": self.dropout,
            "seed": self.seed,
        }
