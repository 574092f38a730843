"""Training pairs with their markup hidden, as a translator hides it from its model.

A model that saw placeholders and tags in its targets would write some of its own, beside the
source's.
"""

import collections
import itertools
from collections.abc import Collection, Iterator

from keras_attention.text import _rules
from keras_attention.text._survey import TextPair, pattern

_MAY_HAVE_MARKUP = r"[%{$@#<`&*\[\p{So}\U0001f000-\U0001faff\ufe0f]|\S[.:][/\p{L}]"
_LINK_START = rf"\[(?=[^\[\]]*{_rules.LINK_END})"
_QUOTE = "|".join(_rules.QUOTE_ENTITIES.values())


def without_markup(pair: TextPair, known: Collection[str]) -> TextPair:
    """Placeholders become slots, and tags and signs go. Entities among `known` are plain text."""
    if not pattern(_MAY_HAVE_MARKUP).search(pair[0]):
        return pair
    source, target = (pattern(_rules.ATOM).findall(text) for text in pair)
    spans = [x for x in source if _is_placeholder(x) and x not in known]
    signs = set(filter(pattern(_rules.SIGN).fullmatch, source)).difference(known)
    if not (spans or signs or any(map(pattern(_rules.TAG).fullmatch, source))):
        return pair

    # A translator may have changed a span, as for a link to the same page in another language.
    changed = iter([x for x in target if _is_placeholder(x) and x not in source and x[0] != "&"])
    written = [x if x in target else next(changed, "") for x in spans]
    # One that the target lacks stays as it is, or the model would learn to drop slots.
    spans, written = list(itertools.compress(spans, written)), list(filter(None, written))
    slots = list(_slots_for(spans, pair[0]))
    return _hidden(pair[0], spans, slots, signs), _hidden(pair[1], written, slots, signs)


def _is_placeholder(atom: str) -> bool:
    others = pattern(f"{_QUOTE}|{_rules.SIGN}")
    return bool(pattern(_rules.PLACEHOLDER).fullmatch(atom)) and not others.fullmatch(atom)


def _slots_for(spans: list[str], text: str) -> Iterator[str]:
    """In turn, passing over those that a lesson has put into the text."""
    words, numbers = (
        itertools.cycle([x for x in slots if x not in text] or slots)
        for slots in (_rules.WORD_SLOTS, _rules.NUMBER_SLOTS)
    )
    return (next(numbers if pattern(_rules.COUNT).fullmatch(x) else words) for x in spans)


def _hidden(text: str, spans: list[str], slots: list[str], signs: Collection[str]) -> str:
    waiting = collections.defaultdict(list)
    for span, slot in zip(spans, slots, strict=True):
        waiting[span].append(slot)

    def replace(atom: str) -> str:
        if queue := waiting.get(atom):
            return queue.pop(0) if queue[1:] else queue[0]
        if atom in signs or pattern(_rules.BLOCK_TAG).fullmatch(atom):
            return " "
        return "" if pattern(_rules.TAG).fullmatch(atom) else atom

    atoms = pattern(f"({_LINK_START})|{_rules.ATOM}")
    hidden = atoms.sub(lambda found: "" if found[1] else replace(found[0]), text)
    return pattern("  +").sub(" ", hidden).strip(" ")
