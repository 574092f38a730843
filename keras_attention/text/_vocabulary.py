"""Learning a SentencePiece model from text."""

import io
import random
import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import sentencepiece

from keras_attention import _ids

SMALLEST_SIZE = _ids.RESERVED + 256 + 1
"""The reserved ids, one piece for each byte, and the piece that marks a space."""

_SAMPLE_LINES = 200_000
_SAMPLE_CHARACTERS = 20_000_000
_LONGEST_LINE = 4_000  # characters; the rest of a line adds little, and trains slowly
_COVERAGE = 0.9995


def learn(lines: Iterable[str], size: int, seed: int) -> bytes:
    """A serialized BPE model of at most `size` pieces; a small corpus gets fewer.

    Bytes are pieces too, so any text can be spelled. Normalization is part of the model, so that
    training, the export and the `sentencepiece` package all read text alike.
    """
    sample = _sample(lines, seed)
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as directory:
        rules = Path(directory, "rules.tsv")
        rules.write_text("".join(_normalization_rules()), encoding="ascii")
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,
            character_coverage=_COVERAGE,
            normalization_rule_tsv=str(rules),
            max_sentence_length=4 * _LONGEST_LINE,
            pad_id=_ids.PADDING,
            unk_id=_ids.UNKNOWN,
            bos_id=_ids.START,
            eos_id=_ids.END,
            minloglevel=2,
        )
    return model.getvalue()


def size_of(model: bytes) -> int:
    return len(sentencepiece.SentencePieceProcessor(model_proto=model))


def _sample(lines: Iterable[str], seed: int) -> list[str]:
    """A uniform sample of bounded size, in one pass."""
    generator = random.Random(seed)
    kept: list[tuple[float, str]] = []
    threshold, characters = 1.0, 0
    for line in lines:
        if (key := generator.random()) >= threshold:
            continue
        kept.append((key, line[:_LONGEST_LINE]))
        characters += len(kept[-1][1])
        if len(kept) > _SAMPLE_LINES or characters > _SAMPLE_CHARACTERS:
            threshold *= 0.9
            kept = [item for item in kept if item[0] < threshold]
            characters = sum(len(text) for _, text in kept)
    return [text for _, text in kept]


def _normalization_rules() -> Iterator[str]:
    """Compose accents (NFC) and make every kind of space plain, and change nothing else.

    SentencePiece's default, NFKC, would turn the punctuation of Chinese and Japanese into ASCII.
    """
    rules = {"\ufeff": ""}
    for character in map(chr, range(1, sys.maxunicode + 1)):
        if character.isspace():
            rules[character] = " "
        elif not unicodedata.is_normalized("NFD", character):
            decomposed = unicodedata.normalize("NFD", character)
            composed = unicodedata.normalize("NFC", character)
            # Vietnamese keyboards compose all but the last mark.
            partly = unicodedata.normalize("NFC", decomposed[:-1]) + decomposed[-1]
            rules.update(dict.fromkeys((character, decomposed, partly), composed))
    for old, new in rules.items():
        if old != new:
            yield "\t".join(" ".join(f"{ord(c):X}" for c in text) for text in (old, new)) + "\n"
