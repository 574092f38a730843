"""`models.luong` under plain `fit` on Multi30k: its speed, and its BLEU.

    python benchmarks/plain_fit.py multi30k/raw --epochs 5

This is the program of the manual's "Training with `fit`". Compare it with `train` for as many
epochs; `speed.py` times the two side by side.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
import sacrebleu
from _multi30k import read_split

from keras_attention import models, translation


def prepared(sources, targets):
    """The model, its tokenizer and its batches."""
    tokenizer = translation.Tokenizer.learn([*sources, *targets])
    batches, size = tokenizer.dataset(sources, targets), tokenizer.vocab_size
    keras.utils.set_random_seed(1)
    options = {"share_embeddings": True, "tie_embeddings": True, "residual": True, "dropout": 0.2}
    return models.luong(size, size, **options), tokenizer, batches


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("raw", type=Path, help="holds train.en, train.de, val.en and val.de")
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    model, tokenizer, batches = prepared(*read_split(arguments.raw, "train"))
    tokens = arguments.epochs * sum(np.count_nonzero(labels) for _, labels in batches)
    began = time.perf_counter()
    model.fit(batches, epochs=arguments.epochs, shuffle=False, verbose=2)
    print(f"{tokens / (time.perf_counter() - began):,.0f} target tokens/s")
    sources, references = read_split(arguments.raw, "val")
    outputs = translation.Translator(model, tokenizer).translate(sources)
    print(f"validation BLEU, beam 5: {sacrebleu.corpus_bleu(outputs, [references]).score:.2f}")


if __name__ == "__main__":
    main()
