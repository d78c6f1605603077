"""Constraints, against every reply that a table model can write."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from focusjax.search.constraints import (
    ApprovedRows,
    BannedOpenings,
    Constraint,
    NGramBlocking,
    Prefix,
    stack,
)
from focusjax.search.rules import Rules
from focusjax.search.sampling import sampler
from focusjax.search.trie import Trie
from focusjax.tokens.vocabulary import END
from tests.search.test_search import WORDS, A, B, C, beam, draw, random_table, score_by_hand

REPLIES = [own for length in range(1, 5) for own in itertools.product(WORDS, repeat=length)]


def assert_best(found, table, among, rules):
    expected = sorted(among, key=lambda reply: -score_by_hand(table, reply, rules))[:3]
    assert [reply for reply, _ in found] == expected
    scores = [score_by_hand(table, reply, rules) for reply in expected]
    assert [score for _, score in found] == pytest.approx(scores, abs=1e-4)


def test_a_search_goes_on_from_what_was_typed_by_the_tokens_that_are_open():
    table, rules = random_table(0), Rules(1, 2, length_penalty=1.0)
    steps = np.zeros(7, int)
    steps[[END, A, B]] = 1, 1, 2
    constraints = stack([[(Prefix(np.array([B, A, 0])), BannedOpenings(steps))]])
    allowed = [reply for reply in REPLIES if reply[:3] == (B, A, C) and reply[3:] != (B,)]
    assert_best(beam(table, rules, 27, 3, constraints), table, allowed, rules)


def test_what_was_typed_is_exempt_from_the_rules():
    constraints = stack([[(Prefix(np.array([A, A, A])), NGramBlocking(1))]])
    choose = sampler(1.0, None, 1.0)
    found = draw(random_table(1), Rules(1, 1, end_above=0.01), choose, 8, constraints)
    assert len(found) == 8 and {reply[:3] for reply, _ in found} == {(A, A, A)}


@pytest.mark.parametrize("seed", range(3))
def test_a_search_of_a_sheet_ranks_the_open_rows(seed):
    table, rules, random = random_table(seed), Rules(0, 4, 1.0), np.random.default_rng(seed)
    rows = [REPLIES[place] for place in random.permutation(len(REPLIES))[:40]]
    trie, paths = Trie.of(rows)
    is_open = np.isin(np.arange(len(trie.tokens)), paths[:25])[None, None, None]
    found = beam(table, rules, 32, 3, (ApprovedRows(is_open, shared=trie),))
    assert_best(found, table, rows[:25], rules)


class MustHold(Constraint):
    token: np.ndarray

    def init_state(self, shape):
        return jnp.zeros(shape, bool)

    def restrict(self, state, replies, proposal):
        is_written = state | (replies.last == self.token)
        return is_written, proposal._replace(may_end=proposal.may_end & is_written)


def test_the_state_of_a_new_constraint_follows_its_beam():
    table, rules = random_table(3), Rules(0, 4, 1.0)
    found = beam(table, rules, 100, 3, stack([[(MustHold(np.array(C)),)]]))
    assert_best(found, table, [reply for reply in REPLIES if C in reply], rules)


def test_a_sample_that_may_not_end_by_the_limit_is_dropped():
    constraints = stack([[(MustHold(np.array(C)),)]])
    found = draw(random_table(3), Rules(0, 2), sampler(1.0, None, 1.0), 50, constraints)
    assert 0 < len(found) < 50 and all(C in reply for reply, _ in found)
