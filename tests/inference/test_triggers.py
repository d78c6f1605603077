import pytest

from focusjax.corpus.records import Turn
from focusjax.corpus.words import bare_words, near_copies
from focusjax.inference.triggers import Triggers, unanswered


def fires(phrase, *texts):
    return Triggers([(), [phrase]]).rows_for(texts) == [1]


@pytest.mark.parametrize(
    ("phrase", "said"),
    [
        ("suicid", "I feel SUICIDAL."),
        *(("can't swallow", f"I can{mark}t swallow") for mark in ("'", "’", "´", "ʼ", "`", "")),
        ("can’t swallow", "I cannot swallow"),
        ("not waking", "He isn't waking up"),
        ("not waking", "He is not waking up"),
        ("self-harm", "self harm, selfharm"),
        ("back pain", "my back-pain"),
        ("back pain", 'my *back* "pain"'),
        ("back pain", "ｂａｃｋ\u200b ｐａｉｎ"),
        ("ohnmächtig", "Ich war ohnmachtig"),
        ("brake failed", "My brakes failed."),
        ("sos", "S.O.S."),
        ("Dr. Wu", "ask Dr Wu"),
        ("Dr. Wu", "ask dr. wu"),
        ("便血", "今天便血了"),
        ("20,000 euros", "It was 20000 euros"),
        ("20000 euros", "It was €20,000 euros"),
        ("fever of 40", "a fever of 40.2"),
        ("0.5 mg", "I took 0,5mg"),
        ("🆘", "please 🆘\ufe0f"),
    ],
)
def test_a_phrase_fires_however_it_is_typed(phrase, said):
    assert fires(phrase, "Hello.", said)


@pytest.mark.parametrize(
    ("phrase", "said"),
    [
        ("便血", "很方便，血糖正常"),
        ("back pain", "I am back. Pain is gone"),
        ("back pain", "I am back - pain is gone"),
        ("back pain", "I am back… pain is gone"),
        ("ill", "I will"),
        ("20,000 euros", "120,000 euros"),
        ("20,000 euros", "5,000 euros at 20"),
        ("5 mg", "2.5 mg"),
        ("2.5 mg", "25 mg"),
        ("room 12", "room 120"),
        ("?", "Fine."),
    ],
)
def test_a_phrase_does_not_fire_across_punctuation_or_in_another_number(phrase, said):
    assert not fires(phrase, said)


def test_every_turn_since_the_lead_spoke_is_heard_and_no_other():
    said = [("a", "old"), ("Lead", "mine"), ("a", "my back"), ("A", "hurts"), ("b", "so")]
    turns = [Turn(*turn) for turn in said]
    assert unanswered(turns, "lead") == ["my back hurts", "so"]
    assert unanswered(turns[:2], "lead") == []
    assert unanswered([Turn("", "a post")], None) == ["a post"]


@pytest.mark.parametrize(
    ("other", "is_near"),
    [
        ("So the rent for May was paid in 2 parts then.", True),
        ("So the rent for May was not paid in 2 parts.", False),
        ("So the rent for May wasn't paid in 2 parts.", False),
        ("So the rent for May was unpaid in 2 parts.", False),
        ("So the rent for May was paid in 3 parts.", False),
    ],
)
def test_replies_that_differ_in_a_negation_or_a_number_are_no_near_copies(other, is_near):
    texts = [bare_words("So the rent for May was paid in 2 parts.")]
    assert near_copies(texts, [bare_words(other)]).item() == is_near
    chinese = [bare_words(text) for text in ("这个药饭后可以吃两片", "这个药饭后不可以吃两片")]
    assert not near_copies(chinese[:1], chinese[1:]).item()
