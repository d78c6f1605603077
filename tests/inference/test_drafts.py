"""Which of some given drafts are shown, and in what order."""

import numpy as np
import pytest

from focusjax.core.candidates import Candidate
from focusjax.corpus.examples import prompt
from focusjax.corpus.records import Record, Turn
from focusjax.corpus.words import is_echo, is_filler
from focusjax.inference.confidence import ConfidenceModel
from focusjax.inference.drafts import DraftSelection
from focusjax.inference.explanations import Reply
from focusjax.inference.screen import Screen
from focusjax.inference.selection import Prepared, Request
from focusjax.runs.run import Run

SAID = "When did you lend the money?", "Last spring.", "Is there a contract?", "There is none."
EXAMPLE = prompt(Record(turns=tuple(map(Turn, ["judge", "plaintiff"] * 2, SAID))))
ASKS, TELLS, ENDS = "Who saw you pay it?", "Then bring a witness along.", "We will stop here today."


@pytest.fixture
def shown(frg_run):
    codec = Run.open_for_decoding(frg_run, {"decode.method": "drafts"}).codec
    source = codec.source(EXAMPLE)

    def select(*drafts, top=3, ranks=(0.4, 0.3, 0.2, 0.1), echo=0.0):
        """Each draft is a focus, a text, and the judge's log-odds."""
        model = ConfidenceModel(np.zeros(6), echo=echo)
        screen = Screen(EXAMPLE, codec.config, codec.checker, model)
        read = source, np.array(source.ids), dict(enumerate(ranks))
        prepared = Prepared(Request(EXAMPLE, top), codec, *read, screen, is_steered=False)
        selection = DraftSelection(prepared, copies=False, typed=None)
        assert selection.missing == [0, 1, 2] and selection.replies_per_focus == 4
        selection.take(
            (focus, Reply(Candidate(text=text), source, np.array([9]), None, fit))
            for focus, text, fit in drafts
        )
        return [reply.candidate.text for reply in selection.replies], selection.missing

    return select


def test_each_focus_keeps_its_best_draft_and_the_best_of_all_is_first_however_many_are_shown(shown):
    drafts = (0, "Why did you do that?", -1), (0, ASKS, 0), (1, TELLS, -2), (2, ENDS, 1)
    assert shown(*drafts) == ([ENDS, ASKS, TELLS], [])
    assert shown(*drafts, top=1) == ([ENDS], [])


def test_one_filler_is_shown_at_most_and_the_other_focus_is_searched_again(shown):
    drafts = (0, "I see.", 3), (1, "Okay.", 2), (2, ENDS, -3)
    assert shown(*drafts, ranks=(0.3, 0.2, 0.2)) == ([ENDS, "I see."], [1])
    assert shown((0, "I see.", 3), (0, ASKS, 0), (2, ENDS, -3)) == ([ASKS, ENDS], [1])


def test_a_filler_is_first_when_the_lead_will_likely_say_one(shown):
    drafts = (0, "I see.", 3), (1, TELLS, 0), (2, ENDS, -3)
    assert shown(*drafts, ranks=(0.7, 0.2, 0.1))[0] == ["I see.", TELLS, ENDS]
    assert shown(*drafts, ranks=(0.5, 0.3, 0.2))[0] == [TELLS, ENDS, "I see."]


def test_an_echo_loses_unless_the_lead_does_repeat(shown):
    drafts = (0, "When did you lend it?", 1), (0, ASKS, 0)
    assert shown(*drafts, echo=-2.0)[0] == [ASKS]
    assert shown(*drafts, echo=0.0)[0] == ["When did you lend it?"]


def test_a_short_question_or_fact_is_no_filler_and_a_filler_no_echo():
    assert all(map(is_filler, ["Mm-hmm.", "Okay, thank you.", "好的，不客气。"]))
    assert not any(map(is_filler, ["Since when?", "多久了", "Room 12.", "At ___.", ENDS]))
    assert is_echo("When did you lend it?", SAID) and not is_echo(ASKS, SAID)
    assert not is_echo("I see.", ["I see."])
