"""Hear strings of 1 to 5 spoken digits in training, and of 50 afterwards.

python examples/experiments/digit_strings.py spoken_digits/recordings.zip work
"""

import argparse
import collections
import functools
import wave
import zipfile
from pathlib import Path

import _fitting
import _running
import keras
import numpy as np

from keras_attention import layers, models

BANDS, LONGEST_FRAMES = 24, 320  # a frame is 10 ms
QUIET_DECIBELS = 32  # below the peak: such frames are cut from both ends
SILENCE, END_MARK = -2.0, np.tile([2.0, -2.0], (16, BANDS // 2))
TRAINED, SCORED = (
    (1, 2, 3, 4, 5, 5, 5, 5, 5, 5),
    {5: 200, 50: 40},
)  # digits, and how many strings of them


def split_of(take):
    return "test" if take < 5 else "valid" if take < 8 else "train"


def read_recordings(path):
    """For each split and speaker, `(frames, digit)`."""
    mel = keras.layers.MelSpectrogram(256, 80, sampling_rate=8000, num_mel_bins=BANDS, top_db=200)
    recordings = collections.defaultdict(lambda: collections.defaultdict(list))
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".wav"))
        for name in names:
            with wave.open(archive.open(name)) as sound:
                samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 2**15
            padded = np.pad(samples, (0, -len(samples) % 8000))  # few shapes, for few compilations
            frames = keras.ops.convert_to_numpy(mel(padded)).T[: len(samples) // 80]
            loud = np.flatnonzero(frames.max(axis=1) > frames.max() - QUIET_DECIBELS)
            frames = frames[loud[0] : loud[-1] + 1]
            digit, speaker, take = Path(name).stem.split("_")
            frames = (frames - frames.mean()) / frames.std()
            recordings[split_of(int(take))][speaker].append((frames, int(digit)))
    return {split: list(speakers.values()) for split, speakers in recordings.items()}


def varied(frames, speed, generator):
    """Faster or slower, with noise, and with a few bands hidden."""
    frames = frames[np.arange(0, len(frames), speed * generator.uniform(0.9, 1.1)).astype(int)]
    lowest = generator.integers(BANDS)
    frames[:, lowest : lowest + generator.integers(5)] = 0.01
    return frames + generator.normal(scale=0.15, size=frames.shape)


def joined(speakers, digits, generator, training=False):
    """One speaker's recordings, with pauses of 50 to 150 ms: their frames and ids.

    As a text closes with the end id, the frames close with a mark.
    """

    # At one speed for all, five digits are too few to tell a window that merely keeps the pace.
    speed = generator.uniform(0.7, 1.8) if training else 1

    def pause():
        return np.full((int(generator.integers(5, 16) / speed), BANDS), SILENCE)

    own, parts, ids = speakers[generator.integers(len(speakers))], [pause()], []
    for at in generator.integers(len(own), size=digits):
        frames, digit = own[at]
        parts += [varied(frames, speed, generator) if training else frames, pause()]
        ids.append(_fitting.FIRST_SYMBOL + digit)
    return np.concatenate([*parts, END_MARK], dtype="float32"), ids


def batches(speakers, size, generator):
    """The labels stop at the fifth step. If a sixth always ended, the decoder would count to it."""
    while True:
        strings = []
        while len(strings) < size:
            string = joined(speakers, generator.choice(TRAINED), generator, training=True)
            strings += [string] * (len(string[0]) <= LONGEST_FRAMES)
        frames, targets = zip(*strings, strict=True)
        target, labels = (x[:, :-1] for x in _fitting.teacher_forcing(targets, max(TRAINED) + 1))
        yield (_fitting.pad(frames, LONGEST_FRAMES, "float32"), target), labels


def build(settings):
    """The encoder is convolutions alone, so its states do not depend on the string's length."""
    keras.utils.set_random_seed(settings["seed"])
    units, dropout, encoder = settings["units"], settings["dropout"], [keras.layers.Masking()]
    for filters, size, stride in settings["convolutions"]:
        encoder.append(keras.layers.Conv1D(filters, size, stride, "same", activation="relu"))
    encoder += [keras.layers.LayerNormalization(), keras.layers.Dropout(dropout)]
    attention = layers.Attention(settings["score"], settings["window"])
    return models.Seq2Seq(
        keras.Sequential(encoder),
        layers.Decoder(layers.LuongCell(units, attention, rnn="gru", dropout=dropout)),
        target_embedding=keras.layers.Embedding(_fitting.FIRST_SYMBOL + 10, 16),
        source_width=BANDS,
    )


def measure(path, settings, recordings, split):
    def fit(model):
        _fitting.compile_for(model, settings["rate"], settings["updates"])
        generator = np.random.default_rng(settings["seed"])
        data = batches(recordings()["train"], settings["batch_size"], generator)
        model.fit(data, steps_per_epoch=settings["updates"], shuffle=False, verbose=2)

    model, figures = _fitting.trained(path, lambda: build(settings), fit), {}
    for digits, count in SCORED.items():
        generator = np.random.default_rng(digits)
        strings = [joined(recordings()[split], digits, generator) for _ in range(count)]
        frames, targets = zip(*strings, strict=True)
        found, alignment = _fitting.decode(model, _fitting.pad(frames, None, "float32"), targets)
        figures[digits] = found["error"]
    steps = len(frames[0]) // np.prod([stride for *_, stride in settings["convolutions"]]) + 1
    return {"errors": figures, "alignment": alignment[:, :steps]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    _running.add_arguments(
        parser, "the Free Spoken Digit Dataset, as a zip of DIGIT_SPEAKER_TAKE.wav"
    )
    parser.add_argument("--config", type=Path, default=Path(__file__).with_suffix(".yaml"))
    arguments = parser.parse_args()
    config, work = _running.read_config(arguments.config, arguments.runs), arguments.work
    split = "test" if arguments.test else "valid"
    recordings = functools.cache(lambda: read_recordings(arguments.data))
    results = {
        name: _fitting.kept(
            work / f"{name}.{split}.json",
            functools.partial(measure, work / f"{name}.keras", settings, recordings, split),
        )
        for name, settings in config["runs"].items()
    }
    pictured = {name: x["alignment"] for name, x in results.items()}
    _fitting.alignments(pictured, "step of the memory", "digit").savefig(work / "digit_strings.png")
    rows = [[name, *(f"{y:.1%}" for y in x["errors"].values())] for name, x in results.items()]
    table = _running.table(["Digit error", *(f"{x} digits" for x in SCORED)], rows)
    _running.report(work, f"Strings of spoken digits: {split} recordings", table)


if __name__ == "__main__":
    main()
