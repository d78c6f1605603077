"""The blind sheet of `benchmarks.usable`, from its order to its shares."""

import re

import pytest

from benchmarks.usable import marks_of, shares, sheet
from focusjax.core.candidates import Candidate
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn

MARKS = {"Since when?": "S", "Do go on, please do.": "U", "Okay.": "F", "Is it sunny?": "M"}
EXAMPLES = [Example("", (Turn("patient", "It hurts."),), 1, ("Since when?",))] * 3


def answers(*turns):
    texts = dict(zip(MARKS.values(), MARKS, strict=True))
    return [[Candidate(text=texts[m], confidence=c) for m, c in own.items()] for own in turns]


def test_each_mark_comes_back_to_the_systems_that_made_that_suggestion():
    ours = answers({"S": 0.9, "M": 0.5}, {"F": 0.8, "U": 0.4}, {})
    theirs = answers({"M": None}, {"U": None, "S": None}, {"F": None})
    written = sheet(EXAMPLES, [ours, theirs], "doctor")
    assert written == sheet(EXAMPLES, [theirs, ours], "doctor")
    items = re.findall(r"^ +(\d+\.\d+) (.*)", written, re.MULTILINE)
    filled = "\n".join(f"{item} {MARKS[text]}" for item, text in items)
    with pytest.raises(SystemExit, match="that made the sheet"):
        marks_of(filled, [ours])
    marks = marks_of(filled, [ours, theirs])
    assert len(items) == 6 and marks == [["SM", "FU", ""], ["M", "US", "F"]]
    expected = [100 / 3, 200 / 3, 100 / 3, 25, 100 / 3, 100, 0.5]
    assert list(shares(EXAMPLES, ours, marks[0]).values()) == pytest.approx(expected)
