"""The Schema-Guided Dialogue corpus, and original files that are not the released ones."""

import hashlib
import json

from focusjax.corpus.public import prepare
from focusjax.corpus.sources import CORPORA, SGD
from tests.apps.cli.test_data import prepared, write_dailydialog


def turn(speaker, text, *acts, results=None):
    frame = {"actions": [{"act": act} for act in acts]}
    if results is not None:
        frame |= {"service_call": {}, "service_results": results}
    return {"speaker": speaker, "utterance": text, "frames": [frame]}


def test_sgd_has_as_many_results_in_a_lookup_as_are_offered(cli, tmp_path):
    inns = [{"place_name": name, "stars": "3"} for name in ("Elm", "Oak", "Ash", "Yew")]
    turns = [
        turn("USER", "An inn, please.", "INFORM_INTENT"),
        turn("SYSTEM", "Elm?", "INFORM", "OFFER", results=inns),
        turn("SYSTEM", "Oak?", "OFFER"),
        turn("SYSTEM", "Ash?", "OFFER"),
        turn("SYSTEM", "Or Elm?", "OFFER", results=inns),
        turn("SYSTEM", "It is full.", "REQ_MORE", "NOTIFY_FAILURE", results=[]),
    ]
    services = {"kept": ["Hotels_2"], "two": ["Hotels_2", "Banks_1"], "other": ["Music_1"]}
    dialogues = [{"dialogue_id": k, "services": v, "turns": turns} for k, v in services.items()]
    (tmp_path / "train").mkdir()
    for name, _ in SGD.checksums:
        (tmp_path / "train" / name).write_text("[]")
    command = "data", "prepare", "sgd", "--out", tmp_path / "out", "--from", tmp_path
    assert "it has no records" in cli(*command, status=2)
    (tmp_path / "train/dialogues_001.json").write_text(json.dumps(dialogues))
    cli(*command)
    (record,) = (record for split in prepared(tmp_path / "out").values() for record in split)
    two = "place name = Elm; stars = 3 | place name = Oak; stars = 3"
    assert record["id"] == "kept"
    assert [tuple(turn.values()) for turn in record["turns"]] == [
        ("customer", "An inn, please."),
        ("lookup", f"{two} | place name = Ash; stars = 3"),
        ("agent", "Elm?", "offer"),
        ("agent", "Oak?", "offer"),
        ("agent", "Ash?", "offer"),
        ("lookup", two),
        ("agent", "Or Elm?", "offer"),
        ("lookup", "nothing found"),
        ("agent", "It is full.", "failed"),
    ]


def test_a_given_file_that_is_not_the_released_one_is_named(tmp_path, monkeypatch, capsys):
    folder, corpus = write_dailydialog(tmp_path / "original"), CORPORA["dailydialog_pp"]
    names = [name for name, _ in corpus.source.checksums]
    sums = [(name, hashlib.sha256((folder / name).read_bytes()).hexdigest()) for name in names]
    released = corpus._replace(source=corpus.source._replace(checksums=sums))
    monkeypatch.setitem(CORPORA, "dailydialog_pp", released)
    (folder / "test.json").write_bytes((folder / "test.json").read_bytes().replace(b"\n", b"\r\n"))
    (folder / "dev.json").write_bytes((folder / "dev.json").read_bytes().splitlines()[0])
    prepare("dailydialog_pp", tmp_path / "out", folder)
    assert " ".join(capsys.readouterr().err.split()).endswith("the checksum differs for dev.json")
