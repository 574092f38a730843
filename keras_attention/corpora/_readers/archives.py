"""Telling the corpus in an archive from what comes with it."""

import re

from keras_attention.corpora._readers import names
from keras_attention.corpora._readers.reading import File, listed

_NO_DATA = re.compile(
    r"(^|/)(__MACOSX/|\.[^./]|~\$|Thumbs\.db$|desktop\.ini$)"
    r"|\.(md|rst|pdf|html?|docx?|rtf|dtd|png|jpg|cff|bib)$"
    r"|(\b|_)(read[ _-]?me|licen[cs]e|copying|copyright|about|notice|citation|changelog|authors"
    r"|lisez[ _-]?moi|liesmich|l[eé]e?ame)([ _-][^/.]*)?(\.([^/]*\.)?txt)?$",
    re.IGNORECASE,
)
_BESIDE_OPUS_SIDES = (".ids", ".xml", ".scores")


def choose(archive: File, members: list[str], wanted: str | None) -> list[str]:
    """The one file of pairs, or the two aligned files, among `members`."""
    if wanted in members:
        return [wanted]
    data = [name for name in members if not _NO_DATA.search(name)]
    sides = [name for name in data if not name.endswith(_BESIDE_OPUS_SIDES)]
    if not wanted and len(data) == 1:
        return data
    if not wanted and len(sides) == 2 and names.two_sides(labels := names.labels(*sides)):
        first, second = labels
        backwards = names.meaning(second) == names.SOURCE or f"{second}-{first}" in sides[0]
        return sides[::-1] if backwards else sides
    if not (choices := data or members):
        raise archive.error("is an empty archive.")
    problem = f"has no file {wanted!r}" if wanted else "has no one obvious corpus"
    raise archive.error(
        f"{problem}. It holds {listed(choices)}. Name a file of pairs, or two aligned files, like "
        f"this: {archive.name}/{listed(choices[:1])}"
    )
