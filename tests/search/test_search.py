"""The searches on table models, whose next token depends on the two before it."""

import itertools
from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.masking import LOG_ZERO
from focusjax.search.beam import beam_search
from focusjax.search.constraints import Decoder, NGramBlocking
from focusjax.search.rules import Rules
from focusjax.search.sampling import likeliest, sample, sampler
from focusjax.tokens.vocabulary import END, START, UNK
from tests.helpers import assert_close

A, B, C = WORDS = (4, 5, 6)


def random_table(seed):
    table = np.full((7, 7, 7), LOG_ZERO, "float32")
    table[..., [END, *WORDS]] = np.log(np.random.default_rng(seed).dirichlet([0.7] * 4, (7, 7)))
    return table


def table_of(usual, **after):
    """The `usual` probabilities, but for those given after a or b."""
    table = np.full((7, 7, 7), LOG_ZERO, "float32")
    for previous in range(7):
        for token, probability in after.get({A: "a", B: "b"}.get(previous), usual).items():
            table[:, previous, token] = np.log(probability)
    return table


def decoder_of(table, *constraints):
    def step(before, tokens, emphasis):
        next_token = NextToken.softmax(jnp.asarray(table)[before, tokens])
        return next_token._replace(offset=jnp.zeros(tokens.shape)), tokens, None

    return Decoder.of(step, jnp.array([[START]]), (1, 1), constraints)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _beam(table, rules, width, n_best, constraints):
    return beam_search(decoder_of(table, *constraints), rules, width, n_best).run()


def as_lists(found):
    tokens, scores = jax.device_get(jax.tree.map(lambda x: x[0, 0], found))
    return [
        (tuple(int(token) for token in reply if token), score)
        for reply, score in zip(tokens, scores, strict=True)
        if np.isfinite(score)
    ]


def beam(table, rules, width=4, n_best=1, constraints=()):
    return as_lists(_beam(table, rules, width, n_best, constraints))


def draw(table, rules, choose, count, constraints=()):
    keys = jax.random.key(0)[None, None]
    return as_lists(sample(decoder_of(table, *constraints), rules, keys, choose, count).run())


def score_by_hand(table, reply, rules):
    path = [START, START, *reply, END]
    total = sum(float(table[tuple(path[at : at + 3])]) for at in range(len(path) - 2))
    return total / (len(path) - 2) ** rules.length_penalty


def repeats(reply, n):
    ngrams = [reply[at : at + n] for at in range(len(reply) - n + 1)]
    return len(set(ngrams)) < len(ngrams)


@pytest.mark.parametrize(
    ("rules", "blocked"),
    [(Rules(0, 4), 0), (Rules(2, 4, 1.0), 0), (Rules(1, 4, 0.6), 2), (Rules(0, 4, 2.0), 1)],
    ids=str,
)
@given(seed=st.integers(0, 2**31))
def test_a_wide_beam_equals_brute_force(rules, blocked, seed):
    table = random_table(seed)
    replies = [
        reply
        for length in range(rules.min_length, rules.max_length + 1)
        for reply in itertools.product(WORDS, repeat=length)
        if not (blocked and repeats(reply, blocked))
    ]
    expected = sorted(replies, key=lambda reply: -score_by_hand(table, reply, rules))[:5]
    found = beam(
        table, rules, width=100, n_best=5, constraints=(NGramBlocking(blocked),) if blocked else ()
    )
    assert [reply for reply, _ in found] == expected
    assert_close([score for _, score in found], [score_by_hand(table, r, rules) for r in expected])


def test_a_model_that_never_ends_gives_distinct_full_length_replies():
    found = beam(table_of({A: 0.5, B: 0.3, C: 0.2, END: 1e-30}), Rules(1, 6), n_best=4)
    assert len({reply for reply, _ in found}) == 4
    assert {len(reply) for reply, _ in found} == {6}


@pytest.mark.parametrize("method", ["beam", "greedy"])
def test_blocking_stops_a_loop_and_ends_cleanly_when_all_is_blocked(method):
    table = table_of({A: 1.0}, a={B: 0.99, END: 0.01}, b={A: 0.99, END: 0.01})
    find = partial(beam, width=1) if method == "beam" else partial(draw, choose=likeliest, count=1)
    assert find(table, Rules(5, 6))[0][0] == (A, B, A, B, A, B)
    assert find(table, Rules(5, 6), constraints=(NGramBlocking(2),))[0][0] == (A, B, A)
    assert find(table, Rules(5, 6), constraints=(NGramBlocking(3),))[0][0] == (A, B, A, B)
    assert find(table, Rules(5, 6), constraints=(NGramBlocking(2, (B,)),))[0][0] == (A, B) * 3


@pytest.mark.parametrize("method", ["beam", "greedy"])
def test_a_reply_ends_where_its_end_is_likely_enough_and_keeps_its_true_score(method):
    table = table_of({A: 1.0}, a={B: 0.9, END: 0.1}, b={A: 0.7, END: 0.3})
    find = partial(beam, width=1) if method == "beam" else partial(draw, choose=likeliest, count=1)
    assert len(find(table, Rules(1, 6, end_above=0.4))[0][0]) == 6
    assert find(table, Rules(3, 6, end_above=0.2))[0][0] == (A, B, A, B)
    [(reply, score)] = find(table, Rules(1, 6, end_above=0.2))
    assert reply == (A, B) and score == pytest.approx(np.log(0.9 * 0.3))
    assert find(table, Rules(1, 6, end_above=0.2, end_after=3))[0][0] == (A, B, A, B)
    sure = table_of({A: 1.0}, a={B: 0.4, END: 0.6})
    assert find(sure, Rules(1, 6, end_above=0.2, end_after=3))[0][0] == (A,)


def test_running_into_the_limit_is_no_advantage():
    table = table_of({A: 1.0}, a={END: 0.9, B: 0.1}, b={B: 0.999, END: 0.001})
    assert beam(table, Rules(0, 30, length_penalty=1.0))[0][0] == (A,)


def test_a_reply_is_never_only_spaces():
    table = table_of({A: 0.9, B: 0.1}, a={END: 0.5, A: 0.3, B: 0.2}, b={END: 1.0})
    assert beam(table, Rules(1, 4))[0][0] == (A,)
    assert beam(table, Rules(1, 4, space=A))[0][0] == (A, B)


def test_unknown_is_banned_unless_asked_for():
    table = table_of({UNK: 0.8, A: 0.15, END: 0.05})
    assert beam(table, Rules(2, 2))[0][0] == (A, A)
    assert beam(table, Rules(2, 2, ban_unknown=False))[0][0] == (UNK, UNK)


def test_greedy_takes_the_likeliest_token_where_the_beam_looks_ahead():
    table = table_of({A: 0.6, B: 0.4}, a={END: 0.4, A: 0.3, B: 0.3}, b={END: 1.0})
    assert draw(table, Rules(0, 4), likeliest, 1) == [((A,), pytest.approx(np.log(0.24)))]
    assert beam(table, Rules(0, 4)) == [((B,), pytest.approx(np.log(0.4)))]


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (1.0, None, 1.0, [5, 3, 2]),
        (0.5, None, 1.0, [25, 9, 4]),
        (1.0, 2, 1.0, [5, 3, 0]),
        (1.0, 99, 0.75, [5, 3, 0]),
        (1.0, None, 0.1, [1, 0, 0]),
    ],
)
def test_sampling_follows_its_distribution(temperature, top_k, top_p, weights):
    choose = sampler(temperature, top_k, top_p)
    found = draw(table_of({A: 0.5, B: 0.3, C: 0.2, END: 1e-9}), Rules(1, 1), choose, 4000)
    counts = Counter(reply for reply, _ in found)
    assert set(counts) == {(word,) for word, weight in zip(WORDS, weights, strict=True) if weight}
    assert_close(
        np.array([counts[word,] for word in WORDS]) / 4000, weights / np.sum(weights), 0.02
    )


def test_samples_keep_the_limits_and_come_best_first_with_their_true_scores():
    table, rules = random_table(0), Rules(2, 5, 1.0)
    found = draw(table, rules, sampler(1.0, None, 1.0), 200)
    scores = [score for _, score in found]
    assert {len(reply) for reply, _ in found} == {2, 3, 4, 5}
    assert scores == sorted(scores, reverse=True)
    assert_close(scores, [score_by_hand(table, reply, rules) for reply, _ in found])
