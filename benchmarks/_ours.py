"""This package as a worker of `speed.py`, with its own defaults."""

import contextlib
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from _worker import work

from keras_attention import cli
from keras_attention._backend.startup import load_tensorflow


def train(job, updated):
    """The real `train` command, or plain `fit`."""
    if job.fit:
        return fit(job, updated)
    words = ["train", "--out", job.model, *job.flags]
    for flag, name in (("--train", "train"), ("--valid", "val")):
        words += [flag, f"{job.data}/{name}.en", f"{job.data}/{name}.de"]
    with reporting(updated) if updated else contextlib.nullcontext():
        if status := cli.main(words):
            sys.exit(status)


def fit(job, updated):
    import keras
    from _multi30k import read_split
    from plain_fit import prepared

    model, _, batches = prepared(*read_split(Path(job.data), "train"))
    held = list(batches)  # in a known order, so that each step's tokens can be counted
    tokens = [int(np.count_nonzero(labels)) for _, labels in held]
    count = keras.callbacks.LambdaCallback(on_train_batch_end=lambda at, logs: updated(tokens[at]))
    ordered = batches.from_generator(lambda: held, output_signature=batches.element_spec)
    model.fit(ordered.prefetch(2), epochs=1000, callbacks=[count], shuffle=False, verbose=0)


@contextlib.contextmanager
def reporting(updated):
    """Like the peers, a timed run neither validates nor saves."""
    load_tensorflow()
    from keras_attention.training._trainer import Trainer
    from keras_attention.training._updater import Updater

    def update(*arguments, original=Updater.update, **options):
        outcome = original(*arguments, **options)
        updated(outcome.tokens)
        return outcome

    with (
        mock.patch.object(Updater, "update", update),
        mock.patch.object(Trainer, "_validate"),
        mock.patch.object(Trainer, "_save", return_value=b""),
    ):
        yield


def load(job):
    load_tensorflow(for_keras=not job.exported)
    if job.exported:
        from keras_attention._storage.formats import latest_version
        from keras_attention.serving._server._saved_model import SavedModel

        model = SavedModel(latest_version(Path(job.model)))

        def translate(texts, batch_size):
            outputs = model.run({"text": np.array(texts, object)})
            return [text.decode() for text in outputs["translation"]]

        return translate, None
    from keras_attention.translation import Translator

    translator = Translator.load(job.model)
    translator.use_shortlist &= not job.exact
    return lambda texts, batch_size: translator.translate(texts), translator.model.count_params()


if __name__ == "__main__":
    work(train, load)
