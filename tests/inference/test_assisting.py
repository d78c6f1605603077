"""Approved replies, prefixes, confidence and replies that differ."""

import csv
import json
import shutil

import pytest

import focusjax
from focusjax import InputError
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.inference.explanations import Wording
from tests.helpers import CLINIC, QUICK_FRG, read_jsonl
from tests.inference.assisting import ROWS, TURNS, AnyModel, sheet_of
from tests.tokens.test_codec import example, learn


class TestFRG(AnyModel):
    @pytest.fixture
    def run(self, frg_run):
        return frg_run


@pytest.mark.slow
class TestCVAE(AnyModel):
    @pytest.fixture
    def run(self, cvae_run):
        return cvae_run


@pytest.mark.slow
def test_rows_are_ranked_by_the_model_and_keep_to_their_focus(frg_run, tmp_path):
    rows = ["text", "focus"], *([own, "closing"] for own in ROWS[:4]), ["At what rate?", "Interest"]
    model = focusjax.load(frg_run, sheet_of(tmp_path, *rows))
    found = model.suggest(TURNS)
    assert {own.focus for own in found[:2]} == {"Closing", "Interest"} and len(found) == 3
    assert all((own.focus == "Interest") == (own.text == "At what rate?") for own in found)
    closing = model.suggest(TURNS, 5, focus="Closing")
    assert {own.text for own in closing} == set(ROWS[:4])
    assert sorted(closing, key=lambda own: -own.score) == closing
    assert model.suggest(TURNS, focus="Principal") == []
    with pytest.raises(InputError, match="line 2: unknown focus Weather"):
        focusjax.load(frg_run, sheet_of(tmp_path, ["text", "focus"], ["Rain?", "Weather"]))


def test_every_row_is_reached_and_a_person_chooses_between_opposites(frg_run, tmp_path):
    opposites = ["The rent was paid on time.", "The rent was not paid on time."]
    doses = ["Take 2.5 ml at night.", "Take 2.75 ml with lunch and rest."]
    rows = [*opposites, *doses, *ROWS, "Who saw 犇 sign?", "I'm sure."]
    rows += [f"Count to {number}." for number in range(9)]
    model = focusjax.load(frg_run, sheet_of(tmp_path, ["text"], *([row] for row in rows)))
    assert sorted(reply.text for reply in model.suggest(TURNS, 25)) == sorted(rows)
    assert {reply.text for reply in model.suggest(TURNS, prefix="the RENT")} == set(opposites)
    assert model.complete(TURNS, "The r") == "ent was"
    assert model.complete(TURNS, "The rent was n") == "ot paid on time."
    assert model.complete(TURNS, "Ta") == "ke"
    assert model.complete(TURNS, "i’m  s") == "ure."


def test_no_triggered_row_is_cut_and_an_edit_counts_at_once(frg_run, tmp_path):
    rows = [[f"About {word}.", word] for word in ("lent", "kamo", "4700", "yuan")]
    model = focusjax.load(frg_run, sheet_of(tmp_path, ["text", "triggers"], *rows))
    assert [reply.text for reply in model.suggest(TURNS, 2)] == [text for text, _ in rows]
    sheet_of(tmp_path, ["text", "triggers"], *rows[1:])
    assert [reply.text for reply in model.suggest(TURNS)] == [text for text, _ in rows[1:]]
    (tmp_path / "replies.csv").unlink()
    with pytest.raises(InputError, match=r"replies\.csv"):
        model.suggest(TURNS)


@pytest.mark.slow
def test_a_mined_sheet_is_of_train_and_goes_with_an_export(frg_run, hearings, tmp_path, cli):
    cli("replies", "mine", frg_run, "--out", sheet := tmp_path / "mine.csv")
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    said = [
        {turn["text"]: turn.get("focus") for turn in own["turns"] if turn["speaker"] == "judge"}
        for own in read_jsonl(hearings / "train.jsonl")
    ]
    assert "___" in rows[0]["text"]
    top = next(row for row in rows if "___" not in row["text"])
    assert [own[top["text"]] for own in said if top["text"] in own] == [top["focus"]] * int(
        top["count"]
    )

    sheet.write_text("text\nMy own.\n")
    assert "exists" in cli("replies", "mine", frg_run, "--out", sheet, status=2)
    cli("export", frg_run, "--out", tmp_path / "export", f"decode.replies={sheet}")
    sheet.unlink()
    assert [own.text for own in focusjax.load(tmp_path / "export").suggest(TURNS)] == ["My own."]


def test_a_completion_is_offered_only_where_the_model_is_sure(clinic_run, frg_run):
    assert focusjax.load(clinic_run).complete(CLINIC[:1], "做过胃") == "镜吗？"
    assert focusjax.load(frg_run).complete(TURNS, "Did") == ""
    assert focusjax.load(clinic_run).suggest(CLINIC[:1], prefix="做过 ")[0].text[:3] == "做过 "
    assert focusjax.load(clinic_run).complete(CLINIC[:1], "做 " * 300) == ""


@pytest.mark.parametrize(
    ("text", "wholes"),
    [
        ("we lent Zhukova 4713.50 yuan, today", ["Zhukova", "4713.50"]),
        ("借了4713元, by flight ab1234 at 17:45.", ["4713", "ab1234", "17:45"]),
    ],
)
def test_names_and_numbers_are_joined_and_other_words_are_not(text, wholes):
    codec = learn([example(("judge", "0 1 2 3 4 5 6 7 8 9 a b u . :"))], blanks=False)
    source = codec.source(Example("", (Turn("plaintiff", text),), 1))
    wording, groups = Wording.of(codec, source.ids, source), []
    for token, is_joined in zip(wording.tokens, wording.continues_word(), strict=True):
        groups.append([*groups.pop(), token.text] if is_joined else [token.text])
    assert ["".join(own).strip() for own in groups if own[1:]] == wholes


@pytest.mark.slow
@pytest.mark.fits_confidence
def test_a_poor_model_is_called_so_and_a_missing_fit_is_made_up(
    frg_run, hearings, tmp_path, capsys
):
    run = shutil.copytree(frg_run, tmp_path / "run")
    (run / "confidence.npz").unlink()
    unfitted = focusjax.load(run).suggest(TURNS)
    focusjax.train("frg_tiny", hearings, run, QUICK_FRG)
    assert "no better than a constant reply" in capsys.readouterr().err
    assert unfitted != focusjax.load(run).suggest(TURNS) == focusjax.load(frg_run).suggest(TURNS)
    focusjax.evaluate(run)
    assert "no better than a constant reply" in capsys.readouterr().err


@pytest.mark.slow
def test_a_report_bears_inputs_without_a_suggestion(frg_run, tmp_path, cli):
    triggered = sheet_of(tmp_path, ["text", "triggers"], ["Go on.", "I"], ["So?", ""])
    for setting in ("decode.min_confidence=1", f"decode.replies={triggered['decode.replies']}"):
        cli("report", frg_run, "--out", tmp_path / "report.html", setting)
        assert ("Go on." in (tmp_path / "report.html").read_text()) == ("replies" in setting)


def test_eval_gives_the_typing_saved(clinic_run, tmp_path, cli):
    scores = json.loads(cli("eval", shutil.copytree(clinic_run, tmp_path / "run"), "--json"))
    characters = len(CLINIC[1]["text"] + CLINIC[3]["text"])
    assert scores["typing_saved"] == pytest.approx(100 * (characters - 2) / characters)
    assert scores["offers_taken"] == scores["by_confidence"][-1]["answered"] == 100
