import json
import random

import pytest

from focusjax.corpus.examples import examples_of
from focusjax.corpus.records import Record, Turn
from focusjax.corpus.words import stutters
from focusjax.facts.capitals import in_ordinary_case
from focusjax.facts.checker import FactChecker
from focusjax.facts.numerals import number_of
from focusjax.facts.statistics import checker_bytes, learn_checker, merged


def examples(*conversations):
    """Each is its texts, of a customer and an agent in turn."""
    records = [
        Record(str(number), tuple(Turn("ca"[n % 2], text) for n, text in enumerate(texts)))
        for number, texts in enumerate(conversations)
    ]
    return list(examples_of(records, "a"))


CORPUS = [
    *[("My boiler leaks.", "Please ring our hotline on 0800 555 0142 at once.")] * 3,
    *[("When do you open?", "Welcome to Quillby. We open at 8:30 every day.")] * 3,
    *[("What does a valve cost?", "A new valve costs 12 euros.")] * 4,
    *[("And a pump?", f"The whole job comes to {price} euros.") for price in (90, 90, 90, 75, 60)],
    *[("I live in Ostwick.", "We can come to Ostwick.")] * 3,
    *[("What is my code?", "Your PIN is 7731.")] * 3,
    *[("你们几点开门？", "我们早上8点开门，请稍等一下。")] * 3,
    ("Please ring me back.", "I will ring orsolya vantongeren on 0161 555 0199."),
    ("请回电。", "我会联系祁若岚。"),
]
CHECKER = learn_checker(examples(*CORPUS))


def screened(reply, *said, checker=CHECKER, typed=0):
    return checker.blanked(reply, checker.known(said), typed)


@pytest.mark.parametrize("checker", [CHECKER, FactChecker()], ids=["learnt", "patterns"])
@pytest.mark.parametrize(
    "reply",
    [
        "It leaves at [13:17], or at [5.30 pm].",
        "That is $[1,250.50], or [thirty-five] euros a month, with [-40] left.",
        "Take [20]mg on [Tuesday] the [3rd].",
        "Come on the [twenty-first], or the [fifth] of [June].",
        "Ring [+44 (20) 5550 0123] or [(555) 010-0199].",
        "Your code is [QX7-22B], and your password [Maple!42z].",
        "Write to [desk@clinic.example], or see [https://clinic.example/a?b=1].",
        "We are at [14 oak gardens], [AB1 2CD], off [Mill Road].",
        "I can offer the [Copper Kettle] in [Harrowby], or ask Dr. [Lee].",
        "[Zanthe] will call on [2031-05-04].",
        "每次[两]片，[三十]天后的[周五]再来，一共[350]元。",
        "电话是[一三八零零零零五五五五]，请找[赵雪梅]或[蓝]医生。",
        "请到[和平路12号]，您住在[阳光小区][3]栋吗？",
    ],
)
def test_a_value_is_a_blank_unless_the_conversation_holds_it(checker, reply):
    parts = reply.replace("]", "[").split("[")
    text = "".join(parts)
    expected = "".join("___" if n % 2 else part for n, part in enumerate(parts))
    assert screened(text, "Hello.", checker=checker) == expected.replace("______", "___")
    assert screened(text, *parts[1::2], text, checker=checker) == text


@pytest.mark.parametrize("checker", [CHECKER, FactChecker()], ids=["learnt", "patterns"])
@pytest.mark.parametrize(
    "reply",
    [
        "One moment, please. Which one may I book for you two?",
        "It's a long road, but I'm sure you'll get there. Don't worry!",
        "Hope that helps at first. OK, I apologise for the derailleur.",
        "That is VERY good.Can I help?",
        "请等一下，一般有一点十二指肠的问题，千万别十分担心。",
    ],
)
def test_ordinary_words_are_no_values(checker, reply):
    assert screened(reply, "Hello.", checker=checker) == reply


@pytest.mark.parametrize(
    ("said", "reply", "is_known"),
    [
        ("for two people", "2", True),
        ("I paid 1200", "twelve hundred", True),
        ("time = 17:15", "5:15 pm", True),
        ("at 5:15 pm", "17:15", True),
        ("at 5:15 am", "17:15", False),
        ("at 11 in the morning", "11 am", True),
        ("for 2 people", "2 pm", False),
        ("at 13:17", "17 euros", False),
        ("it is 4700", "4,700.00", True),
        ("it is 4700", "470", False),
        ("it is 350", "-350", False),
        ("date = 2031-05-05", "Monday, May 5th", True),
        ("call 020 5550 0123", "020-5550-0123", True),
        ("借了三千五", "3500元", True),
        ("吃了3天", "三天", True),
        ("the copper kettle", "at the Copper Kettle", True),
        ("a copper pot and a kettle", "at the Copper Kettle", False),
    ],
)
def test_a_value_is_known_in_any_usual_spelling(said, reply, is_known):
    assert (screened(reply, said) == reply) == is_known


def test_a_speakers_name_is_known():
    known = CHECKER.known_in([Turn("Orsolya Quist", "Hello.")])
    assert CHECKER.blanked("Hello Orsolya, and Zanthe.", known) == "Hello Orsolya, and ___."


def test_numerals_are_read():
    spelt = (
        "forty-two",
        "three hundred and six",
        "two thousand five hundred",
        "两万零三百",
        "十五",
        "幺三八",
    )
    assert [*map(number_of, spelt)] == ["42", "306", "2500", "20300", "15", "138"]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("A new valve costs 12 euros.", None),
        ("We open at 8:30.", None),
        ("我们早上8点开门。", None),
        ("Try 0800 555 0142, at Quillby.", None),
        ("A new valve costs 14 euros.", "A new valve costs ___ euros."),
        ("You owe us 12 euros.", "You owe us ___ euros."),
        ("The whole job comes to 90 euros.", "The whole job comes to ___ euros."),
        ("we can come to ostwick.", "we can come to ___."),
        ("Your PIN is 7731.", "Your PIN is ___."),
        ("I will ring orsolya vantongeren on 0161 555 0199.", "I will ring ___ on ___."),
        ("Thanks, Valve. hello mark!", "Thanks, ___. hello ___!"),
        ("我会联系祁若岚。", "我会联系___。"),
    ],
)
def test_only_a_standing_fact_may_be_given_untold(reply, expected):
    assert screened(reply, "Hello.") == (expected or reply)


def test_its_file_has_nothing_of_one_conversation_even_if_that_is_recorded_turn_by_turn():
    said = Turn("c", "I am Orsolya, at Wrenfold."), Turn("a", "Noted.", history_only=True)
    choices = [Record(f"chosen-{n}", (*said, Turn("a", "Noted."))) for n in range(5)]
    stored = checker_bytes(learn_checker([*examples(*CORPUS), *examples_of(choices, "a")])).decode()
    assert "quillby" in json.loads(stored)["anywhere"]
    assert not any(rare in stored for rare in ("orsolya", "wrenfold", "0199", "祁", "7731"))


def test_what_was_typed_stays_and_draws_nothing_out():
    for typed, rest, expected in (
        ("Ask Orsolya", " Vantongeren.", " ___."),
        ("Ring 0161 5", "55 0199.", "___."),
        ("It is 77 euros", ", yes, 77.", ", yes, 77."),
    ):
        assert screened(typed + rest, "Hello.", typed=len(typed)) == typed + expected
    known = CHECKER.known(["Hello."])
    assert CHECKER.safe_completion("I wi", "ll ring ors", known) == "ll ring"
    assert CHECKER.safe_completion("I will ring Ors", "olya today", known) == ""
    assert CHECKER.safe_completion("A new valve", " costs 12", known) == " costs 12"


def test_a_later_run_keeps_the_facts_that_its_data_does_not_change():
    later = merged(CHECKER, examples(*[("A valve?", "A new valve costs 14 euros.")] * 3))
    replies = "A new valve costs 12.", "A new valve costs 14.", "We open at 8:30."
    assert [screened(reply, checker=later) == reply for reply in replies] == [False, True, True]


@pytest.mark.parametrize(
    ("typed", "ordinary"),
    [
        ("I GAVE ZANTHE 90 EUROS. SHE DIDN'T PAY.", "I gave Zanthe 90 euros. She didn't pay."),
        ("BOOK TR42X ON FRIDAY IN OSTWICK", "Book TR42X on Friday in Ostwick"),
        ("GO TO 4 UPPER ASH-COLE LANE", "Go to 4 Upper Ash-Cole Lane"),
        ("My Boiler Leaks All The Time", "My boiler leaks all the time"),
        *((text, text) for text in ("OK", "The Copper Kettle", "做过CT和MRI", "I LOVE it")),
    ],
)
def test_a_turn_in_capitals_is_read_in_ordinary_case(typed, ordinary):
    assert in_ordinary_case(typed, CHECKER) == ordinary


def test_a_stutter_is_told_from_a_repetition_that_people_make():
    stuck = "Has he paid the the rent?", "so so so", "I can help I can help", "多喝水多喝水多喝水"
    sound = (
        "No, no.",
        "very very good",
        "哈哈哈，考虑考虑",
        "From ___ to ___, or ___, ___, ___, ___.",
    )
    assert stutters("We have " + "___, " * 5) and not stutters("At ___, ___, ___ and ___.")
    assert all(map(stutters, stuck)) and not any(map(stutters, sound))


def test_values_never_overlap_and_none_outlasts_the_screen():
    chance, parts = random.Random(0), [*"Aa1 .,:-@'=;三号路", "Road", " of ", "pm", "Zanthe", "王"]
    for _ in range(300):
        text = "".join(chance.choices(parts, k=15))
        places = [place for value in CHECKER.values(text) for place in value[:2]]
        assert places == sorted(places) and screened(text, text) == text
        assert CHECKER.made_up(screened(text), CHECKER.known([])) == []
