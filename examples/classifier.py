"""Classify the sentiment of sentences with attention pooling, and show the words that decided.

    python examples/classifier.py DATA

DATA holds SST-2: stsa.binary.{train,dev,test}.gz, each line a label (0 or 1) and a sentence.
"""

import argparse
import gzip
from pathlib import Path

import keras
import numpy as np

from keras_attention import attention_weights, layers

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("--epochs", type=int, default=20)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)


def read(split):
    with gzip.open(arguments.data / f"stsa.binary.{split}.gz", "rt", encoding="utf-8") as lines:
        labels, texts = zip(*(line.strip().split(" ", 1) for line in lines), strict=True)
    return list(texts), np.array(labels, "float32")


train, valid, test = read("train"), read("dev"), read("test")
to_ids = keras.layers.TextVectorization(standardize=None)
to_ids.adapt(train[0])
train, valid, test = [(keras.ops.convert_to_numpy(to_ids(x)), y) for x, y in (train, valid, test)]

model = keras.Sequential(
    [
        keras.Input((None,), dtype="int32"),
        keras.layers.Embedding(to_ids.vocabulary_size(), 16, mask_zero=True),
        layers.AttentionPooling("scaled_dot", dropout=0.5, name="pooling"),
        keras.layers.Dense(1, "sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=["accuracy"])
keep_best = keras.callbacks.EarlyStopping("val_accuracy", patience=3, restore_best_weights=True)
model.fit(*train, 128, arguments.epochs, validation_data=valid, callbacks=[keep_best], verbose=2)
print(f"validation accuracy: {model.evaluate(*valid, verbose=0)[1]:.1%}")
print(f"test accuracy: {model.evaluate(*test, verbose=0)[1]:.1%}")

words, ids = to_ids.get_vocabulary(), valid[0][:5]
for row, weights in zip(ids, attention_weights(model, ids)["pooling"], strict=True):
    heaviest = [at for at in np.argsort(-weights)[:3] if row[at]]
    print("attends to:", ", ".join(f"{words[row[at]]} {weights[at]:.2f}" for at in heaviest))
