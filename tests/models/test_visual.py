"""Recurrent visual attention: its estimator, what it learns, and saving and exporting it."""

import keras
import numpy as np
import pytest

import keras_attention
from keras_attention import models
from keras_attention.errors import InputError
from tests.support.native import run_native
from tests.support.reloading import run_reloaded
from tests.support.tensors import assert_close, dtype_policy, normal, randomise, to_numpy

LOSS = "sparse_categorical_crossentropy"
IMAGES, LABELS = normal(8, 6, 7, 2), np.arange(8) % 3


def tiny(**options):
    settings = {"num_glimpses": 2, "glimpse_size": 2, "scales": 2, "units": 6, "seed": 0}
    model = models.recurrent_visual_attention((None, None, 2), 3, **{**settings, **options})
    return randomise(model, scale=0.3)


def signposted(count, seed):
    """A mark in the centre says whether the class is written on the left or on the right.

    The other side holds a decoy. Gives the images, the labels, and the right column of each.
    """
    side, labels, decoys = np.random.default_rng(seed).integers(0, 2, (3, count))
    images = np.zeros((count, 4, 16, 2), "float32")
    images[:, :, 6:10, 0] = (2 * side - 1)[:, None, None]
    images[:, :, :5, 1] = (2 * np.where(side, decoys, labels) - 1)[:, None, None]
    images[:, :, 11:, 1] = (2 * np.where(side, labels, decoys) - 1)[:, None, None]
    return images, labels, 2 * side - 1


def train_on_signposts(**options):
    keras.utils.set_random_seed(0)
    model = models.recurrent_visual_attention(
        (4, 16, 2), 2, num_glimpses=2, glimpse_size=2, units=32, stddev=0.25, **options
    )
    model.compile(keras.optimizers.Adam(0.005), LOSS, metrics=["accuracy"])
    model.fit(*signposted(128 * 200, seed=0)[:2], batch_size=128, verbose=0)
    images, labels, sides = signposted(400, seed=1)
    return model.predict_on_batch(images), labels, sides


def test_the_policy_learns_to_follow_the_signpost():
    outputs, labels, sides = train_on_signposts()
    assert (outputs["probabilities"].argmax(1) == labels).all()
    assert (outputs["locations"][:, 1, 1] * sides > 5 / 16).all()


@pytest.mark.slow
def test_random_glimpses_cover_the_image_and_cannot_follow_it():
    outputs, labels, _ = train_on_signposts(random_glimpses=True)
    assert 0.55 < (outputs["probabilities"].argmax(1) == labels).mean() < 0.85
    quartiles = np.quantile(outputs["locations"], [0, 0.25, 0.5, 0.75, 1])
    assert_close(quartiles, np.linspace(-1, 1, 5), 0.08)


@pytest.mark.parametrize("one_hot", [False, True], ids=["numbers", "weighted_one_hot"])
def test_a_step_follows_reinforce_with_a_baseline(one_hot):
    """The biases' gradients by hand. The mean ignores the state, so nothing else adds to them."""
    model = tiny(stddev=0.1)
    policy, baseline = model.get_layer("location"), model.get_layer("baseline")
    policy.mean_dense.kernel.assign(np.zeros((6, 2)))
    biases = [policy.mean_dense.bias, baseline.value_dense.bias]
    before = [x.copy() for x in to_numpy(biases)]
    seed = to_numpy(policy.seed_generator.state).copy()
    outputs = to_numpy(model(IMAGES, training=True))
    policy.seed_generator.state.assign(seed)

    weights = np.linspace(0, 2, 8, dtype="float32") if one_hot else np.ones(8, "float32")
    loss = "categorical_crossentropy" if one_hot else LOSS
    model.compile(keras.optimizers.SGD(1.0), loss, run_eagerly=True)
    labels = np.eye(3)[LABELS] if one_hot else LABELS[:, None]
    reported = model.train_on_batch(IMAGES, labels, weights if one_hot else None)

    reward = outputs["probabilities"].argmax(1) == LABELS
    assert 0 < reward.sum() < 8
    advantage = weights[:, None] * (reward[:, None] - outputs["baselines"])
    mean = np.tanh(before[0])
    score = (outputs["locations"] - mean) / 0.1**2 * (1 - mean**2)
    steps = [(advantage[..., None] * score).mean((0, 1)), 2 * advantage.mean()]
    assert_close(biases, [old + step for old, step in zip(before, steps, strict=True)], 1e-4)
    assert_close(reported, -(weights * np.log(outputs["probabilities"][range(8), LABELS])).mean())


def test_the_baseline_does_not_see_the_choice_that_it_judges():
    model = tiny()
    first, second = (to_numpy(model(IMAGES, training=True)) for _ in range(2))
    assert (first["locations"] != second["locations"]).all()
    assert_close(first["baselines"][:, 0], second["baselines"][:, 0])
    assert (first["baselines"][:, 1] != second["baselines"][:, 1]).any()


def test_only_the_pixels_on_the_path_matter():
    model, images = tiny(scales=1), normal(3, 20, 20, 2)
    outputs = to_numpy(model(images))
    hidden = np.full_like(images, np.nan)
    for row, path in enumerate(np.floor((outputs["locations"] + 1) * 10 - 0.5).astype(int)):
        for top, left in path:
            square = (row, slice(max(top, 0), top + 2), slice(max(left, 0), left + 2))
            hidden[square] = images[square]
    assert_close(model(hidden), outputs)


def test_a_reloaded_model_predicts_and_trains_on(tmp_path):
    model = tiny()
    model.get_layer("glimpse").trainable = False
    model.compile("adam", LOSS, metrics=["accuracy"], run_eagerly=True)
    history = model.fit(IMAGES, LABELS, validation_data=(IMAGES, LABELS), verbose=0).history
    assert set(history) == {"loss", "accuracy", "val_loss", "val_accuracy"}
    model.save(tmp_path / "model.keras")
    copy = keras_attention.load_model(tmp_path / "model.keras")
    assert_close(copy(IMAGES), model(IMAGES))
    assert np.isfinite(copy.train_on_batch(IMAGES, LABELS)).all()
    assert to_numpy(copy.optimizer.iterations) == 2
    assert_close(copy.get_layer("glimpse").weights, model.get_layer("glimpse").get_weights(), 0)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_reloads_in_a_fresh_process(backend, tmp_path):
    model = tiny()
    assert_close(run_reloaded([(model, IMAGES)], tmp_path, backend), model(IMAGES))


@pytest.mark.parametrize(
    "policy", ["mixed_float16", pytest.param("mixed_bfloat16", marks=pytest.mark.slow)]
)
def test_trains_in_mixed_precision_and_keeps_it(policy):
    with dtype_policy(policy):
        model = tiny()
        model.compile("adam", LOSS, run_eagerly=True)
    assert np.isfinite(model.train_on_batch(IMAGES, LABELS))
    assert {x.dtype.name for x in model.predict_on_batch(IMAGES).values()} == {"float32"}
    assert type(model).from_config(model.get_config()).get_layer("core").dtype_policy.name == policy


@pytest.mark.tensorflow
def test_the_cpp_loader_gives_the_class_and_the_path(tmp_path):
    model, control = tiny(), tiny(random_glimpses=True)
    versions = [keras_attention.export_model(x, tmp_path) for x in (model, control)]
    served, random = run_native([(x, {"images": IMAGES}, "serving_default") for x in versions])
    assert_close({name: np.array(x) for name, x in served.items()}, model(IMAGES))
    assert np.shape(served["locations"]) == np.shape(random["locations"]) == (8, 2, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image_shape": (28, 28)}, r"such as \(28, 28, 1\). Received: \(28, 28\)"),
        ({"image_shape": (28, 0, 1)}, "`image_shape` must be"),
        ({"num_classes": 1}, "`num_classes` must be"),
        ({"num_glimpses": 0}, "`num_glimpses` must be"),
        ({"glimpse_size": 0}, "`glimpse_size` must be"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        models.recurrent_visual_attention(
            **{"image_shape": (9, 9, 1), "num_classes": 2, **arguments}
        )


@pytest.mark.parametrize(("loss", "labels"), [(None, LABELS), (LOSS, None)], ids=["loss", "labels"])
def test_training_asks_for_what_is_missing(loss, labels):
    model = tiny()
    model.compile("adam", loss, run_eagerly=True)
    with pytest.raises((InputError, RuntimeError), match="needs one loss"):  # JAX wraps it
        model.train_on_batch(IMAGES, labels)
