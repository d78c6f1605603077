"""`focusjax learn` on a changed policy, and what TensorBoard shows of a run."""

import json
import re
from itertools import product
from unittest.mock import Mock

import pytest
from tensorboardX.proto.event_pb2 import Event

import focusjax
from focusjax.corpus.choices import Choices
from focusjax.corpus.records import Record, Turn
from focusjax.training import learning, previews
from focusjax.training.learning import _split_by_time
from tests.helpers import write_jsonl

GOODS = ["bell", "chain", "saddle", "lamp", "pump", "basket", "helmet", "lock", "tyre", "pedal"]
ASKING = "Do you deliver the {}?", "Can you deliver a {} to me?", "Will you deliver my {}?"
GREETINGS = "Hello.", "Hi there.", "Good day."
OLD, NEW = "Delivery has a small fee.", "We now bring everything for free."


def exchange(heard, said, focus):
    turns = ("customer", heard), ("clerk", said)
    return {
        "turns": [
            {"speaker": s, "text": t} | ({"focus": focus} if s == "clerk" else {}) for s, t in turns
        ]
    }


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    records = [
        exchange(f"{greeting} {heard.format(goods)}", said, focus)
        for greeting in GREETINGS
        for goods in GOODS
        for heard, said, focus in (
            *((asking, OLD, "Delivery") for asking in ASKING),
            ("My {} is broken.", "Please bring it in.", "Repair"),
            ("Is the {} in stock?", "Yes, we have it now.", "Stock"),
        )
    ]
    data = write_jsonl(folder / "shop.jsonl", records)
    return focusjax.train("frg_tiny", data, folder / "run", {"train.max_steps": 80})


@pytest.mark.slow
def test_thirty_corrections_change_a_policy_and_nothing_else(shop, tmp_path, cli, monkeypatch):
    def first(run, heard):
        return focusjax.load(run).suggest([{"speaker": "customer", "text": heard}])[0].text

    file, learnt = tmp_path / "chosen.jsonl", tmp_path / "next"
    choices = Choices(file, "clerk")
    for number, (goods, asking) in enumerate(product(GOODS, ASKING)):
        greeting = GREETINGS[number // 2 % 3]
        choices.add((Turn("customer", f"{greeting} {asking.format(goods)}"),), NEW, None)
    monkeypatch.setattr("focusjax.apps.cli.output.out._width", 200)
    shown = cli("learn", shop, "--choices", file, "--out", learnt)
    assert re.search(r"held-out choices +6 .* 0 to 6 +better", shown) and "worse" not in shown
    assert [first(run, "Hi there. Do you deliver the lamp?") for run in (shop, learnt)] == [
        OLD,
        NEW,
    ]
    assert first(learnt, "Hello. My lamp is broken.") == "Please bring it in."

    # A week later, only what the run has not learnt is new.
    for goods in GOODS[:4]:
        choices.add((Turn("customer", f"My {goods} is bent."),), "Please bring it in.", "Repair")
    cli("learn", learnt, "--choices", file, "--out", tmp_path / "third", "train.max_steps=2")
    kept = (tmp_path / "third/focusjax-records/train.jsonl").read_text().splitlines()
    ids = [json.loads(line)["id"] for line in kept]
    assert [sum(own.startswith(start) for own in ids) for start in ("earlier", "chosen")] == [24, 8]


def test_conversations_that_open_alike_are_held_out_one_by_one():
    opening = Turn("customer", "Hello."), Turn("clerk", "How can I help?")
    choices = [
        Record(f"{goods}{len(turns)}", turns=turns)
        for goods in GOODS
        for turns in (opening, (*opening, Turn("customer", goods), Turn("clerk", NEW)))
    ]
    assert _split_by_time(choices) == (choices[:16], choices[16:])


@pytest.mark.slow
def test_labels_stay_with_their_split_when_ids_repeat(shop, tmp_path, monkeypatch):
    data = tmp_path / "data"
    data.mkdir()
    rows = {"train": (OLD, "Delivery"), "valid": ("Yes.", "Stock"), "test": ("No.", "Repair")}
    for split, (said, focus) in rows.items():
        write_jsonl(data / f"{split}.jsonl", [exchange(f"A {split}?", said, focus)])
    choices = Choices(tmp_path / "chosen.jsonl", "clerk")
    for goods in GOODS[:2]:
        choices.add((Turn("customer", goods),), NEW, None)
    monkeypatch.setattr(learning, "train", Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        learning.learn(shop, tmp_path / "chosen.jsonl", data, tmp_path / "next", {})
    splits = learning.train.call_args.args[1]
    assert {name: splits[name][0]["turns"][1]["focus"] for name in rows} == {
        name: focus for name, (_, focus) in rows.items()
    }


def test_it_takes_choices_from_two_conversations(frg_run, hearings, tmp_path, cli):
    refusal = cli(
        "learn", frg_run, "--choices", hearings / "test.jsonl", "--out", tmp_path, status=2
    )
    assert "new choices from 0 conversations" in refusal


def tags_by_step(run):
    found = set()
    for path in (run / "tensorboard").iterdir():
        content = path.read_bytes()
        while content:  # A record has its length, a checksum, the event, and another checksum.
            length = int.from_bytes(content[:8], "little")
            event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
            found |= {(event.step, value.tag) for value in event.summary.value}
    return found


SHOWN = {"valid/rougeL", "replies/0/text_summary", "replies/0/attention"}


def test_tensorboard_has_the_settings_and_the_last_replies(frg_run):
    tags = tags_by_step(frg_run)
    assert {(10, tag) for tag in SHOWN} | {(0, "_hparams_/session_start_info")} <= tags
    assert not any(tag in SHOWN for step, tag in tags if step < 10)  # There was no time to spare.


@pytest.mark.slow
def test_replies_are_shown_while_a_run_trains(hearings, tmp_path, monkeypatch):
    monkeypatch.setattr(previews, "_MOST_TIME", 1e9)
    settings = {"train.stop_after": 3, "train.log_every": 2}
    assert {(2, tag) for tag in SHOWN} <= tags_by_step(
        focusjax.train("frg_tiny", hearings, tmp_path, settings)
    )
