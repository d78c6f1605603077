import numpy as np
import pytest

from focusjax import Candidate
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.evaluation.floors import best_constant, floor_candidates
from focusjax.evaluation.scores import score_candidates


def examples_of(replies, focuses=None):
    focuses = focuses or [None] * len(replies)
    return [
        Example(str(n), (Turn(speaker="", text=f"post {n}"),), 1, (reply,), focus)
        for n, (reply, focus) in enumerate(zip(replies, focuses, strict=True))
    ]


def scores_of(examples, replies):
    return score_candidates(examples, [[Candidate(text=text) for text in own] for own in replies])


def test_empty_replies_count_in_the_mean():
    scores = scores_of(examples_of(["好的"] * 5), [[""], ["."], [" "], [], ["好的"]])
    assert scores["rougeL"] == 20
    assert np.isfinite(list(scores.values())).all()


def test_best_of_three_looks_at_three_and_no_more():
    examples = examples_of(["a b c d", "e f g h"])
    scores = scores_of(examples, [["x", "y", "a b c d"], ["e f x x", "x", "y", "e f g h"]])
    assert (scores["rougeL"], scores["best3_rougeL"], scores["best3_bleu1"]) == (25, 75, 75)
    bleus = np.cumprod([6 / 8, 4 / 6, 2 / 4, 1 / 2]) ** (1 / np.arange(1, 5))
    assert scores["best3_bleuN"] == pytest.approx(100 * bleus.mean())


def test_multi_bleu_scores_each_reply_against_all_references():
    scores = scores_of([examples_of([""])[0]._replace(replies=("a b", "c d"))], [["a b", "c x"]])
    assert (scores["multi_bleu1"], scores["multi_bleu2"]) == pytest.approx((75, (75 * 50) ** 0.5))


def test_diversity_within_and_across_posts():
    scores = scores_of(examples_of("xy"), [["a b", "a b", "a c"], ["a b", "d e", "f g"]])
    keys = "intra_dist1", "intra_dist2", "inter_dist1", "inter_dist2", "duplicate_rate"
    assert [scores[key] / 100 for key in keys] == pytest.approx(
        [3 / 4, 5 / 6, 7 / 12, 4 / 6, 1 / 6]
    )


def test_copy_rate_counts_bigrams_of_the_own_input():
    assert scores_of(examples_of("xy"), [["so post 0 post"], ["post 0"]])["copy_rate"] == 25


def test_context_gain_is_what_the_input_adds():
    references = [f"so a{n} b{n} c{n}" for n in range(6)]
    perfect = scores_of(examples_of(references), [[text] for text in references])
    assert perfect["context_gain_rougeL"] == pytest.approx(75)
    assert perfect["context_gain_multi_bleu2"] == pytest.approx(100)
    constant = scores_of(examples_of(references), [["so a1 b1"]] * 6)
    assert constant["context_gain_rougeL"] == pytest.approx(0)
    assert constant["context_gain_multi_bleu2"] == pytest.approx(0)


def test_focus_accuracy_counts_labelled_examples_only():
    examples = examples_of(["x"] * 5, ["a", "c", "d", "a", None])
    scores = score_candidates(examples, [[Candidate(text="x", focus=f) for f in "abcd"]] * 5)
    assert (scores["focus_accuracy_at_1"], scores["focus_accuracy_at_3"]) == (50, 75)
    assert "focus_accuracy_at_1" not in scores_of(examples, [["x"]] * 5)


def test_the_best_constant_is_nearest_to_the_other_replies():
    replies = ["x y", "a b q", "a b c", "r b c", "a s c"]
    assert best_constant(replies, np.random.default_rng(0)) == "a b c"


def test_floors_know_the_training_replies_and_not_the_references():
    train = examples_of(["a", "b", "b"], ["rare", "common", "common"])
    floors = floor_candidates(train, examples_of(["secret"] * 9))
    assert {candidate.text for own in floors["random"] for candidate in own} == {"a", "b"}
    assert floors["constant"][0][0] == Candidate(text="b", focus="common")
    assert floors["echo"][4][0].text == "4"  # the post's end, as long as a reply
