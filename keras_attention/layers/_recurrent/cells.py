"""The decoder steps of Cho, Bahdanau and Luong."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_attention._core.base_layers import dropout_mask, times, weight_options
from keras_attention._core.sublayers import dense, serializable
from keras_attention._core.tensors import Nest, Shape, Tensor
from keras_attention.layers._attention.layer import Attention
from keras_attention.layers._base_decoder import shapes_of
from keras_attention.layers._recurrent.cell import Cell, StepContext
from keras_attention.layers._recurrent.decoder import memory_ends
from keras_attention.layers._recurrent.rnn_layers import (
    Core,
    State,
    check_core,
    core_config,
    make_stack,
)

_Attentions = Attention | Sequence[Attention] | None


class StackedCell(Cell):
    """A cell around a stack of recurrent layers, whose first reads the input and a vector."""

    _PARTS = ("attention", "rnn")

    def __init__(
        self, units: int, attention: _Attentions, rnn: Core, num_layers: int, **kwargs: Any
    ) -> None:
        super().__init__(units, attention, **kwargs)
        self.rnn, self.num_layers = check_core(self, rnn, num_layers)
        self.stack = make_stack(self, "rnn", self.units)
        self.state_size = [size for layer in self.stack for size in layer.state_size]

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        with weight_options(self):
            self._build(inputs_shape[-1], sum(shape[-1] for shape in shapes_of(memory_shape)))

    def _build(self, inputs_width: int, memory_width: int) -> None:
        raise NotImplementedError

    def _build_stack(self, inputs_width: int, joined_width: int) -> None:
        width = inputs_width + (0 if isinstance(self.rnn, str) else joined_width)
        for layer in self.stack:
            layer.build((None, width))
            width = layer.units

    def _joining_dense(self, name: str, width: int) -> keras.Layer | None:
        """The first layer's matrix for the vector that is only known inside the loop.

        A Keras cell has none: it reads that vector beside its input.
        """
        if not isinstance(self.rnn, str):
            return None
        return dense(self, name, width, self.stack[0].gates * self.units)

    def _join(self, projected: Tensor, vector: Tensor, matrix: keras.Layer | None) -> Tensor:
        if matrix is None:
            return ops.concatenate([projected, vector], axis=-1)
        return projected + matrix(vector)

    def project_inputs(self, inputs: Tensor) -> Tensor:
        return self.stack[0].project(inputs)

    def input_readers(self) -> list[keras.Layer]:
        return [self.stack[0].input_dense] if isinstance(self.rnn, str) else []

    def draw_noise(self, batch: Any, steps: Any) -> dict[str, Nest]:
        noise = {"layers": [layer.draw_noise(batch, steps) for layer in self.stack]}
        if self.dropout:
            below = self.stack[:-1]
            noise["between"] = [dropout_mask(self, (batch, steps, x.units)) for x in below]
        return noise

    def _recur(self, projected: Tensor, state: State, noise: Nest) -> tuple[Tensor, State]:
        """The top layer's output, and every layer's next state."""
        remaining, new_state, output = iter(state), [], None
        for depth, layer in enumerate(self.stack):
            if depth:
                mask = noise["between"][depth - 1] if noise and self.dropout else None
                projected = layer.project(times(output, mask))
            own = [next(remaining) for _ in layer.state_size]
            output, own = layer.step(projected, own, noise and noise["layers"][depth])
            new_state += own
        return output, new_state

    def _attend(self, query: Tensor, context: StepContext) -> Tensor:
        count = len(self.attention) if isinstance(self.attention, Sequence) else 1
        return ops.concatenate([context.attend(query, at) for at in range(count)], axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **core_config(self)}


class MaxoutCell(StackedCell):
    """A cell whose first layer reads a context `c`, and whose output is a maxout of `s, c, y`."""

    def _build_context_path(self, inputs_width: int, context_width: int) -> None:
        self._build_stack(inputs_width, context_width)
        self.context_dense = self._joining_dense("context", context_width)
        width = self.stack[-1].units + context_width + inputs_width
        self.output_dense = dense(self, "output", width, 2 * self.units, use_bias=True)

    def readout(self, features: Tensor, inputs: Tensor) -> Tensor:
        joined = ops.concatenate([features, ops.cast(inputs, self.compute_dtype)], axis=-1)
        return ops.maximum(*ops.split(self.output_dense(joined), 2, axis=-1))


def _or_default(attention: _Attentions, score: str, kwargs: dict[str, Any]) -> _Attentions:
    if attention is not None:
        return attention
    return Attention(score, dtype=kwargs.get("dtype"), name="attention")


@serializable
class ChoCell(MaxoutCell):
    """The decoder without attention (after Cho et al. 2014).

        c = tanh(V [m_0; m_{S-1}])                  one fixed summary, (batch, units)
        s_t = GRU(s_{t-1}, [y_{t-1}; c])
        output_t = maxout(W_o [s_t; c; y_{t-1}])    (batch, units)

    The GRU's candidate is `tanh(W y + U (r ⊙ s) + C c)`, as in that paper's equation 8 and in the
    baseline of Bahdanau et al. 2015 (appendix A.1.1). The decoder in Cho's appendix has
    `tanh(W y + r ⊙ (U s + C c))`, and a summary of the last state alone.

    Args:
        units: The width of the state, the summary and the output.
        rnn: `"gru"`, `"lstm"`, `"simple"`, a Keras RNN cell, or a list of cells as a stack.
        num_layers: How many layers are stacked.
        dropout: The share of each layer's inputs, and of the output, dropped in training.
        seed: Makes the dropout repeatable.
    """

    def __init__(
        self,
        units: int,
        rnn: Core = "gru",
        num_layers: int = 1,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, None, rnn, num_layers, dropout=dropout, seed=seed, **kwargs)

    def _build(self, inputs_width: int, memory_width: int) -> None:
        self.summary_dense = dense(
            self, "summary", 2 * memory_width, self.units, activation="tanh", use_bias=True
        )
        self._build_context_path(inputs_width, self.units)

    def prepare(self, memory: Nest, mask: Nest) -> Nest:
        summary = self.summary_dense(memory_ends(memory, mask))
        return [summary] if self.context_dense is None else [summary, self.context_dense(summary)]

    def step(self, inputs: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        summary, *projected = context.prepared
        joined = inputs + projected[0] if projected else self._join(inputs, summary, None)
        output, state = self._recur(joined, state, context.noise)
        return ops.concatenate([output, summary], axis=-1), state


@serializable
class BahdanauCell(MaxoutCell):
    """Attend, then recur (Bahdanau et al. 2015, section 3.1 and appendix A.2.2).

        c_t = attention(s_{t-1}, memory)              (batch, memory width)
        s_t = GRU(s_{t-1}, [y_{t-1}; c_t])
        output_t = maxout(W_o [s_t; c_t; y_{t-1}])    (batch, units)

    Args:
        units: The width of the output, and of the state unless `rnn` is a Keras cell.
        attention: Any `Attention`. Defaults to the additive score with the global window. A
            list has one for each memory, and `c_t` joins their contexts.
        rnn: `"gru"`, `"lstm"`, `"simple"`, a Keras RNN cell, or a list of cells as a stack.
        num_layers: How many layers are stacked. The top one is `s`; the first one reads `c_t`.
        dropout: The share of each layer's inputs, and of the output, dropped in training.
        seed: Makes the dropout repeatable.
    """

    def __init__(
        self,
        units: int,
        attention: _Attentions = None,
        rnn: Core = "gru",
        num_layers: int = 1,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        attention = _or_default(attention, "additive", kwargs)
        super().__init__(units, attention, rnn, num_layers, dropout=dropout, seed=seed, **kwargs)

    def _build(self, inputs_width: int, memory_width: int) -> None:
        self._build_context_path(inputs_width, memory_width)

    def step(self, inputs: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        read = self._attend(state[-len(self.stack[-1].state_size)], context)
        joined = self._join(inputs, read, self.context_dense)
        output, state = self._recur(joined, state, context.noise)
        return ops.concatenate([output, read], axis=-1), state


@serializable
class LuongCell(StackedCell):
    """Recur, then attend (Luong et al. 2015, section 3 and equation 5).

        h_t = LSTM(h_{t-1}, [y_{t-1}; h~_{t-1}])    h~ joins only with input feeding
        c_t = attention(h_t, memory)                (batch, memory width)
        h~_t = tanh(W_c [c_t; h_t])                 the output, (batch, units)

    Args:
        units: The width of the output, and of the state unless `rnn` is a Keras cell.
        attention: Any `Attention`. Defaults to the general score with the global window. A
            list has one for each memory, and `c_t` joins their contexts.
        input_feeding: Let the first layer read the previous output (section 3.3).
        rnn: `"lstm"`, `"gru"`, `"simple"`, a Keras RNN cell, or a list of cells as a stack.
        num_layers: How many layers are stacked. The top one is `h`.
        dropout: The share of each layer's inputs, and of the output, dropped in training.
        seed: Makes the dropout repeatable.
    """

    def __init__(
        self,
        units: int,
        attention: _Attentions = None,
        input_feeding: bool = True,
        rnn: Core = "lstm",
        num_layers: int = 1,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        attention = _or_default(attention, "general", kwargs)
        super().__init__(units, attention, rnn, num_layers, dropout=dropout, seed=seed, **kwargs)
        self.input_feeding = bool(input_feeding)

    def _build(self, inputs_width: int, memory_width: int) -> None:
        self._build_stack(inputs_width, self.units * self.input_feeding)
        width = memory_width + self.stack[-1].units
        self.output_dense = dense(self, "output", width, self.units, activation="tanh")
        if self.input_feeding:
            self.feed_dense = self._joining_dense("feed", self.units)

    def start(self, state: State) -> State:
        """With input feeding, the state ends with the previous output, at first 0."""
        if not self.input_feeding:
            return state
        return [*state, ops.zeros((ops.shape(state[0])[0], self.units), self.compute_dtype)]

    def step(self, inputs: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        if self.input_feeding:
            inputs = self._join(inputs, state[-1], self.feed_dense)
        hidden, state = self._recur(inputs, state, context.noise)
        output = self.output_dense(ops.concatenate([self._attend(hidden, context), hidden], -1))
        if self.input_feeding:
            state.append(times(output, (context.noise or {}).get("outputs")))
        return output, state

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "input_feeding": self.input_feeding}
