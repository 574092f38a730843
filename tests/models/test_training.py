"""What `fit` and `evaluate` see, and what they can teach."""

import keras
import numpy as np
import pytest

import keras_attention
from keras_attention import models, search, windows
from tests.support import translators
from tests.support.tensors import assert_close, dtype_policy, to_numpy
from tests.support.translators import END, SOURCES, UNKNOWN, pad, shifted, tiny

LABELS = pad([[4, 5, 6, 3], [6, 3], [5, 5, 3]])


def cross_entropy():
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@pytest.mark.parametrize("eager", [True, False])
def test_loss_and_accuracy_count_real_tokens_only(eager):
    model = tiny()
    model.projection.bias.assign(5 * np.eye(7)[END])  # so that some guesses are right
    model.compile(loss=cross_entropy(), metrics=["accuracy"], run_eagerly=eager)
    loss = -translators.forced_log_probabilities(model, SOURCES, LABELS)[LABELS > 0].mean()
    guesses = to_numpy(model([SOURCES, shifted(LABELS)])).argmax(axis=-1)
    expected = [loss, (guesses == LABELS)[LABELS > 0].mean()]
    assert expected[1] > 0

    # More padding, and the end id left in the decoder's inputs, as a plain shift leaves it.
    sources, labels = (np.pad(x, ((0, 0), (0, 3))) for x in (SOURCES, LABELS))
    targets = np.hstack([np.full((3, 1), translators.START), labels[:, :-1]])
    assert_close(model.evaluate([SOURCES, shifted(LABELS)], LABELS, verbose=0), expected)
    assert_close(model.evaluate([sources, targets], labels, verbose=0), expected)


@pytest.mark.parametrize("eager", [True, False])
def test_masked_targets_train_while_alignments_are_kept(eager):
    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    embed = keras.layers.Embedding(9, 4, mask_zero=True)
    decoder = keras_attention.layers.Decoder(keras_attention.layers.LuongCell(4))
    outputs, weights = decoder(embed(target), embed(source), return_attention_scores=True)
    model = keras.Model([source, target], [keras.layers.Dense(7)(outputs), weights])
    model.compile("sgd", [cross_entropy(), None], run_eagerly=eager)
    inputs = [SOURCES, shifted(LABELS)]
    logits, weights = to_numpy(model(inputs))
    assert_close(weights.sum(axis=-1), LABELS > 0)
    logs = np.take_along_axis(translators.log_softmax(logits), LABELS[..., None], -1)
    history = model.fit(inputs, [LABELS, weights], verbose=0).history
    assert_close(history["loss"][0], -logs[LABELS > 0].mean())


@pytest.mark.parametrize(
    ("policy", "name", "options"),
    [
        ("mixed_float16", "luong", {"window": "local_p", "tie_embeddings": True}),
        pytest.param(
            "mixed_bfloat16",
            "bahdanau",
            {"score": "coverage", "window": windows.Hard},
            marks=pytest.mark.slow,
        ),
        pytest.param("mixed_bfloat16", "luong", {"window": "monotonic"}, marks=pytest.mark.slow),
        pytest.param("mixed_float16", "cho", {}, marks=pytest.mark.slow),
    ],
)
def test_mixed_precision_trains_and_searches_without_casts(policy, name, options):
    keras.utils.set_random_seed(0)
    with dtype_policy(policy):
        if options.get("window") is windows.Hard:
            options = {**options, "window": windows.Hard("reinforce")}
        model = getattr(models, name)(9, 7, units=8, dropout=0.1, **options)
    model.compile(keras.optimizers.Adam(0.03), cross_entropy())
    losses = model.fit([SOURCES, shifted(LABELS)], LABELS, epochs=25, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    translators.assert_equals_teacher_forcing(model, SOURCES, search.Beam(2, max_length=4), 0.05)


def marked_words(count, seed):
    """Among fillers, each source has up to three words to be copied in order, and their places.

    A word may be missing, or else looking away from it would say as much as looking at it.
    """
    rng = np.random.default_rng(seed)
    sources = rng.integers(10, 13, (count, 8))
    # The decoder's first state sees both ends of the source, so no word stands there.
    places = 1 + np.sort(rng.random((count, 6)).argsort(axis=1)[:, :3], axis=1)
    words = 4 + 2 * np.arange(3) + rng.integers(0, 2, (count, 3))
    present = rng.random((count, 3)) < 0.7
    np.put_along_axis(sources, places, np.where(present, words, 10), axis=1)
    labels = np.hstack([np.where(present, words, UNKNOWN), np.full((count, 1), END)])
    return sources, labels, places


@pytest.mark.parametrize(
    "window",
    [
        pytest.param(lambda: windows.Hard("straight_through"), marks=pytest.mark.slow),
        # With little exploration, some seeds stop looking at one of the six words.
        lambda: windows.Hard("reinforce", entropy_weight=0.3),
        pytest.param(lambda: windows.Monotonic(), marks=pytest.mark.slow),
    ],
    ids=["straight_through", "reinforce", "monotonic"],
)
def test_a_known_alignment_is_learned_through_fit(window):
    keras.utils.set_random_seed(0)
    attention = keras_attention.layers.Attention("general", window())
    # The memory is the words alone, so the only way to a word is to attend to it.
    model = models.Seq2Seq(
        keras.layers.Identity(),
        keras_attention.layers.Decoder(keras_attention.layers.LuongCell(16, attention, rnn="gru")),
        keras.layers.Embedding(13, 16, "random_normal"),
        keras.layers.Embedding(13, 16, "random_normal"),
        scale_embeddings=True,
    )
    model.compile(keras.optimizers.Adam(0.02), cross_entropy())
    sources, labels, _ = marked_words(64 * 300, seed=0)
    model.fit([sources, shifted(labels)], labels, batch_size=64, shuffle=False, verbose=0)

    sources, labels, places = marked_words(200, seed=1)
    weights = translators.forced_alignments(model, sources, labels)[:, :3]
    found = np.take_along_axis(weights, places[..., None], axis=-1)
    assert found[labels[:, :3] != UNKNOWN].mean() > 0.9


def test_frozen_parts_reload_frozen(tmp_path):
    model = tiny(window="local_p", num_heads=2)
    model.encoder.trainable = model.decoder.attention.trainable = False
    model.save(tmp_path / "model.keras")
    copy = keras_attention.load_model(tmp_path / "model.keras")
    assert [x.trainable for x in copy.weights] == [x.trainable for x in model.weights]
