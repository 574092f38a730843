"""A translator from Keras's own text layers: `fit`, beam search, and raw text over gRPC.

    python examples/text_to_text.py multi30k/raw export/words

DATA holds Multi30k's train.en.gz, train.de.gz, val.en.gz and val.de.gz.
"""

import argparse
import gzip
from pathlib import Path

import keras
import tensorflow as tf
from _serving import served

from keras_attention import evaluation, export_model, models, search, translation

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("export", type=Path)
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--units", type=int, default=128)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)


def read(name):
    """Lower case, and with the punctuation apart, since this model's tokens are whole words."""
    text = gzip.decompress((arguments.data / f"{name}.gz").read_bytes()).decode().lower()
    return text.replace(".", " .").replace(",", " ,").splitlines()


def marked(texts):
    return [f"[START] {text} [END]" for text in texts]


english, german = (keras.layers.TextVectorization(5000, standardize=None) for _ in range(2))
english.adapt(read("train.en"))
german.adapt(marked(read("train.de")))
words = german.get_vocabulary()


def batches(split):
    def to_ids(source, target):
        target = german(target)
        return (english(source), target[:, :-1]), target[:, 1:]

    pairs = (read(f"{split}.en"), marked(read(f"{split}.de")))
    return tf.data.Dataset.from_tensor_slices(pairs).shuffle(30_000).batch(64).map(to_ids)


model = models.luong(
    english.vocabulary_size(),
    len(words),
    units=arguments.units,
    start_id=words.index("[START]"),
    end_id=words.index("[END]"),
)
options = {"epochs": arguments.epochs, "shuffle": False, "verbose": 2}
model.fit(batches("train"), validation_data=batches("val"), **options)

# The vocabularies and the search are layers, so the export takes text and gives text.
text = keras.Input((), dtype="string", name="text")
found = models.Generator(model, search.Beam(5))(english(text))
spell = keras.layers.StringLookup(vocabulary=words, mask_token="", invert=True)
joined = translation.Join()(spell(found["ids"]), found["lengths"])
outputs = {"translation": joined, "truncated": found["truncated"]}
export_model(keras.Model(text, outputs), arguments.export)

sources, references = read("val.en"), read("val.de")
with served(arguments.export) as client:
    translations = client.translate(sources)
print(f"{sources[0]}\n -> {translations[0]}")
bleu = evaluation.score_translations(translations, references).bleu
print(f"validation BLEU over gRPC, in lower case: {bleu:.1f}")
