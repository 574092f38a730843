"""gettext PO, XLIFF and Parquet."""

import sys

import pytest

from keras_attention.errors import InputError
from tests.corpora.writing import PAIRS, parquet, sides, xliff_1, xliff_2

PO = r"""#, fuzzy
msgid ""
msgstr ""
"Language: de\n"
"Content-Type: text/plain; charset=ISO-8859-1\n"

#: menu.c:12
msgctxt "verb"
msgid ""
"Open "
"\"it\"\n"
msgstr "Öffne es"

#, fuzzy, c-format
msgid "Close"
msgstr "Öffnen"

msgid "Help"
msgstr ""

#~ msgid "Old"
#~ msgstr "Alt"
"""


def test_only_finished_entries_of_a_catalogue_are_pairs(read, caplog):
    assert read(PO.encode("latin-1")) == [('Open "it"', "Öffne es")]
    assert "1 pair marked fuzzy (line 15)" in caplog.text
    assert "1 pair with no translation (line 18)" in caplog.text
    assert read(PO.encode("latin-1"), source="German") == [("Öffne es", 'Open "it"')]


@pytest.mark.parametrize(
    ("rule", "forms", "singular", "plural"),
    [
        ("n != 1", "Datei Dateien", "Datei", "Dateien"),
        ("0", "文件", "文件", "文件"),
        ("n==1 ? 0 : n%10>=2 && n%10<=4 ? 1 : 2", "plik pliki plików", "plik", "plików"),
        ("n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : 3", "zero one two few", "one", "few"),
    ],
)
def test_plurals_follow_the_catalogues_rule(read, rule, forms, singular, plural):
    text = f'msgid ""\nmsgstr "Plural-Forms: nplurals={len(forms.split())}; plural={rule};\\n"\n'
    text += 'msgid "file"\nmsgid_plural "files"\n'
    text += "".join(f'msgstr[{n}] "{form}"\n' for n, form in enumerate(forms.split()))
    assert read(text) == [("file", singular), ("files", plural)]


@pytest.mark.parametrize("end", ['msgstr "Datei spei', 'msgtsr "B"'])
def test_a_broken_catalogue_is_refused(read, end):
    with pytest.raises(InputError, match="line 2 is not valid PO"):
        read(f'msgid "A"\n{end}')


def test_xliff_1(read, caplog):
    units = [
        '<source>Press <g id="1">Save</g><x id="2" ctype="lb"/>now</source>'
        '<target state="final"><mrk mtype="seg">Appuyez</mrk><ph id="1">&lt;b&gt;</ph></target>'
        f"<alt-trans>{sides('Other', 'Autre')}</alt-trans>",
        f"<source>Alone</source><alt-trans>{sides('Alone', 'Seul')}</alt-trans>",
        '<source>Copy</source><target state="needs-translation">Copy</target>',
    ]
    assert read(xliff_1(units)) == [("Press Save now", "Appuyez")]
    assert read(xliff_1(units), source="fr") == [("Appuyez", "Press Save now")]
    assert read(xliff_1(units, 'source-language="en"')) == [("Press Save now", "Appuyez")]
    assert "1 pair with no translation (line 3)" in caplog.text
    assert "1 pair marked as unfinished or not to be translated (line 4)" in caplog.text


def test_xliff_with_two_target_languages_needs_a_choice(read):
    german = xliff_1([sides("Yes.", "Ja.")], 'source-language="en" target-language="de"')
    text = xliff_1([sides("No.", "Non.")]).replace("</xliff>", german[german.index("<file") :])
    with pytest.raises(InputError, match='--target among "en", "fr", "de"'):
        read(text)
    assert read(text, target="de") == [("Yes.", "Ja.")]


def test_xliff_2(read):
    units = [
        f"<segment>{sides('One.', 'Un.')}</segment><ignorable>{sides(' ', ' ')}</ignorable>"
        '<segment><source><pc id="1">Two</pc><ph id="2"/>.</source>'
        "<target>Deux.</target></segment>",
        f'<segment state="initial">{sides("Three.", "Three.")}</segment>',
        f"<segment>{sides('Acme', 'Acme')}</segment>",
    ]
    text = xliff_2(units).replace('id="u2"', 'id="u2" translate="no"')
    assert read(text) == [("One.", "Un."), ("Two.", "Deux.")]


def test_flat_parquet(read):
    records = [{"n": 1.5, "audio": b"\0", "fr": b, "en": a} for a, b in [*PAIRS, ("Alone.", None)]]
    assert read(parquet(records), source="en") == [*PAIRS, ("Alone.", "")]


def test_parquet_names_its_extra(read, monkeypatch):
    content = parquet([{"en": "A", "fr": "B"}])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="`parquet` extra"):
        read(content)
