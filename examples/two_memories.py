"""A cell of your own that reads two memories: German from the English and the French together.

    python examples/two_memories.py multi30k/raw export/two

DATA holds Multi30k's train and val files for en, fr and de, such as train.en.gz.
"""

import argparse
import gzip
from pathlib import Path

import keras
import tensorflow as tf
from _serving import served

from keras_attention import evaluation, export_model, layers, models, search, translation

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", type=Path)
parser.add_argument("export", type=Path)
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--units", type=int, default=128)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)


@keras.saving.register_keras_serializable("examples")
class ChoosingCell(layers.Cell):
    """Recurs, attends to each memory, and lets a gate choose between the two contexts."""

    def __init__(self, units, **kwargs):
        super().__init__(units, [layers.Attention(), layers.Attention()], **kwargs)
        self.gru = keras.layers.GRUCell(units)
        self.gate = keras.layers.Dense(1, "sigmoid")
        self.combine = keras.layers.Dense(units)

    def step(self, inputs, state, context):
        hidden, state = self.gru(inputs, state)
        english, french = context.attend(hidden, 0), context.attend(hidden, 1)
        share = self.gate(keras.ops.concatenate([hidden, english, french], axis=-1))
        read = share * english + (1 - share) * french
        return self.combine(keras.ops.concatenate([hidden, read], axis=-1)), state


def read(split):
    paths = (arguments.data / f"{split}.{language}.gz" for language in ("en", "fr", "de"))
    return tuple(gzip.decompress(path.read_bytes()).decode().splitlines() for path in paths)


tokenizer = translation.Tokenizer.learn((x for texts in read("train") for x in texts), 4000)

# An encoder with two inputs and two outputs gives the model two sources and two memories.
embedding = keras.layers.Embedding(tokenizer.vocab_size, arguments.units, mask_zero=True)
sources = [keras.Input((None,), dtype="int32", name=name) for name in ("english", "french")]
memories = [layers.RecurrentEncoder(arguments.units)(embedding(ids)) for ids in sources]
model = models.Seq2Seq(
    encoder=keras.Model(sources, memories),
    decoder=layers.Decoder(ChoosingCell(arguments.units, dropout=0.1)),
    target_embedding=keras.layers.Embedding(tokenizer.vocab_size, arguments.units),
)


def to_ids(english, french, german):
    (english, target), labels = tokenizer.encode_pairs(english, german)
    return (english, tokenizer(french), target), labels


batches = tf.data.Dataset.from_tensor_slices(read("train")).shuffle(30_000).batch(64).map(to_ids)
model.fit(batches, epochs=arguments.epochs, shuffle=False, verbose=2)
export_model(model, arguments.export, search=search.Beam(5))

english, french, german = read("val")
with served(arguments.export) as client:
    inputs = {"english": tokenizer(english).numpy(), "french": tokenizer(french).numpy()}
    translations = list(tokenizer.decode(client.predict(inputs, outputs=["ids"])["ids"][:, 0]))
print(f"{english[0]}\n{french[0]}\n -> {translations[0]}")
print(f"validation BLEU over gRPC: {evaluation.score_translations(translations, german).bleu:.1f}")
