"""A workbook's text is what its cell shows, or the cell is named."""

import zipfile
from datetime import date, datetime, time, timedelta

import pytest
from openpyxl.styles import Font

from focusjax import InputError
from focusjax.corpus.readers.number_formats import as_shown
from tests.corpus.test_formats import HEADER, workbook


def with_cell(value, number_format="General"):
    """The value is the text in D3, of a table that begins at B2."""

    def change(book):
        book["a"]["D3"].number_format = number_format

    return {"c.xlsx": workbook(change, a=[[], [None, *HEADER], [None, "c", "a", value]])}


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (123456789012345, "General", "123456789012345"),
        (0.00001, "@", "0.00001"),
        (0.07, "0%", "7%"),
        (0.125, "0.0%", "12.5%"),
        (2.5, "0", "3"),
        (7, "000", "007"),
        (1.5, "0.0#", "1.5"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (-12.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($12.50)"),
        (12.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$12.50"),
        (12.5, "#,##0.00\\ [$€-407]", "12.50 €"),
        (3, '0" mg"', "3 mg"),
        (time(9, 5), "h:mm", "9:05"),
        (time(21, 5), "[$-409]h:mm\\ AM/PM;@", "9:05 PM"),
        (date(2024, 3, 4), "d-mmm", "4-Mar"),
        (date(2024, 3, 4), 'm"月"d"日"', "3月4日"),
        (datetime(2024, 3, 4, 9, 5, 6), "dd/mm/yyyy hh:mm:ss", "04/03/2024 09:05:06"),
        (timedelta(hours=25), "[h]:mm:ss", "25:00:00"),
        (0.5, "# ?/?", None),
        (12000, "0.00E+00", None),
        (12000, "#,##0,", None),
        (5550100, "[<=9999999]###-####;(###) ###-####", None),
        (date(2024, 3, 4), "[$-407]d. mmmm", None),
        (date(2024, 3, 4), "General", None),
    ],
)
def test_a_format_is_applied_where_that_is_certain(value, number_format, shown):
    assert as_shown(value, number_format) == shown


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [(12, "General", "12"), (0.4, "0%", "40%"), (9.9, "$0.00", "$9.90"), (time(8), "h:mm", "8:00")],
)
def test_a_text_is_read_as_it_is_shown(read, value, number_format, text):
    assert read(with_cell(value, number_format)) == {"c": [("a", text)]}


@pytest.mark.parametrize(
    ("value", "number_format", "fault"),
    [
        (5500123412341234, "0", "a number of over 15 digits"),
        ("#VALUE!", "General", "the error #VALUE!"),
        ('=B3&"!"', "General", "a formula without its result"),
        (date(2024, 3, 4), "mm-dd-yy", "2024-03-04 in the format"),
    ],
)
def test_a_cell_that_cannot_be_read_is_named(read, value, number_format, fault):
    with pytest.raises(InputError, match=f"sheet a, row 3: cell D3 holds {fault}"):
        read(with_cell(value, number_format))


def test_a_struck_out_text_is_not_learnt(read):
    def struck(name):
        def change(book):
            book["a"][name].font = Font(strike=True)

        return {"c.xlsx": workbook(change, a=[[*HEADER, "note"], ["c", "a", "Hi", "To do"]])}

    assert read(struck("D2")) == {"c": [("a", "Hi")]}
    with pytest.raises(InputError, match="cell C2 holds words that are struck out"):
        read(struck("C2"))


def test_a_number_is_refused_as_a_text_where_formats_cannot_be_seen(read, monkeypatch):
    files = with_cell(12)
    monkeypatch.setattr(zipfile, "is_zipfile", lambda path: False)  # as of an .xls file
    with pytest.raises(InputError, match=r"cell D3 holds 12 in a format that \.xls hides"):
        read(files)


def test_other_columns_keep_their_values_and_what_is_left_out_is_named(read, capsys):
    def change(book):
        book["a"]["A3"].number_format = "0.00"
        book["a"]["A4"].number_format = "000"
        book["a"].row_dimensions[2].hidden = True

    header = [*HEADER, "focus", "note"]
    rows = [[2.1, "a", "Hi", "#N/A", "#REF!"], [2.1, "a", "So", None, "=1+1"], [7, "a", "Bye"]]
    book = workbook(change, a=[header, *rows, [7, "b", "Yes", None, None, "do"]], b=[["x"], ["y"]])
    assert list(read({"c.xlsx": book})) == ["2.1", "2.10", "7"]
    notices = capsys.readouterr().err
    assert "left out 1 sheet: b (2 rows, no header)" in notices
    assert "left out 1 cell under no heading (row 5)" in notices
