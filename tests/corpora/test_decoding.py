"""Legacy encodings, and lines as `translate` gets them."""

import concurrent.futures
import os
import pty
from pathlib import Path

import pytest

from keras_attention.corpora._corpus import read_lines
from keras_attention.errors import InputError
from tests.corpora.writing import texts, tsv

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
def test_a_legacy_encoding_is_asked_for_and_then_read(read, encoding):
    pairs = pairs_in(LEGACY[encoding])
    with pytest.raises(InputError, match=r"line 1 is not UTF-8.*--encoding"):
        read(tsv(pairs).encode(encoding))
    assert read(tsv(pairs).encode(encoding), encoding=encoding) == pairs


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_that_does_not_decode_names_its_line(read, end):
    data = (f"Plain.\tSimple.{end}" * 6000 + f"very\ttrès{end}").encode("cp1252")
    with pytest.raises(InputError, match=r"line 6,001 is not UTF-8.*--encoding"):
        read(data)
    with pytest.raises(InputError, match=r"line 6,001 is not ASCII.*--encoding"):
        read(data, encoding="ascii")


@pytest.mark.parametrize("form", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_is_asked_for(read, form):
    data = tsv(pairs_in(FRENCH)).encode(form).removeprefix(b"\xff\xfe")
    with pytest.raises(InputError, match="--encoding such as utf-16le"):
        read(data)
    assert read(data, encoding=form) == pairs_in(FRENCH)


@pytest.mark.parametrize("form", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_overrules_the_flag(write, form):
    french, russian = (text.replace("|", "\n") for text in (FRENCH, RUSSIAN))
    paths = write("fr", french.encode(form)), write("ru", russian.encode("koi8-r"))
    pairs = list(zip(FRENCH.split("|"), RUSSIAN.split("|"), strict=True))
    assert texts(*paths, encoding="koi8-r") == pairs


def test_a_flag_that_would_garble_utf_8_gets_a_warning(read, caplog):
    read(tsv(pairs_in(FRENCH)).encode("cp1252"), encoding="cp1252")
    read(tsv(pairs_in(FRENCH)), encoding="UTF8")
    assert "WARNING" not in caplog.text
    read(tsv(pairs_in(FRENCH)), encoding="cp1252")
    assert "seems to be UTF-8, but is read as cp1252" in caplog.text


def test_every_line_gets_a_result_and_a_long_one_is_cut(write, caplog):
    path = write("text", "a\n\n" + "é" * 300_000 + "\n b \n" + "c" * 100_001)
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
