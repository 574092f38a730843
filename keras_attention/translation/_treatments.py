"""What a translator does about text as people write it."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import keras

from keras_attention.errors import InputError
from keras_attention.text import _survey
from keras_attention.text._conventions import NEED_LESSONS, SWITCHES, Conventions
from keras_attention.text._lessons import Lexicon, slot_lessons
from keras_attention.text._masking import without_markup
from keras_attention.text._vocabulary import pieces_of
from keras_attention.translation._tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Treatments:
    """How a `Translator` reads paragraphs, markup, names and the like, also inside its exports.

    `train` learns them from its corpus. For a model that you `fit` yourself:

    ```python
    treatments, lessons = translation.Treatments.learn(pairs, tokenizer)
    sources, targets = zip(*treatments.prepare(pairs), *lessons)
    model.fit(*tokenizer.encode_pairs(sources, targets))
    translator = translation.Translator(model, tokenizer, treatments=treatments)
    ```

    Change one with `dataclasses.replace`. `Treatments()` has none.

    Attributes:
        split_lines: Translate each line by itself, and keep the breaks and spacing.
        split_sentences: Translate each sentence by itself.
        drop_invisible: Ignore soft hyphens, zero-width spaces and direction marks.
        match_quotes: Read quotes and apostrophes as the corpus's own.
        restore_case: Read CAPITALS and Title Case in the usual case. Capitals give capitals.
        keep_markup: Carry over tags, placeholders, URLs, addresses and emoji.
        keep_numbers: Carry over numbers as they are written. It needs the lessons.
        keep_names: Carry over names that the corpus does not translate. It needs the lessons.
        keep_wordless: Leave a text without words unchanged.
        trim_repeats: Answer a single word once, and end a translation that only repeats itself.
        taught: Whether the model was trained on the lessons.
    """

    split_lines: bool = False
    split_sentences: bool = False
    drop_invisible: bool = False
    match_quotes: bool = False
    restore_case: bool = False
    keep_markup: bool = False
    keep_numbers: bool = False
    keep_names: bool = False
    keep_wordless: bool = False
    trim_repeats: bool = False
    taught: bool = False
    conventions: Conventions = dataclasses.field(default=Conventions(), repr=False)

    def __post_init__(self) -> None:
        if not self.taught and (wanted := [name for name in NEED_LESSONS if getattr(self, name)]):
            raise InputError(
                f"`{wanted[0]}` needs a model with a BPE vocabulary that was taught it. Train or "
                f"fine-tune one with --{wanted[0].replace('_', '-')}."
            )

    @classmethod
    def learn(
        cls, pairs: Iterable[Sequence[str]], tokenizer: Tokenizer, seed: int = 1, **chosen: bool
    ) -> tuple["Treatments", list[tuple[str, str]]]:
        """The treatments that fit a corpus, and the lessons: extra pairs to train on.

        The lessons are about 7% as many as the pairs. Most are pairs of the corpus in which some
        words are replaced, on both sides, by the tokens that will stand for kept spans.

        Args:
            pairs: `(source, target)`, read once.
            tokenizer: That of the model.
            seed: Decides the sample and the lessons.
            **chosen: Treatments to turn on or off, whatever the corpus suggests.
        """
        treatments = chosen_for(sample := _survey.sample_of(pairs, seed), tokenizer, chosen)
        return treatments, lessons_for(treatments, sample, tokenizer, seed)

    def prepare(self, pairs: Iterable[Sequence[str]]) -> Iterator[tuple[str, str]]:
        """Training pairs as the model will read and write them: without their markup.

        A model that is trained on placeholders and tags writes some of its own.
        """
        read = _survey.without_invisible if self.drop_invisible else str
        return (_masked(self, (read(source), target)) for source, target in pairs)

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "conventions": Conventions(**config["conventions"])})


def chosen_for(
    sample: Sequence[_survey.TextPair], tokenizer: Tokenizer, chosen: dict[str, bool]
) -> Treatments:
    if foreign := chosen.keys() - SWITCHES.keys():
        raise InputError(f"The treatments are {', '.join(SWITCHES)}. Received: {min(foreign)}")
    if not sample:
        raise InputError("`pairs` is empty.")
    switches = _survey.switches_for(sample)
    if not tokenizer.has_bytes:
        switches |= dict.fromkeys(NEED_LESSONS, False)
    switches |= chosen
    taught = tokenizer.has_bytes and any(switches[x] for x in ("keep_markup", *NEED_LESSONS))
    return Treatments(**switches, taught=taught, conventions=_survey.conventions_of(sample))


def fitting(model: keras.Model, tokenizer: Tokenizer) -> Treatments:
    """For a model that has none of its own. Training marks the pieces of no target."""
    unwritten = [at for at, flag in enumerate(model.projection.possible().numpy()) if not flag]
    switches, conventions = _survey.from_vocabulary(pieces_of(tokenizer.model), unwritten)
    return Treatments(**switches, conventions=conventions)


def lessons_for(
    treatments: Treatments, sample: Sequence[_survey.TextPair], tokenizer: Tokenizer, seed: int
) -> list[_survey.TextPair]:
    if not treatments.taught:
        return []
    lexicon = Lexicon(sample, tokenizer.model)
    lessons = [_masked(treatments, pair) for pair in slot_lessons(sample, lexicon, seed)]
    return lessons + lexicon.entries() * treatments.trim_repeats


def _masked(treatments: Treatments, pair: _survey.TextPair) -> _survey.TextPair:
    if not (treatments.keep_markup and treatments.taught):
        return pair
    return without_markup(pair, _escapes(treatments.conventions.words))


@functools.lru_cache(maxsize=1)
def _escapes(words: str) -> frozenset[str]:
    return frozenset(word for word in words.split() if word.startswith("&"))
