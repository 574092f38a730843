"""Extra training pairs, which teach a model to pass on kept spans and to answer single words."""

import collections
import itertools
import random
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import sentencepiece

from keras_attention.text import _rules, _scripts
from keras_attention.text._model1 import translation_probabilities
from keras_attention.text._spelling import SPACE
from keras_attention.text._survey import TextPair, atoms, pattern

_SHARE, _MOST = 0.04, 10_000  # lessons of the commonest kind, for each pair and in all
_ALIGNED_PAIRS = 30_000
_LEAST_PROBABILITY = 0.25  # in both directions
_FUNCTION_WORDS = 40
_MOST_REPEATS = 4
_LAST_STOP = r"\s*[.。]\s*$"


def slot_lessons(sample: Sequence[TextPair], lexicon: "Lexicon", seed: int) -> list[TextPair]:
    """Pairs of `sample`, with the same slots on both sides in the place of some spans."""
    lottery = random.Random(seed)
    count = min(round(_SHARE * len(sample)), _MOST)

    def real(kind: str, slots: str, most: int) -> list[TextPair]:
        likely = filter(lambda pair: pattern(kind).search(pair[0]), sample)
        found = list(itertools.islice(filter(lambda x: _shared(kind, x), likely), most))
        return [_with_slots(x, kind, _turns(slots, lottery)) for x in found * _MOST_REPEATS][:most]

    numbers = real(_rules.NUMBER, _rules.NUMBER_SLOTS, count // 2)
    words = real(_rules.PLACEHOLDER, _rules.WORD_SLOTS, count // 2)
    made_up = lexicon.with_slots(lottery)
    kinds = [_rules.WORD_SLOTS] * (count - len(words))
    kinds += [_rules.NUMBER_SLOTS] * (count // 4 - len(numbers))
    lessons = numbers + words + [x for slots in kinds if (x := made_up(_turns(slots, lottery)))]
    # Headings and labels have no full stop, and should get none.
    return [_without_stop(pair) if lottery.random() < 0.3 else pair for pair in lessons]


def _turns(slots: str, lottery: random.Random) -> Iterator[str]:
    """A sentence's first slot is always the same, so some lessons must begin with the others."""
    return itertools.islice(itertools.cycle(slots), lottery.choice([0, 0, 1, 2, 3]), None)


def _shared(kind: str, pair: TextPair) -> set[str]:
    sides = [collections.Counter(atoms(kind, text)) for text in pair]
    return {span for span, count in sides[0].items() if count == 1 == sides[1][span]}


def _with_slots(pair: TextPair, kind: str, slots: Iterator[str]) -> TextPair:
    chosen = dict(zip(sorted(_shared(kind, pair), key=pair[0].index), slots, strict=False))
    source, target = (pattern(_rules.ATOM).sub(lambda x: chosen.get(x[0], x[0]), y) for y in pair)
    return source, target


def _without_stop(pair: TextPair) -> TextPair:
    source, target = (pattern(_LAST_STOP).sub("", text) for text in pair)
    return (source, target) if source != pair[0] else pair


class Lexicon:
    """The whole words that translate each other in a corpus, by IBM Model 1 in both directions."""

    def __init__(self, sample: Sequence[TextPair], vocabulary: bytes) -> None:
        self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=vocabulary)
        self._pieces = processor.id_to_piece(list(range(len(processor))))
        sides = [
            processor.encode(list(side)) for side in zip(*sample[:_ALIGNED_PAIRS], strict=True)
        ]
        self._pairs = [pair for pair in zip(*sides, strict=True) if all(pair)]
        self._most = min(round(_SHARE * len(sample)), _MOST)
        word = pattern(f"{SPACE}{_rules.WORD}|{SPACE}?{_rules.UNSPACED_RUN}")
        ending = pattern(f"(?:{_rules.LETTER}|<0x|[-'’])")
        self._is_word = [bool(word.fullmatch(piece)) for piece in self._pieces]
        self._goes_on = [bool(ending.match(piece)) for piece in self._pieces]
        backward = {(s, t) for t, s in self._likely([pair[::-1] for pair in self._pairs])}
        self._links = self._likely(self._pairs) & backward
        counts = collections.Counter(itertools.chain.from_iterable(sides[0]))
        self._frequent = {piece for piece, _ in counts.most_common(_FUNCTION_WORDS)}

    def _likely(self, pairs: Sequence[Sequence[list[int]]]) -> set[tuple[int, int]]:
        # The id 0 is the empty word, which takes what has no counterpart.
        arrays = ((np.array([0, *source]), np.array(target)) for source, target in pairs)
        given, written, probabilities = translation_probabilities(arrays, len(self._pieces))
        likely = probabilities >= _LEAST_PROBABILITY
        return set(zip(given[likely].tolist(), written[likely].tolist(), strict=True))

    def _aligned(self, pair: Sequence[list[int]]) -> list[tuple[int, int]]:
        """The positions of the whole words that are linked to each other alone."""
        source, target = (
            [
                (at, piece)
                for at, (piece, after) in enumerate(itertools.pairwise([*ids, 0]))
                if self._is_word[piece] and not self._goes_on[after]
            ]
            for ids in pair
        )
        found = [(i, j) for i, s in source for j, t in target if (s, t) in self._links]
        return [x for x in found if sum(x[0] == i or x[1] == j for i, j in found) == 1]

    def with_slots(self, lottery: random.Random) -> Callable[[Iterator[str]], TextPair | None]:
        """A function that gives another pair at each call, with slots for some of its words."""
        pairs = iter(self._pairs)

        def lesson(slots: Iterator[str]) -> TextPair | None:
            for pair in pairs:
                if links := [x for x in self._aligned(pair) if pair[0][x[0]] not in self._frequent]:
                    chosen = lottery.sample(links, min(lottery.choice([1, 1, 2, 3]), len(links)))
                    sides = [[[piece] for piece in ids] for ids in pair]
                    for places, slot in zip(sorted(chosen), slots, strict=False):
                        for side, at in zip(sides, places, strict=True):
                            spaced = self._pieces[side[at][0]].startswith(SPACE)
                            side[at] = self._processor.encode(slot)[not spaced :]
                    source, target = (self._processor.decode(sum(x, [])) for x in sides)  # noqa: RUF017
                    return source, target
            return None

        return lesson

    def entries(self) -> list[TextPair]:
        """The commonest words with their commonest translations; a few also with a capital."""
        counts = collections.Counter(
            tuple(self._pieces[ids[at]].lstrip(SPACE) for ids, at in zip(pair, link, strict=True))
            for pair in self._pairs[: 8 * self._most]
            for link in self._aligned(pair)
        )
        best: dict[str, str] = {}
        for (source, target), count in counts.most_common():
            if count > 1 and (len(source) > 1 or _scripts.count(_scripts.HAN, source)):
                best.setdefault(source, target)
        found = list(best.items())[: self._most // 2]
        return found + [(x.capitalize(), y.capitalize()) for x, y in found[::4] if x.islower()]
