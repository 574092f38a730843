"""Learning a SentencePiece model from text, and reading text with it outside the graph."""

import collections
import functools
import io
import itertools
import logging
import random
import re
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from keras_attention._core import reserved
from keras_attention.errors import InputError
from keras_attention.text._spelling import SPACE

_log = logging.getLogger(__name__)

TYPES = ("bpe", "word", "char")
SMALLEST_SIZE = reserved.COUNT + 1

_BYTES = 256
_LARGEST_SIZE = 10_000_000  # more than a sample can fill
_SAMPLE_LINES = 200_000
_SAMPLE_CHARACTERS = 20_000_000
_LONGEST_LINE = 4_000  # characters; the rest of a line adds little, and trains slowly
_LONGEST_WORD = 100
_COVERAGE = 0.9995
_ALPHABET = 128
_MOST_UNKNOWN = 0.2
# SentencePiece skips every line that holds U+2585, and no piece can hold the others.
_UNLEARNABLE = re.compile("[\0\u2585\ufeff\ud800-\udfff]")
# Hebrew's and Arabic's, which people type in another order than Unicode's.
_VOWEL_POINTS = [*map(chr, [*range(0x5B0, 0x5BD), 0x5C1, 0x5C2, *range(0x64B, 0x653)])]


def learn(lines: Iterable[str], size: int, seed: int, kind: str = "bpe") -> bytes:
    """A serialized model of at most `size` pieces; a small corpus gets fewer.

    Under "bpe" bytes are pieces too, so any text can be spelled. Under "word" and "char", what is
    too rare gets the unknown id. Normalization is part of the model, so that training and the
    export read text alike.
    """
    sample = [text for line in _sample(lines, seed) if (text := _learnable(line, kind))]
    if not sample:
        advice = " Use --vocab-type bpe for text without spaces." * (kind == "word")
        raise InputError(f"The corpus has no text to learn a vocabulary from.{advice}")
    if kind == "bpe":
        sample = _with_characters_that_fit(sample, size)
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as directory:
        rules = Path(directory, "rules.tsv")
        rules.write_text(_normalization_rules(), encoding="ascii")
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type=kind,
            vocab_size=min(size, _LARGEST_SIZE),
            hard_vocab_limit=False,
            byte_fallback=kind == "bpe",
            character_coverage=1.0 if kind == "word" else _COVERAGE,
            required_chars=SPACE,
            normalization_rule_tsv=str(rules),
            max_sentence_length=4 * _LONGEST_LINE,
            pad_id=reserved.PADDING,
            unk_id=reserved.UNKNOWN,
            bos_id=reserved.START,
            eos_id=reserved.END,
            minloglevel=2,
        )
    # The file's name is random, and would make equal runs write unequal models.
    learned = ModelProto.FromString(model.getvalue())
    learned.normalizer_spec.ClearField("normalization_rule_tsv")
    if kind != "bpe":
        _warn_if_much_is_unknown(learned.SerializeToString(), sample)
    return learned.SerializeToString()


def check_ids(model: bytes) -> None:
    """A model from elsewhere has SentencePiece's own defaults, which are not ours."""
    try:
        processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    except (RuntimeError, TypeError):
        raise InputError(
            "`model` must be the bytes of a SentencePiece model. `Tokenizer.learn` makes one."
        ) from None
    found = [processor.pad_id(), processor.unk_id(), processor.bos_id(), processor.eos_id()]
    if found != list(range(reserved.COUNT)):
        raise InputError(
            "A SentencePiece model needs pad_id=0, unk_id=1, bos_id=2 and eos_id=3. "
            f"Received: {found}"
        )


def size_of(model: bytes) -> int:
    return len(sentencepiece.SentencePieceProcessor(model_proto=model))


def type_of(model: bytes) -> str:
    spec = ModelProto.FromString(model).trainer_spec
    return spec.ModelType.Name(spec.model_type).lower()


def encoder(model: bytes) -> Callable[[list[str]], list[list[int]]]:
    """A function from texts to the ids that `Tokenizer.encode` gives them in the graph."""
    processor, kind = sentencepiece.SentencePieceProcessor(model_proto=model), type_of(model)
    if kind not in ("word", "char"):
        return processor.encode

    # SentencePiece alone would give a whole run of unknown words one id.
    token = re.compile(f"{SPACE}[^{SPACE}]*" if kind == "word" else ".", re.DOTALL)
    return lambda texts: [
        list(map(processor.piece_to_id, token.findall("".join(pieces))))
        for pieces in processor.encode(texts, out_type=str)
    ]


def _learnable(line: str, kind: str) -> str:
    words = _compose(_UNLEARNABLE.sub("", line)).replace(SPACE, " ").split()
    return " ".join(word for word in words if kind != "word" or len(word) <= _LONGEST_WORD)


def _with_characters_that_fit(sample: list[str], size: int) -> list[str]:
    """Leave the rarest characters to be spelled in bytes, if there are too many for `size`."""
    room = size - reserved.COUNT - _BYTES - len(SPACE)
    if room < 1:
        raise InputError(
            f"--vocab-size must be at least {size - room + 1}, because each of the {_BYTES} bytes "
            f"is a piece. Only --vocab-type word and char can be smaller. Received: {size}"
        )
    # A script of thousands of characters must leave room for the other language's words.
    most = max(room * 3 // 4, min(room, _ALPHABET))
    counts = collections.Counter("".join(sample).replace(" ", ""))
    rare = {ord(character): None for character, _ in counts.most_common()[most:]}
    return [text for line in sample if (text := line.translate(rare).strip())] if rare else sample


def _warn_if_much_is_unknown(model: bytes, sample: list[str]) -> None:
    rows = encoder(model)(sample[:: len(sample) // 2000 + 1])
    share = sum(row.count(reserved.UNKNOWN) for row in rows) / sum(map(len, rows))
    if share > _MOST_UNKNOWN:
        _log.warning(
            f"{share:.0%} of the corpus is outside the vocabulary. Raise --vocab-size, or use "
            "--vocab-type bpe, which also suits text without spaces."
        )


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


def _compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _spellings(character: str) -> Iterator[str]:
    """The ways to type a letter: with its marks in any equivalent order, and some composed."""
    yield character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    for order in map("".join, itertools.permutations(marks)):
        if _compose(letter + order) == _compose(character):
            yield from (_compose(letter + order[:cut]) + order[cut:] for cut in range(len(order)))


@functools.cache
def _normalization_rules() -> str:
    """Compose accents as NFC does, make every kind of space plain, and change nothing else.

    SentencePiece's default, NFKC, would turn the punctuation of Chinese and Japanese into ASCII.
    """
    rules = {"\ufeff": ""}
    for character in map(chr, range(1, sys.maxunicode + 1)):
        if character.isspace():
            rules[character] = " "
        elif not unicodedata.is_normalized("NFD", character):
            rules.update(dict.fromkeys(_spellings(character), _compose(character)))
    for pair in map("".join, itertools.permutations(_VOWEL_POINTS, 2)):
        rules[pair] = _compose(pair)
    return "".join(
        "\t".join(" ".join(f"{ord(c):X}" for c in text) for text in (old, new)) + "\n"
        for old, new in rules.items()
        if old != new
    )
