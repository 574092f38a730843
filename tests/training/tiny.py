"""A model, batches and a command that are small enough to train in a test."""

import keras
import numpy as np

from keras_attention import models
from keras_attention.translation import Translator
from tests.support.commands import write_dates

SMALL = "--units 8 --vocab-size 300 --batch-tokens 160 --learning-rate 0.02"
VOCABULARY = 11
SOURCES = np.array([[4, 5, 6, 3], [7, 3, 0, 0], [8, 9, 3, 0]], np.int32)
LABELS = np.array([[5, 3, 0], [6, 10, 3], [4, 3, 0]], np.int32)


def model(**options):
    keras.utils.set_random_seed(0)
    made = models.luong(VOCABULARY, VOCABULARY, units=4, dropout=0.0, **options)
    generator = np.random.default_rng(0)
    made.set_weights([generator.normal(0, 0.5, x.shape) for x in made.get_weights()])
    return made


def command(directory, *flags, out="run"):
    """Ten or so updates an epoch, with dropout."""
    corpus = write_dates(directory / "dates", 100)
    return ["train", "--train", *corpus, "--out", directory / out, *SMALL.split(), *flags]


def weights(run):
    return np.concatenate([x.ravel() for x in Translator.load(run).get_weights()])


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
