"""Local-p and the general score survive plain `fit`, at a high rate and with no warm-up."""

import keras
import numpy as np
import pytest

import keras_attention
from keras_attention import layers, models, windows
from tests.support.cases import Objective
from tests.support.equations import sigmoid, value
from tests.support.tensors import assert_close, normal, randomise
from tests.support.translators import pad, shifted


def noisy_copies(count, seed):
    """As early in translation, much of the centre's gradient is noise."""
    generator = np.random.default_rng(seed)
    sources = [generator.integers(4, 40, generator.integers(16, 25)) for _ in range(count)]
    noisy = (np.where(generator.random(len(x)) < 0.7, x, 4) for x in sources)
    labels = pad([[*row, 3] for row in noisy])
    return [pad(sources), shifted(labels)], labels


def centres_of_every_layer(model, inputs, monkeypatch):
    found, centre = [], windows.LocalP.centre

    def noting(self, query, steps, lengths):
        found.append(centre(self, query, steps, lengths))
        return found[-1]

    with monkeypatch.context() as patch:
        patch.setattr(windows.LocalP, "centre", noting)
        model(inputs)
    rows, steps = inputs[1].shape
    return np.concatenate([value(x).reshape(rows, -1, steps) for x in found], axis=1)


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "make",
    [
        lambda: models.luong(40, 40, units=128, window="local_p", radius=3),
        lambda: models.transformer(
            40, 40, units=32, num_layers=2, num_heads=1, dropout=0.0, window="local_p", radius=3
        ),
    ],
    ids=["luong", "transformer"],
)
def test_the_centres_follow_the_source(make, monkeypatch):
    keras.utils.set_random_seed(0)
    model, (inputs, _) = make(), noisy_copies(32, seed=1)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-3), loss)
    model.fit(*noisy_copies(16 * 400, seed=0), batch_size=16, verbose=0)

    real, lengths = inputs[1] > 0, np.count_nonzero(inputs[0], axis=1)[:, None]
    steps = ((np.arange(real.shape[1]) + 0.5) / real.sum(axis=1, keepdims=True))[real]
    details = keras_attention.attention_details(model, inputs)["decoder"]
    centres = details["centre"][:, None]
    if model.name == "transformer":
        centres = centres_of_every_layer(model, inputs, monkeypatch)
        assert centres.shape[1] == 2
    for centre in np.moveaxis(centres, 1, 0):
        shares = (centre / lengths)[real]
        assert np.mean(abs(shares - 0.5) > 0.48) < 0.1
        assert np.polyfit(steps, shares, 1)[0] > 0.7


def test_the_guided_gradient_equals_its_equation():
    """With the centres as the output, their gradient `g` is the objective's factors."""
    query, memory = keras.Input((5, 4), name="query"), keras.Input((9, 3), name="memory")
    layer = layers.LocalPAttention(radius=2)
    centre = layer(query, memory, return_attention_details=True)[1]["centre"]
    model = randomise(keras.Model({"query": query, "memory": memory}, centre))
    h = normal(1, 5, 4)
    objective = Objective(model, {"query": h, "memory": normal(1, 9, 3)})
    gradients = dict(zip(objective.names, objective()[1], strict=True))

    w, v = (
        value(x.kernel) * x.gain for x in (layer.window.hidden_dense, layer.window.centre_dense)
    )
    hidden = np.tanh(h[0] @ w)
    share = sigmoid(hidden @ v[:, 0])
    g, diagonal = np.sin(np.arange(5) + 1), 9 * (np.arange(5) + 0.5) / 5
    pulled = g + 0.2 * abs(g) * np.sign(9 * share - diagonal)
    of_logit = (pulled * 9 * share * (1 - share))[:, None]
    assert_close(gradients["query"][0], (of_logit * v.T * (1 - hidden**2)) @ w.T / 4, 1e-4)


@pytest.mark.parametrize("width", [64, 512])
def test_one_update_changes_a_general_score_by_less_than_its_share_of_the_width(width):
    """Adam moves each entry by its rate, which moves `hᵀ W m` by `rate * width²` for ones."""
    inputs = keras.Input((2, width))
    layer = layers.MultiplicativeAttention()
    model, ones = keras.Model(inputs, layer(inputs, inputs)), np.ones((1, 1, width), "float32")
    before = value(layer.score(ones, layer.score.keys(ones, None)))
    model.set_weights([weight + 1e-3 for weight in model.get_weights()])
    change = value(layer.score(ones, layer.score.keys(ones, None))) - before
    assert 1e-3 * width**1.5 < change.item() <= 2.001e-3 * width**1.5


@pytest.mark.parametrize("quantized", [False, True])
def test_files_and_quantized_layers_hold_the_papers_matrix(quantized):
    layer, x = layers.MultiplicativeAttention(), normal(1, 3, 64)
    expected, dense = layer(x, x), layer.score.memory_dense
    assert dense.gain == 1 / 4
    if quantized:
        dense.quantize("int8")
        assert_close(layer(x, x), expected, 0.1)
    else:
        dense.save_own_variables(store := {})
        assert_close(dense(x), x @ store["0"])
