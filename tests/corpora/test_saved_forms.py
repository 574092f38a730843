"""Each format, saved in each ordinary way, reads like its clean form."""

import bz2
import gzip
import lzma
import re
import subprocess
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_attention.errors import InputError
from tests.corpora.writing import PAIRS, TEXT_FORMATS, parquet, tarred, texts, workbook, zipped
from tests.support.shared import shared_path

SAVES = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "doubled cr": lambda text: text.replace("\n", "\r\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed ends": lambda text: text.replace("\n", "\r\n", 2).encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "empty rows": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "trailing spaces": lambda text: text.replace("\n", " \n").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
}
PACKINGS = {
    "gzip": lambda data, name: gzip.compress(data),
    "joined gzip": lambda data, name: gzip.compress(data[:99]) + gzip.compress(data[99:]),
    "bzip2": lambda data, name: bz2.compress(data),
    "xz": lambda data, name: lzma.compress(data),
    "zip": lambda data, name: zipped({"README.txt": "a\tb\n", name: data, "_about.txt": "x"}),
    "mac zip": lambda data, name: zipped(
        {"d/": "", f"d/{name}": data, f"__MACOSX/d/._{name}": b"\0\5", "d/.DS_Store": b"\0"}
    ),
    "tar": lambda data, name: tarred({"./d/README.md": "x", f"./d/{name}": data}, "w"),
    "tar.gz": lambda data, name: tarred({f"._{name}": b"\0\5", name: data}),
    "gzip in zip": lambda data, name: zipped({"LICENSE": "x", f"{name}.gz": gzip.compress(data)}),
}


def encoded(form, pairs):
    if form == "xlsx":
        return workbook(Sheet=[("English", "French"), *pairs])
    if form == "parquet":
        return parquet(
            {"id": n, "translation": {"en": a, "fr": b}} for n, (a, b) in enumerate(pairs)
        )
    return TEXT_FORMATS[form](pairs).encode()


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("form", TEXT_FORMATS)
def test_saving_changes_nothing(read, caplog, form, save):
    content = SAVES[save](TEXT_FORMATS[form](PAIRS))
    assert read(content, f"corpus.{form}") == read(content, "corpus.txt") == PAIRS
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("save", sorted(SAVES.keys() - {"empty rows"}))
def test_aligned_files_may_be_saved_differently(write, save):
    sources, targets = ("\n".join(side) + "\n" for side in zip(*PAIRS, strict=True))
    assert texts(write("a", sources), write("b", SAVES[save](targets))) == PAIRS


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("form", [*TEXT_FORMATS, "xlsx", "parquet"])
def test_packing_changes_nothing(read, form, packing):
    assert read(PACKINGS[packing](encoded(form, PAIRS), f"corpus.{form}")) == PAIRS


@pytest.mark.parametrize("packing", [None, "gzip", "zip", "tar.gz"])
@pytest.mark.parametrize("form", ["tsv", "csv", "jsonl", "tmx", "xlsx", "parquet"])
def test_a_pipe_reads_like_a_file(write, form, packing):
    data = encoded(form, PAIRS)
    path = write("corpus", PACKINGS[packing](data, "corpus") if packing else data)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        assert texts(Path(f"/dev/fd/{cat.stdout.fileno()}")) == PAIRS


awkward = st.sampled_from([*"\"',;|\\#<&{[ \x85\u2028\xa0", '""', "NA", "null", "]]>", "&amp;"])
letters = st.characters(categories=["L", "N", "P", "S"])
sentences = (
    st.lists(awkward | letters, min_size=1, max_size=8)
    .map(lambda parts: unicodedata.normalize("NFC", "".join(parts).strip()))
    .filter(lambda text: text and not text.startswith(("=", "#N")))  # formulas, to a workbook
)


@pytest.mark.parametrize("form", [*TEXT_FORMATS, "xlsx", "parquet"])
@settings(max_examples=20)
@given(st.lists(st.tuples(sentences, sentences), max_size=6))
def test_any_text_comes_back(tmp_path_factory, form, drawn):
    path, pairs = tmp_path_factory.getbasetemp() / f"drawn.{form}", [*PAIRS[:2], *drawn]
    path.write_bytes(encoded(form, pairs))
    assert texts(path) == pairs


@pytest.mark.parametrize("packing", [None, "gzip", "zip"])
@pytest.mark.parametrize("form", ["csv", "document.json", "po", "tmx", "xlsx", "parquet"])
@settings(max_examples=12)
@given(st.floats(0, 1), st.binary(max_size=4), st.integers(0, 9) | st.just(10**6))
def test_damage_is_survived_or_named(tmp_path_factory, form, packing, place, junk, lost):
    data = encoded(form, PAIRS)
    data = PACKINGS[packing](data, "corpus") if packing else data
    path, at = tmp_path_factory.getbasetemp() / "damaged", int(place * len(data))
    path.write_bytes(data[:at] + junk + data[at + lost :])
    try:
        pairs = texts(path)
    except InputError as error:
        assert "damaged" in str(error)  # the file's name
    else:
        assert not re.search("[\r\n]", "".join(side for pair in pairs for side in pair))


def test_tico19_gives_its_pairs():
    path = shared_path("data/tico19/tico19.en-fr.tmx.gz")
    units = ElementTree.fromstring(gzip.decompress(path.read_bytes())).iter("tu")
    expected = [tuple(tidy(seg.text) for seg in unit.iter("seg")) for unit in units]
    assert len(expected) == 3071
    assert texts(path) == expected


@pytest.mark.parametrize(("name", "count"), [("cmn", 29_155), ("fra", 167_130)])
def test_tatoeba_gives_its_pairs(name, count):
    path = shared_path(f"data/tatoeba/{name}.txt.gz")
    lines = gzip.decompress(path.read_bytes()).decode().split("\n")[:count]
    assert texts(path) == [tuple(map(tidy, line.split("\t")[:2])) for line in lines]


def tidy(text):
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").strip())
