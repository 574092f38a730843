"""What a translator does about text as people write it."""

import dataclasses
from typing import Any

SWITCHES = {
    "split_lines": "translate each line by itself, and keep the breaks and spacing",
    "split_sentences": "translate each sentence by itself",
    "drop_invisible": "ignore soft hyphens, zero-width spaces and direction marks",
    "match_quotes": "read quotes and apostrophes as the corpus's own",
    "restore_case": "read CAPITALS and Title Case in the usual case; capitals give capitals",
    "keep_markup": "carry over tags, placeholders, URLs, addresses and emoji",
    "keep_numbers": "carry over numbers as they are written",
    "keep_names": "carry over names that the corpus does not translate",
    "keep_wordless": "leave a text without words unchanged",
    "trim_repeats": "answer a single word once, and end a translation that only repeats itself",
}
NEED_LESSONS = ("keep_numbers", "keep_names")


@dataclasses.dataclass(frozen=True)
class Conventions:
    """How a corpus's sources are written.

    Attributes:
        words: Separated by spaces. Of those that differ only in case, the usual one comes first.
        abbreviations: Separated by spaces, without their full stops.
        apostrophes, quotes: The characters, and the pairs of them, in use, commonest first.
        capitalized: Whether sentences begin with a capital.
    """

    words: str = dataclasses.field(default="", repr=False)
    abbreviations: str = ""
    apostrophes: str = "'"
    quotes: str = '""'
    capitalized: bool = True

    def joined(self, later: "Conventions") -> "Conventions":
        """With the words of a second corpus too."""
        lists: dict[str, Any] = {
            name: " ".join(dict.fromkeys(f"{getattr(self, name)} {getattr(later, name)}".split()))
            for name in ("words", "abbreviations")
        }
        return dataclasses.replace(self, **lists)
