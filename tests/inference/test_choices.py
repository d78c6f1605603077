"""Steering, calibration and minimum Bayes risk."""

import jax
import numpy as np
import pytest

from focusjax import Candidate
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.evaluation.metrics import calibration_counts, calibration_error_of
from focusjax.inference.decoding import encode, trace
from focusjax.inference.explanations import Wording
from focusjax.models import ranker
from focusjax.search.mbr import least_risk
from tests.helpers import (
    BATCH,
    assert_close,
    random_params,
    steering,
    tiny_cvae,
    tiny_frg,
    tiny_joint,
)
from tests.tokens.test_codec import CHINESE, learn


def chosen(found, samples, top):
    return [[*found, *samples][place] for place in least_risk(found, samples, top)]


@pytest.mark.parametrize("tokenizer", ["words", "sentencepiece"])
@pytest.mark.parametrize(
    ("word", "expected"),
    [("MET", "met met"), ("we met", "we met"), ("利息", "利 息"), ("he", ""), (" ", "")],
)
def test_a_word_marks_its_own_tokens_and_no_others(tokenizer, word, expected):
    codec = learn([CHINESE], tokenizer=tokenizer)
    source = codec.source(Example("", (Turn("party", "Then we met metal met 利 息 呢"),), 1))
    marks = Wording.of(codec, source.ids, source).marked([word])
    marked = [n for n, on in zip(source.ids, marks, strict=True) if on]
    assert codec.text(marked, source).replace(" ", "") == expected.replace(" ", "")


@pytest.mark.parametrize("make", [tiny_frg, tiny_cvae, tiny_joint])
def test_a_marked_word_holds_the_attention_until_it_is_written(make):
    model, source = make(), BATCH.source[:1]
    variables = jax.device_put({"params": random_params(model)})

    @jax.jit
    def attention(emphasis):
        inputs = model, variables, encode(model, variables, source)[0], 0, jax.random.key(0)
        seen = trace(*inputs, np.array([[[[9, 12]]]]), steering(source, emphasis))
        return seen.attention[0, 0, 0, :, 13]  # on word 12

    plain, steered = attention(None), attention(np.float32(20) * (source == 12))
    assert_close(attention(np.zeros(source.shape, "float32")), plain)
    assert plain.max() < 0.5 and steered[:2].min() > 0.99 and steered[2].max() < 0.5


def calibration_error(*guesses):
    return calibration_error_of(calibration_counts(*guesses).sum(0))


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, (5000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    means = {name: rows.mean(0) for name, rows in ranker.terms(3 * logits, labels).items()}
    temperature = ranker.figures(means)["temperature"]
    assert temperature == pytest.approx(3, rel=0.08)

    def error(scale):
        probabilities = np.asarray(jax.nn.softmax(scale * logits))
        return calibration_error(probabilities.max(1), probabilities.argmax(1) == labels)

    assert error(3 / temperature) < 3 and error(3) > 15


def test_the_calibration_error_is_the_mean_gap_by_bin():
    gaps = 2 * abs(0.95 - 0.5) + 2 * abs(0.25 - 0.5)
    assert calibration_error([0.9, 1.0, 0.25, 0.25], [True, False, True, False]) == pytest.approx(
        100 * gaps / 4
    )


def replies(focus, probability, *texts):
    return [Candidate(text=text, focus=focus, probability=probability) for text in texts]


def test_the_first_reply_hedges_by_the_rankers_probabilities():
    def first(probability):
        found = replies("A", probability, "odd") + replies("B", 1 - probability, "strange")
        samples = replies("A", probability, "a b c d", "a b c d", "a b c d", "a b x y")
        samples += replies("B", 1 - probability, *["x y"] * 4)
        return chosen(found, samples, 2)

    assert [(c.focus, c.text) for c in first(0.95)] == [("A", "a b c d"), ("B", "x y")]
    assert first(0.5)[0].text == "a b x y"


def test_a_near_duplicate_gives_way_to_another_reply():
    found = replies("A", 0.6, "a b c d e f") + replies("B", 0.4, "a b c d e g")
    samples = replies("A", 0.6, *["a b c d e f"] * 2) + replies("B", 0.4, "a b c d e g", "x y z")
    assert [c.text for c in chosen(found, samples, 3)] == ["a b c d e f", "x y z"]
    alike = replies(None, None, "a b", "a b", "a b", "c d")
    assert [c.text for c in chosen(alike[:1], alike, 3)] == ["a b", "c d", "a b"]
