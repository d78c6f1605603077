import jax
import numpy as np
import pytest

from focusjax.core.candidates import Candidate
from focusjax.corpus.examples import prompt
from focusjax.corpus.records import Record, Turn
from focusjax.evaluation.focus_use import tally_focus_use
from focusjax.inference.decoding import trace
from focusjax.inference.explanations import Explanation, Word, Wording
from focusjax.inference.responder import Request, Responder
from focusjax.models.base import previous_tokens
from focusjax.runs.run import Run
from tests.helpers import BATCH, assert_close, over_focuses, random_params, step_by_step, tiny_frg


def test_a_word_is_copied_as_far_as_the_pointer_gave_its_probability():
    model, key = tiny_frg(), jax.random.key(0)
    params, replies = jax.device_put(random_params(model)), BATCH.target[:, None, None]
    variables = {"params": params}
    traced = jax.jit(lambda encoded, focus: trace(model, variables, encoded, focus, key, replies))
    seen, _ = over_focuses(traced, model, params, BATCH.source)
    inputs = BATCH.source, previous_tokens(BATCH.target), jax.random.split(key, (3, 1))
    assert_close(
        seen.attention[:, :, 0, :-1], step_by_step(model, random_params(model), *inputs)[2]
    )
    in_both, only_in_source, only_in_vocabulary = np.asarray(seen.copied)[0, :, 0, :3].T
    assert ((in_both > 0) & (in_both < 1)).all()
    assert (only_in_source == 1).all() and (only_in_vocabulary == 0).all()


@pytest.mark.parametrize(("run", "samples"), [("frg_run", 0), ("cvae_run", 0), ("frg_run", 4)])
def test_the_replies_that_are_explained_are_those_that_are_predicted(run, samples, request):
    opened = Run.open(request.getfixturevalue(run)).for_decoding({"decode.mbr_samples": samples})
    requests = [Request(prompt(Record(post="The loan was repaid.")))]
    (explained,) = Responder(opened, static_shapes=True).explain(requests)
    (plain,) = Responder(opened).respond(requests)
    assert [own.candidate.text for own in explained] == [own.text for own in plain]
    for own in explained:
        assert_close(own.attention.sum(1), np.ones(len(own.reply.tokens) + 1))
        assert own.focus is None if run == "frg_run" else own.focus.sum() == pytest.approx(1)


def test_the_use_of_the_focus_is_scored():
    def reply(focus, *steps):
        return Explanation(
            Candidate(text=""), [], [], np.array(steps), np.zeros(0), np.array(focus)
        )

    tallies = tally_focus_use([[reply([1, 0], [1, 0]), reply([0, 1], [1, 0], [0.2, 0.8])]])
    assert {key: total / count for key, ((total, count),) in tallies.items()} == pytest.approx(
        {
            "focus_gap": 30 * 2**0.5,
            "focus_spread": 100,
            "attention_spread": 40,
            "focus_followed": 50,
        }
    )


def test_tokens_are_shown_as_words():
    tokens = [" re", "pai", "d", " ", "利息", "?"]
    wording = Wording([*(Word(text, False) for text in tokens), Word(" <judge>", True)])
    assert [word.text for word in wording.words] == [" repaid", " 利", "息", "?", " <judge>"]
    assert [word.is_mark for word in wording.words] == [False] * 4 + [True]
    assert_close(wording.sum_by_word(np.arange(1.0, 8)), np.array([6, 6.5, 2.5, 6, 7]))
    assert_close(wording.mean_by_word(np.eye(7)[1]), np.array([3 / 7, 0, 0, 0, 0]))
    assert not any(wording.marked(["|", "judge"]))
    assert Wording([]).words == [] and Wording([]).mean_by_word(np.zeros(0)).size == 0


def test_a_turn_attends_to_its_own_speakers_turns_and_a_block_to_all(frg_run):
    turns = [Turn(speaker, "Yes.") for speaker in ("plaintiff", "judge", "plaintiff")]
    found = Responder(Run.open(frg_run)).levels(prompt(Record(turns=turns)))
    assert (found["speaker"].weights[:3, :3] > 0).tolist() == [[1, 0, 1], [0, 1, 0], [1, 0, 1]]
    assert (found["block"].weights[:2, :2] > 0).all()
    assert_close(found["block"].weights[:2, :2].sum(1), np.ones(2))
