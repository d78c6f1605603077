import numpy as np
import pytest

from focusjax import Candidate
from focusjax.corpus.examples import Example
from focusjax.evaluation.assisting import quality_by_confidence, type_reply
from focusjax.inference.confidence import ConfidenceModel, count_letters, strangeness
from focusjax.inference.fitted import Fitted
from focusjax.training.finishing.calibration import _fit_regression


def test_a_typist_takes_what_is_next_and_ends_at_a_words_end():
    offers = {"": "did YOU", "Did you": " br", "Did you bring": " that", "Did you bring it": "?"}
    asked = []

    def complete(typed):
        asked.append(typed)
        return offers[typed]

    assert type_reply("Did you bring it?", complete) == (6, 17, 2, 4) and asked == list(offers)
    assert type_reply("多久了？", lambda typed: "久了" * (typed == "多")) == (1, 4, 1, 1)


def test_quality_is_that_of_the_most_confident_turns():
    texts = {0.9: "Okay.", 0.8: "a b c d", 0.1: "w x y z", 0.5: "a b y z", 0.2: "Yes.", 0.3: "No."}
    examples = [Example("", (), 0, (own,)) for own in ("Okay.", *["a b c d"] * 6)]
    candidates = [[Candidate(text=text, confidence=own)] for own, text in texts.items()]
    _, third, *_, whole = quality_by_confidence(examples, [*candidates, []])
    assert list(third.values()) == pytest.approx([200 / 7, 0.8, 100, 100])
    assert list(whole.values()) == pytest.approx([600 / 7, 0.1, 250 / 6, 50])


def test_confidence_is_fitted_to_the_overlap_and_survives_its_file(tmp_path):
    example = Example("", (), 0, ("a b c d",))
    good, poor = Candidate(text="a b c x", score=-0.5), Candidate(text="a x y z", score=-2.0)
    confidence_model = _fit_regression([(example, [good, poor])] * 200, 1.0)
    confidence_model = ConfidenceModel(
        confidence_model.weights, count_letters(["ab"]), (5.0, 9.0), step=3
    )
    (tmp_path / "gauge.npz").write_bytes(Fitted(confidence_model).to_bytes())
    read = Fitted.read(tmp_path / "gauge.npz").confidence
    assert [read.confidence(own, 1.0, 1.0) for own in (good, poor)] == pytest.approx(
        [0.75, 0.25], abs=0.02
    )
    assert (read.step, read.familiarity("AB"), read.familiarity("xyzzy")) == (3, 1, 0)


def test_a_less_likely_reply_never_has_more_confidence_even_beyond_what_was_fitted():
    example = Example("", (), 0, ("a b c d",))
    seen = {-0.2: "a b c d", -0.8: "a x y z", -1.5: "a b y z"}  # the least likely did rather well
    candidates = [Candidate(text=text, score=score) for score, text in seen.items()]
    confidence_model = _fit_regression([(example, candidates)] * 200, 1.0)
    found = [
        confidence_model.confidence(Candidate(text="a b c d", score=score), 1.0, 1.0)
        for score in np.linspace(-0.1, -8, 40)
    ]
    assert found == sorted(found, reverse=True) and found[0] > 0.7 and found[-1] < 0.1


def test_strangeness_is_that_of_a_trigram_model():
    def after(count, total, shorter):
        return (count + 4 * shorter) / (total + 4)

    # "aa" gives the letters "aa ", after two spaces. "a" is scored as "a ".
    first = after(1, 1, after(1, 1, after(2, 3, 1e-4)))
    second = after(0, 1, after(1, 2, after(1, 3, 1e-4)))
    assert strangeness(count_letters(["aa"]), "a") == pytest.approx(-np.log2(first * second) / 2)
