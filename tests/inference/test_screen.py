from focusjax.corpus.examples import prompt
from focusjax.corpus.records import Record, Turn
from focusjax.facts.checker import FactChecker
from focusjax.inference.confidence import ConfidenceModel
from focusjax.inference.screen import Screen
from focusjax.runs.presets import load_config

TURNS = Turn("clerk", "How can I help?"), Turn("guest", "I need room 12 tonight.")


def screen(**settings):
    config = load_config("frg_tiny", {"data.lead": "clerk"} | settings)
    return Screen(prompt(Record(turns=TURNS)), config, FactChecker(), ConfidenceModel())


def test_a_suggestion_gets_blanks_and_a_garbled_one_is_turned_down():
    assert screen().suggestion("Room 12 costs 80 euros.") == "Room 12 costs ___ euros."
    assert screen().suggestion("It costs 80 euros.", prefix="It costs 80") == "It costs 80 euros."
    assert screen().suggestion("It is the the room.") is None
    assert screen().suggestion(". is free tonight.") is None


def test_a_completion_stops_before_a_blank_and_never_stutters():
    assert screen().completion("Room", " 12 costs 80 euros.") == " 12 costs"
    assert screen().completion("It", " is the the room") == ""


def test_an_echo_and_a_near_copy_are_known():
    assert screen().is_empty_talk("how can I help") and screen().is_empty_talk("Room.", ["room"])
    assert screen().is_empty_talk("___.") and not screen().is_empty_talk("Room ___.")
    assert not screen().is_empty_talk("Which room?", ["room"])
    others = ["The room is free for you tonight."]
    assert screen().is_duplicate("The room is free for you today.", others)
    assert not screen().is_duplicate("The room is not free for you tonight.", others)


def test_raw_text_passes_as_it_is():
    raw, text = screen(**{"decode.raw": True}), ". the the 80"
    assert raw.suggestion(text) == raw.completion("", text) == text
    assert not raw.is_duplicate(text, [text])
