"""Reading off a corpus, or a vocabulary, which treatments fit it."""

import collections
import functools
import heapq
import random
import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import regex

from keras_attention.text import _rules, _scripts
from keras_attention.text._conventions import Conventions
from keras_attention.text._normalization import compose
from keras_attention.text._spelling import SPACE

TextPair = tuple[str, str]

_MOST_PAIRS, _INSPECTED_PAIRS, _LONGEST_TEXT = 100_000, 5000, 2000
_MOST_WORDS = 100_000
_LEAST_WORDS = 150  # different ones; dates, digits and phonemes have fewer
_LEAST_INFORMATION = 0.55  # of the sources', in the targets; a summary has less
_LEAST_CASES = 20
_WELL_KNOWN = 10  # uses of a name
_LEAST_PIECES = 500

pattern = functools.cache(regex.compile)


def without_invisible(text: str) -> str:
    for old, new in () if text.isascii() and text.isprintable() else _rules.INVISIBLE:
        text = pattern(old).sub(new, text)
    return text


def sample_of(pairs: Iterable[Sequence[Any]], seed: int) -> list[TextPair]:
    """In a random order."""
    lottery = random.Random(seed)
    short = ([text[:_LONGEST_TEXT] for text in pair[:2]] for pair in pairs)
    drawn = heapq.nsmallest(_MOST_PAIRS, short, key=lambda _: lottery.random())
    return [(compose(without_invisible(source)), compose(target)) for source, target in drawn]


def atoms(kind: str, text: str) -> list[str]:
    return list(filter(pattern(kind).fullmatch, pattern(_rules.ATOM).findall(text)))


def switches_for(sample: Sequence[TextPair]) -> dict[str, bool]:
    sample = sample[:_INSPECTED_PAIRS]
    sides = sources, _ = list(zip(*sample, strict=True))

    def share(kind: str) -> float:
        return sum(bool(pattern(kind).search(source)) for source in sources) / len(sources)

    words = [pattern(rf"[{_scripts.UNSPACED}]|\p{{L}}+").findall(" ".join(x)) for x in sides]
    varied = min(len(set(map(str.lower, side))) for side in words) >= _LEAST_WORDS
    prose = varied and sum(_scripts.length_in_words(x) == 1 for x in sources) < 0.8 * len(sources)
    # Compressed sizes compare across scripts.
    read, written = (len(zlib.compress("\n".join(side).encode(errors="ignore"))) for side in sides)
    faithful = prose and written >= _LEAST_INFORMATION * read
    several = share(rf"\p{{L}}{{3}} ?[.!?] +\p{{L}}|[{_rules.WIDE_STOPS}]\p{{L}}") > 0.25
    inner = pattern(r"(?<=\p{L} )\p{L}").findall("\n".join(sources))
    return {
        "split_lines": not several and share(f"\\S[{_rules.LINE_ENDS}\t]+\\S") < 0.25,
        "split_sentences": faithful and not several,
        "drop_invisible": True,
        "match_quotes": prose,
        "restore_case": prose and share(r"^\P{Ll}*\p{Lu}{2}\P{Ll}*$") < 0.25,
        "keep_markup": faithful and _survive(f"{_rules.PLACEHOLDER}|{_rules.TAG}", sample),
        "keep_numbers": faithful and _numbers_survive(sample),
        # Where every noun has a capital, that is no sign of a name.
        "keep_names": faithful and sum(map(str.isupper, inner)) <= 0.15 * len(words[0]),
        "keep_wordless": faithful and _numbers_survive(sample),
        "trim_repeats": faithful,
    }


def _survive(kind: str, sample: Sequence[TextPair]) -> bool:
    kept = [x in target for source, target in sample for x in pattern(kind).findall(source)]
    return len(kept) < _LEAST_CASES or sum(kept) >= len(kept) / 2


def _numbers_survive(sample: Sequence[TextPair]) -> bool:
    """Translators spell out many a number. Only a job that rewrites them gives other digits."""
    digits = [[set(pattern(r"\d+").findall(text)) for text in pair] for pair in sample]
    numbered = [(source, target) for source, target in digits if source]
    same = [source <= target for source, target in numbered if target]
    return len(numbered) < _LEAST_CASES or sum(same) >= max(0.6 * len(same), 0.1 * len(numbered))


def conventions_of(sample: Sequence[TextPair]) -> Conventions:
    inner: collections.Counter[str] = collections.Counter()
    first, translated = inner.copy(), inner.copy()
    for source, target in sample:
        words = pattern(_rules.WORD).findall(source)
        first.update(words[:1])
        inner.update(words[1:])
        translated.update(x for x in words if not x.islower() and x not in target)
    uses = inner + first
    ranked = dict.fromkeys(word for counts in (inner, first) for word, _ in counts.most_common())
    known = [x for x in ranked if x == x.lower() or translated[x] > 1 or uses[x] >= _WELL_KNOWN]

    text = "\n".join(source for source, _ in sample)
    dotted = collections.Counter(pattern(rf"(?<!\p{{L}})({_rules.LETTER}+)\. ").findall(text))
    quoted = {
        x: len(pattern(f"{x[0]}[^{_rules.QUOTES}\n]+{x[1]}").findall(text))
        for x in _rules.QUOTE_PAIRS
    }
    return Conventions(
        words=" ".join(known[:_MOST_WORDS]),
        abbreviations=" ".join(x for x, n in dotted.items() if n >= max(3, 0.7 * uses[x])),
        apostrophes=_usual({x: text.count(x) for x in _rules.APOSTROPHES}),
        quotes=_usual(quoted),
        capitalized=sum(n for x, n in first.items() if not x.islower()) >= 0.2 * first.total(),
    )


def _usual(counts: dict[str, int]) -> str:
    ranked = sorted(counts, key=lambda form: -counts[form])
    return "".join(x for x in ranked if counts[x] >= 0.25 * counts[ranked[0]])


def from_vocabulary(
    pieces: Sequence[str], unwritten: Collection[int]
) -> tuple[dict[str, bool], Conventions]:
    """What fits a model whose corpus is not at hand, and changes no clean sentence.

    Args:
        pieces: The joint vocabulary.
        unwritten: The ids that no target held, if that is known.
    """
    characters = set("".join(x for x in pieces if not pattern("<.+>").fullmatch(x)))
    worded = {
        at for at, x in enumerate(pieces) if pattern(rf"{SPACE}?[\p{{L}}\p{{M}}]+").fullmatch(x)
    }
    written = worded - set(unwritten)
    prose = len(written) >= _LEAST_PIECES and bool(characters & set(".।۔" + _rules.WIDE_STOPS))
    # A summariser writes the language that it reads.
    translates = prose and len(written) < 0.85 * len(worded)
    invisible = pattern(_rules.INVISIBLE[0][0]).search("".join(characters))
    switches = dict.fromkeys(("match_quotes", "restore_case"), prose)
    switches |= dict.fromkeys(("split_sentences", "keep_markup", "keep_wordless"), translates)
    switches |= {"trim_repeats": translates, "split_lines": translates or not prose}

    starts = [at for at in sorted(worded) if pieces[at].startswith(SPACE)]
    starts.sort(key=lambda at: (at in written, not pieces[at].islower()))
    escapes = [name for name in ("apos", "quot", "amp") if name in pieces]  # of Moses's tokenizer
    return switches | {"drop_invisible": not invisible}, Conventions(
        words=" ".join([*(pieces[at][1:] for at in starts), *escapes]),
        apostrophes=_usual({x: x in characters for x in _rules.APOSTROPHES}),
        quotes=_usual({x: set(x) <= characters for x in _rules.QUOTE_PAIRS}),
        capitalized=any(map(str.isupper, characters)),
    )
