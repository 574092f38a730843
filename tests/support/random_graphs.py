"""Random graphs in front of `AttentionPooling`, and what comes of each.

python -m tests.support.random_graphs 0 2000   # counts the outcomes of these seeds
"""

import collections
import contextlib
import functools
import random
import sys
import warnings

import keras
import numpy as np
from keras import layers as builtin

from keras_attention import layers
from keras_attention.errors import InputError, PaddingWarning
from tests.support import pieces
from tests.support.tensors import normal, to_numpy

SOUND = {
    "right",
    "stopped",
    "warned, and `Masked` makes it right",
    "warned, of a layer to replace",
    "refused by Keras",
}


def disturb(model, seed=0):
    """With zero biases a leak can measure exactly 0. A variance has to stay positive."""
    generator = np.random.default_rng(seed)
    for weight in model.trainable_weights:
        weight.assign(generator.normal(scale=0.4, size=weight.shape).astype(weight.dtype))
    return model


class Graph:
    def __init__(self, seed):
        generator = random.Random(seed)
        self.seed, self.kind = seed, generator.choice(["ids", "ids", "floats", "images"])
        self.nesting = generator.choice(["flat", "flat", "nested", "masked"])
        is_image = self.kind == "images"
        self.real = normal(1, *(6, 7) if is_image else [8], 3, seed=seed)
        self.source, self.filling = builtin.Masking(-1.0), -1
        if self.kind == "ids":
            self.real = np.random.default_rng(seed).integers(1, 9, (1, 8), "int32")
            self.source, self.filling = builtin.Embedding(9, 3, mask_zero=True), 0
        self.batch = pieces.paddings(self.real, self.filling)
        self.names, self.pieces, self.pool = [], [], layers.AttentionPooling()
        self.count, self.generator = generator.randint(1, 3), generator
        self.is_fixed, self.is_compiled = generator.random() < 0.25, generator.random() < 0.15
        self.was_harmless = False

    def __str__(self):
        shape = "fixed" if self.is_fixed else "open"
        return f"seed {self.seed}, {shape} {self.kind}, {self.nesting}: {', '.join(self.names)}"

    def chain(self, x):
        for at in range(self.count):
            if at == len(self.pieces):
                choices = pieces.available(pieces.IMAGES if x.ndim == 4 else pieces.SEQUENCES)
                name, make = self.generator.choice(list(choices.items()))
                self.names.append(name)
                self.pieces.append(make())
            x = self.pieces[at](x)
        return x

    @functools.cached_property
    def unmasked(self):
        """The chain as a model that knows of no padding."""
        x = keras.Input((*[None] * max(self.real.ndim - 2, 1), 3))
        return keras.Model(x, self.chain(x))

    def by_keras(self, batch):
        return self.unmasked(to_numpy(self.source(batch)), training=False)

    def model(self, nesting):
        shape = [None] if self.kind == "ids" else self.unmasked.input.shape[1:]
        shape = self.batch.shape[1:] if self.is_fixed else shape
        inputs = keras.Input(shape, dtype=self.real.dtype.name)
        body = {"flat": self.chain, "nested": self.unmasked, "masked": layers.Masked(self.unmasked)}
        states = body[nesting](self.source(inputs))
        return keras.Model(inputs, self.pool(states, return_attention_scores=True))


@contextlib.contextmanager
def padding_warnings():
    """Gives a list, which holds their texts afterwards."""
    texts = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield texts
    texts += [str(x.message) for x in caught if x.category is PaddingWarning]


def outcome(graph, nesting=None):
    """One of `SOUND`, or what is wrong. The reference is Keras's own layers on the row alone."""
    batch = graph.batch
    try:
        with padding_warnings():
            if nesting is None:
                graph.source(graph.real)
                disturb(graph.unmasked, graph.seed), disturb(graph.source)
                graph.by_keras(batch)
            alone = graph.by_keras(graph.real)
            expected, weights = to_numpy(graph.pool(alone, mask=True, return_attention_scores=True))
            assert weights.size and np.isfinite(expected).all()
    except Exception:
        return "refused by Keras"
    with padding_warnings() as warned:
        try:
            model = graph.model(nesting or graph.nesting)
        except InputError as error:
            return "stopped" if "cannot be followed" in str(error) else f"refused: {error}"
        # Compiled, Keras's `TimeDistributed` takes as many steps as the batch has rows.
        if graph.is_compiled and "TimeDistributed" not in graph.names:
            results, found = model.predict(batch, batch_size=2, verbose=0)
        else:
            results, found = to_numpy(model(batch, training=False))

    counts = (found > 0).reshape(3, -1).sum(axis=1)
    is_right = np.allclose(results, expected, 1e-3, 1e-4) and (counts == weights.size).all()
    if not warned:
        return "right" if is_right else "silently wrong"
    # That slice itself cuts real steps off a row which an earlier layer has reversed.
    if counts[0] < weights.size and "the first six" not in graph.names[1:]:
        return "masks a real step"
    if any("Not even" in text for text in warned):
        return "warned, of a layer to replace"
    graph.was_harmless = is_right
    cured = "warns again" if "masked" in (nesting, graph.nesting) else outcome(graph, "masked")
    return "warned, and `Masked` makes it right" if cured == "right" else f"its remedy: {cured}"


if __name__ == "__main__":
    counted = collections.Counter()
    for seed in range(*map(int, sys.argv[1:])):
        graph = Graph(seed)
        try:
            result = outcome(graph)
        except Exception as error:
            result = "crashes"
            print(repr(error)[:300])
        counted[result] += 1
        if graph.was_harmless:
            counted["of the warned, unchanged on this batch"] += 1
            print(f"unchanged on this batch: {graph}")
        if result not in SOUND:
            print(f"{result}: {graph}", flush=True)
    print(dict(counted))
