"""JSON and TMX."""

import json

import pytest

from keras_attention.errors import InputError
from tests.corpora.writing import PAIRS, json_lines, texts, tmx, unit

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
        "[" + ",\n".join(map(json.dumps, RECORDS)) + "]",
        json.dumps([("en", "fr"), *PAIRS], indent=1),
        "// Exported today\n" + json_lines(RECORDS),
        f"```json\n{json.dumps(RECORDS, indent=1)}\n```",
        json.dumps({"translations": dict(PAIRS)}),
        json.dumps({"name": "Ours", "version": 2, "rows": RECORDS}),
        json.dumps({"version": 2, "rows": PAIRS}),
        json.dumps({"en": [a for a, _ in PAIRS], "fr": [b for _, b in PAIRS]}),
        json.dumps({f"key_{n}": record for n, record in enumerate(RECORDS)}),
        json.dumps({"columns": ["mine", "yours"], "index": [*range(6)], "data": PAIRS}),
        json.dumps({"schema": {"fields": [{"name": "en", "type": "string"}]}, "data": RECORDS}),
        json_lines([{"id": 1, "turns": RECORDS[:2]}, {"id": 2, "turns": RECORDS[2:]}]),
        json_lines({**record, "marks": [{"by": "A"}, {"by": "B"}]} for record in RECORDS),
    ],
)
def test_shapes_of_json(read, caplog, text):
    assert read(text, "corpus.csv") == PAIRS
    assert "WARNING" not in caplog.text


def test_one_of_several_lists_is_chosen_by_path(read):
    text = json.dumps({"train": RECORDS[:4], "test": RECORDS[4:]})
    with pytest.raises(InputError, match='among "train:en", "train:fr", "test:en", "test:fr"'):
        read(text)
    assert read(text, source="test:en", target="test:fr") == PAIRS[4:]


def test_keys_that_may_be_identifiers_are_asked_about(read):
    text = json.dumps(
        {"cat": "chat", "dog": "chien", "it": "il", "house": "maison", "tree": "arbre"}
    )
    with pytest.raises(InputError, match='among "key", "value"'):
        read(text)
    assert read(text, source="key")[:2] == [("cat", "chat"), ("dog", "chien")]


@pytest.mark.parametrize(
    "shape",
    [
        lambda language, texts: texts,
        lambda language, texts: {language: {"menu": texts}},
        lambda language, texts: {"@@locale": language, **texts, "@quit": {"description": "Last"}},
        lambda language, texts: {k: {"message": x, "description": k} for k, x in texts.items()},
    ],
)
def test_two_documents_are_joined_by_key(write, caplog, shape):
    english = shape("en", {"save": "Save", "new": "New", "quit": "Quit"})
    german = shape("de", {"quit": "Beenden", "save": "Speichern"})
    paths = write("en.json", json.dumps(english)), write("de.json", json.dumps(german, indent=1))
    assert texts(*paths) == [("Save", "Speichern"), ("Quit", "Beenden")]
    assert texts(*paths, source="de") == [("Beenden", "Quit"), ("Speichern", "Save")]
    assert "whose key is in only one file" in caplog.text


def test_two_lists_must_be_equally_long(write):
    paths = write("a", '["A", "B"]'), write("b", '["C", "D"]'), write("c", '["C", "D", "E"]')
    assert texts(*paths[:2]) == [("A", "C"), ("B", "D")]
    with pytest.raises(InputError, match=r"has 2 texts but .* has 3"):
        texts(*paths[::2])


@pytest.mark.parametrize(
    "document", [RECORDS, PAIRS, {"data": RECORDS}, {"en": {"0": "A"}, "fr": {"0": "B"}}]
)
def test_two_documents_of_pairs_are_not_joined(write, document):
    with pytest.raises(InputError, match="to be given alone"):
        texts(write("train.json", json.dumps(document)), write("dev.json", json.dumps(document)))


def test_fields_are_chosen_by_language_or_path(read):
    text = json_lines([{"note": "Hm.", "translation": {"de": "Ja.", "en": "Yes.", "fr": "Oui."}}])
    assert read(text, source="de", target="en") == [("Ja.", "Yes.")]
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
    with pytest.raises(InputError, match='--target among "en", "fr", "de"'):
        read(text)
    assert read(text, target="fr") == [("One", "Un"), ("Two", "Deux")]
    assert '1 pair with no text in "fr" (line 4)' in caplog.text
    assert read(text, target="fr-CA", swap=True) == [("Deux", "Two")]
    assert read(text, source="German", target="en") == [("Eins", "One")]
    with pytest.raises(InputError, match="1 en, 2 fr, 3 de"):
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
    prolog = '<!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    assert read(tmx([unit(en="&amp;", fr="&eacute;&#233;")], prolog=prolog)) == [("&", "éé")]
    with pytest.raises(InputError, match="undefined entity &them;: line 2"):
        read(tmx([unit(en="&them;", fr="x")], prolog=prolog))


@pytest.mark.parametrize(
    "declarations",
    [
        '<!ENTITY b "ha"><!ENTITY a "&b;&b;">',
        '<!ENTITY a SYSTEM "{file}">',
        '<!ENTITY % a SYSTEM "{file}">%a;',
    ],
)
def test_declared_entities_are_refused(read, write, declarations):
    prolog = f"<!DOCTYPE tmx [{declarations.format(file=write('other', 'text'))}]>"
    with pytest.raises(InputError, match="declares entities: EntitiesForbidden"):
        read(tmx([unit(en="&a;", fr="x")], prolog=prolog))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (tmx([unit(en="A", fr="B"), unit(en="A & B", fr="C")]), "not valid XML.*line 3"),
        (tmx([unit(en="A", fr="B")])[:-9], "not valid XML.*line 3"),
        (tmx([unit(en="A")]), 'needs two .* has "en"'),
        ('[{"en": "A", "fr": "B"},\n{"en" "C"}]', "not valid JSON.*line 2"),
        ('{"text": "A"}\n' * 2, 'needs two .* has "text"'),
    ],
)
def test_the_cause_is_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
