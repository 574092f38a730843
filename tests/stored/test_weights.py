"""A model that is built again, and given the weights of release 0.2.0, gives what it gave.

For each of `MODELS`, the archive has `save_weights`, `get_weights` and the logits for `INPUTS`, all
from random weights. The bias of id 8 is -25, by which that release ruled an id out.
"""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_attention import layers, models
from tests.support.tensors import assert_close, to_numpy

INPUTS = [np.array([[4, 5, 6], [7, 8, 0]]), np.array([[2, 5, 4], [2, 6, 0]])]


def stock(**options):
    parts = layers.RecurrentEncoder(4), layers.Decoder(layers.LuongCell(4))
    return models.Seq2Seq(*parts, *(keras.layers.Embedding(9, 4) for _ in range(2)), **options)


MODELS = {
    "stock": stock,
    "output_layer": lambda: stock(output_layer=keras.layers.Dense(9)),
    "relative": lambda: models.luong(9, 9, units=4, window="relative", residual=True),
}


@pytest.mark.filterwarnings("error:Skipping variable loading")
@pytest.mark.parametrize("name", MODELS)
def test_earlier_weights_give_their_results_and_are_not_started_again(name, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "weights/0.2.0.tar.xz", tmp_path, filter="data")
    logits, *arrays = np.load(tmp_path / f"{name}.npz").values()
    from_file, from_arrays = MODELS[name](), MODELS[name]()
    from_file.load_weights(tmp_path / f"{name}.weights.h5")
    from_arrays.set_weights(arrays)
    from_file.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    from_file.fit(INPUTS, np.array([[5, 4, 3], [6, 3, 0]]), verbose=0)
    for model in (from_file, from_arrays):
        assert_close(model(INPUTS), logits)
        ruled_out = np.flatnonzero(~to_numpy(model.projection.possible())).tolist()
        assert ruled_out == ([] if name == "output_layer" else [8])
