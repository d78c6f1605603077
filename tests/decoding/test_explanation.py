import jax
import numpy as np
import pytest

from focusjax.candidates import Candidate
from focusjax.data.examples import prompt
from focusjax.data.records import Record
from focusjax.decoding.explanation import Explanation, trace
from focusjax.decoding.predictor import Predictor
from focusjax.decoding.search import start_keys
from focusjax.evaluation.focus_use import tally_focus_use
from focusjax.models.base import previous_tokens
from focusjax.run import Run
from tests.helpers import BATCH, assert_close, random_params, step_by_step, tiny_frg


def test_a_word_is_copied_as_far_as_the_pointer_gave_its_probability():
    model, key = tiny_frg(), jax.random.key(0)
    replies = np.repeat(BATCH.target[:, None, None], 3, axis=1)
    seen = jax.jit(trace, static_argnums=0)(model, random_params(model), BATCH.source, key, replies)
    inputs = BATCH.source, previous_tokens(BATCH.target), start_keys(key, BATCH.source, 3)
    assert_close(
        seen.attention[:, :, 0, :-1], step_by_step(model, random_params(model), *inputs)[2]
    )
    in_both, only_in_source, only_in_vocabulary = np.asarray(seen.copied)[0, :, 0, :3].T
    assert ((in_both > 0) & (in_both < 1)).all()
    assert (only_in_source == 1).all() and (only_in_vocabulary == 0).all()


@pytest.mark.parametrize("run", ["frg_run", "cvae_run"])
def test_the_replies_that_are_explained_are_those_that_are_predicted(run, request):
    predictor = Predictor(Run.open(request.getfixturevalue(run)))
    examples = [prompt(Record(post="The loan was repaid."))]
    (explained,) = predictor.explain(examples, 3)
    assert [e.candidate.text for e in explained] == [
        c.text for c in predictor.predict(examples, 3)[0]
    ]
    for own in explained:
        assert_close(own.attention.sum(1), np.ones(len(own.reply) + 1))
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
