"""Headers, titles, columns and quotes, in TSV, CSV and workbooks."""

import csv
import datetime
import io
import zipfile

import openpyxl
import pytest

from keras_attention.errors import InputError
from tests.corpora.writing import PAIRS, delimited, tsv, workbook, zipped

TABLES = {"tsv": tsv, "csv": delimited, "xlsx": lambda rows: workbook(Sheet=rows)}
SWAPPED = [pair[::-1] for pair in PAIRS]
CREDIT = "CC-BY 2.0 (France) Attribution: tatoeba.org #{0} (A) & #{0}1 (B)"


@pytest.fixture(params=TABLES)
def read_table(request, read):
    return lambda rows, **flags: read(TABLES[request.param](rows), f"t.{request.param}", **flags)


@pytest.mark.parametrize(
    "header",
    [
        ("Source", "Target"),
        ("SOURCE TEXT ", "target_text"),
        ("sourceText", "targetText"),
        ("en", "fr"),
        ("en-US", "fr_CA"),
        ("eng_Latn", "fra_Latn"),
        ("English words/sentences", "French words/sentences"),
        ("Englisch", "Französisch"),
        ("英文", "中文"),
        ("English (US)", "Français"),
        ("Source (en)", "Target (fr)"),
        ("English", "Our dialect"),
        ("plain_form", "polite_form"),
    ],
)
def test_a_header_is_no_pair(read_table, header):
    body = [pair for pair in PAIRS if pair[0].endswith(".")]
    assert read_table([header, *body]) == body


@pytest.mark.parametrize(
    "first",
    [("Hello", "Bonjour"), ("English", "Anglais"), ("No.", "Non."), ("NA", "null")],
)
def test_a_short_pair_is_no_header(read_table, first):
    assert read_table([first, *PAIRS]) == [first, *PAIRS]


@pytest.mark.parametrize("header", [[], [("source", "target")]])
@pytest.mark.parametrize(
    "pair", [("source {}", "target {}"), ("English text {}", "de_{}"), ("a{}", "b{}")]
)
def test_numbered_pairs_are_no_header(read_table, header, pair):
    rows = [tuple(side.format(n) for side in pair) for n in range(3)]
    assert read_table(header + rows) == rows


def test_the_header_of_a_joined_file_is_counted(read_table, caplog):
    assert read_table([("en", "fr"), *PAIRS] * 2) == PAIRS * 2
    assert "repeated the header (line 8)" in caplog.text


@pytest.mark.parametrize(
    "rows", [[("id", "text"), ("1", "One."), ("2", "Two.")], [("One.", CREDIT), ("Two.", CREDIT)]]
)
def test_ids_and_credits_do_not_stand_in_for_a_missing_side(read_table, rows):
    with pytest.raises(InputError, match="Choose --source and --target"):
        read_table(rows)
    assert read_table(rows, source="1") == rows[-2:]


@pytest.mark.parametrize("rows", [[("cat", "kat")], [("dog", "chien"), ("English", "français")]])
def test_a_doubtful_header_is_asked_about(read_table, rows):
    words = [("house", "maison"), ("water", "eau")]
    with pytest.raises(InputError, match=rf"line {len(rows)} may be a header.*--no-header"):
        read_table(rows + words)
    assert read_table(rows + words, header=False) == rows + words
    assert read_table(rows + words, header=True) == words


@pytest.mark.parametrize("second", [("fr", "en"), ("FR", "EN"), ("en", "de"), ("de", "en")])
def test_a_joined_table_with_other_columns_is_refused(read_table, second):
    with pytest.raises(InputError, match="line 8 is the header of another table"):
        read_table([("en", "fr"), *PAIRS, second, *SWAPPED])


def test_names_below_a_sentence_are_a_pair(read_table):
    rows = [PAIRS[0], ("source", "cible"), *PAIRS[1:]]
    assert read_table(rows) == rows


def test_flags_overrule_the_guess_at_a_header(read_table):
    assert read_table([("en", "fr"), *PAIRS], header=False) == [("en", "fr"), *PAIRS]
    assert read_table([("Mine", "Yours"), *PAIRS], header=True) == PAIRS
    assert read_table([("Mine", "Yours"), *PAIRS], source="yours", target="mine") == SWAPPED


@pytest.mark.parametrize("header", [[], [("English", "French")]])
@pytest.mark.parametrize(
    "above",
    [
        [("Our phrases",)],
        [("Our phrases", ""), ("", "")],
        [("# Exported today",), ("# By us",), ()],
    ],
)
def test_titles_are_passed_over_and_named(read_table, caplog, above, header):
    pairs = read_table(above + header + PAIRS)
    # A sheet cannot tell a title from a first pair without a target; neither is trained on.
    assert [pair for pair in pairs if all(pair)] == PAIRS
    assert pairs != PAIRS or above[0][0] in caplog.text


def test_details_above_a_header_are_titles(read_table):
    assert read_table([("Client", "Acme"), ("Date", "May"), ("en", "fr"), *PAIRS]) == PAIRS


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (None, lambda n, a, b: (a, b, CREDIT.format(n))),
        (None, lambda n, a, b: (str(n), a, str(n + 70), b)),
        (None, lambda n, a, b: (f"menu.item_{n}", "news", a, b)),
        (None, lambda n, a, b: ("", a, b, "")),
        (None, lambda n, a, b: ("eng", "fra", a, b)),
        (("", "Mine", "Yours"), lambda n, a, b: (str(n), a, b)),
        (("id", "Comment", "en", "fr"), lambda n, a, b: (str(n), f"Seen {n} times.", a, b)),
        (("cat", "en", "fr"), lambda n, a, b: ("news", a, b)),
        (("en", "fr", "x"), lambda n, a, b: (a, b, "a_" * 90 + "!")),
        (("target", "source"), lambda n, a, b: (b, a)),
        (("source", "en", "fr"), lambda n, a, b: ("web", a, b)),
        (("source_lang", "target_lang", "source", "target"), lambda n, a, b: ("en", "fr", a, b)),
        (("en", "id"), lambda n, a, b: (a, b)),
        (("en", "fr"), lambda n, a, b: (a, b, CREDIT.format(n))),
    ],
)
def test_the_obvious_pair_is_taken(read_table, header, row):
    rows = [row(n, *pair) for n, pair in enumerate(PAIRS)]
    assert read_table([header, *rows] if header else rows) == PAIRS


def test_three_languages_need_a_choice(read_table, caplog):
    rows = [("English", "de-DE", "fr"), ("A dog.", "Ein Hund.", "Un chien.")]
    for flags in ({}, {"source": "de"}, {"target": "en"}):
        with pytest.raises(InputError, match='--target among "English", "de-DE", "fr"'):
            read_table(rows, **flags)
    assert read_table(rows, target="French") == [("A dog.", "Un chien.")]
    assert 'from "English" to "fr"' in caplog.text
    two = [row[:2] for row in rows]
    assert read_table(two, source="de") == read_table(two, target="en") == [("Ein Hund.", "A dog.")]
    assert read_table(rows, source="3", target="1", swap=True) == [("A dog.", "Un chien.")]
    with pytest.raises(InputError, match=r"'es'. Choose among 1 English, 2 de-DE, 3 fr"):
        read_table(rows, target="es")
    with pytest.raises(InputError, match="no one obvious pair"):
        read_table(rows, source="1", target="en")


def test_two_regions_of_a_language_need_a_choice(read_table):
    rows = [("en", "pt-PT", "pt-BR"), ("The bus.", "O autocarro.", "O ônibus.")]
    assert read_table(rows, target="pt_br") == [("The bus.", "O ônibus.")]
    with pytest.raises(InputError, match="2 columns for 'pt'"):
        read_table(rows, target="pt")


def test_blank_sides_are_handed_on_and_empty_rows_are_not(read_table):
    rows = [PAIRS[0], ("", ""), ("Alone.", ""), (), ("", "Seul."), *PAIRS[1:]]
    assert read_table(rows) == [PAIRS[0], ("Alone.", ""), ("", "Seul."), *PAIRS[1:]]


@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_line_breaks_in_a_cell_become_a_space(read, form):
    rows = [("One \r\n two.", "Un\n\ndeux."), *PAIRS]
    assert read(TABLES[form](rows), f"t.{form}") == [("One two.", "Un deux."), *PAIRS]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "rows",
    [
        [('"Hello"', '"Bonjour"')],
        [('"It opens', "here"), ('and closes"', "there")],
        [('"A ""B"" C"', "x"), ('He said "no".', "y")],
    ],
)
def test_a_quote_in_tsv_is_text(read, rows, encoding):
    assert read(tsv(rows).encode(encoding)) == rows


def test_a_spreadsheets_tab_separated_text_is_unquoted(read):
    text = delimited([*PAIRS, ("Two\nlines.", "Deux.")], "\t")
    assert read(text.encode("utf-16")) == [*PAIRS, ("Two lines.", "Deux.")]
    assert read('"Yes, sir."\tOui.\r\n'.encode("utf-16")) == [("Yes, sir.", "Oui.")]
    assert read(delimited(PAIRS, "\t", quoting=csv.QUOTE_ALL)) == PAIRS
    assert read(delimited([*PAIRS, ("a\tb", "c")], "\t"))[-1] == ("a\tb", "c")
    assert read(text, format="tsv")[1][0] == '"""Look,"" she said."'


def test_a_spreadsheets_quotes_may_start_late(read):
    rows = [(f"Line {n}.", f"Ligne {n}.") for n in range(1200)]
    assert read(delimited([*rows, ('A "b"\nc', "d")], "\t")) == [*rows, ('A "b" c', "d")]


def test_two_possible_separators_are_asked_about(read):
    with pytest.raises(InputError, match=r"divided by ';', ','. Give the --separator"):
        read("1,5;2\n3,5;4\n")


def test_separators(read):
    assert read("sep=;\n" + delimited([("a, b", "c, d")], ";")) == [("a, b", "c, d")]
    assert read("Yes, sir.;Oui.\nNo, sir.;Non.\n", "t.csv")[1] == ("No, sir.", "Non.")
    assert read("Yes; sir.,Oui.\nNo; sir.,Non.\n", "t.csv")[1] == ("No; sir.", "Non.")
    assert read('en, fr\n"Yes, sir.", "Oui, chef."\n', "t.csv") == [("Yes, sir.", "Oui, chef.")]
    assert read("a b ||| c, d\n") == read("a b=>c, d\n", separator="=>") == [("a b", "c, d")]


def test_one_side_alone_is_not_cut_at_its_commas(read):
    with pytest.raises(InputError, match=r"one column.*two aligned files"):
        read("Well, it rains.\nYes, it does.\nSo, we stay.\n", "train.en")


def test_malformed_rows_are_counted_and_cost_no_others(read, caplog):
    lines = delimited([("en", "fr"), *PAIRS]).splitlines(keepends=True)
    lines[2:2] = ['"Never closed,Jamais\n', "Fine,Bien\n", "Too,many,cells\n", "Too few\n"]
    assert read("".join(lines), "t.csv") == [PAIRS[0], ("Fine", "Bien"), *PAIRS[1:]]
    assert "1 pair with a misplaced or unclosed quote (line 3)" in caplog.text
    assert "1 pair with more columns than the other rows (line 5)" in caplog.text
    assert "1 pair with too few columns (line 6)" in caplog.text


def test_an_unclosed_quote_far_from_any_other(read, caplog):
    rows = [(f"Line {n}.", f"Ligne {n}.") for n in range(300)]
    assert read('A.,B.\n"C.,D.\n' + delimited(rows), "t.csv") == [("A.", "B."), *rows]
    assert "unclosed quote (line 2)" in caplog.text


def test_cells_that_are_not_text(read):
    shown = {
        "12": (12.0, "General"),
        "0.3": (0.1 + 0.2, "General"),
        "7%": (0.07, "0%"),
        "007": (7, "000"),
        "2024-02-29": (datetime.date(2024, 2, 29), "yyyy-mm-dd"),
        "TRUE": (True, "General"),
        "a b": ("a_x000D_\nb", "General"),
        "": ("#N/A", "General"),
    }
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row, (value, form) in enumerate(shown.values(), 1):
        book.active.cell(row, 1, f"Row {row}.")
        book.active.cell(row, 2, value).number_format = form
    book.save(content)
    assert [target for _, target in read(content.getvalue())] == list(shown)


def test_sheets(read):
    notes = [("Read me",), ("Owner", "Sales")]
    content = workbook(Notes=notes, Empty=[], Train=[("en", "fr"), *PAIRS], Test=SWAPPED)
    with pytest.raises(InputError, match='--sheet among "Notes", "Train", "Test"'):
        read(content)
    assert read(workbook(Notes=notes[:1], Empty=[], Train=PAIRS)) == PAIRS
    assert read(content, sheet="test") == read(content, sheet="4") == SWAPPED
    with pytest.raises(
        InputError, match=r"""no sheet 'Dev'. Choose a --sheet among "Notes", "Empty"""
    ):
        read(content, sheet="Dev")


def edited_sheet(old, new, part="xl/worksheets/sheet1.xml"):
    with zipfile.ZipFile(io.BytesIO(workbook(Sheet=PAIRS))) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert old in files[part]
    files[part] = files[part].replace(old, new)
    return zipped(files)


def test_a_wrongly_declared_size_loses_no_rows(read):
    assert read(edited_sheet(b'ref="A1:B6"', b'ref="A1:A1"')) == PAIRS


def test_strict_open_xml_is_named(read):
    usual = b"schemas.openxmlformats.org/officeDocument/2006"
    with pytest.raises(InputError, match="Strict Open XML"):
        read(edited_sheet(usual, b"purl.oclc.org/ooxml/officeDocument", "_rels/.rels"))


def test_a_workbook_with_entities_is_refused(read):
    with pytest.raises(InputError, match="EntitiesForbidden"):
        read(edited_sheet(b"<worksheet", b'<!DOCTYPE w [<!ENTITY a "b">]><worksheet'))
