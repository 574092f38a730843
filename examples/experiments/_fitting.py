"""What the experiments with plain `fit` share: ids, training, and results that are kept."""

import json
import os
import warnings

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
from matplotlib.figure import Figure
from rapidfuzz.distance import Levenshtein

from keras_attention import errors, search

START, END, FIRST_SYMBOL = 2, 3, 4


def pad(rows, length=None, dtype="int32"):
    return keras.utils.pad_sequences(list(rows), length, dtype, padding="post")


def teacher_forcing(targets, length=None):
    """The decoder's inputs, and its labels."""
    return pad(([START, *x] for x in targets), length), pad(([*x, END] for x in targets), length)


def compile_for(model, rate, updates=None):
    """The rate falls to 0 over any `updates`. Batches have few shapes, so XLA pays."""
    schedule = keras.optimizers.schedules.CosineDecay(rate, updates) if updates else rate
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(schedule, global_clipnorm=1.0), loss, jit_compile=True)


def decode(model, sources, targets):
    """Greedy search's share of exact outputs, its token error, and its first alignment."""
    limit = search.Greedy(max_length=2 * max(map(len, targets)) + 1)
    with warnings.catch_warnings(action="ignore", category=errors.TruncationWarning):
        found = model.generate(sources, limit)
    outputs = [ids[0, : n - 1].tolist() for ids, (n,) in zip(found.ids, found.lengths, strict=True)]
    edits = np.array(
        [Levenshtein.distance(x, list(y)) for x, y in zip(outputs, targets, strict=True)]
    )
    figures = {"exact": np.mean(edits == 0), "error": edits.sum() / sum(map(len, targets))}
    return figures, found.alignments[0, 0, : len(targets[0]) + 1]


def alignments(by_title, source, target):
    """A row of heat maps."""
    figure = Figure((2.7 * len(by_title), 2.7), dpi=120, layout="constrained")
    for axes, title in zip(
        figure.subplots(1, len(by_title), squeeze=False)[0], by_title, strict=True
    ):
        axes.imshow(by_title[title], "Blues", vmin=0, vmax=0.5, aspect="auto")
        axes.set(title=title, xlabel=source)
    figure.axes[0].set_ylabel(target)
    return figure


def trained(path, build, fit):
    """The model that is stored at `path`, or else a new one, which is then stored."""
    if path.exists():
        return keras.saving.load_model(path, compile=False)
    model = build()
    fit(model)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft.keras")
    model.save(draft)
    draft.rename(path)
    return model


def kept(path, measure):
    """What `measure` returns, which is worked out only once."""
    if not path.exists():
        content = json.dumps(measure(), default=lambda array: array.round(3).tolist())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return json.loads(path.read_text())
