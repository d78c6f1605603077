"""Transcripts, chat exports and captions give what people said, by who said it."""

import pytest

from focusjax import InputError
from tests.corpus.test_formats import TALKS


def transcripts(suffix, turn, top=""):
    return {
        f"{name}{suffix}": top + "".join(turn(n, *said) for n, said in enumerate(own, start=1))
        for name, own in TALKS.items()
    }


def cue(number, text, point="."):
    return f"\n{number}\n00:00:0{number}{point}000 --> 00:00:0{number}{point}900\n{text}\n"


SAME = {
    "transcripts": transcripts(".txt", lambda _, who, said: f"{who}: {said}\r\n")
    | {"README.txt": "Of May", ".DS_Store": b"\0"},
    "titled, timed and wrapped": transcripts(
        ".txt",
        lambda n, who, said: f"[10:0{n}] {who}：\n" + said.replace(" ", "\n  ") + "\n\n",
        "\ufeffAt the desk\n",
    ),
    "in brackets": transcripts(
        ".txt", lambda n, who, said: f"[0:0{n}.0 --> 0:0{n}.9] 【{who}】：{said}\n"
    ),
    "name above": transcripts(
        ".txt", lambda n, who, said: f"2024-03-01 10:02:1{n} {who}\n{said}\n\n"
    ),
    "chat export": transcripts(".txt", lambda n, who, said: f"3/5/24, 9:0{n} - {who}: {said}\n"),
    "voices": transcripts(
        ".vtt",
        lambda n, who, said: cue(
            n, f"<v {who}>{said.replace('&', '&amp;').replace('<', '&lt;')}</v>"
        ),
        "WEBVTT\n\nNOTE by: hand\n",
    ),
    "named cues": transcripts(".vtt", lambda n, who, said: cue(n, f"{who}: {said}"), "WEBVTT\n"),
    "subrip": transcripts(".srt", lambda n, who, said: cue(n, f"{who}: <i>{said}</i>", ",")),
}


@pytest.mark.parametrize("files", SAME.values(), ids=SAME)
def test_every_layout_gives_the_same_conversations(read, files):
    assert read(files) == TALKS


def test_a_transcripts_lines_that_only_hold_a_colon_name_nobody(read, capsys):
    text = "Date: 3 May\nA: Listen.\nhere is the plan: rest.\n10:30 is fine\nhttp://x.example\n"
    turns = read({"t.txt": text + "B: Yes.\nA: Good.\nB: Bye."})["t"]
    assert turns[1] == ("A", "Listen. here is the plan: rest. 10:30 is fine http://x.example")
    assert "1 name in the transcripts never spoke twice: Date" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["+44 7700 900123", "138****8000", "@amy", "🌸Amy", "患者1"])
def test_a_name_need_not_be_a_word(read, name):
    text = f"\u200e5/3/24, 10:03 AM - {name}:5 days\nDesk: Yes.\n{name}: Good."
    assert read({"t.txt": text})["t"] == [(name, "5 days"), ("Desk", "Yes."), (name, "Good.")]


def test_a_sentence_may_run_over_several_cues(read):
    texts = "<v A>Is it", "<v A>open today,", "<v A>Sir?", "<v A>Hello? <v B>Yes,", "it is."
    captions = "WEBVTT\n" + "".join(cue(n, text) for n, text in enumerate(texts))
    expected = [("A", "Is it open today, Sir?"), ("A", "Hello?"), ("B", "Yes, it is.")]
    assert read({"t.vtt": captions}) == {"t": expected}


REFUSED = {
    "nameless cues": ({"c.vtt": "WEBVTT\n" + cue(1, "Hello.")}, "names no speaker"),
    "broken cue": (
        {"c.vtt": "WEBVTT\n" + cue(1, "A: Hi") + cue(2, "B: Yo", ",")},
        "line 8: this cue",
    ),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_the_true_cause_is_named(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)
