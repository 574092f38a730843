"""Every pattern by which a translator reads written text.

RE2 runs them in the graph, and the `regex` package on a corpus, so they keep to what both know.
"""

from keras_attention.text._scripts import HAN, KANA, UNSPACED
from keras_attention.text._spelling import SPACE

LINE_ENDS = "\n\r\v\f\x1c-\x1e\x85\u2028\u2029"
BLANKS = f"{LINE_ENDS}\t\x1f \xa0\u1680\u2000-\u200a\u202f\u205f\u3000{SPACE}"
BREAK = f"(?s).*[{LINE_ENDS}\t].*"

_JOINERS = "\u200c\u200d"
_CONTROLS = "\x01-\x08\x0e-\x1b\x7f"
_DIRECTIONS = "\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
INVISIBLE = (
    (f"[{_CONTROLS}{_DIRECTIONS}\xad\u200b\u2060-\u2064]+", ""),
    (rf"(^|[ -~\p{{Latin}}\p{{Greek}}\p{{Cyrillic}}{HAN}{KANA}{BLANKS}])[{_JOINERS}]+", r"\1"),
)
"""Replacements, in order. Joiners stay behind the letters of other scripts, and in emoji."""

LETTER = rf"[^\P{{L}}{UNSPACED}]"
"""Of a script that puts spaces between words."""
WORD = rf"{LETTER}(?:{LETTER}|[\p{{M}}0-9{_JOINERS}])*"
UNSPACED_RUN = f"[{UNSPACED}]+"
_GROUPED = "[0-9]{1,3}(?:[ \xa0\u202f][0-9]{3})+\\b"
_AREA_CODE = r"(?:[0-9]{1,3} )?\([0-9]{2,4}\) [0-9]{3}"
NUMBER = rf"[-+−]?[$€£¥]?(?:{_GROUPED}|{_AREA_CODE}|\p{{Nd}}+)(?:[.,:/–-]\p{{Nd}}+)*%{{0,2}}"

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_PRINTF = rf"%(?:[0-9]+\$|\({_NAME}\))?[-+#]?[0-9]*(?:\.[0-9]+)?[lhz]{{0,2}}"
_URL_END = r"(?:[#$%&*+/-9=@-Z_a-z~\p{Latin}\p{Cyrillic}-]|\([!#-'*-;=?-~]*\))"
_PATH = rf"(?:[!'+-.:;?]|{_URL_END})*{_URL_END}"
# A counted repeat copies its class. With \p{Latin}, RE2 has no memory left for its fast matcher.
_LATIN = "0-9A-Za-zÀ-ÖØ-öø-ɏḀ-ỿ"
_DOMAIN = f"[{_LATIN}-]{{1,40}}"
_TOP_DOMAIN = r"(?:com|org|net|edu|gov|info|io|ai|dev|eu|uk|de|fr|ru|cn|jp)\b(?:\.[a-z]{2}\b)?"
COUNT = f"{_PRINTF}[diuf]"
ENTITY = "&#?[A-Za-z0-9]{2,8};"
QUOTE_ENTITIES = {"'": "&(?:apos|[lr]squo|#0?39|#x27);", '"': "&(?:quot|[lr]dquo|#0?34);"}
SPACE_ENTITY = "&(?:nbsp|#160);"
PLACEHOLDER = "|".join(
    [
        f"{_PRINTF}[diufsxXegcr@]|%[0-9]+",
        rf"[$%]?\{{\{{?[^{{}}{LINE_ENDS}]*\}}\}}?|\$\({_NAME}\)|[$@#]{_NAME}",
        rf"(?:[a-z]{{2,8}}://|www\.|mailto:){_PATH}",
        rf"[{_LATIN}][{_LATIN}._+-]{{0,63}}@{_DOMAIN}(?:\.{_DOMAIN})+",
        rf"(?:{_DOMAIN}\.){{1,3}}{_TOP_DOMAIN}(?:/(?:{_PATH})?)?",
        *(f"<{tag}[^<>]*>(?s:.*?)</{tag}>" for tag in ("code", "kbd", "script", "style")),
        f"`[^`{LINE_ENDS}]+`",
        ENTITY,
    ]
)
"""What stands for a word, and is never translated."""

_ATTRIBUTES = r"""(?:[ \t\r\n](?:="[^"]*"|='[^']*'|[^<>])*)?"""
LINK_END, BOLD = rf"\]\([^(){BLANKS}]+(?:\([^()]*\))?\)", r"\*\*"  # of Markdown
TAG = "|".join(
    [f"</?[A-Za-z0-9][A-Za-z0-9:_.-]*{_ATTRIBUTES}/?>|<!--(?s:.*?)-->|<![^<>]*>", LINK_END, BOLD]
)
CLOSING_TAG = r"(?s)(?:</|\]).*"
LONE_TAG = "(?is)<(?:.*/|!.*|(?:img|wbr|input)(?:[^a-z].*)?)>"
TAG_NAME = "(?s)^<?/?([A-Za-z0-9:_.*-]*).*"
BLOCK_TAG = (
    "(?i)</?(?:p|br|hr|div|h[1-6]|[uod]l|li|d[td]|table|t[rdh]|t?(?:head|body)|blockquote|pre|title"
    f"|html|section|article|header|footer|nav|option|button|(?:fig)?caption){_ATTRIBUTES}/?>"
)
_SYMBOL = "(?:[^\\P{So}°℃℉№\ufffd]|[\U0001f000-\U0001faff]|[^ ]\ufe0f)"
EMOJI = f"(?:{_SYMBOL}[\ufe0f\u200d\u20e3\U000e0020-\U000e007f]*)+"
SIGN = rf"{EMOJI}|\[[0-9]{{1,3}}\]|{SPACE_ENTITY}"
"""What stands between words, and takes no part in their sentence."""
BULLET = "#+|[-*+•‣>]"

WIDE_STOPS = "。！？｡"
STOP = f"[.!?…؟۔।॥։።{WIDE_STOPS}]+(?: \\.)*"
CLOSER = r"""['’)\]」』）》,;:，、]"""
OPENER = r"""["'“„‘«(\[:–—-]"""
ABBREVIATION = (
    r"\p{Lu}|\p{Ll}|[B-DF-HJ-NP-TV-XZb-df-hj-np-tv-xz][b-df-hj-np-tv-xz]+"
    "|(?i:mrs?|ms|dr|st|jr|vs|prof|gen|gov|sen|rev|capt|col|inc|co|corp|dept|ave|etc|approx|fig|vol"
    "|jan|feb|apr|aug|sept?|oct|nov|dec|ca|usw|evtl|inkl|abb|mme|mlle|sra|dra|ing|ул|им|стр|проф)"
)
"""An initial, a word without a vowel, or a common abbreviation. A corpus adds its own."""

APOSTROPHES = "'’‘"
QUOTE_PAIRS = ('""', "“”", "„“", "«»", "»«", "„”")
QUOTES = "".join(sorted(set("".join(QUOTE_PAIRS))))

_NO_CODE = f"{WORD}`{WORD}|``"  # an accent for an apostrophe, and TeX's quotes
ATOM = "|".join(
    [PLACEHOLDER, TAG, SIGN, NUMBER, _NO_CODE, WORD, UNSPACED_RUN, STOP, "#+", f"[^{BLANKS}]"]
)
"""A text is a row of these, with blanks between some."""

WORD_SLOTS, NUMBER_SLOTS = "\x01\x02\x03\x04", "\x05\x06\x07\x08"
"""What a model reads in the place of a kept word or number, in turn. Each is one byte piece."""
