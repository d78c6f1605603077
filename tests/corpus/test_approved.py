import zipfile

import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Font

from focusjax import InputError
from focusjax.corpus.approved import read_approved
from focusjax.corpus.spreadsheets import read_filled, sheet_bytes
from tests.corpus.test_formats import workbook


def test_a_sheet_of_ones_own(tmp_path):
    (path := tmp_path / "replies.csv").write_text("Text;Triggers\nYes, do.;\n;\nCall us.;a b|c\n")
    assert read_approved(path) == [(2, "Yes, do.", None, ()), (4, "Call us.", None, ("a b", "c"))]
    path.write_text("text\nYes, of course.\n'No' will do.\n")
    assert [row.text for row in read_approved(path)] == ["Yes, of course.", "'No' will do."]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text\n", "has no reply"),
        ("reply\nYes.\n", "no column text"),
        ("text,triggers\n,help\n", "line 2"),
        (f"text\n{'a' * 1001}\n", "1,000 characters"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_sheet_is_refused(tmp_path, content, cause):
    (path := tmp_path / "replies.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_approved(path)


@pytest.fixture
def approved(save):
    def approved(content):
        path = save({"replies.csv" if isinstance(content, str) else "replies.xlsx": content})
        return {row.text: row.triggers for row in read_approved(path)}

    return approved


@pytest.mark.parametrize(
    "heading", ["Trigger", "trigger_words", "Key words", "Triggers (any)", "触发词", "count"]
)
def test_triggers_are_found_under_other_headings(approved, heading):
    assert approved(f"text,{heading}\nWait.,faint; dizzy\nGo.,\n") == {
        "Wait.": ("faint", "dizzy"),
        "Go.": (),
    }


def test_every_column_of_triggers_is_read_and_any_other_is_named(approved, capsys):
    header = "text,Trigger 1,Trigger 2,count,Notes,Approved by\n"
    assert approved(header + "Wait.,faint,dizzy,12,Of May,Ann\n") == {"Wait.": ("faint", "dizzy")}
    assert "ignored 2 columns: Notes, Approved by" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "triggers"),
    [
        ("25,000 euros, a,b", ("25,000 euros", "a", "b")),
        ("1,250,000；3，000元、2,5 mg", ("1,250,000", "3，000元", "2,5 mg")),
        ("112,911, 15,17", ("112", "911", "15", "17")),
        ("faint / dizzy/giddy\n24/7", ("faint", "dizzy", "giddy", "24/7")),
        ("n/a", ()),
    ],
)
def test_triggers_are_split_between_phrases_and_not_within_a_number(approved, cell, triggers):
    assert approved(f'text,triggers\nWait.,"{cell}"\n') == {"Wait.": triggers}


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Approved?", ["Yes", "no", ""]),
        ("status", ["approved", "Rejected", "pending"]),
        ("Do not use", ["", "x", "TRUE"]),
    ],
)
def test_a_column_of_verdicts_is_obeyed(approved, capsys, heading, cells):
    rows = "".join(f"Row {number}.,{cell}\n" for number, cell in enumerate(cells))
    assert list(approved(f"text,{heading}\n{rows}")) == ["Row 0."]
    assert f"left out 2 rows not approved in the column {heading}" in capsys.readouterr().err


def test_a_draft_may_keep_its_name_and_gain_a_total_or_a_fence(approved):
    rows = [["", "text", "count"], [0, "Wait.", 4], [1, "Go.", 2], [None, "Total", 6]]
    assert list(approved(workbook(draft=rows[:3]))) == ["Wait.", "Go."]
    assert list(approved(workbook(draft=[row[1:] for row in rows]))) == ["Wait.", "Go."]
    assert list(approved("```csv\ntext\nWait.\n```\n")) == ["Wait."]


STRUCK = Font(strike=True)


def edited(change=lambda sheet: None, **others):
    rows = [["text", "triggers"], ["One."], ["Two."], ["Three.", "faint"]]
    return workbook(lambda book: change(book["Replies"]), Replies=rows, **others)


def hide(number):
    return lambda sheet: setattr(sheet.row_dimensions[number], "hidden", True)


def strike(name):
    return lambda sheet: setattr(sheet[name], "font", STRUCK)


def with_runs(*runs):
    blocks = [TextBlock(InlineFont(strike=is_struck), text) for text, is_struck in runs]
    return lambda sheet: setattr(sheet["A3"], "value", CellRichText(*blocks))


def filter_a_row(sheet):
    sheet.auto_filter.ref = "A1:B4"
    sheet.auto_filter.add_filter_column(0, ["One.", "Three."])
    hide(3)(sheet)


def strike_by_rule(sheet):
    sheet.conditional_formatting.add("A2:A4", FormulaRule(["B2=1"], font=STRUCK))


@pytest.mark.parametrize("change", [hide(3), strike("A3"), with_runs(("Tw", True), ("o.", True))])
def test_hidden_and_struck_out_rows_and_rejected_sheets_are_left_out(approved, capsys, change):
    found = approved(edited(change, Rejected=[["text"], ["Four."]]))
    assert found == {"One.": (), "Three.": ("faint",)}
    notices = capsys.readouterr().err
    assert "left out 1 row" in notices and "left out 1 sheet: Rejected" in notices


NOT_PLAIN = {
    "comma": ("text,focus,triggers\nRest, then walk.\n", "line 2: text seems to be cut"),
    "spaced": ("text, triggers\nRest, then walk.\n", "line 2: text seems to be cut"),
    "abbreviation": ("text,triggers\nCome at 5 p.m., not later\n", "text seems to be cut"),
    "number": ("text,triggers,notes\nWait.,25,000 euros\n", "triggers seems to be cut"),
    "trigger in notes": ("text,triggers,notes\nWait.,faint, dizzy\n", "triggers seems to be cut"),
    "stray quotes": ('text,triggers\n"So,\nIt is 9",size\n', "a quote closes only on line 3"),
    "error": ("text\n#NAME?\n", "line 2: .*a formula's error"),
    "count": ("text,focus,count\nWait.,,12 faint\n", "line 2: count is '12 faint'"),
    "verdict as count": ("text,focus,count\nWait.,,delete\n", "line 2: count is 'delete'"),
    "misspelt": ("text,tiggers\nWait.,faint\n", "the column tiggers may hold triggers"),
    "condition": ("text,When they say\nWait.,faint\n", "may hold triggers"),
    "verdict": ("text,status\nWait.,maybe\n", "line 2: status is 'maybe'"),
    "yes or no": ("text,Legal\nWait.,yes\nGo.,no\n", "the column Legal may say which"),
    "ones": ("text,Legal\nWait.,1\nGo.,0\nSit.,1\n", "the column Legal may say which"),
    "note": ("text,notes\nWait.,Do not use until May\n", "the column notes may say which"),
    "unsigned": ("text,Approved by\nWait.,Ann\nGo.,\n", "the column Approved by may say which"),
    "none approved": ("text,approved\nWait.,\n", "has no reply that is approved"),
    "no heading": (workbook(a=[["text"], ["Wait.", "faint"]]), "has words but no heading"),
    "filter": (edited(filter_a_row), "line 3: a filter"),
    "hidden trigger": (edited(hide(4)), "line 4: this row is hidden, but has triggers"),
    "struck trigger": (edited(strike("B4")), "line 4: words in cell B4 are struck out"),
    "struck part": (edited(with_runs(("Not ", True), ("two.", False))), "cell A3 are struck"),
    "rule": (edited(strike_by_rule), "a conditional format may strike out A2:A4"),
    "two sheets": (edited(May=[["text"], ["Four."]]), "which of the sheets Replies, May"),
    "only rejects": (workbook(Rejects=[["text"], ["Four."]]), "which of the sheets Rejects"),
}


@pytest.mark.parametrize(("content", "cause"), NOT_PLAIN.values(), ids=NOT_PLAIN)
def test_what_is_not_plainly_approved_is_refused(approved, content, cause):
    with pytest.raises(InputError, match=cause):
        approved(content)


def test_a_workbook_whose_formats_cannot_be_seen_is_refused(approved, monkeypatch):
    monkeypatch.setattr(zipfile, "is_zipfile", lambda path: False)  # as of an .xls file
    with pytest.raises(InputError, match=r"is an \.xls workbook"):
        approved(edited())


def test_a_sheet_of_labels_keeps_its_hidden_rows_and_its_histories_of_several_lines(save):
    content = sheet_bytes([["example", "history", "focus"], ["c#1", "a: x,y,z\nb: x,y,z", "A"]])
    book = workbook(lambda book: hide(2)(book["a"]), a=[["example", "focus"], ["c#1", "A"]])
    for files in ({"s.csv": content}, {"s.xlsx": book}):
        rows = read_filled(save(files), ["example", "focus"])
        assert rows == [(2, {"example": "c#1", "focus": "A"})]
