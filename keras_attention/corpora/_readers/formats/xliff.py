"""XLIFF 1.2 and 2."""

from keras_attention.corpora._readers import columns, markup
from keras_attention.corpora._readers.reading import File, RawPairs

START = markup.PROLOG + r"xliff[\s>]"
_UNFINISHED = ("new", "initial", "needs-")


def read(file: File) -> RawPairs:
    return markup.pairs(file, "XLIFF", _texts(file))


def _texts(file: File) -> columns.Records:
    for line, unit, ancestors in markup.units(file, {"trans-unit", "segment"}):
        source, target = unit.find("source"), unit.find("target")
        if source is None or target is None:
            file.skips.add("with no translation", line)
            continue
        said = {key: value for x in (*ancestors, unit, target) for key, value in x.items()}
        if said.get("translate") == "no" or said.get("state", "").startswith(_UNFINISHED):
            file.skips.add("marked as unfinished or not to be translated", line)
            continue
        first = said.get("source-language") or said.get("srcLang") or "source"
        second = said.get("target-language") or said.get("trgLang") or target.get(markup.LANG)
        second = second if second and second != first else "target"
        yield line, {first: markup.text_of(source), second: markup.text_of(target)}
