"""Assemble a functional model by hand, export it, serve it and call it over gRPC.

    python examples/serve_functional_model.py DATA

DATA is a gzipped file such as SST-2's stsa.binary.train.gz: each line a label (0 or 1) and a text.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

import keras
import numpy as np
from _serving import served

from keras_attention import export_model, layers

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("--epochs", type=int, default=2)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)

with gzip.open(arguments.data, "rt", encoding="utf-8") as lines:
    labels, texts = zip(*(line.strip().split(" ", 1) for line in lines), strict=True)
labels, texts = np.array(labels, "float32"), np.array(texts, object)
to_ids = keras.layers.TextVectorization(standardize="lower")
to_ids.adapt(texts)

# The vocabulary is inside the model, so clients send plain text.
text = keras.Input((), dtype="string", name="text")
words = keras.layers.Embedding(to_ids.vocabulary_size(), 32, mask_zero=True)(to_ids(text))
context = layers.LocalMAttention(radius=2)(words, words)  # each word reads its neighbours
words = keras.layers.Add()([words, context])
pooled, weights = layers.AttentionPooling()(words, return_attention_scores=True)
positive = keras.layers.Dense(1, "sigmoid")(pooled)

trainer = keras.Model(text, positive)
trainer.compile(keras.optimizers.Adam(0.003), "binary_crossentropy", metrics=["accuracy"])
trainer.fit(texts, labels, epochs=arguments.epochs, verbose=2)

with tempfile.TemporaryDirectory() as base:
    export_model(keras.Model(text, {"positive": positive, "weights": weights}), base)
    with served(base) as client:
        reply = client.predict({"text": texts[:4]})

for sentence, score, row in zip(texts[:4], reply["positive"], reply["weights"], strict=True):
    print(f"{score[0]:.2f} positive, mostly for {sentence.split()[row.argmax()]!r}: {sentence}")
