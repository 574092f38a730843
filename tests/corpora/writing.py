"""Writing pairs in every format, with writers that share no code with the readers."""

import csv
import io
import json
import tarfile
import zipfile
from xml.sax.saxutils import escape

import openpyxl
import pyarrow.parquet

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


def tarred(files, mode="w:gz"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in files.items():
            entry, data = tarfile.TarInfo(name), data if isinstance(data, bytes) else data.encode()
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def parquet(records):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(records)), content)
    return content.getvalue()


def po(pairs):
    entries = ([json.dumps(side, ensure_ascii=False) for side in pair] for pair in pairs)
    return "# Ours.\n" + "".join(f"msgid {source}\nmsgstr {target}\n" for source, target in entries)


def xliff_1(units, languages='source-language="en" target-language="fr"'):
    """Unit N stands on line N + 1."""
    body = "".join(f'<trans-unit id="{n}">{x}</trans-unit>\n' for n, x in enumerate(units))
    root = '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
    return f"{root}<file {languages}><header/><body>\n{body}</body></file></xliff>\n"


def xliff_2(units):
    body = "".join(f'<unit id="u{n}">{x}</unit>\n' for n, x in enumerate(units))
    root = '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="fr">'
    return f'<?xml version="1.0"?>{root}<file id="f">\n{body}</file></xliff>\n'


def sides(source, target):
    return f"<source>{escape(source)}</source><target>{escape(target)}</target>"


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
    "document.json": lambda pairs: json.dumps(
        {"data": [{"en": a, "fr": b} for a, b in pairs]}, ensure_ascii=False, indent=1
    ),
    "po": po,
    "xlf": lambda pairs: xliff_1(sides(*pair) for pair in pairs),
    "xliff": lambda pairs: xliff_2(f"<segment>{sides(*pair)}</segment>" for pair in pairs),
    "tmx": lambda pairs: tmx(unit(en=escape(a), fr=escape(b)) for a, b in pairs),
}


def texts(*paths, **flags):
    return [pair[:2] for pair in Corpus(paths, Reading(**flags))]
