import pytest

from focusjax.corpus.choices import Choices
from focusjax.corpus.examples import Example
from focusjax.corpus.outcomes import Outcome, Shown, Usage, judge
from focusjax.corpus.outdated import find_outdated
from focusjax.corpus.records import Turn
from focusjax.corpus.roles import input_of

SHOWN = [Shown(text="When did it start?", focus="A"), Shown(text="It costs ___ euros.", focus="B")]


@pytest.mark.parametrize(
    ("reply", "completed", "expected"),
    [
        ("When did it start?", 0, ("taken", "A", 18)),
        ("It costs 40 euros.", 0, ("taken", "B", 16)),
        ("It costs euros.", 0, ("edited", "B", 15)),
        ("When did it stop?", 0, ("edited", "A", 12)),
        ("Bring the bike in.", 4, ("passed_over", "A", 4)),
    ],
)
def test_a_reply_is_judged_against_what_was_shown(reply, completed, expected):
    assert judge(reply, SHOWN, completed) == expected
    assert judge(reply, [], 99) == ("none_shown", None, len(reply))


def test_outcomes_are_counted_by_focus_and_by_week():
    def outcome(time, verdict, focus):
        return Outcome(time=time, shown=[], verdict=verdict, focus=focus, characters=10, saved=4)

    usage = Usage.of(
        [
            outcome("2027-01-03T23:30:00+08:00", "taken", "A"),
            outcome("2027-01-04T00:30:00+08:00", "edited", "A"),
            outcome("2027-01-10T12:00:00+08:00", "none_shown", None),
        ]
    )
    assert {week: own.replies for week, own in usage.by_week.items()} == {
        "2026-12-28": 1,
        "2027-01-04": 2,
    }
    assert (usage.by_focus["A"].taken, usage.by_focus["A"].edited, usage.total.saved) == (1, 1, 12)


def test_only_a_choice_that_says_what_was_shown_is_counted_until_it_is_taken_back(tmp_path):
    choices, heard = Choices(tmp_path / "chosen.jsonl", None), (Turn("", "It squeals."),)
    choices.add(heard, "Since when?", None)
    key = choices.add(heard, "When did it start?", None, shown=SHOWN)
    assert [outcome.verdict for outcome in choices.outcomes()] == ["taken"]
    choices.remove(key)
    assert choices.outcomes() == []


def test_roles_become_the_runs_speakers():
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Hi."}]},
        {"role": "assistant", "content": "Yes?"},
        {"role": "tool", "content": "price = 4"},
        {"role": "user", "name": "Witness", "content": "No."},
    ]
    turns = input_of(messages, "agent", ["lookup", "patient", "witness"])["turns"]
    assert [tuple(turn.values()) for turn in turns] == [
        ("patient", "Hi."),
        ("agent", "Yes?"),
        ("lookup", "price = 4"),
        ("witness", "No."),
    ]
    assert input_of([*messages, messages[2]], None, []) == {"post": "price = 4 No."}


def test_only_replies_that_several_corrections_overrule_are_outdated():
    def examples(*pairs):
        return [Example("", (Turn("customer", heard),), 1, (said,)) for heard, said in pairs]

    fee, free = "Delivery has a small fee.", "We now ship everything free of charge."
    old = examples(
        ("What does delivery cost?", fee),
        ("My bell is broken.", fee),
        ("What does a bell cost?", "A bell is cheap."),
    )
    chosen = examples(*[(f"What does delivery {word} cost?", free) for word in "abc"])
    assert find_outdated(old, chosen, [fee] * 3).tolist() == [True, False, False]
    assert not find_outdated(old, chosen[:2], [fee] * 2).any()
    upheld = examples(*[("What does delivery cost?", fee)] * 3)
    assert not find_outdated(old, chosen + upheld, [fee] * 6).any()
