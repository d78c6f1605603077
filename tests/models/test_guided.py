import random
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import focusjax
from focusjax.inference.decoding import encode
from focusjax.layers.kernels.next_token import NextToken
from focusjax.models.base import Given
from focusjax.models.spans import MAX_LENGTH
from focusjax.tokens.vocabulary import END
from tests.helpers import (
    BATCH,
    FOCUSES,
    assert_close,
    pad,
    random_params,
    score_all,
    terms_of,
    tiny_baseline,
    tiny_frg,
)

MODEL, KEY = tiny_baseline("guided_frg"), jax.random.key(0)
EVERY = np.arange(4)[None]


@pytest.mark.parametrize("token", [1, 3], ids=["generated", "copied"])
def test_a_bonus_adds_to_one_tokens_log_odds(token):
    plain = NextToken.softmax(jax.numpy.log(np.float32([[1, 2, 3, 2]])))
    listed = jax.numpy.log(np.float32([[0.3]]))
    mixed = plain._replace(offset=plain.offset + np.log(0.7 / 0.75), listed=listed)
    mixed = mixed._replace(words=jax.numpy.array([[3]]))
    expected = log_softmax(np.log([0.7 / 6, 1.4 / 6, 2.1 / 6, 0.3]) + 2 * (np.arange(4) == token))

    found = mixed.with_bonus(jax.numpy.array([token]), jax.numpy.array([2.0]))
    assert_close(found.dense()[0, :4], expected)
    assert_close(found.at(EVERY)[0], expected)
    assert_close(*(each.generated(EVERY) - each.at(EVERY) for each in (found, mixed)))  # as copied
    values, words = (np.ravel(each) for each in found.shortlist(4))
    assert sorted(words[values > -100]) == [0, 1, 2, 3]


def test_without_a_word_it_is_frg():
    params = random_params(MODEL)
    unguided = tiny_baseline("guided_frg", rehearsal=0.0)
    assert_close(terms_of(unguided, params), terms_of(tiny_frg(), params))
    ours, frg = (score_all(model, params, *BATCH[:2], KEY, 1) for model in (MODEL, tiny_frg()))
    assert_close(ours, frg)


def test_steering_meets_the_model_that_was_trained():
    params, marked = random_params(MODEL), [[12], [13], [14, 15]]
    marks = np.float32([np.isin(np.arange(16), places) for places in ([13], [0], [0, 1])])
    batch = BATCH._replace(target=pad([[8, 12, 21, END], [9, END], [14, 9, 14, 15, 16]]))
    span = jax.numpy.array(pad(marked, MAX_LENGTH))
    terms = jax.jit(partial(MODEL.apply, method="guided_terms"))({"params": params}, batch, span)
    nll = terms.per_token["bound"] - terms.per_example["rank"]

    steered, plain = (score_all(MODEL, params, *batch[:2], KEY, 1, m)[0] for m in (5 * marks, None))
    assert_close(steered[np.arange(3), np.array(FOCUSES)], -nll, 1e-4)
    assert np.abs(steered - plain).min() > 0.01


def test_the_guide_is_the_start_of_the_last_marked_phrase():
    source, params = jax.numpy.tile(np.arange(8, 18), (3, 1)), random_params(MODEL)
    marks = np.float32(
        [list(map(int, each)) for each in ("0111111110", "1100011000", "0000000000")]
    )
    keys = jax.random.split(KEY, (3, 1))
    given = Given(
        source, encode(MODEL, {"params": params}, source)[0].encoding, 0, keys, marks[:, None]
    )
    _, span, _ = jax.jit(partial(MODEL.apply, method="start"))({"params": params}, given).memory
    assert span[:, 0, 0].tolist() == pad([[9, 10, 11, 12, 13, 14], [13, 14], []]).tolist()


@pytest.mark.slow
def test_it_learns_to_ask_about_whichever_word_is_marked(tmp_path):
    rng = random.Random(0)
    things = [a + b for a in ("ba", "ko", "mi", "su") for b in ("len", "dor", "pix", "mat")]
    post = "I saw a {} , a {} and a {} ."
    lists = [rng.sample(things, 3) for _ in range(400)]
    posts = [{"post": post.format(*words), "response": f"Which {words[0]} ?"} for words in lists]
    for words in lists[:80]:
        posts.append({"post": post.format(*words), "response": f"Which {words[2]} ?"})
    settings = {
        "model.name": "guided_frg",
        "model.least_idf": 1.0,
        "data.tokenizer": "words",
        "train.max_steps": 200,
        "decode.steering": 0.01,  # too little to move attention: the guide alone must do it
    }
    model = focusjax.load(focusjax.train("frg_tiny", posts, tmp_path / "run", settings))

    new = things[5:8]
    assert model.suggest(post.format(*new))[0].text == f"Which {new[0]} ?"
    for word in new:
        assert model.suggest(post.format(*new), dwell_on=word)[0].text == f"Which {word} ?"
