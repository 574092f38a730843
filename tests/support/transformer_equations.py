"""The transformer in NumPy, for one example without padding. See `equations`."""

import numpy as np

from tests.support.equations import Attending, linear, softmax, value


def _norm(layer, x):
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return standard * value(layer.gamma) + value(layer.beta)


def _maybe(dense, x):
    return x if dense is None else linear(dense, x)


def _enter(layer, inputs):
    x = np.array(_maybe(layer.input_dense, inputs), "float64")
    for t, column in np.ndindex(x.shape):
        wave = np.cos if column % 2 else np.sin
        x[t, column] += wave(t / 10000 ** (2 * (column // 2) / layer.units))
    return x


def _self_attention(block, x, causal):
    """The branch's output, and the weights `(heads, steps, steps)`."""
    layer, x, steps = block.self_attention, _norm(block.self_norm, x), np.arange(len(x))
    output, weights = np.zeros_like(x), np.zeros((layer.num_heads, len(x), len(x)))
    for head, t in np.ndindex(weights.shape[:2]):
        q, k, v = (
            x @ value(dense.kernel)[:, head]
            for dense in (layer.query_dense, layer.key_dense, layer.value_dense)
        )
        weights[head, t] = softmax(k @ q[t] / np.sqrt(q.shape[1]), steps <= t if causal else True)
        output[t] += weights[head, t] @ v @ value(layer.output_dense.kernel)[head]
    return output, weights


def _feed_forward(block, x):
    hidden = np.maximum(linear(block.hidden_dense, _norm(block.feed_norm, x)), 0)
    return linear(block.output_dense, hidden)


def _attend(attention, query, keys, values):
    attend = Attending(attention, keys)
    weights = np.array([attend(h)[1] for h in query])
    return weights @ values, weights


def _read(reader, x, memory):
    attention, heads = reader.attention, reader.attention.heads
    query = _maybe(reader.query_dense, _norm(reader.query_norm, x))
    if heads is None:
        context, weights = _attend(attention, query, memory, memory)
    else:
        pairs = [(heads.query_dense, query), (heads.key_dense, memory), (heads.value_dense, memory)]
        split = [np.split(linear(*pair), heads.count, axis=1) for pair in pairs]
        each = [_attend(attention, *head) for head in zip(*split, strict=True)]
        context = linear(heads.output_dense, np.hstack([c for c, _ in each]))
        weights = np.array([w for _, w in each])
    return _maybe(reader.context_dense, context), weights


def encoder(layer, inputs):
    """The outputs, and the last layer's weights."""
    x = _enter(layer, inputs)
    for block in layer.blocks:
        attended, weights = _self_attention(block, x, causal=False)
        x = x + attended
        x = x + _feed_forward(block, x)
    return _norm(layer.output_norm, x), weights


def decoder(layer, inputs, memory):
    """The outputs, and the last layer's weights on the memory."""
    x = _enter(layer, inputs)
    for block, reader in zip(layer.blocks, layer.readers, strict=True):
        x = x + _self_attention(block, x, causal=True)[0]
        context, weights = _read(reader, x, memory)
        x = x + context
        x = x + _feed_forward(block, x)
    return _norm(layer.output_norm, x), weights
