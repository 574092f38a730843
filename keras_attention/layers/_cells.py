"""Decoder cells: one step of each paper's decoder. `Decoder` runs them."""

from typing import Any, NamedTuple, NoReturn

import keras
from keras import ops, tree

from keras_attention._tensors import (
    Nest,
    Shape,
    Tensor,
    adopt,
    boolean_mask,
    count_real,
    dense,
    dropout_scale,
    ensure_built,
    from_parts,
    gather_steps,
    merge_leading,
    real_first,
    serializable,
    with_a_step,
    zero_padding,
)
from keras_attention.errors import InputError
from keras_attention.layers._attention import Attended, Attention
from keras_attention.layers._recurrence import Recurrent, State
from keras_attention.layers._report import Trace


class Stepped(NamedTuple):
    features: Tensor  # (rows, width), for `readout`
    state: dict[str, Nest]
    trace: Trace


def memory_ends(memory: Tensor, mask: Tensor | None) -> Tensor:
    """`[m_0; m_{S-1}]`: where an encoder of either direction has read the whole source."""
    memory, mask = with_a_step(memory), with_a_step(boolean_mask(memory, mask))
    lengths = count_real(mask)
    ends = ops.stack([ops.zeros_like(lengths), ops.maximum(lengths - 1, 0)], axis=1)
    states = gather_steps(memory, gather_steps(real_first(mask), ends))
    return zero_padding(ops.reshape(states, (-1, 2 * memory.shape[-1])), lengths > 0)


class Cell(Recurrent):
    """One decoder step, as `prepare`, `project_inputs`, `step` and `readout`.

    Teacher forcing runs `project_inputs` and `readout` on all steps at once; search runs them step
    by step. Inside `step`, a row is one beam of one sentence, and a sentence's beams are adjacent.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Not a class attribute: on PyTorch, that would hide a sublayer of the same name.
        self.attention: Attention | None = None

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        self.stack = self._stack("rnn", inputs_shape[-1], self.units)
        if self.attention:
            ensure_built(self.attention, (None, None, self.units), memory_shape)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            f"A `{type(self).__name__}` cannot be called, or run by `keras.layers.RNN`. Wrap it in "
            "`keras_attention.layers.Decoder`, and call that."
        )

    def prepare(self, memory: Tensor, mask: Tensor | None) -> Nest:
        """The work that depends on the source alone."""
        raise NotImplementedError

    def _initial_state(self, rnn: list[State], prepared: Nest, beams: int) -> dict[str, Nest]:
        """The whole state before the first step, given that of the recurrent layers."""
        history = self.attention.initial_state(prepared, beams) if self.attention else {}
        return {"rnn": rnn, "attention": tree.map_structure(merge_leading, history)}

    def _draw_noise(self, prepared: Nest, lengths: Tensor, target: Any) -> dict[str, Nest]:
        """The random numbers of `target` training steps, with those steps on axis 1."""
        batch = ops.shape(lengths)[0]
        attention = self.attention.draw_noise(prepared, target, lengths) if self.attention else {}
        noise: dict[str, Nest] = {"attention": attention}
        if self.dropout:
            noise["between"] = [self._dropout_scale(batch, target) for _ in self.stack[1:]]
        return noise

    def project_inputs(self, inputs: Tensor, training: bool) -> Tensor:
        """The first layer's share of the previous tokens `y`, on any leading axes."""
        return self.stack[0].input_dense(self._drop(inputs, training))

    def step(
        self, projected: Tensor, state: Nest, prepared: Nest, index: Tensor, noise: Nest
    ) -> Stepped:
        raise NotImplementedError

    def readout(self, features: Tensor, inputs: Tensor, training: bool) -> Tensor:
        """The outputs, from what `step` gave and the inputs that it had, on any leading axes."""
        return features

    def _dropout_scale(self, batch: Any, target: Any) -> Tensor:
        shape = (batch, target, self.units)
        return dropout_scale(shape, self.dropout, self.seed_generator, self.compute_dtype)

    def _first_layer_dense(self, name: str, width: int) -> keras.Layer:
        """The first layer's matrix for an input that is only known inside the loop."""
        return dense(self, name, width, self.stack[0].gates * self.units)

    def _recur(self, projected: Tensor, states: list[State], noise: Nest) -> list[State]:
        new_states = [self.stack[0].step(projected, states[0])]
        for depth, rnn in enumerate(self.stack[1:]):
            below = new_states[-1][0]
            if "between" in noise:
                below = below * noise["between"][depth]
            new_states.append(rnn.step(rnn.input_dense(below), states[depth + 1]))
        return new_states


class AttentionalCell(Cell):
    """A cell that reads the source through an attention layer."""

    attention: Attention

    def _set_attention(self, attention: Attention | None, default_score: str) -> None:
        if attention is None:
            attention = Attention(default_score, dtype=self.dtype_policy, name="attention")
        if not isinstance(attention, Attention):
            raise InputError(
                "`attention` must be a `keras_attention.layers.Attention`, or one of its presets. "
                f"Received: {attention!r}"
            )
        self.attention = adopt(self, attention)

    def prepare(self, memory: Tensor, mask: Tensor | None) -> Nest:
        return self.attention.prepare(memory, mask)

    def _attend(
        self, query: Tensor, state: Nest, prepared: Nest, index: Tensor, noise: Nest
    ) -> Attended:
        context, history, trace = self.attention._step_rows(
            query, prepared, index, state["attention"], noise.get("attention", {})
        )
        return Attended(ops.cast(context, self.compute_dtype), history, trace)

    def get_config(self) -> dict[str, Any]:
        attention = keras.saving.serialize_keras_object(self.attention)
        return {**super().get_config(), "attention": attention}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "AttentionalCell":
        return from_parts(cls, config, "attention")


class MaxoutCell(Cell):
    """A cell whose first layer reads a context `c`, and whose output is a maxout of `s, c, y`."""

    def _build_context_path(self, inputs_width: int, context_width: int) -> None:
        self.context_dense = self._first_layer_dense("context", context_width)
        width = self.units + context_width + inputs_width
        self.output_dense = dense(self, "output", width, 2 * self.units, use_bias=True)

    def readout(self, features: Tensor, inputs: Tensor, training: bool) -> Tensor:
        joined = ops.concatenate([features, ops.cast(inputs, self.compute_dtype)], axis=-1)
        return self._drop(ops.maximum(*ops.split(self.output_dense(joined), 2, axis=-1)), training)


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
        rnn: `"gru"`, `"lstm"` or `"simple"`.
        num_layers: How many layers are stacked.
        dropout: The share of each layer's inputs, and of the output, dropped in training.
        seed: Makes the dropout repeatable.
    """

    def __init__(
        self,
        units: int,
        rnn: str = "gru",
        num_layers: int = 1,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, rnn, num_layers, dropout, seed, **kwargs)

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        super().build(inputs_shape, memory_shape)
        self.summary_dense = dense(
            self, "summary", 2 * memory_shape[-1], self.units, activation="tanh", use_bias=True
        )
        self._build_context_path(inputs_shape[-1], self.units)

    def prepare(self, memory: Tensor, mask: Tensor | None) -> Nest:
        summary = self.summary_dense(memory_ends(memory, mask))
        return summary, self.context_dense(summary)

    def step(
        self, projected: Tensor, state: Nest, prepared: Nest, index: Tensor, noise: Nest
    ) -> Stepped:
        rows, batch = ops.shape(projected)[0], ops.shape(prepared[0])[0]
        sentences = ops.arange(rows) // (rows // batch)
        summary, projected_summary = (ops.take(x, sentences, axis=0) for x in prepared)
        rnn = self._recur(projected + projected_summary, state["rnn"], noise)
        return Stepped(ops.concatenate([rnn[-1][0], summary], axis=-1), {**state, "rnn": rnn}, {})


@serializable
class BahdanauCell(AttentionalCell, MaxoutCell):
    """Attend, then recur (Bahdanau et al. 2015, section 3.1 and appendix A.2.2).

        c_t = attention(s_{t-1}, memory)              (batch, memory width)
        s_t = GRU(s_{t-1}, [y_{t-1}; c_t])
        output_t = maxout(W_o [s_t; c_t; y_{t-1}])    (batch, units)

    Args:
        units: The width of the state and the output.
        attention: Any `Attention`. Defaults to the additive score with the global window.
        rnn: `"gru"`, `"lstm"` or `"simple"`.
        num_layers: How many layers are stacked. The top one is `s`; the first one reads `c_t`.
        dropout: The share of each layer's inputs, and of the output, dropped in training.
        seed: Makes the dropout repeatable.
    """

    def __init__(
        self,
        units: int,
        attention: Attention | None = None,
        rnn: str = "gru",
        num_layers: int = 1,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, rnn, num_layers, dropout, seed, **kwargs)
        self._set_attention(attention, "additive")

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        super().build(inputs_shape, memory_shape)
        self._build_context_path(inputs_shape[-1], memory_shape[-1])

    def step(
        self, projected: Tensor, state: Nest, prepared: Nest, index: Tensor, noise: Nest
    ) -> Stepped:
        context, history, trace = self._attend(state["rnn"][-1][0], state, prepared, index, noise)
        rnn = self._recur(projected + self.context_dense(context), state["rnn"], noise)
        features = ops.concatenate([rnn[-1][0], context], axis=-1)
        return Stepped(features, {"rnn": rnn, "attention": history}, trace)


@serializable
class LuongCell(AttentionalCell):
    """Recur, then attend (Luong et al. 2015, section 3 and equation 5).

        h_t = LSTM(h_{t-1}, [y_{t-1}; h~_{t-1}])    h~ joins only with input feeding
        c_t = attention(h_t, memory)                (batch, memory width)
        h~_t = tanh(W_c [c_t; h_t])                 the output, (batch, units)

    Args:
        units: The width of the state and the output.
        attention: Any `Attention`. Defaults to the general score with the global window.
        input_feeding: Let the first layer read the previous output (section 3.3).
        rnn: `"lstm"`, `"gru"` or `"simple"`.
        num_layers: How many layers are stacked. The top one is `h`.
        dropout: The share of each layer's inputs, and of the output, dropped in training.
        seed: Makes the dropout repeatable.
    """

    def __init__(
        self,
        units: int,
        attention: Attention | None = None,
        input_feeding: bool = True,
        rnn: str = "lstm",
        num_layers: int = 1,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, rnn, num_layers, dropout, seed, **kwargs)
        self._set_attention(attention, "general")
        self.input_feeding = bool(input_feeding)

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        super().build(inputs_shape, memory_shape)
        width = memory_shape[-1] + self.units
        self.output_dense = dense(self, "output", width, self.units, activation="tanh")
        if self.input_feeding:
            self.feed_dense = self._first_layer_dense("feed", self.units)

    def _initial_state(self, rnn: list[State], prepared: Nest, beams: int) -> dict[str, Nest]:
        fed = {"fed": ops.zeros_like(rnn[0][0])} if self.input_feeding else {}
        return {**super()._initial_state(rnn, prepared, beams), **fed}

    def _draw_noise(self, prepared: Nest, lengths: Tensor, target: Any) -> dict[str, Nest]:
        batch = ops.shape(lengths)[0]
        output = {"output": self._dropout_scale(batch, target)} if self.dropout else {}
        return {**super()._draw_noise(prepared, lengths, target), **output}

    def step(
        self, projected: Tensor, state: Nest, prepared: Nest, index: Tensor, noise: Nest
    ) -> Stepped:
        if self.input_feeding:
            projected = projected + self.feed_dense(state["fed"])
        rnn = self._recur(projected, state["rnn"], noise)
        context, history, trace = self._attend(rnn[-1][0], state, prepared, index, noise)
        output = self.output_dense(ops.concatenate([context, rnn[-1][0]], axis=-1))
        if "output" in noise:
            output = output * noise["output"]
        fed = {"fed": output} if self.input_feeding else {}
        return Stepped(output, {"rnn": rnn, "attention": history, **fed}, trace)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "input_feeding": self.input_feeding}
