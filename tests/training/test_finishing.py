"""The judge and the final ranker, on states that are made up."""

import random

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from focusjax.core.regression import fit_softmax
from focusjax.corpus.examples import examples_of, prompt
from focusjax.corpus.records import Record, Turn
from focusjax.inference.confidence import ConfidenceModel
from focusjax.inference.fitted import Fitted
from focusjax.training.finishing.judge import echo_odds, fit_judge, misfits, refined
from focusjax.training.finishing.ranking import Labelled, fit_ranker


def visit(name, *texts):
    turns = tuple(map(Turn, ["guest", "clerk"] * len(texts), texts))
    return list(examples_of([Record(name, turns=turns)], "clerk"))


def test_softmax_regression_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    inputs, labels = rng.normal(size=(60, 4)), rng.integers(3, size=60)
    reference = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8).fit(inputs, labels)
    weights = fit_softmax(inputs, labels, np.zeros((60, 3)), penalty=2)
    np.testing.assert_allclose(weights, reference.coef_.T, atol=1e-3)


def test_a_misfit_is_never_a_filler_or_nearly_the_true_reply():
    true, later, theirs = "Which room would you like?", "Here is your key, madam.", "Is it far?"
    examples = visit("a", "Hello.", true, "The quiet one?", "Okay.", "Thanks.", later)
    others = examples + visit("b", "Hi.", theirs, "No.", "Which room would you want?")
    rng = random.Random(0)
    drawn = {text for _ in range(50) for text in misfits(examples[0], others, rng)}
    assert drawn == {"The quiet one?", later, theirs}


def test_the_judge_finds_what_tells_a_fit_and_choices_correct_it_without_moving_its_mean():
    rng = np.random.default_rng(0)
    states = rng.normal(3, size=(4000, 5))
    model = fit_judge(states, states[:, 0] > 3.7)
    assert model.judge[0] > 5 * np.abs(model.judge[1:]).max()
    corrected = refined(model, states, states[:, 1] < 3)
    assert corrected.judge[1] < -0.1
    before, after = (m.weights[0] + states.mean(0) @ m.judge for m in (model, corrected))
    assert after == pytest.approx(before)


def test_echoes_lose_by_how_seldom_the_lead_repeats():
    again = visit("a", "Hi.", "What is your full name?", "Pardon?", "What is your name, please?")
    once = visit("b", "Hi.", "What is your full name?")
    assert echo_odds(again, "clerk") == 0
    assert echo_odds(again + once * 157, "clerk") == pytest.approx(np.log(2 / 160 * 8))


def test_the_choices_of_one_chat_give_the_ranker_none_of_its_words():
    examples = [visit(f"chosen-{n}", "I am Quillon.", "I see.")[0] for n in range(9)]
    turns = Labelled(examples, np.arange(9) % 2, np.eye(9))
    ranker = fit_ranker({"kernel": np.zeros((9, 2)), "bias": np.zeros(2)}, turns, turns, turns)
    assert not ranker.terms.size
    assert np.exp(ranker.with_words(np.zeros(2), examples[0])).tolist() == [0.5, 0.5]


def test_the_final_ranker_reads_both_words_and_states_and_keeps_no_rare_word(tmp_path):
    rng = np.random.default_rng(0)

    def turns(count):
        said, states = rng.integers(2, size=count), rng.normal(size=(count, 3))
        texts = (f"I am guest{n} with a {('bill', 'leak')[kind]}" for n, kind in enumerate(said))
        examples = [visit(n, text, "I see.")[0] for n, text in enumerate(texts)]
        return Labelled(examples, 2 * said + (states[:, 0] > 0), states)

    untrained = {"kernel": np.zeros((3, 4)), "bias": np.zeros(4)}
    train = turns(2000)
    fitted = Fitted(ConfidenceModel(step=1), fit_ranker(untrained, train, train, turns(200)))
    (tmp_path / "fitted.npz").write_bytes(fitted.to_bytes())
    ranker = Fitted.read(tmp_path / "fitted.npz").ranker
    assert not any(character.isdigit() for term in ranker.terms for character in term[7:])
    heard = prompt(Record(turns=(Turn("guest", "There is a leak"),)))
    for state, focus in ((-1, 2), (1, 3)):
        log_ranks = ranker.with_words(np.array([state, 0, 0]) @ ranker.kernel + ranker.bias, heard)
        assert log_ranks.argmax() == focus and np.exp(log_ranks).sum() == pytest.approx(1)
