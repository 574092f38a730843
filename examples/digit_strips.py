"""Read strips of handwritten digits of unequal width: PNG bytes in, and a string out, over gRPC.

    python examples/digit_strips.py mnist export/strips

DATA holds MNIST's four gzipped idx files. A strip is 1 to 5 of its digits, side by side.
"""

import argparse
import gzip
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from _serving import served

from keras_attention import export_model, layers, models, search, translation

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("export", type=Path)
parser.add_argument("--strips", type=int, default=18_000, help="how many to train on")
parser.add_argument("--epochs", type=int, default=4)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)
generator = np.random.default_rng(0)

SYMBOLS = ["", "?", "<", ">", *"0123456789"]  # padding, unknown, start and end
PADDING = -1.0  # no pixel has it, whereas 0 is the background


def read_idx(name):
    content = gzip.decompress((arguments.data / f"{name}-ubyte.gz").read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def strips(split, count):
    """Images `(28, any width, 1)` of bytes, and their texts."""
    images, labels = read_idx(f"{split}-images-idx3"), read_idx(f"{split}-labels-idx1")
    rows = [generator.choice(len(labels), generator.integers(1, 6)) for _ in range(count)]
    cut = [
        [images[at, :, generator.integers(6) : -generator.integers(1, 6)] for at in x] for x in rows
    ]
    return [np.hstack(x)[..., None] for x in cut], ["".join(map(str, labels[x])) for x in rows]


def as_batch(images):
    """From a ragged `(batch, width, 28, 1)` of bytes to floats `(batch, 28, width, 1)`."""
    return tf.transpose((tf.cast(images, tf.float32) / 255).to_tensor(PADDING), [0, 2, 1, 3])


class DecodePng(keras.Layer):
    def call(self, files):
        def columns(file):
            return tf.ensure_shape(
                tf.transpose(tf.io.decode_png(file, 1), [1, 0, 2]), (None, 28, 1)
            )

        spec = tf.RaggedTensorSpec((None, 28, 1), tf.uint8, ragged_rank=0)
        return as_batch(tf.map_fn(columns, files, fn_output_signature=spec))

    def compute_output_spec(self, files):
        return keras.KerasTensor((None, 28, None, 1))


# `Seq2Seq` hides the padding from each of these layers, and shrinks the mask with the image.
encoder = keras.Sequential(
    [
        keras.layers.Masking(PADDING),
        keras.layers.Conv2D(16, 5, strides=2, padding="same", activation="relu"),
        keras.layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
        keras.layers.Permute((2, 1, 3)),
        keras.layers.Reshape((-1, 7 * 32)),  # a vector for each column
        layers.RecurrentEncoder(128),
    ]
)
decoder = layers.Decoder(layers.LuongCell(64))
digits = keras.layers.Embedding(len(SYMBOLS), 16)
model = models.Seq2Seq(encoder, decoder, target_embedding=digits, source_shape=(28, None, 1))

images, texts = strips("train", arguments.strips)
columns = np.concatenate([image.swapaxes(0, 1) for image in images])
pixels = as_batch(tf.RaggedTensor.from_row_lengths(columns, [x.shape[1] for x in images]))
ids = [[SYMBOLS.index(x) for x in f"<{text}>"] for text in texts]
ids = keras.utils.pad_sequences(ids, padding="post")
model.fit([pixels.numpy(), ids[:, :-1]], ids[:, 1:], epochs=arguments.epochs, verbose=2)

png = keras.Input((), dtype="string", name="png")
found = models.Generator(model, search.Greedy(max_length=8))(DecodePng()(png))
spell = keras.layers.StringLookup(vocabulary=SYMBOLS, mask_token="", oov_token="?", invert=True)
text = translation.Join(separator="")(spell(found["ids"]), found["lengths"])

images, texts = strips("t10k", 500)
files = [tf.io.encode_png(image).numpy() for image in images]
example = np.array(files[:1], object)
export_model(keras.Model(png, {"digits": text}), arguments.export, example=example)
with served(arguments.export) as client:
    for size in (1, 7, 100):
        replies = (client.predict({"png": files[at : at + size]}) for at in range(0, 500, size))
        read = [x.decode() for reply in replies for x in reply["digits"]]
        print(f"in batches of {size}: {np.mean(np.array(read) == texts):.1%} of test strips right")
