from focusjax.corpus.approved import read_approved
from focusjax.corpus.mining import MinedReply, draft_bytes, mine


def mined(*conversations):
    """Each is a list of texts, or of pairs of a text and a focus."""
    return mine(
        [
            MinedReply(str(number), *(reply if isinstance(reply, tuple) else (reply, None)))
            for number, replies in enumerate(conversations)
            for reply in replies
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
    rows = mined(
        *[[(usual, "History")]] * 3, *[[(rare, "Other"), ("Fine.", focus)] for focus in "AB"]
    )
    assert rows == [(usual, "History", "5"), ("Fine.", "", "2")]


def test_rows_that_differ_in_a_word_a_number_or_a_negation_stay_apart():
    rows = [
        f"You may {how} of them at night." for how in ("take 2", "take 4", "not take 2", "chew 2")
    ]
    assert [text for text, *_ in mined(rows, rows)] == rows


def test_a_draft_reads_back_and_its_text_stays_text(tmp_path):
    (path := tmp_path / "replies.csv").write_bytes(draft_bytes([("=1+1 是吗？", "检查", "2")]))
    assert b"'=1+1" in path.read_bytes() and read_approved(path) == [(2, "=1+1 是吗？", "检查", ())]
