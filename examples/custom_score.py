"""Write a score of your own, and use it in a model that learns to pronounce words.

    python examples/custom_score.py DATA

DATA is a gzipped dictionary such as CMUdict: each line a word and its phonemes.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

import keras
from keras import ops

from keras_attention import load_model, models, scores, search


@keras.saving.register_keras_serializable(package="example")
class Cosine(scores.Score):
    """`β cos(h, m_s)`, with a learned sharpness `β` (Graves et al. 2014, equation 5)."""

    def build(self, query_shape, memory_shape):
        self.sharpness = self.add_weight(shape=(), initializer=keras.initializers.Constant(10))

    def call(self, query, keys):
        """`(batch, target, width)` and `(batch, source, width)` give `(batch, target, source)`."""
        # Padding arrives as zeros, whose length has no gradient without the small constant.
        query, keys = (x * ops.rsqrt(ops.sum(x * x, -1, True) + 1e-4) for x in (query, keys))
        return self.sharpness * ops.einsum("btw,bsw->bts", query, keys)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--units", type=int, default=64)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)

with gzip.open(arguments.data, "rt", encoding="utf-8") as lines:
    entries = [fields for line in lines if (fields := line.split("#")[0].split())]
words, sounds = [entry[0] for entry in entries], [entry[1:] for entry in entries]
symbols = ["<pad>", "<unk>", "<s>", "</s>", *sorted(set().union(*words, *sounds))]
id_of = {symbol: number for number, symbol in enumerate(symbols)}


def to_ids(rows):
    return keras.utils.pad_sequences([[id_of[x] for x in row] for row in rows], padding="post")


source, target = to_ids(words), to_ids(["<s>", *row, "</s>"] for row in sounds)
model = models.luong(len(symbols), len(symbols), units=arguments.units, score=Cosine(), dropout=0)
model.fit([source, target[:, :-1]], target[:, 1:], 128, arguments.epochs, verbose=2)

# Masks, saving and beam search need nothing more from the score.
with tempfile.TemporaryDirectory() as directory:
    model.save(Path(directory, "model.keras"))
    model = load_model(Path(directory, "model.keras"))
shown = words[:: max(1, len(words) // 5)]
for word, ids in zip(shown, model.generate(to_ids(shown), search.Beam(3)).ids, strict=True):
    print(word, "->", *(symbols[x] for x in ids[0] if x > id_of["</s>"]))
