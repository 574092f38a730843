"""A small speech recogniser: strided convolutions, attention, and letters over gRPC.

    python examples/speech.py spoken_digits/recordings.zip export/digits

DATA is a zip of the Free Spoken Digit Dataset's 8 kHz files, named DIGIT_SPEAKER_TAKE.wav. Takes 0
to 4 are the test set.
"""

import argparse
import wave
import zipfile
from pathlib import Path

import keras
import numpy as np
from _serving import served

from keras_attention import export_model, layers, models, search, translation

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("export", type=Path)
parser.add_argument("--epochs", type=int, default=15)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SYMBOLS = ["", "?", "<", ">", *sorted(set("".join(WORDS)))]  # padding, unknown, start and end
BANDS = 24
mel = keras.layers.MelSpectrogram(256, 80, sampling_rate=8000, num_mel_bins=BANDS)


def frames_of(stream):
    """`(frames, BANDS)`, one frame for every 10 ms."""
    with wave.open(stream) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 2**15
    frames = keras.ops.convert_to_numpy(mel(samples)).T
    return (frames - frames.mean()) / frames.std()


def pad(rows, dtype):
    return keras.utils.pad_sequences(rows, dtype=dtype, padding="post")


train, test = [], []
with zipfile.ZipFile(arguments.data) as archive:
    for name in filter(lambda name: name.endswith(".wav"), archive.namelist()):
        digit, _, take = Path(name).stem.split("_")
        (test if int(take) < 5 else train).append(
            (frames_of(archive.open(name)), WORDS[int(digit)])
        )

# The memory is a quarter as long as the frames, and `Seq2Seq` shortens the mask to match.
encoder = keras.Sequential(
    [
        keras.layers.Masking(),
        keras.layers.Conv1D(64, 5, strides=2, padding="same", activation="relu"),
        keras.layers.Conv1D(64, 5, strides=2, padding="same", activation="relu"),
        layers.RecurrentEncoder(64, dropout=0.2),
    ]
)
decoder = layers.Decoder(layers.LuongCell(64, dropout=0.1))
letters = keras.layers.Embedding(len(SYMBOLS), 16)
model = models.Seq2Seq(encoder, decoder, target_embedding=letters, source_width=BANDS)

frames, words = zip(*train, strict=True)
ids = pad([[SYMBOLS.index(x) for x in f"<{word}>"] for word in words], "int32")
model.fit([pad(frames, "float32"), ids[:, :-1]], ids[:, 1:], epochs=arguments.epochs, verbose=2)

source = keras.Input((None, BANDS), name="frames")
found = models.Generator(model, search.Beam(3))(source)
spell = keras.layers.StringLookup(vocabulary=SYMBOLS, mask_token="", oov_token="?", invert=True)
word = translation.Join(separator="")(spell(found["ids"]), found["lengths"])
export_model(keras.Model(source, {"word": word}), arguments.export)

frames, words = zip(*test, strict=True)
with served(arguments.export) as client:
    heard = client.predict({"frames": pad(frames, "float32")})["word"]
right = np.mean([x.decode() == word for x, word in zip(heard, words, strict=True)])
print(f"{right:.1%} of {len(words)} test words right over gRPC")
