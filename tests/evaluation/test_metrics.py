"""The expected figures come from rouge-score and NLTK, run on the tokens directly."""

import pytest

from focusjax.evaluation import metrics

PAIRS = {
    "Z1": ("我喜欢吃苹果", "我也喜欢吃香蕉"),
    "Z2": ("哈哈哈哈好的", "哈哈好的谢谢"),
    "Z3": ("好的", "好的，明天见"),
    "E1": ("the cat sat on the mat", "the cat is on the mat"),
    # Spelled without the apostrophe, which is a metric token of its own.
    "E2": ("i do nt know . i do nt care .", "i do nt know you ."),
    "E3": ("thank you", "thank you"),
}


def near(*values):
    return pytest.approx([100 * value for value in values], abs=1e-3)


@pytest.mark.parametrize(
    ("pair", "rouge", "bleu"),
    [
        ("Z1", (0.615385, 0.363636, 0.615385), (0.564321, 0.437121, 0)),
        ("Z2", (0.666667, 0.6, 0.666667), (0.666667, 0.632456, 0.508133)),
        ("Z3", (0.5, 0.333333, 0.5), (0.135335, 0.135335, 0)),
        ("E1", (0.833333, 0.6, 0.833333), (0.833333, 0.707107, 0)),
        ("E2", (0.625, 0.428571, 0.625), (0.5, 0.408248, 0.277762)),
        ("E3", (1, 1, 1), (1, 1, 0)),
    ],
)
def test_one_pair(pair, rouge, bleu):
    reply, reference = PAIRS[pair]
    assert list(metrics.rouge(reply, [reference]).values()) == near(*rouge)
    one, two, _, four = metrics.bleu([reply], [[reference]], 4)
    assert [one, two, four] == near(*bleu)


@pytest.mark.parametrize(
    ("language", "expected"),
    [("Z", (0.499766, 0.436727, 0.258225)), ("E", (0.666667, 0.557773, 0.284233))],
)
def test_corpus_bleu(language, expected):
    pairs = [pair for name, pair in PAIRS.items() if name.startswith(language)]
    one, two, _, four = metrics.bleu([p[0] for p in pairs], [[p[1]] for p in pairs], 4)
    assert [one, two, four] == near(*expected)


def test_tokens_are_han_characters_runs_and_marks():
    tokens = metrics.tokenize("借了500元，iPhone15 Café isn't 𠮷_")
    assert " ".join(tokens) == "借 了 500 元 ， iphone15 café isn ' t 𠮷 _"


def test_rouge_reads_chinese_and_not_only_its_digits():
    assert metrics.rouge("利息还了吗", ["利息还了吗"])["rougeL"] == 100
    assert metrics.rouge("借了500元", ["头疼500天"])["rougeL"] == 25


def test_multi_bleu_scores_each_reply_against_all_references():
    assert metrics.multi_bleu([["a b", "c x"]], [["a b", "c d"]]) == near(0.75, (0.75 * 0.5) ** 0.5)


def test_diversity_within_and_across_posts():
    replies = [["a b", "a b", "a c"], ["a b", "d e", "f g"]]
    assert [metrics.intra_distinct(replies, n) for n in (1, 2)] == near(3 / 4, 5 / 6)
    assert [metrics.inter_distinct(replies, n) for n in (1, 2)] == near(7 / 12, 4 / 6)
    assert [metrics.duplicate_rate(replies)] == near(1 / 6)


def test_copy_rate_counts_bigrams_of_the_own_input():
    assert [metrics.copy_rate([["a b c d"], ["a b"]], [["a b", "c d"], ["x"]])] == near(2 / 4)
