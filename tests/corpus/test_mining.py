import pytest

from focusjax.corpus.approved import read_approved
from focusjax.corpus.mining import Said, draft_bytes, mine


def mined(*conversations):
    """Each is a list of texts, or of pairs of a text and a focus."""
    return mine(
        [
            Said(str(number), *(own if isinstance(own, tuple) else (own, None)))
            for number, replies in enumerate(conversations)
            for own in replies
        ]
    )


def test_a_row_is_a_reply_or_a_sentence_of_several_conversations():
    rows = mined(
        ["Ask Dr. Lee. Does it hurt?", "Only here.", "Only here.", "好的。多久了？"],
        ["Ask Dr. Lee. Take care.", "does it hurt", "Does it hurt?", "多久了？"],
        ["Does it hurt?"],
    )
    assert rows == [("Does it hurt?", "", "3"), ("Ask Dr. Lee.", "", "2"), ("多久了？", "", "2")]


def test_near_copies_are_one_row_with_the_focus_of_most():
    usual, rare = "How long have you had it?", "How long have you had it now?"
    rows = mined(*[[(usual, "History")]] * 3, *[[(rare, "Other"), ("Fine.", own)] for own in "AB"])
    assert rows == [(usual, "History", "5"), ("Fine.", "", "2")]


@pytest.mark.parametrize(
    "text",
    [
        "Ring 01632 960 123 today",
        "It is (555) 010-0199",
        "请拨打１２３４５６７８",
        "We are at 12 Elm Street",
        "They are on Mill Road",
        "Come to 4 Kings Way",
        "Go to 14 Oak Gardens",
        "Call 1-800-EXAMPLE",
        "It is located at Oak House",
        "It is in AB1 2CD",
        "Write to desk@clinic.example",
        "See www.clinic.example",
        "我们在和平路12号",
    ],
)
def test_no_row_has_a_phone_number_or_an_address(text):
    kept = "Take 2 at 10:30, and walk down the road"
    assert mined([text, kept], [text, kept]) == [(kept, "", "2")]


def test_a_draft_reads_back_and_its_text_stays_text(tmp_path):
    (path := tmp_path / "replies.csv").write_bytes(draft_bytes([("=1+1 是吗？", "检查", "2")]))
    assert b"'=1+1" in path.read_bytes() and read_approved(path) == [(2, "=1+1 是吗？", "检查", ())]
