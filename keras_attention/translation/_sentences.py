"""Where sentences begin."""

import tensorflow as tf

from keras_attention._core.tensors import Tensor
from keras_attention.text import _rules
from keras_attention.text._conventions import Conventions
from keras_attention.translation import _flat
from keras_attention.translation._flat import following, matches, previous
from keras_attention.translation._kinds import Kinds


def begins_sentence(kinds: Kinds, heads: Tensor, conventions: Conventions) -> tuple[Tensor, Tensor]:
    """Whether each atom does; and whether a blank or a mark parts it from the last word or stop."""
    written, dot = kinds.written, tf.equal(kinds.written, ".")
    closing = matches(written, _rules.CLOSING_TAG) | matches(written, _rules.BOLD) & ~kinds.spaced
    trailing = kinds.closer | kinds.sign | kinds.tag & closing

    def dot_after(pattern: str) -> Tensor:
        suffix = previous(matches(kinds.plain, f"[{_rules.APOSTROPHES}]")) & ~kinds.spaced
        return dot & ~kinds.spaced & previous(matches(written, pattern) & ~suffix)

    shortened = dot_after("|".join([_rules.ABBREVIATION, *conventions.abbreviations.split()]))
    # "3. Mai" goes on, and so may "approx. five". "He is 25. She" and "1. Tom" do not.
    ordinal = dot_after("[0-9]{1,2}") & previous(~heads) & conventions.ordinals
    certain = dot & previous(kinds.known) & ~following(kinds.closer)
    wide = matches(written, f".*[{_rules.WIDE_STOPS}]")
    unspaced = matches(written, _rules.UNSPACED_RUN)
    wide |= matches(written, r"\.|[!?]+") & previous(unspaced) & following(unspaced)
    breaks = kinds.spaced | previous(kinds.tag | kinds.sign)
    last, gaps = _flat.last_before(~trailing), _flat.count(breaks)
    stops = [kinds.stop & ~shortened, dot_after(r"\pL|etc"), ordinal, certain, wide]
    ends, initial, ordinal, certain, wide = tf.unstack(tf.gather(tf.stack(stops), last, axis=1))

    opener = matches(written, "|".join(conventions.openers.split())) & ~following(dot)
    words = _flat.count(~kinds.tag)  # an opening tag goes by the word behind it
    ahead = tf.minimum(tf.searchsorted(words, previous(words), "right"), tf.size(words) - 1)
    starts = tf.stack([kinds.lowercase, kinds.usually_lowercase, opener, kinds.stop])
    lowercase, usually_lowercase, opener, stop = tf.unstack(tf.gather(starts, ahead, axis=1))
    parted = tf.gather(gaps, ahead) > tf.gather(gaps, last)
    fresh = (certain | ~lowercase) & (usually_lowercase | ~ordinal)
    ends |= initial & opener & ~lowercase
    return ends & ~trailing & ~stop & (wide | parted & fresh), parted
