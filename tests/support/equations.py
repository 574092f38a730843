"""The papers' equations in NumPy, for one example without padding, one step at a time.

Only weights and settings are read from the layers.
"""

import keras
import numpy as np

from keras_attention import layers, scores, windows


def value(variable):
    return keras.ops.convert_to_numpy(variable).astype("float64")


def matrix(dense):
    return value(dense.kernel) * getattr(dense, "gain", 1)


def linear(dense, x):
    return x @ matrix(dense) + (value(dense.bias) if dense.use_bias else 0)


def sigmoid(x):
    return 0.5 * (1 + np.tanh(x / 2))


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def softmax(x, allowed=True):
    x = np.where(allowed, x, -np.inf)
    return np.exp(log_softmax(x)) if np.isfinite(x).any() else np.zeros_like(x)


def sparsemax(x):
    """The threshold by bisection, and so without the sorting that the layer does."""
    low, high = x.max() - 1, x.max()
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if np.maximum(x - middle, 0).sum() > 1 else (low, middle)
    return np.maximum(x - high, 0)


def score(layer, h, memory, coverage, last):
    match layer:
        case scores.ScaledDot():
            return memory @ h / np.sqrt(len(h))
        case scores.Dot():
            return memory @ h
        case scores.General():
            return h @ matrix(layer.memory_dense).T @ memory.T
        case scores.Additive():
            hidden = h @ value(layer.query_dense.kernel) + memory @ value(layer.memory_dense.kernel)
            if isinstance(layer, scores.Coverage):
                hidden = hidden + np.outer(coverage, value(layer.coverage_dense.kernel))
            if isinstance(layer, scores.LocationAware):
                padded = np.pad(last, layer.kernel_size // 2)
                features = [np.correlate(padded, x) for x in value(layer.filter_dense.kernel).T]
                hidden = hidden + np.transpose(features) @ value(layer.location_dense.kernel)
            return np.tanh(hidden) @ value(layer.score_dense.kernel)[:, 0]
        case scores.Location():
            beyond = np.full(len(memory), -np.inf)
            return np.concatenate([h @ value(layer.query_dense.kernel), beyond])[: len(memory)]
    return layer.equation(h, memory)  # a test's own score


def expected_alignment(p, previous):
    """Raffel et al. 2017, equation 9, term by term."""
    return np.array(
        [p[s] * sum(previous[k] * np.prod(1 - p[k:s]) for k in range(s + 1)) for s in range(len(p))]
    )


class Attending:
    """Gives `(context, weights)` for each query in turn. `training` means noiseless training."""

    def __init__(self, attention, memory, training=False):
        self.attention, self.memory, self.training = attention, memory, training
        self.step, self.coverage = 0, np.zeros(len(memory))
        self.last, self.centre = np.zeros(len(memory)), 0
        self.previous = (np.arange(len(memory)) == 0).astype(float)

    def __call__(self, h, keys=None, allowed=True):
        if not len(self.memory):
            return np.zeros(self.memory.shape[1]), np.zeros(0)
        keys = self.memory if keys is None else keys
        e = score(self.attention.score, h, keys, self.coverage, self.last)
        weights = self._weigh(h, np.where(allowed, e, -np.inf))
        self.step, self.coverage, self.last = self.step + 1, self.coverage + weights, weights
        return weights @ self.memory, weights

    def _weigh(self, h, e):
        window, size = self.attention.window, len(e)
        s = np.arange(size)
        match window:
            case windows.Global():
                return softmax(e)
            case windows.LocalM():
                return softmax(e, abs(s - min(self.step, size - 1)) <= window.radius)
            case windows.LocalP():
                hidden = np.tanh(h @ matrix(window.hidden_dense))
                x = hidden @ matrix(window.centre_dense)[:, 0]
                p = size * sigmoid(x)
                if isinstance(window, windows.Relative):
                    x += self.last @ (s - self.centre) if window.correct_drift else 0
                    self.centre += np.log(1 + np.exp(x)) if window.forward_only else x
                    p = self.centre = abs(self.centre)
                weights = softmax(e, abs(s - min(np.floor(p), size - 1)) <= window.radius)
                b = value(window.narrowing) if getattr(window, "learn_width", False) else 0
                sigma = np.exp(-b / 2) * window.radius / 2
                weights = weights * np.exp(-((s - p) ** 2) / (2 * sigma**2))
                return weights / (weights.sum() or 1) if window.renormalize else weights
            case windows.Sparse():
                return sparsemax(e) if np.isfinite(e).any() else np.zeros(size)
            case windows.Hard():
                return ((s == e.argmax()) & np.isfinite(e)).astype(float)
            case windows.Monotonic():
                return self._scan(sigmoid(e + value(window.offset)))
        return window.equation(e, self.step)  # a test's own window

    def _scan(self, p):
        if self.training:
            self.previous = expected_alignment(p, self.previous)
            return self.previous
        for s in range(self.previous.argmax(), len(p)):
            if p[s] >= 0.5:
                self.previous = np.eye(len(p))[s]
                return self.previous
        return np.zeros(len(p))


def attention(layer, query, memory, training=False):
    attend = Attending(layer, memory, training)
    return [attend(h) for h in query]


def recur(kind, rnn, projected, state):
    """One layer's next `(h,)` or `(h, c)`, given its inputs' share of the gates."""
    h, recurrent = state[0], state[0] @ value(rnn.state_dense.kernel)
    if kind == "simple":
        return (np.tanh(projected + recurrent),)
    if kind == "lstm":
        i, f, g, o = np.split(projected + recurrent, 4)
        c = sigmoid(f) * state[1] + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c
    z, r = np.split(sigmoid(projected[: 2 * len(h)] + recurrent), 2)
    candidate = np.tanh(projected[2 * len(h) :] + (r * h) @ value(rnn.candidate_dense.kernel))
    return (z * h + (1 - z) * candidate,)


def encoder(layer, inputs):
    def read(rnn, sequence):
        state, outputs = (np.zeros(rnn.units),) * 2, []
        for x in sequence:
            state = recur(layer.rnn, rnn, linear(rnn.input_dense, x), state)
            outputs.append(state[0])
        return np.reshape(outputs, (len(sequence), rnn.units))

    for depth in range(layer.num_layers):
        halves = [read(layer.forwards[depth], inputs)]
        if layer.bidirectional:
            halves.append(read(layer.backwards[depth], inputs[::-1])[::-1])
        inputs = np.hstack(halves) + (inputs if layer.residual else 0)
    return inputs


def decoder(layer, inputs, memory, initial_state=None, training=False):
    """`(output, weights)` for each step."""
    cell = layer.cell
    ends = np.hstack([memory[0], memory[-1]]) if len(memory) else np.zeros(2 * memory.shape[1])
    if initial_state is None:
        initial_state = np.tanh(linear(layer.bridge_dense, ends))
    states = list(np.reshape(initial_state, (cell.num_layers, -1, cell.units)))
    attend = Attending(cell.attention, memory, training)

    def advance(y, joined):
        for depth, rnn in enumerate(cell.stack):
            states[depth] = recur(cell.rnn, rnn, linear(rnn.input_dense, y) + joined, states[depth])
            y, joined = states[depth][0], 0
        return y

    steps, output = [], np.zeros(cell.units)
    for y in inputs:
        if isinstance(cell, layers.LuongCell):
            h = advance(y, output @ value(cell.feed_dense.kernel) if cell.input_feeding else 0)
            c, weights = attend(h)
            output = np.tanh(np.hstack([c, h]) @ value(cell.output_dense.kernel))
        else:
            if isinstance(cell, layers.ChoCell):
                c, weights = np.tanh(linear(cell.summary_dense, ends)), np.zeros(len(memory))
            else:
                c, weights = attend(states[-1][0])
            s = advance(y, c @ value(cell.context_dense.kernel))
            output = linear(cell.output_dense, np.hstack([s, c, y])).reshape(2, -1).max(axis=0)
        steps.append((output, weights))
    return steps


def padded(equation, layer, query, memory, query_mask, memory_mask, width, **options):
    """`attention` or `decoder` on each example's real steps, with zeros everywhere else."""
    outputs = np.zeros((*query_mask.shape, width))
    weights = np.zeros((*query_mask.shape, memory_mask.shape[1]))
    for row, (asks, holds) in enumerate(zip(query_mask, memory_mask, strict=True)):
        steps = equation(layer, query[row, asks], memory[row, holds], **options)
        for t, (output, step_weights) in zip(np.flatnonzero(asks), steps, strict=True):
            outputs[row, t], weights[row, t, holds] = output, step_weights
    return outputs, weights
