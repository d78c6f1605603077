"""A file as people really save it gives what a clean one gives, or a message that says why not."""

import gzip
import json

import pytest

from focusjax import InputError
from focusjax.corpus.examples import examples_of, find_lead, read_prompts
from focusjax.corpus.readers.lines import MAX_LINE
from focusjax.corpus.splits import Records, load_corpus
from focusjax.runs.presets import load_config
from focusjax.tokens.pieces import PieceCodec

ROWS = [
    ("a", "patient", "胃疼, 三天了; 很难受", ""),
    ("a", "doctor", '做过"胃镜"吗？', "Test"),
    ("b", "patient", "I cough.", ""),
    ("b", "doctor", "Since when?", "History"),
    ("b", "doctor", "Had an X-ray?", "Test"),
]
RECORDS = [
    {
        "id": name,
        "turns": [
            {"speaker": speaker, "text": text, "focus": focus or None}
            for conversation, speaker, text, focus in ROWS
            if conversation == name
        ],
    }
    for name in "ab"
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
HEADER = ("conversation", "speaker", "text", "focus")


def table(rows=ROWS, header=HEADER, delimiter=",", quoted=True):
    def cell(value):
        return '"' + str(value).replace('"', '""') + '"' if quoted else str(value)

    return "".join(delimiter.join(map(cell, row)) + "\n" for row in [header, *rows])


@pytest.fixture
def read(tmp_path):
    def read(name, content, **settings):
        config = load_config("frg_tiny", {"data": settings}).data
        raw = content.encode(config.encoding) if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(raw) if name.endswith(".gz") else raw)
        return list(load_corpus(tmp_path / name, 0, config).whole)

    return read


SAME = {
    "array": ("c.json", json.dumps(RECORDS), {}),
    "indented array": ("c.json.gz", "\ufeff\n" + json.dumps(RECORDS, indent=2), {}),
    "lines named json": ("c.json", LINES.replace("\n", "\r"), {}),
    "chat": (
        "c.jsonl",
        LINES.replace('"turns"', '"messages"')
        .replace('"speaker"', '"role"')
        .replace('"text"', '"content"'),
        {},
    ),
    "csv": ("c.csv", table(), {}),
    "excel": ("C.CSV", "\ufeff" + table(delimiter=";").replace("\n", "\r\n"), {}),
    "title": ("c.csv.gz", "Visits, spring\n,,,\n" + table() + "\n,,,\n", {}),
    "joined files": ("c.csv", table(ROWS[:2]) + "\ufeff" + table(ROWS[2:]), {}),
    "interleaved": ("c.csv", table([ROWS[n] for n in (0, 2, 3, 1, 4)]), {}),
    "quoted tsv": ("c.tsv", table(delimiter="\t"), {}),
    "plain tsv": ("c.tsv", table(delimiter="\t", quoted=False).replace("\t\n", "\n"), {}),
    "spaces": (
        "c.csv",
        table([[f" {c} " for c in r] for r in ROWS], [f" {h.upper()}" for h in HEADER]),
        {},
    ),
    "n/a": ("c.csv", table([(*row[:3], row[3] or "N/A") for row in ROWS]), {}),
    "line break": ("c.csv", table().replace("Since when", "Since\nwhen"), {}),
    "gb18030": ("c.csv", table(), {"encoding": "gb18030"}),
    "utf-16": ("c.tsv", table(delimiter="\t"), {"encoding": "utf-16"}),
    "own names": (
        "c.csv",
        table(header=("visit", "who", "发言", "focus")),
        {"columns": {"conversation": "Visit", "speaker": "who", "text": "发言"}},
    ),
    "turn column": (
        "c.csv",
        table([(*ROWS[n], 8 + n) for n in (1, 0, 4, 2, 3)], (*HEADER, "turn")),
        {},
    ),
}


@pytest.mark.parametrize(("name", "content", "settings"), SAME.values(), ids=SAME)
def test_it_equals_the_clean_file(read, name, content, settings):
    assert read(name, content, **settings) == read("clean.jsonl", LINES)


def test_an_array_may_hold_the_nan_that_python_writes_for_a_missing_label(read):
    turn = {"speaker": "a", "text": "NaN, sadly", "focus": float("nan")}
    ((found,),) = (record.turns for record in read("c.json", json.dumps([{"turns": [turn]}])))
    assert (found.text, found.focus) == ("NaN, sadly", None)


def test_an_array_longer_than_the_limit_on_a_record_is_read_whole(read):
    posts = [{"post": f"{n} " + "x" * 99_999, "responses": ["y"]} for n in range(100)]
    assert [record.post for record in read("c.json", json.dumps(posts))] == [
        p["post"] for p in posts
    ]


def test_a_chat_message_may_have_parts_or_no_content(read):
    parts = [{"type": "text", "text": "See"}, {"type": "image"}, {"type": "text", "text": "this."}]
    messages = [{"role": "user", "content": parts}, {"role": "assistant", "content": None}]
    (record,) = read("c.jsonl", json.dumps({"messages": messages}))
    assert [turn.text for turn in record.turns] == ["See this.", ""]


def test_letter_case_makes_no_new_speaker_or_focus(read):
    def learned(rows):
        records, config = read("c.csv", table(rows)), load_config("frg_tiny")
        config = config.with_data(lead=find_lead(Records(records), "DOCTOR"), tokenizer="words")
        examples = list(examples_of(records, config.data.lead))
        codec = PieceCodec.learn(examples, config)
        pairs = codec.pairs(examples)
        return codec.vocabulary, pairs.source.tokens.tolist(), pairs.focus.tolist()

    messy = [
        *ROWS[:2],
        ("b", "Patient", *ROWS[2][2:]),
        ROWS[3],
        ("b", "Ｄoctor", ROWS[4][2], "test"),
    ]
    assert learned(messy) == learned(ROWS)
    assert learned(messy)[2] == [1, 0, 1]


def test_annotators_vote_and_a_turn_can_be_history_only(read, capsys):
    votes = {1: [""], 2: ["Test", "Drug", "test", ""], 3: ["Test", "Drug"], 4: ["Drug"]}
    rows = [
        ("a", "x", f"t{n}", v, n, "yes" * (n == 4)) for n, labels in votes.items() for v in labels
    ]
    records = read("c.csv", table(rows, (*HEADER, "turn", "history_only")))
    assert [turn.focus for turn in records[0].turns] == [None, "Test", None, "Drug"]
    assert [example.replies for example in examples_of(records, "x")] == [("t2",), ("t3",)]
    assert "left 1 turn unlabelled" in capsys.readouterr().err


def test_pairs_are_grouped_by_post_in_a_corpus_but_not_as_prompts(read, tmp_path):
    pairs = [('"Hi', "Hello"), ("Bye", 'Go "home"'), ('"Hi', "Hey")]
    posts = [
        {"post": '"Hi', "responses": ["Hello", "Hey"]},
        {"post": "Bye", "responses": ['Go "home"']},
    ]
    expected = read("p.json", json.dumps(posts))
    assert read("p.csv", table(pairs, ("post", "response"))) == expected
    assert read("p.tsv", table(pairs, ("post", "response"), "\t", quoted=False)) == expected
    (tmp_path / "train.tgt.gz").write_bytes(gzip.compress(b'Hello\r\nGo "home"\r\nHey\r\n\r\n'))
    assert read("train.src", '"Hi\nBye\n"Hi') == expected
    config = load_config("frg_tiny").data
    assert list(load_corpus(tmp_path, 0, config).split("train")) == expected
    for name in ("p.csv", "train.src"):
        assert [record.id for record, _ in read_prompts(tmp_path / name, config)] == ["1", "2", "3"]
    with pytest.raises(InputError, match=r"train\.src ends before line 3 of .*train\.tgt"):
        read("train.src", "a\nb\n")


TURNS = (*HEADER, "turn")
REFUSED = {
    "column": (
        "c.csv",
        table(header=("conversation", "speaker", "said")),
        r"said; .*columns\.text=NAME",
    ),
    "twice": ("c.csv", table(header=(*HEADER, "Text")), "two columns are named text"),
    "bare comma": ("c.csv", "post,response\n\nwell, yes,no\n", "line 3: 3 cells under 2 columns"),
    "open quote": ("c.csv", 'post,response\na,b\n"c,d\ne,f\n', "line 3: .*close each quote"),
    "merged cells": ("c.csv", table([ROWS[0], ("", *ROWS[1][1:])]), "line 3: no conversation"),
    "turn": ("c.csv", table([(*ROWS[0], "first")], TURNS), "line 2: the turn 'first' is no number"),
    "same turn": (
        "c.csv",
        table([(*row, 1) for row in ROWS], TURNS),
        "line 3: line 2 is turn 1 too",
    ),
    "no rows": ("c.csv", table([]), "is empty"),
    "encoding": ("c.csv", table().encode("gb18030"), r"line 2: not UTF-8; .*data\.encoding="),
    "bad item": (
        "c.json",
        '[\n{"post": "a", "responses": []},\n{"x": 1}]',
        "line 3: a record needs",
    ),
    "cut array": ("c.json", json.dumps(RECORDS, indent=1)[:-30], r"line \d\d: Invalid JSON"),
    "two arrays": ("c.json", json.dumps(RECORDS) * 2, "more follows the array"),
    "one line twice": ("c.json", json.dumps(RECORDS * 2), "has the id a too"),
    "long line": ("c.jsonl.gz", " x" * MAX_LINE, "line 1: over 4,000,000 characters"),
    "long cell": ("c.csv.gz", "post,response\n" + "x" * 2 * MAX_LINE, "line 2: over 4,000,000"),
    "long item": ("c.json.gz", '[{"post": "' + "x" * 3 * MAX_LINE + '"}]', "over 4,000,000"),
    "deep line": ("c.jsonl", '{"x": ' + "[" * 300 + "]" * 300 + "}", "recursion limit"),
    "deep array": ("c.json", "[" * 100_000, "recursion"),
}


@pytest.mark.parametrize(("name", "content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_mistake_is_named(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_a_setting_that_cannot_apply_is_named(read):
    with pytest.raises(InputError, match="no column label among"):
        read("c.csv", table(), columns={"focus": "label"})
    with pytest.raises(InputError, match=r"data\.encoding=rot13: not a text encoding"):
        read("c.csv", b"", encoding="rot13")


@pytest.mark.parametrize(
    ("column", "count", "message"), [(1, 1001, "speakers"), (3, 101, "focuses")]
)
def test_too_many_speakers_or_focuses_are_refused(read, column, count, message):
    rows = [(*ROWS[1][:column], f"n{n}", *ROWS[1][column + 1 :]) for n in range(count)]
    examples = examples_of(read("c.csv", table([*ROWS[:2], *rows])), "doctor")
    with pytest.raises(InputError, match=f"{message}, and the limit is {count - 1:,}"):
        PieceCodec.learn(examples, load_config("frg_tiny"))
