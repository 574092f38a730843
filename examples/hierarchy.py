"""A hierarchical classifier (after Yang et al. 2016): words make clauses, and clauses a review.

    python examples/hierarchy.py DATA

DATA holds SST-2: stsa.binary.{train,dev,test}.gz, each line a label (0 or 1) and a sentence.
"""

import argparse
import gzip
import re
from pathlib import Path

import keras
import numpy as np

from keras_attention import attention_weights, check_padding, layers

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("--epochs", type=int, default=10)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)


def read(split):
    """Each review as a list of clauses, and the labels."""
    with gzip.open(arguments.data / f"stsa.binary.{split}.gz", "rt", encoding="utf-8") as lines:
        labels, texts = zip(*(line.strip().split(" ", 1) for line in lines), strict=True)
    return [re.split(r" (?:,|;|--) | (?=but )", text) for text in texts], np.array(
        labels, "float32"
    )


train, valid, test = read("train"), read("dev"), read("test")
to_ids = keras.layers.TextVectorization(standardize=None)
to_ids.adapt([clause for review in train[0] for clause in review])
numbers = {word: at for at, word in enumerate(to_ids.get_vocabulary())}


def padded(reviews):
    """`(reviews, clauses, words)` ids."""
    rows = [[clause.split() for clause in review] for review in reviews]
    shape = (len(rows), max(map(len, rows)), max(len(clause) for row in rows for clause in row))
    ids = np.zeros(shape, "int32")
    for at, row in enumerate(rows):
        for place, clause in enumerate(row):
            ids[at, place, : len(clause)] = [numbers.get(word, 1) for word in clause]
    return ids


clause = keras.Sequential(
    [
        keras.layers.Embedding(len(numbers), 16, mask_zero=True),
        layers.AttentionPooling(name="words"),
    ]
)
model = keras.Sequential(
    [
        keras.Input((None, None), dtype="int32"),
        layers.PerSegment(clause),  # an empty clause is masked
        layers.Masked(keras.layers.Conv1D(16, 3, padding="same")),  # sees a clause's neighbours
        layers.AttentionPooling(name="clauses"),
        keras.layers.Dense(1, "sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy", metrics=["accuracy"])
sets = {
    name: (padded(x), y) for name, (x, y) in {"train": train, "valid": valid, "test": test}.items()
}
keep_best = keras.callbacks.EarlyStopping("val_accuracy", patience=2, restore_best_weights=True)
options = {"validation_data": sets["valid"], "callbacks": [keep_best], "verbose": 2}
model.fit(*sets["train"], 64, arguments.epochs, **options)
print(f"validation accuracy: {model.evaluate(*sets['valid'], verbose=0)[1]:.1%}")
print(f"test accuracy: {model.evaluate(*sets['test'], verbose=0)[1]:.1%}")

reviews = [review for review in valid[0] if len(review) > 1][:5]
check_padding(model, padded(reviews))
weights = attention_weights(model, padded(reviews))
for review, of_clauses, of_words in zip(reviews, weights["clauses"], weights["words"], strict=True):
    at = of_clauses.argmax()
    word = review[at].split()[of_words[at].argmax()]
    print(f"attends to: {word}, in clause {at + 1} of {' | '.join(review)}")
