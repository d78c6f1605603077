import csv
import gzip
import itertools
import json

import numpy as np
import pytest

from focusjax import InputError
from focusjax.core.config import DataConfig
from focusjax.corpus.examples import find_lead, split_examples
from focusjax.corpus.splits import load_corpus
from focusjax.focuses.labels import limit_labels
from tests.helpers import write_jsonl


def conversation(name, *turns):
    fields = ("speaker", "text", "focus")
    return {"id": name, "turns": [dict(zip(fields, turn, strict=False)) for turn in turns]}


CONFIG = DataConfig()
VISIT = conversation(
    "v",
    ("doctor", "你好"),
    ("patient", "头疼"),
    ("patient", " "),
    ("doctor", "多久了？", "Attribute"),
)
GOOD = json.dumps(VISIT, ensure_ascii=False).encode()


def splits_of(path, seed=0):
    return {name: list(part) for name, part in load_corpus(path, seed, CONFIG).splits.items()}


def corpus_of(folder, *records):
    write_jsonl(folder / "train.jsonl", records)
    return load_corpus(folder, 0, CONFIG)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"turns": [', "Invalid JSON"),
        (b"[1, 2]", "turn 0 needs a speaker"),
        (b'{"text": "hello"}', 'a record needs "turns"'),
        (b'{"turns": [{"speaker": "a"}]}', "turn 0 has no text"),
        (b'{"post": "hello"}', 'needs a list of "responses"'),
        (b'{"post": "hello", "responses": {}}', "responses.0: Input should be"),
        (b'{"post": "\\ud800", "responses": []}', "half of a character"),
        ('{"post": "你好"}'.encode("gb18030"), "not UTF-8"),
        (GOOD, "line 1 has the id v too"),
    ],
)
def test_a_bad_record_is_named_by_file_and_line(tmp_path, line, cause):
    path = tmp_path / "talks.jsonl"
    path.write_bytes(GOOD + b"\n\n" + line + b"\n")
    with pytest.raises(InputError, match=f"talks.jsonl, line 3: .*{cause}"):
        load_corpus(path, 0, CONFIG)


@pytest.mark.parametrize("content", [None, b"", gzip.compress(GOOD, mtime=0)[:30], GOOD])
def test_a_missing_empty_or_broken_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "talks.jsonl.gz").write_bytes(content)
    with pytest.raises(InputError, match=r"talks\.jsonl\.gz"):
        load_corpus(tmp_path / "talks.jsonl.gz", 0, CONFIG)


def test_data_is_known_by_its_content(tmp_path):
    clean = corpus_of(tmp_path, VISIT)
    (tmp_path / "train.jsonl").unlink()
    (tmp_path / "train.jsonl.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + GOOD + b"\r\n\r\n"))
    assert splits_of(tmp_path) == {"train": list(clean.split("train"))}
    assert load_corpus(tmp_path, 0, CONFIG).fingerprint() == clean.fingerprint()
    (tmp_path / "train.jsonl.gz").unlink()
    other = conversation("v", ("doctor", "你好"))
    assert corpus_of(tmp_path, other).fingerprint() != clean.fingerprint()


@pytest.mark.parametrize(("count", "sizes"), [(3, [1, 1, 1]), (100, [80, 10, 10])])
def test_one_file_is_split_by_seed_with_no_part_empty(tmp_path, count, sizes):
    path = write_jsonl(tmp_path / "all.jsonl", [VISIT | {"id": n} for n in range(count)])
    splits = splits_of(path)
    assert [len(records) for records in splits.values()] == sizes
    assert sorted(record.id for part in splits.values() for record in part) == list(range(count))
    assert splits == splits_of(path) != splits_of(path, 1)


def talks(numbers, name=str):
    return [conversation(name(n), ("a", "Hello."), ("b", f"Number {n}.")) for n in numbers]


def split_by_reply(records, **settings):
    splits = load_corpus(records, 0, DataConfig(**settings)).splits
    return {record.turns[1].text: name for name, part in splits.items() for record in part}


@pytest.mark.parametrize("name", [str, "talk-{}".format, lambda _: None])
def test_a_conversation_keeps_its_split_wherever_the_file_grows(name):
    before, after = (
        split_by_reply(talks(numbers, name)) for numbers in (range(5, 995), range(999, -1, -1))
    )
    assert before.items() <= after.items()
    assert all(70 < list(after.values()).count(split) < 130 for split in ("valid", "test"))


def test_a_small_file_fills_every_split_and_growth_moves_nothing_out_of_train():
    grown = [split_by_reply(talks(range(count))) for count in range(4, 40)]
    for before, after in itertools.pairwise(grown):
        assert set(before.values()) == {"train", "valid", "test"}
        assert all(after[text] == "train" for text in before if before[text] == "train")


def test_a_named_conversation_may_go_on_and_its_copies_go_with_it():
    named = talks(range(100), "talk-{}".format)
    longer = [
        record | {"turns": [*record["turns"], {"speaker": "a", "text": "Bye."}]} for record in named
    ]
    assert (
        split_by_reply(longer)
        == split_by_reply(named)
        == split_by_reply(named + talks(range(100), "copy{}".format))
    )


def test_the_shuffled_split_is_that_of_the_first_release():
    split_ids = split_by_reply(talks(range(20)), split="shuffled")
    order = np.random.default_rng(0).permutation(["train"] * 16 + ["valid"] * 2 + ["test"] * 2)
    assert [split_ids[f"Number {n}."] for n in range(20)] == list(order)


@pytest.mark.parametrize("in_memory", [False, True])
def test_rows_are_left_out_by_their_values(tmp_path, capsys, in_memory):
    table = "conversation,speaker,text,Status\n1,a,Hi,\n1,bot,Wait,\n1,b,Oops,DELETED\n1,b,Yes,ok\n"
    (path := tmp_path / "all.csv").write_text(table)

    def read(rule):
        data = csv.DictReader(table.splitlines()) if in_memory else path
        (record,) = load_corpus(data, 0, DataConfig(leave_out=rule)).whole
        return [turn.text for turn in record.turns]

    assert read("status=deleted|spam; speaker=bot") == ["Hi", "Yes"]
    assert "left out 2 rows" in capsys.readouterr().err
    assert read("status=") == ["Oops", "Yes"]
    with pytest.raises(InputError, match="no column state"):
        read("state=deleted")


def test_a_repeated_post_stays_in_one_split(tmp_path):
    pairs = [{"post": f"post {n % 10}", "responses": [f"reply {n}"]} for n in range(100)]
    splits = load_corpus(write_jsonl(tmp_path / "pairs.jsonl", pairs), 0, CONFIG).splits
    assert sum(len({record.post for record in part}) for part in splits.values()) == 10


def test_a_lead_turn_with_a_history_is_an_example_and_blanks_are_reported(tmp_path, capsys):
    posts = [{"post": "hi", "responses": ["", "hello"]}, {"post": "", "responses": ["lost"]}]
    turn, post = split_examples(corpus_of(tmp_path, VISIT, *posts), "train", "doctor")
    assert (turn.id, turn.replies, turn.focus) == ("v#3", ("多久了？",), "Attribute")
    assert [earlier.text for earlier in turn.history] == ["你好", "头疼"]
    assert (post.id, post.replies) == ("2", ("hello",))
    assert "train: skipped 3 blank" in capsys.readouterr().err


def test_the_lead_is_the_labelled_speaker_or_must_be_named(tmp_path):
    records = corpus_of(tmp_path, VISIT).split("train")
    assert (find_lead(records, None), find_lead(records, "patient")) == ("doctor", "patient")
    with pytest.raises(InputError, match=r"data\.lead=nurse .* doctor, patient"):
        find_lead(records, "nurse")
    with pytest.raises(InputError, match=r"add data\.lead=NAME"):
        find_lead(corpus_of(tmp_path, conversation("c", ("a", "x"))).split("train"), None)


def test_max_labels_keeps_all_examples_and_a_like_share_of_valid_labels(tmp_path):
    corpus = corpus_of(tmp_path, *(VISIT | {"id": n} for n in range(100)))
    examples = list(split_examples(corpus, "train", "doctor"))
    train, valid = map(list, limit_labels(examples, examples[:30], 20, seed=0))
    assert [len(train), len(valid)] == [100, 30]
    assert [sum(e.focus is not None for e in part) for part in (train, valid)] == [20, 6]
    assert train != list(limit_labels(examples, examples[:30], 20, seed=1)[0])
