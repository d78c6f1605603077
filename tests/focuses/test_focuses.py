"""Focuses from replies whose true topics are known."""

import csv
import random
from collections import Counter

import numpy as np
import pytest

from focusjax import InputError
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.focuses.choosing import choose
from focusjax.focuses.labels import sheet_of, with_sheet
from focusjax.focuses.learning import _balancing_bias
from focusjax.focuses.summary import agreement, describe
from focusjax.runs.presets import load_config
from focusjax.tokens.pieces import PieceCodec

TOPICS = {
    "Drugs": "pill dose tablet syrup ointment injection capsule drops",
    "Tests": "scan swab biopsy ultrasound sample culture count screening",
    "疼痛": "头疼 酸痛 发胀 刺痒 麻木 抽筋 灼热 绞紧",
}
FILLER = "please do you have any the a some"


def made_up(count=300, labelled=0, topics=TOPICS):
    rng, history = random.Random(0), (Turn("patient", "Hello."),)
    examples = []
    for number in range(count):
        topic = list(topics)[number % len(topics)]
        words = rng.sample(TOPICS[topic].split(), 3) + rng.sample(FILLER.split(), 2)
        rng.shuffle(words)
        examples.append(Example(str(number), history, 1, (" ".join(words),), topic))
    return examples, [e if n < labelled else e._replace(focus=None) for n, e in enumerate(examples)]


def learn(examples, **data):
    return PieceCodec.learn(
        examples, load_config("frg_tiny", {"data": {"tokenizer": "words", **data}})
    )


def names(codec, examples):
    return [codec.vocabulary.focuses[number] for number in codec.focuses(examples)]


def test_discovery_finds_the_topics_and_says_what_they_are():
    truth, hidden = made_up()
    codec = learn(hidden, discover=3)
    assert agreement(codec.labeller, truth) == pytest.approx(1)
    topic_of = dict(zip(names(codec, hidden), (e.focus for e in truth), strict=True))
    for focus in describe(hidden, codec.focuses, codec.vocabulary.focuses):
        topic = topic_of[focus["name"]]
        assert focus["share"] == pytest.approx(1 / 3)
        assert set(focus["words"][:4]) <= set(TOPICS[topic].split())
        assert set(focus["replies"]) <= {e.replies[0] for e in truth if e.focus == topic}


def test_labels_anchor_their_focus_and_are_never_overruled():
    truth, examples = made_up(labelled=1)
    codec = learn(examples, discover=3)
    assert codec.vocabulary.focuses == ("Drugs", "focus-1", "focus-2")
    assert [name == "Drugs" for name in names(codec, examples)] == [
        e.focus == "Drugs" for e in truth
    ]
    assert names(codec, [truth[1]._replace(focus="drugs")]) == ["Drugs"]


@pytest.mark.parametrize("topics", [2, 3])
def test_a_few_labels_label_the_rest(topics):
    truth, examples = made_up(labelled=2 * topics, topics=list(TOPICS)[:topics])
    guessed = names(learn(examples, label_rest=True), examples)
    assert np.mean([name == e.focus for name, e in zip(guessed, truth, strict=True)]) > 0.97


def test_no_focus_is_left_empty_or_takes_nearly_all():
    scores = np.random.default_rng(0).normal(size=(1000, 5)) + np.array([9, 0, 0, 0, -9])
    shares = np.bincount((scores + _balancing_bias(scores)).argmax(1)) / 1000
    assert 0.045 < shares[-1] < 0.055 and 0.45 < shares[0] <= 0.5


@pytest.mark.parametrize(
    ("count", "labelled", "data", "message"),
    [
        (30, 1, {"label_rest": True}, "at least two focuses"),
        (30, 3, {"discover": 2}, "labels of 3 focuses"),
        (30, 30, {"discover": 4}, "too few or too alike"),
        (3, 0, {"discover": 5}, "too few or too alike"),
    ],
)
def test_what_cannot_be_learned_is_explained(count, labelled, data, message):
    with pytest.raises(InputError, match=message):
        learn(made_up(count, labelled)[1], **data)


def test_the_cvae_has_no_focuses_to_discover():
    with pytest.raises(InputError, match=r"^focus_cvae has no focuses"):
        load_config("cvae_tiny", {"data.discover": 3})


def test_the_examples_to_label_are_of_the_topic_that_has_no_label():
    truth, hidden = made_up()
    examples = [e if n < 60 and n % 3 < 2 else hidden[n] for n, e in enumerate(truth)]
    chosen = choose(examples, 10, seed=0)
    assert Counter(truth[int(example.id)].focus for example in chosen) == {"疼痛": 10}


def test_a_sheet_is_text_to_a_spreadsheet_and_comes_back_as_labels(tmp_path):
    history = (Turn("=cmd", "+1, then"), Turn("b", "好"))
    examples = [Example(name, history, 2, ("=SUM(A1)",)) for name in ("007", "-1#2", "3")]
    rows = list(csv.reader(sheet_of(examples).decode("utf-8-sig").splitlines(keepends=True)))
    assert rows[1][0].startswith("id:007:")
    assert rows[1][1:] == ["'=cmd: +1, then\nb: 好", "'=SUM(A1)", ""]

    def filled(*labels, rows=rows):
        with (tmp_path / "sheet.csv").open("w", encoding="utf-8", newline="") as file:
            table = [[*row[:3], label] for row, label in zip(rows, ["Focus", *labels], strict=True)]
            csv.writer(file, delimiter=";").writerows(table)
        return [example.focus for example in with_sheet(examples, tmp_path / "sheet.csv")]

    assert filled(" 疼痛 ", "n/a", "Test") == ["疼痛", None, "Test"]
    with pytest.raises(InputError, match="has no label"):
        filled("", "", "")
    with pytest.raises(InputError, match="line 2: 'id:8' is no training example"):
        filled("Test", rows=[rows[0], ["id:8", "", ""]])
    with pytest.raises(InputError, match="another label"):
        filled("Test", "Drugs", rows=[*rows[:2], rows[1]])
    examples[0] = examples[0]._replace(replies=("A turn that has moved here.",))
    with pytest.raises(InputError, match="its reply has changed"):
        filled("Test", "", "")
    (tmp_path / "sheet.csv").write_bytes("example,focus\nid:3,疼痛".encode("gbk"))
    with pytest.raises(InputError, match="not UTF-8; save the sheet as"):
        with_sheet(examples, tmp_path / "sheet.csv")
