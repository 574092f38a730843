"""`generate` on awkward batches, and the mistakes that models explain."""

import keras
import numpy as np
import pytest

import keras_attention
from keras_attention import layers, models, search
from keras_attention.errors import InputError
from tests.support.tensors import assert_close
from tests.support.translators import END, SOURCES, hypotheses, tiny

BEAM = search.Beam(3, n_best=2, min_length=3)


@pytest.fixture(scope="module")
def model():
    model = tiny(window="local_p", radius=1, score="coverage")
    model.projection.bias.assign(np.eye(7)[END])
    return model


def test_a_sentence_is_the_same_alone_and_beside_long_and_blank_ones(model):
    together = model.generate([[4, 5, 6, 7, 8] * 3, [], [0, 6, 0, 5]], BEAM)
    alone = model.generate([[6, 5]], BEAM)
    assert hypotheses(together, 2) == hypotheses(alone, 0)
    assert_close(together.scores[2], alone.scores[0], 1e-4)
    steps = alone.ids.shape[-1]
    assert_close(together.alignments[2, :, :steps][..., [1, 3]], alone.alignments[0], 1e-4)
    assert hypotheses(together, 1) == [(END,), ()]
    assert np.isfinite(together.scores[1, 0]) and together.scores[1, 1] == -np.inf
    assert not together.alignments[1].any()


@pytest.mark.parametrize("sources", [[], [[], []]], ids=["no_sentence", "no_step"])
def test_nothing_to_translate(model, sources):
    result = model.generate(sources, BEAM)
    assert result.lengths.tolist() == [[1, 0]] * len(sources)
    assert result.alignments.shape == (len(sources), 2, 1, 0)


def test_a_reloaded_file_generates_and_follows_its_weights(model, tmp_path):
    model.save(tmp_path / "model.keras")
    copy = keras_attention.load_model(tmp_path / "model.keras")
    assert_close(copy.generate(keras.ops.array(SOURCES), BEAM), model.generate(SOURCES, BEAM))
    copy.projection.bias.assign(100 * np.eye(7)[END])
    assert (copy.generate(SOURCES, BEAM).lengths == 3).all()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([4, 5], r"batch of id sequences.*\[4, 5\]"),
        (4, "batch of id sequences.*4"),
        (None, "batch of id sequences.*None"),
        (["a dog"], "batch of id sequences.*a dog"),
        ([["a", "dog"]], "batch of id sequences.*dog"),
        ([[4, [5, 6]]], "batch of id sequences"),
        ([[4, 9]], "0 to 8.*9"),
        ([[-1]], "0 to 8.*-1"),
        ([[2**32 + 4]], "0 to 8.*4294967300"),
        ([[4.5]], "whole numbers.*4.5"),
        ([[np.nan]], "whole numbers.*nan"),
    ],
)
def test_bad_source_ids(model, source, message):
    with pytest.raises(InputError, match=message):
        model.generate(source)


def assemble(**changes):
    parts = {
        "encoder": layers.RecurrentEncoder(4),
        "decoder": layers.Decoder(layers.LuongCell(4)),
        "source_embedding": keras.layers.Embedding(9, 3),
        "target_embedding": keras.layers.Embedding(9, 3),
    }
    return models.Seq2Seq(**{**parts, **changes})


def generate_from_floats(source):
    return assemble(source_embedding=None, source_width=2).generate(source)


MISTAKES = {
    "`source_vocab_size`.*at least 4.*3": lambda: models.luong(3, 9),
    "equal vocabulary sizes.*8.*9": lambda: models.cho(8, 9, units=4, share_embeddings=True),
    "as wide as.*6.*4": lambda: tiny(embedding_dim=4, tie_embeddings=True),
    "`radius` goes with.*'global'": lambda: tiny(radius=3),
    "`window`.*'nearby'": lambda: tiny(window="nearby"),
    "`encoder`.*None": lambda: assemble(encoder=None),
    "`decoder`.*wraps a cell.*LuongCell": lambda: assemble(decoder=layers.LuongCell(4)),
    "`source_embedding`.*None": lambda: assemble(source_embedding=None),
    "`target_embedding`.*Dense": lambda: assemble(target_embedding=keras.layers.Dense(3)),
    r"must return a memory.*\(None, 4\)": lambda: assemble(encoder=keras.layers.GRU(4)),
    r"`initial_state` must be 2 tensor.*\(None, 4\)": lambda: assemble(
        encoder=keras.layers.GRU(4, return_sequences=True, return_state=True)
    ),
    r"\(batch, source, 2\).*\(1, 3, 5\)": lambda: generate_from_floats(np.ones((1, 3, 5))),
    r"\(batch, source, 2\).*\(2, 0\)": lambda: generate_from_floats([[[1, 2]], []]),
    "`search`.*'beam'": lambda: tiny().generate(SOURCES, "beam"),
    "`coverage_penalty` needs": lambda: tiny("cho").generate(
        SOURCES, search.Greedy(coverage_penalty=1)
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises(InputError, match=message):
        MISTAKES[message]()


def test_a_damaged_file_is_called_damaged(tmp_path):
    (tmp_path / "model.keras").write_bytes(b"half a file")
    with pytest.raises(InputError, match="damaged"):
        keras_attention.load_model(tmp_path / "model.keras")
