"""What holds for every model's help. A test module gives these its own `run` fixture."""

import itertools
import json

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

import focusjax
from focusjax.corpus.examples import prompt
from focusjax.corpus.records import checked_record
from focusjax.corpus.spreadsheets import sheet_bytes
from focusjax.corpus.words import bare_words, is_decisive
from focusjax.inference.responder import Responder
from focusjax.runs.run import Run
from focusjax.tokens.vocabulary import END
from tests.helpers import write_jsonl

TURNS = [{"speaker": "plaintiff", "text": "I lent Kamo 4700 yuan."}]
ROWS = ["When was that?", "When was it due?", "Who saw 鑫淼 sign?", "Say so.", "When was that!"]


def sheet_of(folder, *rows):
    (folder / "replies.csv").write_bytes(sheet_bytes(rows))
    return {"decode.replies": folder / "replies.csv"}


class AnyModel:
    def test_suggestions_are_as_many_as_asked_and_none_is_like_another(self, run):
        inputs = [TURNS, "Yes.", "Then Rostev guaranteed it."]
        for found in map(focusjax.load(run).suggest, inputs):
            assert len(found) == 3 and all(0 <= own.confidence <= 1 for own in found)
            for one, other in itertools.combinations(found, 2):
                alike = RougeScorer(["rougeL"]).score(one.text, other.text)["rougeL"].fmeasure
                differing = set(bare_words(one.text)) ^ set(bare_words(other.text))
                assert one.text != other.text and (alike < 0.8 or any(map(is_decisive, differing)))

    def test_every_suggestion_goes_on_from_the_prefix(self, run):
        model = focusjax.load(run)
        for prefix in ("Did Kamo rec", "Did  you ", "so so so so so", "鑫淼 owes 47", " ", "😀"):
            texts = [own.text for own in model.suggest(TURNS, prefix=prefix)]
            # So poor a model may stutter in all its tries under one focus.
            assert len(set(texts)) == len(texts) >= 2, prefix
            assert all(text.startswith(prefix) and "<unk>" not in text for text in texts), prefix

    def test_the_odds_of_each_next_token_multiply_to_the_score(self, run):
        responder, reply = Responder(Run.open(run), static_shapes=True), "Did Kamo receive it?"
        example = prompt(checked_record({"turns": TURNS}))
        completer = responder.completer(example)
        ids = tuple(responder.run.codec.target(reply, completer.source))
        odds = [completer.after(ids[:n]).next_token[ids[n]] for n in reversed(range(len(ids)))]
        expected = responder.score([example._replace(replies=(reply,))], samples=4)
        assert ids[-1] == END and np.log(odds).sum() == pytest.approx(expected[0], abs=1e-3)

    def test_every_suggestion_is_a_row_of_the_sheet(self, run, tmp_path):
        urgent, phrases = "Please call for help now.", "Suicid; 不想活、can't go on"
        rows = (
            ["text", "triggers"],
            *([own, ""] for own in ROWS),
            [urgent, phrases],
        )
        model = focusjax.load(run, sheet_of(tmp_path, *rows))
        texts = [own.text for own in model.suggest(TURNS)]
        assert len({text[:-1] for text in texts}) == 3 and set(texts) <= {*ROWS, urgent}
        assert {own.text for own in model.suggest(TURNS, prefix="Who")} == {ROWS[2]}
        assert model.suggest(TURNS, prefix="Why") == []
        assert model.complete(TURNS, "Who s") == "aw 鑫淼 sign?" and not model.complete(TURNS, "x")
        for said in ("I feel SUICIDAL.", "我不想活了", "i cant go on"):
            first = model.suggest([*TURNS, {"speaker": "defendant", "text": said}])[0]
            assert (first.text, first.confidence) == (urgent, 1)
        alarm, answer = ({"speaker": name, "text": "Suicide?"} for name in ("defendant", "judge"))
        assert model.suggest([alarm, *TURNS])[0].confidence == 1
        assert model.suggest([alarm, answer, *TURNS])[0].confidence < 1

    def test_generate_takes_each_records_prefix_and_a_least_confidence(self, run, tmp_path, cli):
        records = write_jsonl(
            tmp_path / "in.jsonl", [{"turns": TURNS, "prefix": "Wh"}, {"turns": TURNS}]
        )

        def generate(*settings):
            lines = cli("generate", run, "--input", records, *settings).splitlines()
            return [json.loads(line)["candidates"] for line in lines]

        typed, free = generate()
        assert [own["text"][:2] for own in typed] == ["Wh"] * 3
        assert [own["text"] for own in free] == [
            own.text for own in focusjax.load(run).suggest(TURNS)
        ]
        best = max(free, key=lambda own: own["confidence"])
        assert generate(f"decode.min_confidence={best['confidence']}")[1] == [best]
        assert generate("decode.min_confidence=1") == [[], []]
