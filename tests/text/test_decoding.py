"""Legacy encodings, and lines as `translate` gets them."""

import concurrent.futures
import gzip
import os
import pty
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_attention.corpora._corpus import read_lines
from keras_attention.corpora._readers import decoding
from keras_attention.corpora._readers.unpacking import Source
from keras_attention.errors import InputError
from tests.support.shared import shared_path
from tests.text.corpora import texts, tsv

ENGLISH = ["The weather is very good today.", "We go to school.", "Where is the railway station?"]
FRENCH = "Il fait très beau aujourd’hui.|Nous allons à l’école.|Où se trouve la gare, déjà ?"
RUSSIAN = "Сегодня очень хорошая погода.|Мы идём в школу.|Где находится вокзал?"
JAPANESE = "今日はとても良い天気です。|私たちは学校へ行きます。|駅はどこにありますか？"
LEGACY = {
    "cp1252": FRENCH,
    "mac_roman": FRENCH,
    "cp1250": "Dziś jest piękna pogoda.|Idziemy już do szkoły.|Gdzie się znajduje dworzec główny?",
    "cp1251": RUSSIAN,
    "koi8-r": RUSSIAN,
    "gbk": "今天天气非常好。|我们一起去学校。|请问火车站在哪里？",
    "big5": "今天天氣非常好。|我們一起去學校。|請問火車站在哪裡？",
    "cp932": JAPANESE,
    "euc_jp": JAPANESE,
    "cp949": "오늘은 날씨가 아주 좋습니다.|우리는 학교에 갑니다.|기차역은 어디에 있습니까?",
}


def pairs_in(sentences):
    return list(zip(ENGLISH, sentences.split("|"), strict=True))


@pytest.mark.parametrize("encoding", LEGACY)
def test_a_legacy_encoding_is_recognised_and_named(read, caplog, encoding):
    pairs = pairs_in(LEGACY[encoding])
    assert read(tsv(pairs).encode(encoding)) == pairs
    assert "is not UTF-8: reading it as" in caplog.text


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("multi30k/raw/val.de.gz", "cp1252"),
        ("multi30k/raw/val.fr.gz", "mac_roman"),
        ("europarl_enfr/dev.fr.gz", "cp1252"),
        ("tatoeba/cmn.txt.gz", "gb18030"),
    ],
)
def test_real_text_in_a_legacy_encoding(write, name, encoding):
    data = (
        gzip.decompress(shared_path(f"data/{name}").read_bytes())
        .decode()
        .encode(encoding, "ignore")
    )
    assert list(read_lines(write("text", data))) == data.decode(encoding).splitlines()


def test_a_legacy_encoding_that_shows_late(read):
    pairs = [("Plain.", "Simple.")] * 10_000 + pairs_in(FRENCH)
    assert read(tsv(pairs).encode("cp1252")) == pairs


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_too_little_evidence_asks_for_the_flag(read, end):
    data = f"A.\tB.{end}C.\tD.{end}very\ttrès{end}".encode("cp1252")
    with pytest.raises(InputError, match=r"line 3 is not UTF-8.*--encoding"):
        read(data)
    assert read(data, encoding="cp1252")[2] == ("very", "très")
    assert read(data, encoding="cp1250")[2] == ("very", "trčs")
    with pytest.raises(InputError, match=r"line 3 is not ASCII.*--encoding"):
        read(data, encoding="ascii")


@pytest.mark.parametrize(
    ("first", "copies", "second", "line"),
    [
        ("utf-8", 3, "cp1252", 10),
        ("utf-8", 2000, "cp1252", 6001),
        ("cp1252", 9, "utf-8", 28),
        ("cp1252", 2000, "utf-8", 6001),
    ],
)
def test_mixed_encodings_are_not_read_as_junk(read, first, copies, second, line):
    text = tsv(pairs_in(FRENCH))
    with pytest.raises(InputError, match=rf"line {line:,} is .*--encoding"):
        read(text.encode(first) * copies + text.encode(second) * 2)


def test_the_flag_leaves_a_unicode_file_beside_a_legacy_one_alone(write):
    french, russian = (text.replace("|", "\n") for text in (FRENCH, RUSSIAN))
    legacy = write("ru", russian.encode("koi8-r"))
    for form in ("utf-8", "utf-16"):
        pairs = texts(write("fr", french.encode(form)), legacy, encoding="koi8-r")
        assert pairs == list(zip(FRENCH.split("|"), RUSSIAN.split("|"), strict=True))


@given(
    st.lists(st.text("aé中😀上\u2028\x85 \t", max_size=5), min_size=1, max_size=8),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 7),
)
def test_lines_do_not_depend_on_how_the_bytes_arrive(lines, encoding, end, size):
    data = "".join(line + end for line in lines).encode(encoding)
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    source = Source("pipe", data[:4], iter(chunks), live=True)
    assert list(decoding.lines(source, None)) == lines


def test_every_line_gets_a_result_and_a_long_one_is_cut(write, caplog):
    path = write("text", "a\n\n" + "é" * 10_200_000 + "\n b \n" + "c" * 100_001)
    assert list(read_lines(path)) == ["a", "", "é" * 100_000, " b ", "c" * 100_000]
    assert "line 3 is cut" in caplog.text
    assert "line 5 is cut" in caplog.text


def test_the_lines_before_a_bad_byte_still_come(write):
    lines = read_lines(write("text", "é\né\n".encode() + b"\xff\n"))
    assert [next(lines), next(lines)] == ["é", "é"]
    with pytest.raises(InputError, match="line 3"):
        next(lines)


@pytest.mark.parametrize("first", ["", "a", "é"])
@pytest.mark.parametrize("terminal", [False, True])
def test_a_line_comes_as_soon_as_it_has_arrived(terminal, first):
    reader, writer = pty.openpty()[::-1] if terminal else os.pipe()
    lines = read_lines(Path(f"/dev/fd/{reader}"))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            for line in (first, "中", "", "b"):
                os.write(writer, f"{line}\n".encode())
                assert pool.submit(next, lines).result(timeout=60) == line
        finally:
            os.close(writer)  # frees a reader that waits
    lines.close()
    os.close(reader)
