"""`focusjax data`, on small files in the form of each public corpus."""

import errno
import gzip
import hashlib
import json
import os
import pickle
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from focusjax.core.config import Reading
from focusjax.corpus.folders import SPLITS
from focusjax.corpus.public import CORPORA
from focusjax.corpus.splits import load_corpus
from tests.helpers import ROOT, write_jsonl


def prepared(folder):
    return {
        path.name.split(".")[0]: list(
            map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
        )
        for path in folder.iterdir()
    }


def write_dailydialog(folder):
    def entry(*context, reply="Fine."):
        return {"context": context, "positive_responses": [reply]}

    folder.mkdir()
    write_jsonl(folder / "test.json", [entry("Hi.", "How are you?")])
    write_jsonl(folder / "dev.json", [entry("Hi. How are you?"), entry("Tea?")])
    train = [entry("Tea?"), entry("Write?", reply="To a@example.org."), entry("Rain?")]
    write_jsonl(folder / "data_positives.json", train)
    return folder


DAILYDIALOG = {
    "test": [{"id": "test-0", "post": "Hi. How are you?", "responses": ["Fine."]}],
    "valid": [{"id": "valid-0", "post": "Tea?", "responses": ["Fine."]}],
    "train": [{"id": "train-0", "post": "Rain?", "responses": ["Fine."]}],
}


def test_a_download_is_checked_against_its_checksum(cli, tmp_path, monkeypatch):
    served, corpus = write_dailydialog(tmp_path / "served"), CORPORA["dailydialog_pp"]
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr("focusjax.corpus.public.user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    source = corpus.source._replace(address=f"http://127.0.0.1:{server.server_port}/")
    command = "data", "prepare", "dailydialog_pp", "--out", tmp_path / "out"
    try:
        monkeypatch.setitem(CORPORA, "dailydialog_pp", corpus._replace(source=source))
        assert "does not match" in cli(*command, status=2)
        assert not (tmp_path / "out").exists()
        sums = [
            (n, hashlib.sha256((served / n).read_bytes()).hexdigest()) for n, _ in source.checksums
        ]
        source = source._replace(checksums=sums)
        monkeypatch.setitem(CORPORA, "dailydialog_pp", corpus._replace(source=source))
        cli(*command)
    finally:
        server.shutdown()
        server.server_close()
    assert prepared(tmp_path / "out") == DAILYDIALOG


def test_prepare_repeats_itself_but_overwrites_nothing_else(cli, tmp_path):
    original, out = write_dailydialog(tmp_path / "original"), tmp_path / "out"
    command = "data", "prepare", "dailydialog_pp", "--out", out, "--from"
    assert "a folder with test.json, dev.json" in cli(*command, tmp_path, status=2)
    cli(*command, original)
    cli(*command, original)
    written = (out / "train.jsonl.gz").read_bytes()
    assert written[:10] == bytes.fromhex("1f8b0800000000000203")  # in any version of Python
    (out / "train.jsonl.gz").write_bytes(gzip.compress(gzip.decompress(written), 1, mtime=1))
    cli(*command, original)
    (out / "train.jsonl.gz").write_bytes(b"mine")
    assert "exists with other content" in cli(*command, original, status=2)


def test_multiwoz_takes_the_first_focus_of_a_turns_acts(cli, tmp_path):
    acts = [
        ["Hotel-Inform", "Booking-Inform"],
        ["general-bye", "Train-NoOffer"],
        ["Taxi-Inform"],
        [],
    ]
    log = [{"text": "Yes .", "dialog_act": dict.fromkeys(own)} for own in acts for _ in range(2)]
    for name in ("val.json", "test.json"):
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr(name, json.dumps({f"{name}{n}": {"log": log} for n in range(20)}))
    cli("data", "prepare", "multiwoz", "--out", tmp_path / "out", "--from", tmp_path)
    splits = prepared(tmp_path / "out")
    assert sum(map(len, splits.values())) == 40 and all(splits.values())
    assert {
        int(hashlib.sha256(r["id"].encode()).hexdigest(), 16) % 10 for r in splits["valid"]
    } == {1}
    turns = splits["train"][0]["turns"]
    assert [turn.get("focus") for turn in turns[1::2]] == [
        "offer_booking",
        "no_match",
        "inform",
        None,
    ]
    assert turns[0] == {"speaker": "customer", "text": "Yes ."}


def test_meddg_is_read_as_plain_data_only(cli, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    dialogue = [
        {"id": "Patient", "Sentence": "胃疼。", "Symptom": ["腹痛"]},
        {
            "id": "Doctor",
            "Sentence": "疼就做胃镜。",
            "Symptom": ["腹痛"],
            "Test": ["胃镜"],
            "Medicine": [],
        },
        {"id": "Doctor", "Sentence": "再见。"},
    ]
    path = tmp_path / "train.pk"
    command = "data", "prepare", "meddg", "--out", tmp_path / "out"
    assert "--from PATH" in cli(*command, status=2)
    path.write_bytes(pickle.dumps([Trap()]))
    assert "only plain data" in cli(*command, "--from", path, status=2)
    assert list(tmp_path.iterdir()) == [path]
    path.write_bytes(pickle.dumps([dialogue]))
    cli(*command, "--from", path)
    (record,) = (record for split in prepared(tmp_path / "out").values() for record in split)
    assert [turn.get("focus") for turn in record["turns"]] == [None, "Test", "Other"]


def test_inspect_counts_what_is_there_cut_repeated_and_skipped(cli, tmp_path):
    def visit(complaint, focus=None):
        reply = {"speaker": "doctor", "text": "since when ?", "focus": focus}
        return {"turns": [{"speaker": "patient", "text": complaint}, reply]}

    train = [visit("knee", "History"), visit("a b c d e f", "history"), visit(" "), visit("ear")]
    write_jsonl(tmp_path / "train.jsonl", train)
    write_jsonl(tmp_path / "test.jsonl", [visit("knee"), visit("toe")])
    command = "data", "inspect", tmp_path, "data.tokenizer=words", "data.max_source_length=4"
    found = json.loads(cli(*command, "--json"))
    assert found["splits"]["train"] == {
        "records": 4,
        "speakers": {"doctor": 4, "patient": 4},
        "blank_texts": 1,
        "records_without_example": 1,
        "examples": 3,
        "pairs": 3,
        "unlabelled": 1,
        "focuses": {"History": 2},
        "turns_cut": 0,
        "source_lengths": {"50": 3, "90": 8, "99": 8, "100": 8},
        "sources_cut": pytest.approx(1 / 3),
        "source_tokens_cut": pytest.approx(4 / 14),
        "target_lengths": dict.fromkeys(["50", "90", "99", "100"], 4),
        "targets_cut": 0,
        "target_tokens_cut": 0,
    }
    assert found["duplicates"] == {"test_in_train": 1}
    assert found["examples"][1]["source"] == ["e", "f", "<patient>", "<b>"]
    assert "reply: since when ? <end>" in cli(*command)
    write_jsonl(tmp_path / "train.jsonl", [visit("knee")])
    assert "add data.lead=NAME" in cli(*command)


def test_a_file_that_is_split_is_the_same_corpus(cli, tmp_path):
    command = "data", "split", ROOT / "examples/repairs.csv", "--out", tmp_path, "seed=3"
    cli(*command)
    both = (load_corpus(path, 3, Reading()) for path in (tmp_path, command[2]))
    assert len({corpus.fingerprint(SPLITS) for corpus in both}) == 1
    assert "another --out" in cli(*command, status=2)


def test_split_writes_everything_privately_or_nothing(cli, tmp_path, monkeypatch):
    def fill_the_disk(record):
        if next(tmp_path.rglob("valid.jsonl"), None):
            raise OSError(errno.ENOSPC, "No space left on device")
        return b"{}\n"

    out = tmp_path / "new" / "splits"
    command = "data", "split", ROOT / "examples/repairs.csv", "--out", out
    with monkeypatch.context() as patch:
        patch.setattr("focusjax.corpus.splits.json_line", fill_the_disk)
        assert "No space left" in cli(*command, status=1)
    assert not list(tmp_path.iterdir())
    cli(*command)
    modes = {file.name: file.stat().st_mode & 0o777 for file in out.iterdir()}
    assert modes == {f"{name}.jsonl": 0o600 for name in SPLITS}


def test_split_checks_its_folder_first_and_never_succeeds_on_nothing(cli, tmp_path):
    (tmp_path / "chats").mkdir()
    (tmp_path / "chats" / "ann.zip").touch()
    command = "data", "split", tmp_path / "chats", "--out"
    assert "cannot write to" in cli(*command, tmp_path / "chats/ann.zip/out", status=2)
    assert "only ann.zip" in cli(*command, tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()


def test_esconv_keeps_its_split_and_takes_strategies_as_focuses(cli, tmp_path):
    for split in ("train", "valid", "test"):
        asked = {"speaker": "sys", "text": "Since when?", "strategy": "Question"}
        write_jsonl(
            tmp_path / f"{split}.txt", [{"dialog": [{"speaker": "usr", "text": split}, asked]}]
        )
    cli("data", "prepare", "esconv", "--out", tmp_path / "out", "--from", tmp_path)
    asked = {"speaker": "supporter", "text": "Since when?", "focus": "Question"}
    assert prepared(tmp_path / "out") == {
        split: [{"id": f"{split}-0", "turns": [{"speaker": "seeker", "text": split}, asked]}]
        for split in ("train", "valid", "test")
    }
