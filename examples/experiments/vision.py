"""Classify digits from a few glimpses, with a learned policy and at random (Mnih et al. 2014).

python examples/experiments/vision.py mnist work
"""

import argparse
import gzip
from pathlib import Path

import _running
import keras
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.image import imsave

from keras_attention import load_model, models, plotting

CONFIG = Path(__file__).with_suffix(".yaml")
VALIDATION_SHARE = 1 / 12
BATCH = 128
PICTURED = 4


def read_idx(path):
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def read_splits(directory):
    """Images and labels. The last twelfth of the training files is for validation."""
    (images, labels), test = (
        [read_idx(directory / f"{x}-{kind}-ubyte.gz") for kind in ("images-idx3", "labels-idx1")]
        for x in ("train", "t10k")
    )
    cut = round(len(labels) * (1 - VALIDATION_SHARE))
    return {
        "train": (images[:cut], labels[:cut]),
        "valid": (images[cut:], labels[cut:]),
        "test": test,
    }


def place(digits, side, generator):
    """Each digit somewhere on a black square, from 0 to 1."""
    height, width = digits.shape[1:]
    corners = generator.integers(0, [side - height + 1, side - width + 1], (len(digits), 2))
    images = np.zeros((len(digits), side, side, 1), np.float32)
    for image, digit, (row, column) in zip(images, digits / np.float32(255), corners, strict=True):
        image[row : row + height, column : column + width, 0] = digit
    return images


class Batches(keras.utils.PyDataset):
    """Training digits, in a new order and at new places each epoch."""

    def __init__(self, digits, labels, side, seed):
        super().__init__()
        self.digits, self.labels, self.side = digits, labels, side
        self.generator = np.random.default_rng(seed)

    def __len__(self):
        return max(len(self.labels) // BATCH, 1)

    def on_epoch_begin(self):
        self.order = self.generator.permutation(len(self.labels))

    def __getitem__(self, number):
        rows = self.order[number * BATCH : (number + 1) * BATCH]
        return place(self.digits[rows], self.side, self.generator), self.labels[rows]


def train(run, training, validation, *, side, epochs, learning_rate, seed, **options):
    """The model of the last epoch. A run that was stopped repeats the epoch that it was in."""
    path = run / "model.keras"
    if not path.exists():
        keras.utils.set_random_seed(seed)
        batches = Batches(*training, side, seed)
        batches.on_epoch_begin()
        model = models.recurrent_visual_attention((side, side, 1), 10, **options)
        rate = keras.optimizers.schedules.CosineDecay(learning_rate, epochs * len(batches))
        optimizer = keras.optimizers.Adam(rate, global_clipnorm=1.0)
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
        backup = keras.callbacks.BackupAndRestore(run / "backup", double_checkpoint=True)
        model.fit(batches, epochs=epochs, validation_data=validation, callbacks=[backup], verbose=2)
        run.mkdir(parents=True, exist_ok=True)
        model.save(run / "draft.keras")
        (run / "draft.keras").rename(path)
    return load_model(path, compile=False)


def paths_picture(images, paths, size):
    """A row of pictures, as pixels."""
    figures = (plotting.glimpse_path(*x, size=size) for x in zip(images, paths, strict=True))
    return np.hstack([_pixels(figure) for figure in figures])


def _pixels(figure):
    figure.set_size_inches(2.4, 2.4)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=CONFIG, help="the runs and their settings")
    _running.add_arguments(parser, "the directory of MNIST's four gzipped idx files")
    arguments = parser.parse_args()
    config, work = _running.read_config(arguments.config, arguments.runs), arguments.work
    splits, split = read_splits(arguments.data), "test" if arguments.test else "valid"

    def fixed(name, side):
        return place(splits[name][0], side, np.random.default_rng(0)), splits[name][1]

    rows, pictures = [], []
    for name, settings in config["runs"].items():
        model = train(work / name, splits["train"], fixed("valid", settings["side"]), **settings)
        images, labels = fixed(split, settings["side"])
        answers = model.predict(images, batch_size=1000, verbose=0)
        rows.append([name, f"{np.mean(answers['probabilities'].argmax(1) != labels):.2%}"])
        if not settings.get("random_glimpses"):
            shown = (images[:PICTURED], answers["locations"][:PICTURED])
            pictures.append(paths_picture(*shown, settings["glimpse_size"]))
    if pictures:
        imsave(work / "glimpses.png", np.vstack(pictures))
    table = _running.table(["Run", "Error"], rows)
    _running.report(work, f"Visual attention: {len(labels):,} {split} digits", table)


if __name__ == "__main__":
    main()
