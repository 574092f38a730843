"""What the name of a column, a field or a file means: a side, a language, or something else."""

import functools
import re
import unicodedata

SOURCE, TARGET, TEXT, OTHER = "<source>", "<target>", "<text>", "<other>"

_ROLES = {
    SOURCE: "source src from input inputs original question prompt quelle ausgangstext origen "
    "原文 源文",
    TARGET: "target tgt trg to output outputs translation translated reference ref answer "
    "response completion ziel zieltext übersetzung cible traduction destino traducción "
    "traduzione tradução перевод 译文 譯文 翻译 訳文",
    TEXT: "text texts sentence sentences segment phrase string word words term column col",
    OTHER: "id idx index key no nr num number # uid uuid comment comments note notes remarks "
    "context attribution license licence author date url score split domain category topic "
    "status lang language locale file",
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words.split()}
_NAMING_LOCALES = "en de fr es it pt nl pl cs sv tr ru uk ar hi zh zh_Hant ja ko vi id"
_TAG = re.compile(r"([a-z]{2,3})((?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*)")
_LONGEST_NAME = 40


def fold(name: str) -> str:
    """One spelling for the ways in which a name is typed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", "-").split())


def meaning(name: str) -> str | None:
    """A role, a language tag such as `en` or `pt-br`, or None for any other text."""
    if len(name) > _LONGEST_NAME:
        return None
    whole = fold(name)
    if known := _ROLE_OF.get(whole):
        return known
    spaced = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    words = re.findall(r"[^\W\d]+", spaced)
    if re.search(r"[.!?。！？,]$", whole) or not words:
        return None
    roles = [_ROLE_OF.get(word) for word in words]
    if OTHER in roles and all(roles):
        return OTHER
    if found := language(whole):
        return found
    rest = [word for word, role in zip(words, roles, strict=True) if role is None]
    found = language(" ".join(rest)) if rest else None
    if rest and not found:
        return None
    sides = [role for role in roles if role in (SOURCE, TARGET)]
    return OTHER if OTHER in roles else found or (sides[0] if sides else TEXT)


def language(name: str) -> str | None:
    """The tag for a code or a name: `eng_Latn` gives `en-latn`, and `Deutsch` gives `de`."""
    name = fold(name)
    codes, spelled = _languages()
    if (tag := _TAG.fullmatch(name)) and tag[1] in codes:
        return codes[tag[1]] + tag[2]
    return spelled.get(name) or spelled.get(name.partition(" (")[0])


def is_language(role: str | None) -> bool:
    return role is not None and role not in _ROLES


def primary(tag: str) -> str:
    return tag.partition("-")[0]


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
