"""What the name of a column, a field or a file means: a side, a language, or something else."""

import functools
import re
import unicodedata
from collections.abc import Iterable

SOURCE, TARGET, TEXT, OTHER = "<source>", "<target>", "<text>", "<other>"

ROLES = {
    SOURCE: "source src from input inputs original question prompt quelle ausgangstext origen "
    "原文 源文",
    TARGET: "target tgt trg to output outputs translation translated reference ref answer "
    "response completion ziel zieltext übersetzung cible traduction destino traducción "
    "traduzione tradução перевод 译文 譯文 翻译 訳文",
    TEXT: "text texts sentence sentences segment phrase string word words term column col",
    OTHER: "id idx index key no nr num number # uid uuid comment comments note notes remarks "
    "context attribution license licence author date url score split domain category topic "
    "status lang language locale file role speaker",
}
_ROLE_OF = {word: role for role, words in ROLES.items() for word in words.split()}
_NAMING_LOCALES = "en de fr es it pt nl pl cs sv tr ru uk ar hi zh zh_Hant ja ko vi id"
_TAG = re.compile(r"([a-z]{2,3})((?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*)")


def fold(name: str) -> str:
    """One spelling for the ways in which a name is typed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", "-").split())


def is_label(text: str) -> bool:
    sentence = text.endswith(tuple(".!?。！？,")) and text.lower() not in ("no.", "nr.")
    return len(text) <= 40 and len(text.split()) <= 4 and not sentence


@functools.lru_cache(maxsize=4096)
def meaning(name: str) -> str | None:
    """A role, a language tag such as `en` or `pt-br`, or None for any other text."""
    if not is_label(name) or name.endswith("."):
        return None
    words = re.findall(r"[^\W\d]+|#", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    roles = [_ROLE_OF[word] for word in words if word in _ROLE_OF]
    if not (rest := " ".join(word for word in words if word not in _ROLE_OF)):
        return OTHER if OTHER in roles else min(roles, key=TEXT.__eq__, default=None)
    return language(name) or (language(rest) and (OTHER if OTHER in roles else language(rest)))


def two_sides(names: Iterable[str]) -> bool:
    """Whether two of the names are different sides or languages."""
    return len(set(map(meaning, names)) - {None, TEXT, OTHER}) >= 2


def labels(first: str, second: str) -> tuple[str, str]:
    """The one word in which two files' names differ, such as `en` and `de`; else two blanks."""
    words = [re.split(r"[./_]", re.sub(r"\.(gz|bz2|xz|zip)$", "", x)) for x in (first, second)]
    differing = [pair for pair in zip(*words, strict=False) if pair[0] != pair[1]]
    return differing[0] if len(differing) == 1 and len(words[0]) == len(words[1]) else ("", "")


def language(name: str) -> str | None:
    """The tag for a code or a name: `eng_Latn` gives `en-latn`, and `Deutsch` gives `de`."""
    name = fold(name)
    codes, spelled = _languages()
    if (tag := _TAG.fullmatch(name)) and tag[1] in codes:
        return codes[tag[1]] + tag[2]
    return spelled.get(name) or spelled.get(name.partition(" (")[0])


def same_side(first: str, second: str) -> bool:
    return bool(first and second) and covers(*(meaning(x) or fold(x) for x in (first, second)))


def covers(wanted: str, tag: str) -> bool:
    """Whether one tag is the other, or the other with a region or a script."""
    short, long = sorted((wanted.split("-"), tag.split("-")), key=len)
    return short[0] == long[0] and set(short) <= set(long)


@functools.cache
def _languages() -> tuple[dict[str, str], dict[str, str]]:
    import babel.core

    spelled = {"mandarin": "zh"}
    for locale in reversed(_NAMING_LOCALES.split()):
        for code, name in babel.Locale.parse(locale).languages.items():
            # The names of rarer languages are too often ordinary words.
            if len(code.partition("_")[0]) == 2 or (locale == "en" and len(name) > 5):
                spelled[fold(name)] = fold(code)
    codes = {code: code for code in map(str, babel.Locale("en").languages) if "_" not in code}
    for alias, code in babel.core.get_global("language_aliases").items():
        if len(alias) == 3 and len(code) == 2:
            codes[alias] = code
    return codes, spelled
