"""One corpus in every format that is read, and the true cause for what is not."""

import gzip
import io
import json
import zipfile
from datetime import datetime, timedelta

import openpyxl
import pyarrow
import pytest
from pyarrow import ipc, parquet

from focusjax import InputError
from focusjax.core.config import Reading
from focusjax.corpus.examples import examples_of, read_prompts
from focusjax.corpus.readers.arrow import read_rows
from focusjax.corpus.splits import load_corpus
from focusjax.corpus.spreadsheets import read_filled, sheet_bytes

TALKS = {
    "ann": [("Guest", "Is it open at 10:30, today?"), ("Desk", "Yes: till 5 < 6 & later.")],
    "bo": [("Guest", "游泳池开吗？"), ("Guest", "Hello?"), ("Desk", "007"), ("Desk", "Come in.")],
    "cy": [("Guest", 'A 10" tablet.'), ("Desk", "It fits.")],
}
HEADER = ["conversation", "speaker", "text"]
ROWS = [[name, *turn] for name, turns in TALKS.items() for turn in turns]


def lines(items):
    return "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items)


def chats(turns="turns", speaker="speaker", text="text", name="id"):
    return [
        {name: key, turns: [{speaker: who, text: words} for who, words in talk]}
        for key, talk in TALKS.items()
    ]


def flat(rows=ROWS, header=HEADER):
    return [dict(zip(header, row, strict=True)) for row in rows]


def workbook(change=lambda book: None, **sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(file)
    return file.getvalue()


def columnar(items, features=None, stream=False):
    table, file = pyarrow.Table.from_pylist(items), io.BytesIO()
    if features:
        notes = {"huggingface": json.dumps({"info": {"features": features}})}
        table = table.replace_schema_metadata(notes)
    if stream:
        with ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
    else:
        parquet.write_table(table, file, compression="zstd")
    return file.getvalue()


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def merge_names(book):
    for cells in ("B4:B5", "B6:B9", "B10:B11", "C6:C7"):
        book["talks"].merge_cells(cells)


def hide_a_copy(book):
    book.copy_worksheet(book["a"]).sheet_state = "hidden"


NUMBERED = [[*row[:1], ["Desk", "Guest"].index(row[1]), row[2]] for row in ROWS]
BY_FIELD = [
    {"id": name, "turns": {"speaker": [t[0] for t in talk], "text": [t[1] for t in talk]}}
    for name, talk in TALKS.items()
]
SAME = {
    "sharegpt": {"c.json": json.dumps(chats("conversations", "from", "value"))},
    "lmsys": {"c.jsonl": lines(chats("conversation", "role", "content"))},
    "indented objects": {"c.json": "\n".join(json.dumps(record, indent=1) for record in chats())},
    "json named txt": {"c.txt": lines(chats())},
    "json rows": {"c.jsonl": lines(flat())},
    "tabs named txt": {"c.txt": "".join("\t".join(row) + "\r\n" for row in [HEADER, *ROWS])},
    "workbook": {"c.xlsx": workbook(notes=[["Read me"]], talks=[HEADER, *ROWS, [], [None]])},
    "workbook named csv": {"c.csv": workbook(talks=[HEADER, *ROWS])},
    "merged cells": {
        "c.xlsx": workbook(
            merge_names, talks=[[], [None, "May"], *([None, *r] for r in [HEADER, *ROWS])]
        )
    },
    "sheets": {"c.xlsx": workbook(hide_a_copy, a=[HEADER, *ROWS[:2]], b=[HEADER, *ROWS[2:]])},
    "parquet rows": {"c.parquet": columnar(flat())},
    "parquet chats": {"c.parquet": columnar(chats("messages", "role", "content"))},
    "a list for each field": {"c.parquet": columnar(BY_FIELD)},
    "classes": {
        "c.parquet": columnar(
            flat(NUMBERED), {"speaker": {"_type": "ClassLabel", "names": ["Desk", "Guest"]}}
        )
    },
    "shards": {
        "README.md": "A card",
        "data/train-00000-of-00002.parquet": columnar(flat(ROWS[:3])),
        "data/train-00001-of-00002.parquet": columnar(flat(ROWS[3:])),
    },
    "saved to disk": {
        "data-00000-of-00001.arrow": columnar(chats(), stream=True),
        "cache-12ab.arrow": columnar(chats(), stream=True),
        "state.json": "{}",
    },
    "markdown": {"c.md": "".join(f"|{'|'.join(r)}|\n" for r in [HEADER, ["---"] * 3, *ROWS])},
    "turns as text": {
        "c.parquet": columnar([c | {"turns": json.dumps(c["turns"])} for c in chats()])
    },
}


@pytest.mark.parametrize("files", SAME.values(), ids=SAME)
def test_every_format_gives_the_same_conversations(read, files):
    assert read(files) == TALKS


def test_columns_name_the_fields_of_json_and_the_usual_ones_still_serve(read):
    columns = {"conversation": "log", "speaker": "by.name", "text": "Said"}
    nested = [
        {"id": name, "log": [{"by": {"name": who}, "said": text} for who, text in talk]}
        for name, talk in TALKS.items()
    ]
    for records in (nested, chats(), [nested[0], *chats("messages", "role", "content")[1:]]):
        assert read({"c.jsonl": lines(records)}, columns=columns) == TALKS
    assert read({"c.jsonl": lines(chats(name="log"))}, columns={"conversation": "log"}) == TALKS


PAIRS = [("Open?", "Yes."), ("Say it. Hello", "Hi."), ("Open?", "Till five.")]
ALPACA = [
    {"instruction": "Open?", "input": "", "output": "Yes."},
    {"instruction": "Say it.", "input": "Hello", "output": "Hi."},
    {"instruction": "Open?", "output": "Till five."},
]


@pytest.mark.parametrize(
    ("files", "columns"),
    [
        ({"c.json": json.dumps(ALPACA)}, {}),
        ({"c.parquet": columnar(ALPACA)}, {}),
        ({"c.jsonl": lines(flat(PAIRS, "qa"))}, {"post": "q", "response": "a"}),
        ({"c.xlsx": workbook(a=[["Post", "Response"], *PAIRS])}, {}),
    ],
)
def test_pairs_are_grouped_in_every_format(save, files, columns):
    records = load_corpus(save(files), 0, Reading(columns=columns)).whole
    expected = [("Open?", ("Yes.", "Till five.")), ("Say it. Hello", ("Hi.",))]
    assert [(record.post, record.responses) for record in records] == expected


def test_alpacas_history_is_a_conversation(read):
    record = {
        "system": "Be kind.",
        "history": [["Hi", "Hello"]],
        "instruction": "Open?",
        "output": "No.",
    }
    (turns,) = read({"c.jsonl": lines([record])}).values()
    assert [text for _, text in turns] == ["Be kind.", "Hi", "Hello", "Open?", "No."]
    assert [who for who, _ in turns] == ["system", "user", "assistant", "user", "assistant"]


def test_only_speech_is_text_and_only_wanted_replies_are_learnt(save):
    picture = [{"type": "image", "text": None}, {"type": "text", "text": {"value": "Is it open?"}}]
    marked = ["Til", {"type": "bold", "text": "l"}, " nine.", {"type": "thinking", "text": "Hm"}]
    messages = [
        {"role": "user", "content": picture},
        {"role": "assistant", "tool_calls": [{"id": "a"}]},
        {"role": "assistant", "content": "Look yourself.", "weight": 0.0},
        {"role": "assistant", "content": "<think>\nHm</think> Or ask.", "train": False},
        {"role": "user", "content": float("nan")},
        {"role": "assistant", "content": marked, "weight": 1},
    ]
    records = load_corpus(save({"c.jsonl": lines([{"messages": messages}])}), 0, Reading()).whole
    (example,) = examples_of(records, "assistant")
    assert [turn.text for turn in example.history] == ["Is it open?", "Look yourself.", "Or ask."]
    assert (example.id, example.replies) == ("1#5", ("Till nine.",))


def test_records_and_turns_can_be_left_out(read):
    found = read({"c.jsonl": lines(chats())}, leave_out="id=ann|BO;speaker=guest")
    assert found == {"cy": [("Desk", "It fits.")]}


def test_a_merged_cell_leaves_out_all_of_its_rows(read):
    rows = [[*HEADER, "status"], [*ROWS[0], "spam"], *ROWS[1:]]
    book = workbook(lambda book: book["a"].merge_cells("D2:D3"), a=rows)
    assert list(read({"c.xlsx": book}, leave_out="status=spam")) == ["bo", "cy"]


def far_cell(book):
    book["a"]["XFD1048576"] = "x"


def timed(*times):
    return "conversation,speaker,text,turn\n" + "".join(f"1,a,Hi,{time}\n" for time in times)


TOP = "conversation,speaker,text\n"
REFUSED = {
    "pdf": ({"c.txt": b"%PDF-1.7"}, "is a PDF; focusjax reads JSON"),
    "word": ({"c.docx": zipped("word/document.xml", "")}, "is a Word document"),
    "zip": ({"c.zip": zipped("c.csv", TOP)}, "is a zip archive"),
    "web page": ({"c.xls": "<html><table>"}, "is HTML or XML"),
    "pointer": ({"c.parquet": "version https://git-lfs.github.com/spec/v1"}, "git lfs pull"),
    "prose": ({"c.txt": "It was a quiet day.\nNobody came.\n"}, "neither a header nor speakers"),
    "utf-16": ({"c.txt": TOP.encode("utf-16")}, "data.encoding=utf-16"),
    "cp1252": ({"c.csv": (TOP + "1,a,It’s").encode("cp1252")}, r"line 2: .*cp1252 \(Excel in West"),
    "cut workbook": ({"c.xlsx": workbook(a=[HEADER])[:900]}, "cut short"),
    "cut parquet": ({"c.parquet": columnar(flat())[:-9]}, "damaged or cut short"),
    "other header": ({"c.txt": "who\tsaid\na\tHi\n"}, "line 1: no column .* among who, said"),
    "sheet": ({"c.xlsx": workbook(a=[[], HEADER, [1, None, "Hi"]])}, "sheet a, row 3: no speaker"),
    "one id on two sheets": (
        {"c.xlsx": workbook(a=[HEADER, ROWS[0]], b=[HEADER, ROWS[1]])},
        "sheet b, row 2: .*sheet a, row 2 has the id ann too",
    ),
    "rounded": ({"c.csv": TOP + "1.23457E+17,a,Hi"}, "line 2: .* was rounded"),
    "formula's error": ({"c.csv": TOP + "#REF!,a,Hi"}, "line 2: no conversation"),
    "rounded cell": (
        {"c.xlsx": workbook(a=[HEADER, [10**17, "a", "Hi"]])},
        "row 2: .* was rounded",
    ),
    "unnamed": ({"c.csv": TOP[:-1] + ",,\n1,a,Yes, do"}, "line 2: 'do' is under a column without"),
    "comma": ({"c.csv": TOP[:-1] + ",note\n1,a,Yes, do\n"}, "line 2: text seems to be cut before"),
    "thousands": ({"c.csv": TOP[:-1] + ",focus\n1,a,Pay 2,500 now\n"}, "cut before '500 now'"),
    "sentence": ({"c.csv": TOP[:-1] + ",focus\n1,a,可以,但要小心。\n"}, "cut before '但要小心。'"),
    "stray quotes in pairs": (
        {"c.csv": 'post,response\nHi,"So\nSize?,It is 9"\n'},
        "line 2: a quote closes only on line 3",
    ),
    "cut row": (
        {"c.csv": TOP[:-1] + ",focus\n1,a,Hi,\n1,b,Yes,A\n1,a,I ha"},
        "line 4: .*cut short",
    ),
    "cut label": ({"c.csv": TOP[:-1] + ",focus\n1,a,Hi,Ask\n1,a,So,As"}, "line 3: .*cut short"),
    "lost text": ({"c.csv": TOP + "1,a,#NAME?\n"}, r"line 2: text is #NAME\?, a formula's error"),
    "lost digits": ({"c.csv": TOP + "1,a,5.50012E+15\n"}, "line 2: text is .* was rounded"),
    "half an emoji": (
        {"c.json": '[{"post": "\\ud83d\\ude00 \\ud83e", "response": "Hm"}]'},
        r"line 1: a text holds half of a character .*; delete its \\ud83e",
    ),
    "two turns in one": (
        {"c.jsonl": '{"turns": [{"speaker": "a", "text": "Hi", "speaker": "b", "text": "Yes"}]}'},
        "line 1: an object has speaker twice",
    ),
    "stray quotes": ({"c.csv": TOP + '1,a,"So\n1,b,Ok\n2,a,It is 9"\n'}, "line 2: .* on line 4"),
    "day or month": ({"c.csv": timed("1/2/2024", "2/1/2024")}, "begin with the day or the month"),
    "zone names": (
        {"c.csv": timed("2024-11-03 01:50 EDT", "2024-11-03 01:10 EST")},
        "depends on the zone EST",
    ),
    "fields": ({"c.json": '{"data": []}'}, "this has data; .*data.columns.conversation=NAME"),
    "turn's fields": (
        {"c.jsonl": lines(chats(text="said"))},
        "turn 0 has no text among speaker, said",
    ),
    "far cell": ({"c.xlsx": workbook(far_cell, a=[HEADER])}, "unpacks to over 100 MB"),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_the_true_cause_is_named(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)


def repeated_in_a_workbook():
    sheet = '<c r="A1" t="s"><v>0</v></c>' * 4000
    parts = {
        "workbook": "",
        "sharedStrings": f"<si>{'x' * 300}</si>",
        "worksheets/sheet1": sheet,
    }
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(f"xl/{name}.xml", content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("c.jsonl.gz", lambda: gzip.compress(b"\n" * 10**6) * 2),
        ("c.xlsx", lambda: zipped("xl/workbook.xml", b" " * (10**6 + 1))),
        ("c.xlsx", repeated_in_a_workbook),
        ("c.parquet", lambda: columnar([{"post": "x" * 10**3, "response": "y"}] * 1100)),
    ],
)
def test_a_small_file_may_not_unpack_past_the_limit(read, monkeypatch, name, make):
    """The case "far cell" above meets the real limit."""
    monkeypatch.setattr("focusjax.corpus.readers.lines._MAX_UNPACKED_BYTES", 10**6)
    with pytest.raises(InputError, match="unpacks to over 1 MB"):
        read({name: make()})


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        (
            "c.tsv",
            'conversation\tspeaker\ttext\n1\ta\t"two\nlines\twith tab"\n',
            "two lines with tab",
        ),
        ("c.tsv", 'conversation\tspeaker\ttext\n1\ta\t"So\n2\tb\t9"\n', '"So'),
        ("c.csv", TOP + '1,a,"Well,\nyes, no, maybe"\n', "Well, yes, no, maybe"),
        ("c.csv", 'speaker,conversation,text\na,1,"Hi\nA, B, C"\n', "Hi A, B, C"),
        ("c.csv", TOP + "１,a,Hi\n", "Hi"),
        ("c.csv", TOP[:-1] + ",focus\n1,a,Ready?, Ask\n", "Ready?"),
        ("c.csv", TOP[:-1] + ",focus\n1, a, Hi, Greet\n", "Hi"),
        ("c.csv", TOP[:-1] + ",price\n1,a,Room 12,140\n", "Room 12"),
        ("c.csv", TOP + '1,a,"Hi\nx,y,z"\n2,a,"Yes, do"\n', "Hi x,y,z"),
        ("c.csv", TOP + "Text,SPEAKER,Conversation\nHi\rthere,a,1\n", "Hi there"),
    ],
)
def test_quotes_line_ends_and_a_second_header_are_read_as_meant(read, name, content, text):
    assert read({name: content})["1"] == [("a", text)]


def test_json_keeps_the_spelling_of_a_number(read):
    rows = [("2.1", "7.50"), ("2.10", "98765432109876543210")]
    content = "".join(f'{{"conversation": {c}, "speaker": "a", "text": {t}}}\n' for c, t in rows)
    assert read({"c.jsonl": content}) == {name: [("a", text)] for name, text in rows}


def test_a_messenger_export_is_read_as_it_was_typed(read, capsys):
    def message(name, second, **fields):
        escaped = {key: text.encode().decode("latin-1") for key, text in fields.items()}
        return {"sender_name": name.encode().decode("latin-1"), "timestamp_ms": second} | escaped

    messages = [
        message("Inès", 1_600_000_003_000, content="Ça va 👍"),
        message("Desk", 1_600_000_002_000) | {"sticker": {"uri": "stickers/7.png"}},
        message("Desk", 1_600_000_001_000, content="你好？"),
    ]
    found = read({"c.json": json.dumps({"messages": messages})}, leave_out="sender_name=Noël")
    assert list(found.values()) == [[("Desk", "你好？"), ("Inès", "Ça va 👍")]]
    assert "left out 1 message without text" in capsys.readouterr().err


def test_a_message_of_a_deleted_account_is_skipped_and_counted(read, capsys):
    messages = [{"from": None, "text": "Gone"}, {"from": "a", "text": "Hi"}, {"action": 3, "id": 2}]
    assert read({"c.json": json.dumps({"id": "c", "messages": messages})}) == {"c": [("a", "Hi")]}
    assert "left out 2 messages without a speaker" in capsys.readouterr().err
    with pytest.raises(InputError, match="no text left to read"):
        read({"c.json": json.dumps({"messages": messages[:1]})})


JSON_TEXT = {"_type": "Json"}


def test_values_that_a_dataset_holds_as_json_are_decoded(read):
    turns = [c | {"turns": list(map(json.dumps, c["turns"]))} for c in chats()]
    features = {"turns": {"_type": "List", "feature": JSON_TEXT}}
    assert read({"c.parquet": columnar(turns, features)}) == TALKS
    contents = pyarrow.array([json.dumps(row[2]) for row in ROWS]).cast(pyarrow.json_())
    table = pyarrow.Table.from_pylist(flat()).set_column(2, "text", contents)
    parquet.write_table(table, file := io.BytesIO())
    assert read({"c.parquet": file.getvalue()}) == TALKS


def test_nanoseconds_need_no_pandas(save):
    turn = pyarrow.struct([("role", "string"), ("at", pyarrow.timestamp("ns", "UTC"))])
    schema = pyarrow.schema([("turns", pyarrow.list_(turn)), ("took", pyarrow.duration("ns"))])
    rows = [{"turns": [{"role": "a", "at": 1_000_002_003}], "took": 5_006}]
    parquet.write_table(pyarrow.Table.from_pylist(rows, schema), file := io.BytesIO())
    ((_, fields),) = read_rows(save({"c.parquet": file.getvalue()}))
    time, took = fields["turns"][0]["at"], fields["took"]
    assert (type(time), time.microsecond, repr(took)) == (datetime, 2, repr(timedelta(0, 0, 5)))


def test_each_input_gets_one_answer_or_an_error(save):
    def posts(name, content):
        return [record.post for record, _ in read_prompts(save({name: content}), Reading())]

    assert posts("a.src", "One.\rTwo.\nThree.\n") == ["One. Two.", "Three."]
    assert (
        posts("a.src", "One.\rTwo.\r") == posts("a.csv", "post\nOne.\nTwo.\n\n") == ["One.", "Two."]
    )
    for blank in ('""\nTwo.', "\nTwo.", '""'):
        with pytest.raises(InputError, match="line 3: there is no text"):
            posts("a.csv", f"post\nOne.\n{blank}\n")


def test_a_sheets_text_begins_no_formula_whatever_separates_the_cells(save):
    texts = ["=1+1", "So;=3+3", 'a; "@b', "x\n-y\t+z", "'tis;'=", "5-3"]
    content = sheet_bytes([["text"], *zip(texts)])
    for separator in ";\t\n":
        cells = content.decode("utf-8-sig").replace("\r\n", separator).split(separator)
        assert not any(cell.lstrip(' "').startswith(tuple("=+-@")) for cell in cells)
    for files in (
        {"s.csv": content},
        {"s.xlsx": workbook(a=[["Text"], ["'=1+1"], *zip(texts[1:4])])},
    ):
        found = [cells["text"] for _, cells in read_filled(save(files), ["text"])]
        assert found == texts[: len(found)] and len(found) > 3
