"""JSON Lines and TMX."""

import json

import pytest

from keras_attention.errors import InputError
from tests.text.corpora import PAIRS, json_lines, tmx, unit

RECORDS = [{"en": source, "fr": target} for source, target in PAIRS]


@pytest.mark.parametrize(
    "text",
    [
        json_lines(PAIRS),
        json_lines(
            {"id": n, "url": f"https://example.org/{n}", **x} for n, x in enumerate(RECORDS)
        ),
        json_lines({"target": b, "source": a} for a, b in PAIRS),
        json_lines({"mine": a, "yours": b, "tags": [], "ok": True} for a, b in PAIRS),
        json_lines({"title": f"On {x['en']}", "translation": x} for x in RECORDS),
        json_lines([RECORDS[0], *(dict(reversed(x.items())) for x in RECORDS[1:])]),
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
)
def test_shapes_of_json(read, text):
    assert read(text, "corpus.csv") == PAIRS


def test_fields_are_chosen_by_language_or_path(read):
    text = json_lines([{"note": "Hm.", "translation": {"de": "Ja.", "en": "Yes.", "fr": "Oui."}}])
    assert read(text) == [("Ja.", "Yes.")]
    assert read(text, source="en", target="French") == [("Yes.", "Oui.")]
    assert read(text, source="note", target="translation.de") == [("Hm.", "Ja.")]


def test_bad_records_are_counted(read, caplog):
    lines = [
        '{"en": "Cut',
        '{"en": "One\\nline.", "fr": 1.50}',
        '{"en": "Alone."}',
        '{"en": "Null.", "fr": null}',
        '{"en": "\\ud83d", "fr": "x"}',
        '{"en": ' + "[" * 50_000,
    ]
    assert read("\n".join(lines)) == [("One line.", "1.50"), ("Null.", "")]
    assert "2 pairs with invalid JSON (lines 1, 6)" in caplog.text
    assert '1 pair with no text in "fr" (line 3)' in caplog.text
    assert "surrogate pair (line 5)" in caplog.text


def test_an_incomplete_first_record_does_not_turn_the_direction(read):
    assert read(json_lines([{"fr": "Seul."}, *RECORDS])) == PAIRS


@pytest.mark.parametrize("text", ["{name} left.", "[music]", "<b>Bold</b>", "<!-- note --> Hi"])
def test_text_with_markup_is_neither_json_nor_xml(read, text):
    assert read(f"{text}\t{text}\n") == [(text, text)]


@pytest.mark.parametrize(
    "segment",
    [
        'Press <bpt i="1">&lt;b&gt;</bpt>Save<ept i="1">&lt;/b&gt;</ept> now',
        'Press <hi type="b">Save</hi> <ph x="1">&lt;img alt="<sub>A disk</sub>"&gt;</ph> now',
        'Press<ph>&lt;br/&gt;</ph>Save<ph type="lb"/>now<it pos="begin">{\\b</it>',
        "\n    Press <![CDATA[Save]]><!-- or Store -->\n    now\n  ",
    ],
)
def test_inline_tags_leave_the_sentence(read, segment):
    assert read(tmx([unit(en=segment, fr="x")])) == [("Press Save now", "x")]


def test_languages_and_regions(read, caplog):
    units = [
        unit(fr_FR="Un", EN_us="One", de="Eins"),
        unit(en_GB="Two", fr_CA="Deux"),
        unit(en="Three"),
    ]
    text = tmx(units, source="en-US")
    assert read(text) == [("One", "Un"), ("Two", "Deux")]
    assert "from EN-us or en-GB or en to fr-FR or fr-CA (" in caplog.text
    assert "can also choose de)" in caplog.text
    assert "1 pair with no text in fr (line 4)" in caplog.text
    assert read(text, target="fr-CA", swap=True) == [("Deux", "Two")]
    assert read(text, source="German") == [("Eins", "One")]
    with pytest.raises(InputError, match="fr-FR, EN-us, de"):
        read(text, target="es")


def test_two_regions_of_one_language(read):
    text = tmx([unit(zh_TW="軟體", zh_CN="软件")], source="zh-CN")
    assert read(text) == read(text, target="zh-TW") == [("软件", "軟體")]


def test_a_language_that_starts_late(read):
    units = [unit(en="A", de="B")] * 1100 + [unit(en="C", fr="D")]
    assert read(tmx(units, source="*all*"), source="en", target="fr") == [("C", "D")]


def test_a_declared_encoding(read):
    text = tmx([unit(en="Tea", ja="お茶")], prolog='<?xml version="1.0" encoding="Shift_JIS"?>')
    assert read(text.encode("shift_jis")) == [("Tea", "お茶")]


def test_ordinary_entities_are_read(read):
    prolog = '<!DOCTYPE tmx SYSTEM "tmx14.dtd" [<!ENTITY us "Acme &amp; Co">]>'
    assert read(tmx([unit(en="&us;", fr="&eacute;&#233;")], prolog=prolog)) == [("Acme & Co", "éé")]
    with pytest.raises(InputError, match="line 2 uses the XML entity 'them'"):
        read(tmx([unit(en="&them;", fr="x")], prolog=prolog))


@pytest.mark.parametrize(
    "declarations",
    [
        '<!ENTITY b "ha"><!ENTITY a "&b;&b;">',
        '<!ENTITY b "ha"><!ENTITY a "&#38;b;&#38;b;">',
        f'<!ENTITY a "{"ha" * 501}">',
        '<!ENTITY a SYSTEM "{file}">',
        '<!ENTITY % a SYSTEM "{file}">%a;',
    ],
)
def test_entities_that_multiply_or_reach_out_are_refused(read, write, declarations):
    prolog = f"<!DOCTYPE tmx [{declarations.format(file=write('other', 'text'))}]>"
    with pytest.raises(InputError, match="line 1 declares the XML entity 'a'"):
        read(tmx([unit(en="&a;", fr="x")], prolog=prolog))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (tmx([unit(en="A", fr="B"), unit(en="A & B", fr="C")]), "line 3 is not valid XML"),
        (tmx([unit(en="A", fr="B")])[:-9], "line 3 is not valid XML"),
        ('<?xml version="1.0"?><xliff/>', "<xliff>, but the only XML that can be read is TMX"),
        (tmx([unit(en="A")]), "two different languages"),
        ('[{"en": "A", "fr": "B"},\n{"en" "C"}]', "not valid JSON.*line 2"),
        ('{"text": "A"}\n', "two text fields"),
    ],
)
def test_the_cause_is_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
