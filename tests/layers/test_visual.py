"""The glimpse sensor against NumPy crops, and the networks around it against their equations."""

import math

import keras
import numpy as np
import pytest

from keras_attention import layers
from keras_attention.errors import InputError
from tests.support.tensors import assert_close, normal, randomise, to_numpy


def crop(image, location, size, scale):
    side, margin = size * 2**scale, 200
    padded = np.pad(image.astype(float), [(margin, margin), (margin, margin), (0, 0)])
    top, left = (
        margin + math.floor((at + 1) * length / 2 - side / 2 + 0.5)
        for at, length in zip(location.tolist(), image.shape[:2], strict=True)
    )
    square = padded[top : top + side, left : left + side]
    return square.reshape(size, 2**scale, size, 2**scale, -1).mean((1, 3))


@pytest.mark.parametrize(
    ("shape", "size", "scales"),
    [((28, 28, 1), 8, 1), ((9, 14, 3), 3, 3), ((5, 2, 2), 4, 2), ((1, 1, 1), 1, 2)],
)
def test_the_sensor_equals_crops(shape, size, scales):
    edges = [[0, 0], [-1, -1], [1, 1], [-1, 1], [3, 0]]
    locations = np.float32([*edges, *np.random.default_rng(0).uniform(-1, 1, (20, 2))])
    images = normal(len(locations), *shape)
    expected = [
        [crop(image, location, size, scale) for scale in range(scales)]
        for image, location in zip(images, locations, strict=True)
    ]
    assert_close(layers.GlimpseSensor(size, scales)(images, locations), np.array(expected))


def test_a_location_is_a_row_and_then_a_column():
    image = np.arange(16, dtype="uint8").reshape(1, 4, 4, 1) + 240
    top_right = to_numpy(layers.GlimpseSensor(2)(image, np.float32([[-0.5, 0.5]])))
    assert top_right.squeeze().tolist() == [[242, 243], [246, 247]]


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_the_sensor_finds_the_very_pixel_of_a_long_image_in_16_bits(policy):
    columns = np.arange(4001, 4011)
    images = np.broadcast_to(np.arange(5000, dtype="float32")[:, None] % 100, (10, 1, 5000, 1))
    locations = np.float32([[0, (column + 0.5) / 2500 - 1] for column in columns])
    seen = layers.GlimpseSensor(1, dtype=policy)(images.copy(), locations)
    assert to_numpy(seen).ravel().tolist() == (columns % 100).tolist()


def with_random_weights(layer, *inputs):
    layer(*inputs)
    return to_numpy(list(randomise(layer).weights))


def relu(values):
    return np.maximum(values, 0)


def test_the_glimpse_network_equals_its_equation():
    layer, patches, locations = layers.GlimpseNetwork(5, 3), normal(4, 2, 2, 2, 1), normal(4, 2)
    w, w_bias, u, u_bias, both, bias = with_random_weights(layer, patches, locations)
    what, where = relu(patches.reshape(4, 8) @ w + w_bias), relu(locations @ u + u_bias)
    assert_close(layer(patches, locations), relu(what @ both[:3] + where @ both[3:] + bias))


def test_the_core_and_the_baseline_equal_their_equations():
    core, glimpse, state = layers.CoreNetwork(4), normal(5, 3), normal(5, 4, seed=1)
    both, bias = with_random_weights(core, glimpse, state)
    assert_close(core(glimpse, state), relu(glimpse @ both[:3] + state @ both[3:] + bias))
    baseline = layers.BaselineNetwork()
    w, bias = with_random_weights(baseline, state)
    assert_close(baseline(state), state @ w[:, 0] + bias)


def test_the_policy_draws_around_its_mean_in_training_only():
    policy, states = layers.LocationNetwork(0.02, seed=0), np.tile(normal(1, 3) / 4, (4000, 1))
    w, bias = with_random_weights(policy, states)
    mean = np.tanh(states @ w + bias)
    assert_close(policy(states)[0], mean)

    drawn, log_probability = to_numpy(policy(states, training=True))
    noise = (drawn - mean) / 0.02
    assert_close([noise.mean(0), np.cov(noise.T)], [np.zeros(2), np.eye(2)], 0.06)
    density = np.exp(-(noise**2) / 2) / (0.02 * np.sqrt(2 * np.pi))
    assert_close(log_probability, np.log(density).sum(1), 1e-4)
    assert (to_numpy(policy(states, training=True)[0]) != drawn).any()


def test_a_clipped_draw_keeps_the_density_that_it_had():
    """The density of the clipped location would bias REINFORCE near the edges."""
    policy = layers.LocationNetwork(2.0, seed=0)
    drawn, log_probability = to_numpy(policy(normal(4000, 3), training=True))
    assert np.abs(drawn).max() == 1
    entropy = np.log(2 * np.pi * np.e * 2.0**2)
    assert -log_probability.mean() == pytest.approx(entropy, abs=0.06)


@pytest.mark.parametrize(
    ("make", "shapes", "message"),
    [
        (lambda: layers.GlimpseSensor(0), [], "`size` must be"),
        (lambda: layers.GlimpseSensor(scales=1.5), [], "`scales` must be"),
        (layers.GlimpseSensor, [(9, 9), (2,)], r"\(batch, height, width, channels\)"),
        (layers.GlimpseSensor, [(9, 9, 1), (3,)], r"`locations` .* Received: \(None, 3\)"),
        (layers.GlimpseNetwork, [(None, 4), (2,)], "`patches` must"),
        (layers.GlimpseNetwork, [(4,), (1, 2)], "`locations` must"),
        (lambda: layers.CoreNetwork(4), [(3,), (5,)], r"`state` must have the shape \(batch, 4\)"),
        (lambda: layers.LocationNetwork(0), [], "`stddev` must be"),
        (layers.LocationNetwork, [(2, 4)], "`state` must"),
        (layers.BaselineNetwork, [(2, 4)], "`state` must"),
    ],
)
def test_mistakes_are_named(make, shapes, message):
    with pytest.raises(InputError, match=message):
        make()(*map(keras.Input, shapes))
