"""TMX translation memories."""

import itertools
from xml.etree.ElementTree import Element

from keras_attention.corpora._readers import markup
from keras_attention.corpora._readers.reading import File, RawPairs

START = markup.PROLOG + r"(?i:tmx)[\s>]"


def read(file: File) -> RawPairs:
    units = markup.units(file, {"header", "tu"})
    start = list(itertools.islice(units, 1))
    texts = ((line, _texts(x)) for line, x, _ in itertools.chain(start, units) if x.tag == "tu")
    return markup.pairs(file, "TMX", texts, start[0][1].get("srclang", "") if start else "")


def _texts(unit: Element) -> dict[str, str]:
    texts: dict[str, str] = {}
    for variant in unit:
        code, segment = variant.get(markup.LANG) or variant.get("lang"), variant.find("seg")
        if code and segment is not None:
            texts.setdefault(code, markup.text_of(segment))
    return texts
