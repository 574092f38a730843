"""Two epochs of Multi30k in whole words, as a new user would write it, with and without `compile`.

python examples/experiments/first_model.py multi30k/raw work
"""

import argparse
import functools
import itertools
import warnings
from pathlib import Path

import _fitting
import _running
import keras

from keras_attention import errors, evaluation, layers, models


def from_stock_parts(sizes, units, **markers):
    decoder = layers.Decoder(layers.LuongCell(units, layers.MultiplicativeAttention()))
    embeddings = (keras.layers.Embedding(size, units) for size in sizes)
    return models.Seq2Seq(layers.RecurrentEncoder(units), decoder, *embeddings, **markers)


def ready_made(name, sizes, units, **markers):
    return getattr(models, name)(*sizes, units=units, **markers)


MODELS = {"stock": from_stock_parts} | {
    name: functools.partial(ready_made, name) for name in ("luong", "bahdanau", "transformer")
}
COMPILED = {
    "none": None,
    "logits": lambda: ("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True)),
    "names": lambda: ("adam", "sparse_categorical_crossentropy"),
}


def read(data, split, language):
    """In lower case, and with the punctuation apart."""
    sides = _running.read_pairs([data / f"{split}.{x}.gz" for x in ("en", language)])
    return [[x.lower().replace(".", " .").replace(",", " ,") for x in side] for side in sides]


def measure(data, language, settings, seed):
    sources, targets = read(data, "train", language)
    targets = [f"[START] {text} [END]" for text in targets]
    english, other = (keras.layers.TextVectorization(5000, standardize=None) for _ in range(2))
    english.adapt(sources)
    other.adapt(targets)
    words, ids = other.get_vocabulary(), other(targets)

    keras.utils.set_random_seed(seed)
    markers = {"start_id": words.index("[START]"), "end_id": words.index("[END]")}
    sizes = (english.vocabulary_size(), len(words))
    model = MODELS[settings["model"]](sizes, settings["units"], **markers)
    if arguments := COMPILED[settings["compile"]]:
        model.compile(*arguments())
    inputs = [english(sources), ids[:, :-1]]
    model.fit(inputs, ids[:, 1:], settings["batch_size"], settings["epochs"], verbose=2)

    sources, references = read(data, "val", language)
    with warnings.catch_warnings(action="ignore", category=errors.TruncationWarning):
        found = model.generate(english(sources))
    rows = zip(found.ids[:, 0], found.lengths[:, 0], strict=True)
    outputs = [" ".join(words[at] for at in row[: length - 1]) for row, length in rows]
    return evaluation.score_translations(outputs, references).bleu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    _running.add_arguments(parser, "holds Multi30k's train and val files, such as train.en.gz")
    parser.add_argument("--config", type=Path, default=Path(__file__).with_suffix(".yaml"))
    arguments = parser.parse_args()
    config, work, rows = _running.read_config(arguments.config, arguments.runs), arguments.work, []
    for language, (name, settings) in itertools.product(
        config["languages"], config["runs"].items()
    ):
        scores = [
            _fitting.kept(
                work / f"{language}-{name}-{seed}.json",
                functools.partial(measure, arguments.data, language, settings, seed),
            )
            for seed in settings["seeds"]
        ]
        rows.append([f"{language}, {name}", ", ".join(f"{x:.1f}" for x in scores)])
    header = ["Run", "Greedy BLEU, by seed"]
    _running.report(work, "A first model: valid pairs", _running.table(header, rows))


if __name__ == "__main__":
    main()
