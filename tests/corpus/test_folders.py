"""Which files of a folder are read, and into which split."""

import json

import pytest

from focusjax import InputError
from focusjax.core.config import Reading
from focusjax.corpus.examples import read_prompts
from focusjax.corpus.folders import files_behind
from focusjax.corpus.splits import load_corpus
from tests.corpus.test_formats import columnar, flat, lines, workbook

SAID = [("Guest", "Open?"), ("Desk", "Till five.")]
TABLE = "speaker,text\nGuest,Open?\n,\nDesk,Till five.\n"
TRANSCRIPT = "Guest: Open?\nDesk: Till five.\n"
MESSAGES = flat(SAID, ["role", "content"])
ONE_CONVERSATION = {
    "table.csv": TABLE,
    "labelled.tsv": "Speaker\tText\tsent\tid\nGuest\tOpen?\t9:01\t7\nDesk\tTill five.\t9:02\t8\n",
    "book.xlsx": workbook(talk=[["speaker", "text"], *SAID]),
    "rows.jsonl": lines(flat(SAID, ["speaker", "text"])),
    "messages.json": json.dumps(MESSAGES),
    "numbered.json": json.dumps(flat([(*SAID[1], 2), (*SAID[0], 1)], ["speaker", "text", "turn"])),
    "columns.parquet": columnar(MESSAGES),
}


@pytest.fixture
def ids(save):
    def ids(files):
        corpus = load_corpus(save(files), 0, Reading())
        return {name: [record.id for record in records] for name, records in corpus.splits.items()}

    return ids


@pytest.mark.parametrize(("name", "content"), ONE_CONVERSATION.items(), ids=ONE_CONVERSATION)
def test_a_file_that_names_no_conversation_is_one(read, name, content):
    assert read({name: content}) == {name.partition(".")[0]: SAID}


def test_a_folder_may_hold_a_file_for_each_conversation(read, save):
    chat = json.dumps({"messages": MESSAGES})
    files = {
        "blood test.csv": TABLE,
        "training day.json": chat,
        "may/turns.json": json.dumps(MESSAGES),
        "named.json": json.dumps({"id": "x7", "messages": MESSAGES}),
        "two.jsonl": f"{chat}\n{chat}",
        "book.xlsx": workbook(a=[["speaker", "text"], *SAID], b=[["speaker", "text"], *SAID]),
    }
    names = "blood test", "training day", "may/turns", "x7", "two/1", "two/2", "book", "book/2"
    assert read(files) == dict.fromkeys(names, SAID)
    assert {prompt.id for _, prompt in read_prompts(save(files), Reading())} == set(names)


@pytest.mark.parametrize("name", ["test.csv", "evaluation.csv", "staff-training.csv"])
def test_one_conversation_may_be_called_as_a_split_is(read, name):
    assert len(read(dict.fromkeys([name, "a.csv", "b.csv", "c.csv"], TABLE))) == 4


def test_every_file_is_read_or_named(read, capsys):
    names = "Ann/_chat", "licence renewal", "_draft", "_old/a", "a/b/c/deep", "README", ".hidden"
    assert list(read({f"{name}.txt": TRANSCRIPT for name in names})) == list(names[:2])
    assert "skipped 3 other files: _draft.txt, _old/, a/b/c/\n" in capsys.readouterr().err


def test_a_file_beside_the_splits_is_named(ids, capsys):
    assert ids({"train.csv": TABLE, "train2.csv": TABLE, "plot.png": ""}) == {"train": ["train"]}
    assert "skipped 1 other file: train2.csv\n" in capsys.readouterr().err


def test_shards_number_their_records_and_conversations_take_their_names(ids):
    chat = json.dumps({"messages": MESSAGES})
    files = {"train/7.json": chat, "train/9.json": chat, "dev/8.json": chat}
    assert ids(files) == {"train": ["1", "2"], "valid": ["1"]}
    assert ids({"dev/ann.json": chat})["valid"] == ["dev/8", "dev/ann"]


def posts(name, count=1):
    return [{"id": f"{name}{n}", "post": f"{name}{n}", "responses": ["r"]} for n in range(count)]


@pytest.mark.parametrize("name", ["eval", "testing", "evaluation"])
@pytest.mark.parametrize("file", ["data/{}-00000-of-00001.parquet", "{}.jsonl", "v1_{}.jsonl"])
def test_the_hubs_other_names_for_test_are_read(ids, name, file):
    write = columnar if file.endswith("parquet") else lines
    found = ids({file.format("train"): write(posts("a", 9)), file.format(name): write(posts("b"))})
    assert found["test"] == ["b0"] and found["valid"]
    assert len(found["train"] + found["valid"]) == 9


def test_eval_is_never_merged_into_another_split(ids, capsys):
    files = {f"{name}.parquet": columnar(posts(name)) for name in ("train", "eval", "test")}
    assert ids(files) == {"train": ["train0"], "valid": ["eval0"], "test": ["test0"]}
    assert ids(files | {"dev.parquet": columnar(posts("dev"))})["valid"] == ["dev0"]
    assert "skipped 1 other file: eval.parquet" in capsys.readouterr().err


def test_a_datasets_splits_are_kept_and_a_missing_valid_is_drawn_from_train(save):
    many = [{"post": f"p{n}", "responses": ["r"]} for n in range(50)]
    files = {"d/train/0000.parquet": columnar(many), "d/test/0000.parquet": columnar(many[:2])}

    def sizes():
        splits = load_corpus(save(files), 0, Reading()).splits
        return [len(splits[name]) for name in ("train", "valid", "test")]

    train, valid, test = sizes()
    assert (train + valid, test) == (50, 2) and 0 < valid < 12
    files["d/validation/0000.parquet"] = columnar(many[:3])
    assert sizes() == [50, 3, 2] and len(files_behind(save(files))) == 3


def test_only_a_folder_puts_a_transcript_in_a_split(save, capsys):
    talk = "A: Hi.\nB: Yes."
    files = {"train/blood test.txt": talk, "train/b.txt": talk, "dev/c.txt": talk, "d.docx": "x"}
    splits = load_corpus(save(files), 0, Reading()).splits
    ids = {name: [record.id for record in records] for name, records in splits.items()}
    assert ids == {"train": ["train/b", "train/blood test"], "valid": ["dev/c"]}
    assert "skipped 1 other file: d.docx" in capsys.readouterr().err


REFUSED = {
    "two datasets": (
        {f"{name}/train.parquet": columnar(flat()) for name in ("en", "zh")},
        "more than one dataset",
    ),
    "only archives": ({"a.zip": "", "b.zip": ""}, "no file to read.* only a.zip, b.zip"),
    "only blanks": ({"a.csv": "speaker,text\nAnn,\n"}, "has no text"),
    "outside the splits": (
        dict.fromkeys(["train/a.txt", "test/b.txt", "c.txt"], TRANSCRIPT),
        "c.txt is in none of the splits' folders",
    ),
    "conversations in blocks": (
        {"a.csv": "nr,speaker,text\n1,A,Hi\n1,B,Yes\n2,A,Ho\n2,B,No\n"},
        "add data.columns.conversation=nr",
    ),
    "conversations interleaved": (
        {"a.jsonl": lines(flat(["1Ax", "2Ay", "1Bz", "2Bw"], ["chat_id", "role", "content"]))},
        "add data.columns.conversation=chat_id",
    ),
    "lost shard": ({"d/train-00000-of-00002.parquet": columnar(flat())}, "but only 1 are there"),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_the_true_cause_is_named(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)


def test_a_column_of_conversations_that_was_named_must_be_there(read):
    with pytest.raises(InputError, match="no column visit"):
        read({"a.csv": TABLE}, columns={"conversation": "visit"})
