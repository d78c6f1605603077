import io
import os
import pty
import subprocess
import sys

import pytest

import focusjax
from tests.helpers import CLINIC, read_jsonl, write_jsonl


@pytest.fixture
def chat(cli, clinic_run, monkeypatch, tmp_path):
    def run(*lines):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        shown = cli("chat", clinic_run, "--record", tmp_path / "chosen.jsonl")
        return shown, [own["turns"] for own in read_jsonl(tmp_path / "chosen.jsonl")]

    return run


def test_suggestions_are_ranked_and_taken(chat):
    shown, chosen = chat(CLINIC[0]["text"], "1", CLINIC[2]["text"], "１", "/quit", "unread")
    assert "1. [检查 " in shown and "%] 做过胃镜吗？  (confidence 0." in shown
    assert f"> {CLINIC[0]['text']}\n  1. " in shown and shown.endswith("> /quit\n")
    earlier = {"speaker": "医生", "text": "做过胃镜吗？", "history_only": True}
    assert chosen == [CLINIC[:2], [CLINIC[0], earlier, *CLINIC[2:]]]


def test_a_replacement_is_labelled_and_mistakes_lose_nothing(chat):
    mistakes = "/focus 检查", "3", "", "/focus 天气", "7", "<i>病人：还有", "/undo"
    shown, chosen = chat(*mistakes, "不对", "1", "/undo", "注意: 休息", "2", "医生: 好", "x")
    assert all(cause in shown for cause in ("no text", "unknown focus 天气", "no suggestion 7"))
    assert [(turns[0]["text"], turns[-1]["text"], turns[-1].get("focus")) for turns in chosen] == [
        ("3", "注意: 休息", "检查"),
        ("3", "好", None),
    ]


def test_nonsense_gets_no_suggestion_until_more_are_asked_for(chat):
    shown, chosen = chat("asdf qwer", "1", "/more", "1")
    assert shown.index("no suggestion is good enough") < shown.index("no suggestion 1")
    assert shown.index("no suggestion 1") < shown.index("  1. [") and len(chosen) == 1


def test_the_opening_turn_and_a_picked_focus_are_recorded(chat):
    lines = "医生: 你好", "", CLINIC[0]["text"], "/start 做", "/focus 检查", "验血了吗？"
    shown, (opening, second) = chat(*lines)
    assert opening == [{"speaker": "医生", "text": "你好"}] and "%] 做" in shown
    assert second[-1] == {"speaker": "医生", "text": "验血了吗？", "focus": "检查"}


def test_each_blank_is_asked_for_and_an_open_one_stops_the_reply(chat):
    shown, chosen = chat(
        "疼了3天了", "医生: 吃___片，___天后再来", "2", "", "医生: ___天后再来", "3", ""
    )
    assert "offer: 3" in shown and "  吃2片，> " in shown and "the reply was not sent" in shown
    assert [turns[-1]["text"] for turns in chosen] == ["3天后再来"]


def test_a_run_of_posts_answers_the_last_post(cli, monkeypatch, tmp_path):
    posts = [{"post": f"{turn['text']}{n}", "responses": ["好"]} for n, turn in enumerate(CLINIC)]
    data, record = write_jsonl(tmp_path / "posts.jsonl", posts), tmp_path / "chosen.jsonl"
    run = focusjax.train("frg_tiny", data, tmp_path / "run", {"train.max_steps": 1})
    monkeypatch.setattr("sys.stdin", io.StringIO("还没有\n好的\n胃疼\n1\nreply: 再说一句\n"))
    cli("chat", run, "--record", record)
    expected = (
        ("还没有", "好的"),
        ("胃疼", focusjax.load(run).suggest("胃疼")[0].text),
        ("胃疼", "再说一句"),
    )
    assert tuple((own["post"], *own["responses"]) for own in read_jsonl(record)) == expected


@pytest.mark.slow
def test_a_suggestion_is_edited_in_a_terminal(clinic_run, tmp_path):
    record, (ours, theirs) = tmp_path / "chosen.jsonl", pty.openpty()
    command = [sys.executable, "-m", "focusjax", "chat", clinic_run, "--record", record]
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment) as process:
        os.close(theirs)
        for awaited, typed in (
            ("病人> ", CLINIC[0]["text"]),
            ("医生> ", "/edit 1"),
            ("医生> 做过胃镜吗？", "\x7f\x7f没有？"),
            ("病人> ", CLINIC[2]["text"]),
            ("医生> ", "先\t"),
            ("Enter for none)> ", ""),
            ("病人> ", "/quit"),
        ):
            shown = b""
            while awaited.encode() not in shown:
                shown += os.read(ours, 4096)
            os.write(ours, f"{typed}\n".encode())
    os.close(ours)
    assert process.returncode == 0
    assert read_jsonl(record)[0]["turns"][1] == CLINIC[1] | {"text": "做过胃镜没有？"}
    assert read_jsonl(record)[1]["turns"][-1]["text"].startswith("先吃药")


def test_choices_do_not_go_into_a_spreadsheet(cli, clinic_run, tmp_path):
    assert ".jsonl" in cli("chat", clinic_run, "--record", tmp_path / "mine.csv", status=2)
