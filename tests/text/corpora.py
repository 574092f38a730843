"""Writing pairs in every format, with writers that share no code with the readers."""

import csv
import io
import json
import zipfile
from xml.sax.saxutils import escape

import openpyxl

from keras_attention.corpora._corpus import Corpus
from keras_attention.corpora._readers.reading import Reading

PAIRS = [
    ("Good morning, everyone.", "Bonjour à tous."),
    ('"Look," she said.', "« Regarde », dit-elle."),
    ("NA", "null"),
    ("One; two | three & <four>", "Un ; deux | trois & <quatre>"),
    ("It costs 3,50 €.", "它要3,50欧元。"),
    ('An open " quote', "Un guillemet 😀"),
]


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def delimited(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def json_lines(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


def unit(**segments):
    """A TMX unit from XML fragments; `en_US` stands for `en-US`."""
    variants = (
        f'<tuv xml:lang="{code.replace("_", "-")}"><seg>{text}</seg></tuv>'
        for code, text in segments.items()
    )
    return f"<tu>{''.join(variants)}</tu>\n"


def tmx(units, source="en", prolog='<?xml version="1.0" encoding="UTF-8"?>'):
    """Unit N stands on line N + 1."""
    head = f'{prolog}<tmx version="1.4"><header srclang="{source}"/><body>\n'
    return f"{head}{''.join(units)}</body></tmx>\n"


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


TEXT_FORMATS = {
    "tsv": tsv,
    "headed.tsv": lambda pairs: tsv([("English", "French"), *pairs]),
    "csv": lambda pairs: delimited([("source", "target"), *pairs]),
    "semicolons.csv": lambda pairs: delimited([("en", "fr"), *pairs], ";"),
    "bars.csv": lambda pairs: delimited([("src", "tgt"), *pairs], "|"),
    "jsonl": lambda pairs: json_lines({"source": a, "target": b} for a, b in pairs),
    "nested.json": lambda pairs: json_lines(
        ({"id": "x", "translation": {"en": a, "fr": b}} for a, b in pairs), ensure_ascii=False
    ),
    "tmx": lambda pairs: tmx(unit(en=escape(a), fr=escape(b)) for a, b in pairs),
}


def texts(*paths, **flags):
    return [pair[:2] for pair in Corpus(paths, Reading(**flags))]
