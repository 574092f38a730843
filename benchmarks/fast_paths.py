"""Time `train`'s updates, and beam search, with each of TensorFlow's fast paths on and off.

    python benchmarks/fast_paths.py multi30k/raw runs/ende

RUN is a finished run of the default model. All variants live in one process and take turns.
"""

import argparse
import contextlib
import itertools
import statistics
import time
from pathlib import Path
from unittest import mock

from keras_attention._backend.startup import load_tensorflow
from keras_attention.corpora._corpus import Corpus


def switches():
    from keras_attention._backend import strides, tensorflow_scan
    from keras_attention.models import _token_loss

    plain_scan = tensorflow_scan.scan
    return {
        "all on": contextlib.nullcontext(),
        "hoisted backward pass": mock.patch.object(
            tensorflow_scan, "scan_for_training", plain_scan
        ),
        "micro-batches": mock.patch.object(_token_loss, "_MICRO_BATCHES", 1),
        "widened matrices": mock.patch.object(strides, "_collides", lambda constant: False),
    }


def training(translator, batches):
    import tensorflow as tf

    from keras_attention.training._assembly import training_copy
    from keras_attention.training._settings import Settings
    from keras_attention.training._updater import Updater

    model = training_copy(translator.model, Settings())
    updater = Updater(model, Settings(), tf.distribute.get_strategy())
    return lambda: sum(updater.update([batch], 0.0).tokens for batch in batches)


def decoding(run, sources):
    from keras_attention.translation import Translator

    translator = Translator.load(run)
    return lambda: len(translator.translate(sources))


def compare(title, make, names, rounds):
    works = {}
    for name in names:
        with switches()[name]:
            works[name] = make()
            works[name]()  # traces the graph, which then keeps the switch
    rates = {name: [] for name in works}
    for _, (name, work) in itertools.product(range(rounds), works.items()):
        began = time.perf_counter()
        rates[name].append(work() / (time.perf_counter() - began))
    on = rates.pop("all on")
    print(f"{title}: {statistics.median(on):,.0f} a second with all on")
    for name, off in rates.items():
        gains = sorted(x / y for x, y in zip(on, off, strict=True))
        print(f"  {name}: {statistics.median(gains):.2f} times ({gains[0]:.2f} to {gains[-1]:.2f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    load_tensorflow()
    from keras_attention.training import _processor
    from keras_attention.training._examples import Examples
    from keras_attention.translation import Translator

    _processor.prepare()
    translator = Translator.load(arguments.run)
    pairs = list(Corpus(tuple(arguments.data / f"val.{side}.gz" for side in ("en", "de"))))
    with contextlib.closing(Examples("val", pairs, translator.tokenizer.model, 256)) as examples:
        batches = list(examples.dataset(examples.plan(1024, 0, 0)))
    compare("Target tokens", lambda: training(translator, batches), switches(), arguments.rounds)
    sources, names = [pair.source for pair in pairs], ("all on", "widened matrices")
    compare("Sentences", lambda: decoding(arguments.run, sources), names, arguments.rounds)


if __name__ == "__main__":
    main()
