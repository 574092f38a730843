"""Train local-p on Europarl with plain `compile` and `fit`, and watch its centres.

python examples/experiments/plain_fit.py europarl_enfr work
"""

import argparse
import io
import json
import os
from pathlib import Path

import _running
import numpy as np
import sentencepiece

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import tensorflow as tf

import keras_attention
from keras_attention import evaluation, models, search

START, END = 2, 3
CHECKED_PAIRS, WORDS = 150, range(16, 48)
AT_AN_END = 0.02  # of the source


def learn_vocabulary(path, lines, size):
    if not path.exists():
        model = io.BytesIO()
        ids = {"pad_id": 0, "unk_id": 1, "bos_id": START, "eos_id": END}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            vocab_size=size,
            model_type="bpe",
            hard_vocab_limit=False,
            minloglevel=2,
            **ids,
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(str(path))


def batch_of(pairs):
    def pad(rows):
        return keras.utils.pad_sequences(list(rows), padding="post")

    sources, targets = zip(*pairs, strict=True)
    inputs = (pad([*x, END] for x in sources), pad([START, *x] for x in targets))
    return inputs, pad([*x, END] for x in targets)


def one_epoch(pairs, size, seed):
    """Batches of similar length, in a random order."""
    generator = np.random.default_rng(seed)
    pairs = sorted((pairs[at] for at in generator.permutation(len(pairs))), key=lambda x: len(x[1]))
    starts = generator.permutation(range(0, len(pairs), size))
    return [batch_of(pairs[start : start + size]) for start in starts]


def centres(model, inputs):
    """The share of the centres that are at an end, and the slope of `p_t / S` against `t / T`."""
    source, target = inputs
    real = target != 0
    centre = keras_attention.attention_details(model, inputs)["decoder"]["centre"]
    shares = (centre / np.count_nonzero(source, axis=1, keepdims=True))[real]
    steps = ((np.arange(real.shape[1]) + 0.5) / real.sum(axis=1, keepdims=True))[real]
    return np.mean(np.abs(shares - 0.5) > 0.5 - AT_AN_END), np.polyfit(steps, shares, 1)[0]


def train(settings, pairs, checked, size):
    keras.utils.set_random_seed(settings["seed"])
    model = models.luong(size, size, **{x: settings[x] for x in ("units", "window", "radius")})
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(settings["rate"]), loss)
    batches = one_epoch(pairs, settings["batch_size"], settings["seed"])[: settings["updates"]]
    checks = []

    def check(update, logs):
        is_due = (update + 1) % settings["check_every"] == 0 or update + 1 == len(batches)
        if is_due and settings["window"] == "local_p":
            checks.append(centres(model, checked))
            print(f"update {update + 1}: {checks[-1][0]:.1%} at an end, slope {checks[-1][1]:.2f}")

    ids = tf.TensorSpec((None, None), "int32")
    data = tf.data.Dataset.from_generator(lambda: batches, output_signature=((ids, ids), ids))
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=check)
    model.fit(data, steps_per_epoch=len(batches), callbacks=[callback], shuffle=False, verbose=0)
    figures = {"updates": len(batches)}
    if checks:
        figures |= {"stuck": max(stuck for stuck, _ in checks), "slope": checks[-1][1]}
    return model, figures


def bleu(model, vocabulary, sources, references):
    order = np.argsort(list(map(len, sources)))
    translations = []
    for rows in np.array_split(order, max(len(order) // 50, 1)):
        ids = [[*vocabulary.encode(sources[at]), END] for at in rows]
        translations += vocabulary.decode(model.generate(ids, search.Beam(5)).ids[:, 0].tolist())
    return evaluation.score_translations(translations, [references[at] for at in order]).bleu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    _running.add_arguments(parser, "the directory of the files that the config names")
    parser.add_argument("--config", type=Path, default=Path(__file__).with_suffix(".yaml"))
    arguments = parser.parse_args()
    config, work = _running.read_config(arguments.config, arguments.runs), arguments.work
    split = "test" if arguments.test else "valid"
    training, scored = (
        list(_running.read_pairs([arguments.data / name for name in config[x]]))
        for x in ("train", split)
    )
    vocabulary = learn_vocabulary(
        work / "vocabulary.model", sum(training, ()), config["vocab_size"]
    )

    def encode(texts, words=None):
        pairs = zip(texts[0], *(vocabulary.encode(list(side)) for side in texts), strict=True)
        return [ids for text, *ids in pairs if words is None or len(text.split()) in words]

    checked = batch_of(encode(scored, WORDS)[:CHECKED_PAIRS])[0]

    rows = []
    for name, settings in config["runs"].items():
        path = work / f"{name}.{split}.json"
        if not path.exists():
            pairs = encode(training, WORDS if settings["updates"] else None)
            model, figures = train(settings, pairs, checked, len(vocabulary))
            if settings["updates"] is None:
                figures["bleu"] = bleu(model, vocabulary, *scored)
            path.write_text(json.dumps(figures))
        figures = json.loads(path.read_text())
        formats = {"updates": ",", "stuck": ".1%", "slope": ".2f", "bleu": ".1f"}
        cells = [format(figures[x], form) if x in figures else "" for x, form in formats.items()]
        rows.append([name, *cells])
    header = ["Run", "Updates", "At an end, worst check", "Last slope", "BLEU, beam 5"]
    _running.report(work, f"Plain fit: {split} pairs", _running.table(header, rows))


if __name__ == "__main__":
    main()
