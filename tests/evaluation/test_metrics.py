"""The expected figures come from rouge-score and NLTK, run on the tokens directly."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import corpus_bleu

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


def bleu(replies, references):
    return metrics.bleu_of(sum(map(metrics.bleu_counts, replies, references)))


def near(*values):
    return pytest.approx([100 * value for value in values], abs=1e-3)


@pytest.mark.parametrize(
    ("pair", "rouge", "bleus"),
    [
        ("Z1", (0.615385, 0.363636, 0.615385), (0.564321, 0.437121, 0)),
        ("Z2", (0.666667, 0.6, 0.666667), (0.666667, 0.632456, 0.508133)),
        ("Z3", (0.5, 0.333333, 0.5), (0.135335, 0.135335, 0)),
        ("E1", (0.833333, 0.6, 0.833333), (0.833333, 0.707107, 0)),
        ("E2", (0.625, 0.428571, 0.625), (0.5, 0.408248, 0.277762)),
        ("E3", (1, 1, 1), (1, 1, 0)),
    ],
)
def test_one_pair(pair, rouge, bleus):
    reply, reference = PAIRS[pair]
    assert list(metrics.rouge(reply, [reference]).values()) == near(*rouge)
    one, two, _, four = bleu([reply], [[reference]])
    assert [one, two, four] == near(*bleus)


@pytest.mark.parametrize(
    ("language", "expected"),
    [("Z", (0.499766, 0.436727, 0.258225)), ("E", (0.666667, 0.557773, 0.284233))],
)
def test_corpus_bleu(language, expected):
    pairs = [pair for name, pair in PAIRS.items() if name.startswith(language)]
    one, two, _, four = bleu([p[0] for p in pairs], [[p[1]] for p in pairs])
    assert [one, two, four] == near(*expected)


def test_tokens_are_han_characters_runs_and_marks():
    tokens = metrics.tokenize("借了500元，iPhone15 Café isn't 𠮷_")
    assert " ".join(tokens) == "借 了 500 元 , iphone15 café isn ' t 𠮷 _"


@pytest.mark.parametrize(
    ("reply", "reference", "expected"),
    [
        ("借了５００元？", "借了500元?", 100),
        ("cafe\u0301 STRAßE co\xadop ﬁne", "Café strasse coop fine", 100),
        ("ｶﾞｲﾄﾞ ❤", "ガイド ❤️", 100),
        ("❤️", "☠️", 0),
        ("👍🏽🇩🇪👩\u200d⚕️", "👎🏽🇩🇰👩\u200d⚖️", 0),
        ("ありがとう", "ありがとね", 80),
        ("ไปตลาด", "ไปตลาดนะ", 100 * 12 / 14),
    ],
)
def test_rouge_sees_the_same_text_in_any_unicode_form(reply, reference, expected):
    assert metrics.rouge(reply, [reference])["rougeL"] == pytest.approx(expected)


def test_rouge_reads_chinese_and_not_only_its_digits():
    assert metrics.rouge("利息还了吗", ["利息还了吗"])["rougeL"] == 100
    assert metrics.rouge("借了500元", ["头疼500天"])["rougeL"] == 25


texts = st.lists(st.sampled_from("abc"), max_size=7).map(" ".join)


@pytest.mark.filterwarnings("ignore:\\nThe hypothesis contains 0 counts")
@given(st.lists(st.tuples(texts, st.lists(texts.filter(bool), min_size=1)), min_size=1))
def test_summed_counts_give_nltks_corpus_bleu(pairs):
    replies, references = zip(*pairs, strict=True)
    split = (
        [[text.split() for text in own] for own in references],
        [text.split() for text in replies],
    )
    expected = corpus_bleu(*split, [(1 / n,) * n for n in range(1, 5)])
    assert bleu(replies, references).tolist() == near(*expected)


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        ("Z1", (0.615385, 0.363636, 0.615385)),
        ("Z2", (0.857143, 0.75, 0.857143)),
        ("E2", (0.8, 0.666667, 0.8)),
    ],
)
def test_set_rouge_does_not_punish_repetition(pair, expected):
    reply, reference = PAIRS[pair]
    assert list(metrics.set_rouge(reply, ["x", reference]).values()) == near(*expected)


@pytest.mark.parametrize("text", ["", ".", ". .", "a " * 2000], ids=len)
def test_set_rouge_takes_what_its_package_refuses(text):
    assert metrics.set_rouge(text, ["b"])["rougeL"] == metrics.set_rouge("b", [text])["rougeL"] == 0
