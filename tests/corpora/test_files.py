"""Aligned files, archives and limits."""

import gzip

import pytest

from keras_attention.corpora._corpus import Corpus, Pair
from keras_attention.errors import InputError
from tests.corpora.writing import PAIRS, TEXT_FORMATS, tarred, texts, tsv, zipped

EN, DE = "Yes.\nNo.\n", "Ja.\nNein.\n"
EN_DE, DE_EN = [("Yes.", "Ja."), ("No.", "Nein.")], [("Ja.", "Yes."), ("Nein.", "No.")]


def test_only_a_line_end_ends_a_line(write):
    odd = "a\u2028b\x85c\x0bd\x0ce\x1cf\tg"
    paths = write("a", f"{odd}\nstray\rreturn\n\nlast\n"), write("b", "1\n2\n3\n4\n")
    sources = [odd, "stray return", "", "last"]
    assert list(Corpus(paths)) == [Pair(x, str(n), n) for n, x in enumerate(sources, 1)]


def test_unequal_files_are_refused_with_both_counts(write):
    short, long = write("short", "a\n" * 2), write("long", "a\n" * 2 + "\n" + "b\n" * 1200)
    with pytest.raises(InputError, match=r"short has 2 lines but .*long has 1,203"):
        texts(short, long)
    with pytest.raises(InputError, match=r"long has 1,203 lines but .*short has 2"):
        texts(long, short)


def test_empty_lines_at_the_end_of_one_file_are_harmless(write):
    assert texts(write("a", EN + "\n \n"), write("b", DE)) == EN_DE


def test_the_direction_of_aligned_files(write):
    paths = write("val.en", EN), write("val.de", DE)
    assert texts(*paths, swap=True) == texts(*paths, source="de") == DE_EN
    assert texts(*paths, source="en", target="de") == texts(*paths, source="3") == EN_DE
    assert texts(*paths, source="de", target="en", swap=True) == EN_DE


@pytest.mark.parametrize(
    "files",
    [
        {"README": "", "LICENSE": "", "B.en-de.de": DE, "B.en-de.en": EN, "B.en-de.ids": "1\n2\n"},
        {"data/target.txt": DE, "data/source.txt": EN, "data/Read me.txt": ""},
        {"english.txt": EN, "german.txt": DE, "LICENSE.txt": ""},
        {"README.en.txt": "Ours.", "about_us.tsv": tsv(EN_DE)},
    ],
)
@pytest.mark.parametrize("pack", [zipped, tarred])
def test_the_corpus_is_found_in_an_archive(read, files, pack):
    assert read(pack(files)) == EN_DE
    assert read(pack(files), swap=True) == DE_EN


@pytest.mark.parametrize(
    ("name", "content"),
    [("txt", tsv(EN_DE)), *((x, TEXT_FORMATS[x](PAIRS)) for x in ("csv", "jsonl", "tmx", "po"))],
)
def test_two_files_of_pairs_are_not_two_sides(write, name, content):
    paths = write(f"train.{name}", content), write(f"dev.{name}", content)
    with pytest.raises(InputError, match="to be given alone"):
        texts(*paths)
    assert texts(*paths, format="text") == [(line, line) for line in content.splitlines()]


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_one_of_several_corpora_in_an_archive_is_named(write, pack):
    path = write("all.zip", pack({"train.txt": tsv(EN_DE), "x/test.txt": tsv(DE_EN)}))
    with pytest.raises(InputError, match=r"holds train.txt, x/test.txt.*all.zip/train.txt"):
        texts(path)
    with pytest.raises(InputError, match=r"no file 'dev.txt'"):
        texts(path / "dev.txt")
    assert texts(path / "x/test.txt") == DE_EN
    path = write("sides.zip", pack({"a": EN, "b": DE, "c": ""}))
    assert texts(path / "b", path / "a") == DE_EN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(tsv(PAIRS).encode())[:-12], "damaged or incomplete"),
        (zipped({"a.tsv": tsv(PAIRS)})[:-30], "damaged or incomplete"),
        (zipped({}), "empty archive"),
        (zipped({"[Content_Types].xml": "<Types/>"}), "not an xlsx workbook"),
        (tarred({"a.tsv": tsv(PAIRS) * 9}, "w")[:900], "damaged or incomplete"),
        (zipped({"mimetype": "", "content.xml": ""}), "OpenDocument"),
        (b"<?xml version='1.0'?><html/>", "none of the formats.*tmx, xliff"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), "Save it as xlsx"),
        (bytes(range(256)) * 4, "not UTF-8"),
        (bytes([0, 0, 8, 1, 7, 2, 9, 4]) * 4, "not a text file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize("form", TEXT_FORMATS)
@pytest.mark.parametrize("length", [100_001, 200_000])
def test_an_overlong_pair_is_counted(read, caplog, form, length):
    kept = [*PAIRS, ("a" * 100_000, "b")]
    assert read(TEXT_FORMATS[form]([*kept, ("x", "y" * length), PAIRS[0]])) == [*kept, PAIRS[0]]
    assert "1 pair with a side longer than 100,000 characters (line" in caplog.text


def test_an_overlong_first_line_does_not_hide_the_table(read):
    assert read("x" * 2_000_000 + "\n" + tsv(PAIRS)) == PAIRS


@pytest.mark.parametrize("form", ["tsv", "jsonl", "tmx"])
def test_an_endless_line_is_refused(read, form):
    with pytest.raises(InputError, match=r"line [34] .*limit of 10,000,000 characters"):
        read(TEXT_FORMATS[form]([*PAIRS[:2], ("x", "y" * 10_200_000)]))


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        lambda data: zipped({"a.tsv": data}),
        lambda data: zipped({"xl/workbook.xml": data}),
        lambda data: gzip.compress(gzip.compress(data, 1)),
        lambda data: tarred({"a.tsv": data}),
    ],
)
def test_a_bomb_is_refused_before_it_is_parsed(write, pack):
    corpus, taken = Corpus((write("bomb", pack(b"a\tb\n" * (9 << 20))),)), 0
    with pytest.raises(InputError, match="more than 200 times its size"):
        for _ in corpus:
            taken += 1
    assert taken < 1 << 19  # of nine million


def test_packing_and_tags_nest_only_so_deep(read):
    with pytest.raises(InputError, match="packed more than 3 deep"):
        read(gzip.compress(zipped({"a": gzip.compress(gzip.compress(b"a\tb"))})))
    with pytest.raises(InputError, match="deeper than the limit of 100"):
        read("<tmx>" + "<hi>" * 100)


def test_a_small_file_may_be_very_repetitive(read):
    assert read(gzip.compress(b"a\tb\n" * 30_000)) == [("a", "b")] * 30_000
