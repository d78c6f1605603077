"""Starting from another run or from word vectors, and keeping averaged weights."""

import json
import shutil

import jax
import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

import focusjax
from focusjax import InputError
from focusjax.core.config import DataConfig
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.corpus.splits import load_corpus
from focusjax.evaluation.evaluate import Evaluation
from focusjax.evaluation.floors import signature
from focusjax.evaluation.likelihood import unknown_rate
from focusjax.inference.responder import Responder
from focusjax.runs.checkpoints import Checkpoints
from focusjax.runs.presets import load_config
from focusjax.runs.run import Run
from focusjax.tokens.cache import TokenCache
from focusjax.tokens.word_vectors import read_word_vectors
from focusjax.training.origins import _same_focuses
from tests.helpers import QUICK_CVAE, QUICK_FRG, assert_close, read_jsonl, write_jsonl
from tests.training.runs import state_of

pytestmark = pytest.mark.slow

STANDING_STILL = {"optimizer.learning_rate": 1e-12, "train.max_steps": 1}


def test_labels_on_a_warmed_up_run_give_the_run_that_had_them_all_along(
    frg_run, hearings, tmp_path
):
    warm = focusjax.train("frg_tiny", hearings, tmp_path / "a", QUICK_FRG | {"model.ranker": False})
    settings = QUICK_FRG | {"train.start_from": warm}
    focusjax.train("frg_tiny", hearings, tmp_path / "b", settings | {"train.stop_after": 2})
    warm.rename(tmp_path / "gone")
    run = focusjax.train("frg_tiny", hearings, tmp_path / "b", settings)
    assert_close(state_of(run), state_of(frg_run), 0)


def test_a_focus_keeps_its_decoder_and_a_new_one_starts_from_the_mean(frg_run, hearings, tmp_path):
    for file in hearings.iterdir():
        (tmp_path / file.name).write_text(file.read_text().replace('"Principal"', '"Amount"'))
    settings = QUICK_FRG | STANDING_STILL | {"train.start_from": frg_run}
    run = focusjax.train("frg_tiny", tmp_path, tmp_path / "run", settings)
    assert Run.open(run).codec.tokenizer == Run.open(frg_run).codec.tokenizer
    assert focusjax.load(run).focuses == ("Amount", "Closing", "Guarantee", "Interest", "Repayment")
    old, new = (Checkpoints(folder).best()[1] for folder in (frg_run, run))

    def reordered(stack):
        return np.stack([stack.mean(0), *stack[[0, 1, 2, 4]]])

    assert_close(new["decoders"], jax.tree.map(reordered, old["decoders"]), 1e-6)
    assert_close(new["ranker"]["kernel"].T, reordered(old["ranker"]["kernel"].T), 1e-6)


@pytest.mark.parametrize("model", ["frg", "cvae"])
def test_the_vocabulary_grows_by_new_characters(model, request, tmp_path):
    origin, reply = request.getfixturevalue(f"{model}_run"), "请回答！"
    turns = [
        {"speaker": "plaintiff", "text": "I lent it."},
        {"speaker": "judge", "text": reply, "focus": "Order"},
    ]
    data = write_jsonl(tmp_path / "new.jsonl", [{"turns": turns}] * 10)
    settings = STANDING_STILL | {"train.start_from": origin}
    run = focusjax.train(f"{model}_tiny", data, tmp_path / "run", settings)
    old, new = (Run.open(folder).codec for folder in (origin, run))
    assert new.vocabulary.pieces[: -len(reply)] == old.vocabulary.pieces
    ids = new.encode([reply])[reply]
    assert [new.vocabulary.token(number) for number in ids] == list(reply)
    before, after = (Checkpoints(folder).best()[1] for folder in (origin, run))
    assert_close(after["embed"]["table"][: -len(reply)], before["embed"]["table"], 1e-6)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))

    replies = reply, "it"  # the first run can spell two of their six characters
    examples = [Example("", (Turn("plaintiff", "I lent it."),), 1, replies)]
    rates = [unknown_rate(Responder(Run.open(folder)), examples) for folder in (origin, run)]
    assert rates == pytest.approx([100 * 4 / 6, 0])


def test_only_a_model_that_copies_knows_the_inputs_own_words(frg_run, cvae_run):
    examples = [Example("", (Turn("plaintiff", "it 鑫淼"),), 1, ("it 鑫淼",))]
    rates = [unknown_rate(Responder(Run.open(run)), examples) for run in (frg_run, cvae_run)]
    assert rates == [0, 50]


def test_discovered_focuses_match_only_those_of_the_same_labeller(hearings, tmp_path):
    first, other = (
        TokenCache(
            hearings, load_config("frg_tiny", {"data.discover": n, "data.max_labels": 0})
        ).codec()
        for n in (3, 4)
    )
    origin = Run(tmp_path, None, first, {"focus-1": "Sums"})
    assert (_same_focuses(first, origin) == np.eye(3)).all()
    assert not _same_focuses(other, origin).any()


def test_speakers_that_the_first_run_never_had_are_mentioned(frg_run, capsys):
    example = Example("", (Turn("Clerk", "Go on."), Turn("JUDGE", "Yes.")), 1, ("Yes.",))
    run = Run.open(frg_run)
    run.codec.adapted([example], run.config)
    assert "unknown speaker: Clerk; the run knows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("cvae_tiny", {}, "is a frg run"),
        ("frg_tiny", {"model.decoder_size": 9}, r"model\.decoder_size=48"),
        ("frg_tiny", {"data.tokenizer": "words"}, r"add data\.tokenizer=sentencepiece"),
        ("frg_tiny", {"train.word_vectors": "glove.txt"}, "either"),
    ],
)
def test_a_run_that_does_not_fit_is_refused(preset, settings, message, frg_run, hearings, tmp_path):
    with pytest.raises(InputError, match=message):
        focusjax.train(preset, hearings, tmp_path / "run", settings | {"train.start_from": frg_run})
    assert not any(tmp_path.iterdir())


def test_a_run_cannot_overwrite_the_run_that_it_starts_from(frg_run, hearings):
    with pytest.raises(InputError, match="itself"):
        focusjax.train("frg_tiny", hearings, frg_run, {"train.start_from": frg_run}, overwrite=True)


@pytest.mark.parametrize("header", ["", "\ufeff5 2\r\n"], ids=["glove", "word2vec"])
def test_word_vectors_are_found_by_piece(header, tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_bytes(f"{header}the end 9 9\nthe 1 2 \r\n\n利息\t3 4\nAt 5 6\nat 7 8\n".encode())
    vectors = read_word_vectors(path, ["▁The", "利息", "▁At", "▁", "5", "▁lost"], 2)
    assert {piece: vector.tolist() for piece, vector in vectors.items()} == {
        "▁The": [1, 2],
        "利息": [3, 4],
        "▁At": [5, 6],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2 3", "line 1: 3 numbers.*embedding_size"),
        ("a 1 nan", "numbers alone"),
        ("b 1 2", "no word"),
    ],
)
def test_bad_word_vectors_are_explained(text, message, tmp_path):
    (tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_word_vectors(tmp_path / "vectors.txt", ["a"], 2)


def test_word_vectors_start_their_rows_and_no_others(hearings, tmp_path):
    (tmp_path / "glove.txt").write_text("yuan " + " ".join(map(str, range(48))))
    settings = QUICK_CVAE | STANDING_STILL | {"train.word_vectors": tmp_path / "glove.txt"}
    run = focusjax.train("cvae_tiny", hearings, tmp_path / "run", settings)
    table = state_of(run)[0]["embed"]["table"]
    row = Run.open(run).codec.vocabulary.piece_ids["▁yuan"]
    assert_close(table[row], np.arange(48) / np.linalg.norm(np.arange(48)))
    assert np.isfinite(table).all() and table.std(1).all()


def test_averaged_weights_write_the_replies_and_leave_training_alone(cvae_run, hearings, tmp_path):
    settings = QUICK_CVAE | {"optimizer.averaging": 0.9}
    focusjax.train("cvae_tiny", hearings, tmp_path, settings | {"train.stop_after": 3})
    focusjax.train("cvae_tiny", hearings, tmp_path, settings)
    assert_close(state_of(tmp_path), state_of(cvae_run), 1e-4)
    best, used = Checkpoints(tmp_path).best()
    saved = ocp.load_checkpointables(tmp_path / "checkpoints" / str(best.step))
    assert_close(used, saved["average"], 0)
    assert not np.allclose(used["embed"]["table"], saved["params"]["embed"]["table"])


def test_starting_weights_are_kept_unless_they_are_beaten(frg_run, hearings, tmp_path, capsys):
    settings = QUICK_FRG | {"train.start_from": frg_run, "optimizer.learning_rate": 30.0}
    for pause in (1, None):
        run = focusjax.train("frg_tiny", hearings, tmp_path, settings | {"train.stop_after": pause})
    assert "its weights are kept" in capsys.readouterr().err
    assert_close(Checkpoints(run).best()[1], Checkpoints(frg_run).best()[1], 1e-6)
    first, *later = (line for line in read_jsonl(run / "metrics.jsonl") if line["split"] == "valid")
    assert first["step"] == 0 and len(later) == 3


def test_held_out_conversations_that_the_origin_learnt_are_left_out_of_scores(
    frg_run, hearings, tmp_path, capsys
):
    data = shutil.copytree(hearings, tmp_path / "data")
    learnt, *others = read_jsonl(data / "train.jsonl")
    longer = learnt | {"turns": [*learnt["turns"], {"speaker": "plaintiff", "text": "Thanks."}]}
    write_jsonl(data / "train.jsonl", others)
    write_jsonl(data / "test.jsonl", [*read_jsonl(data / "test.jsonl"), longer])
    for name, origin in (("next", frg_run), ("after that", tmp_path / "next")):
        settings = QUICK_FRG | STANDING_STILL | {"train.start_from": origin}
        focusjax.train("frg_tiny", data, tmp_path / name, settings)
        assert f"1 of its 3 conversations ({learnt['id']})" in capsys.readouterr().err
    scores = focusjax.evaluate(tmp_path / "after that", floors=False)
    clean = Evaluation(frg_run, None, "test", {}).examples
    assert (scores["overlap_left_out"], scores["signature"]) == (1, signature(clean))


def test_the_old_split_is_kept_by_a_stored_run_and_refused_for_a_new_one(
    hearings, tmp_path, cli, monkeypatch
):
    data = write_jsonl(tmp_path / "all.jsonl", read_jsonl(hearings / "train.jsonl"))
    run = tmp_path / "run"
    old = QUICK_FRG | {"data.split": "shuffled", "train.stop_after": 1}
    with pytest.raises(InputError, match=r"data\.split=shuffled is only for resuming"):
        focusjax.train("frg_tiny", data, run, old)
    with monkeypatch.context() as older_release:
        older_release.setattr("focusjax.training.command.refuse_former_split", lambda _: None)
        focusjax.train("frg_tiny", data, run, old)
    focusjax.train("frg_tiny", data, run, old)  # The command that began it is still accepted.
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("  split: shuffled\n", ""))
    focusjax.train("frg_tiny", data, run, QUICK_FRG | {"train.stop_after": 1})
    scores = focusjax.evaluate(run, floors=False)
    tested = load_corpus(data, 0, DataConfig(split="shuffled")).split("test")
    predicted = {record["id"].partition("#")[0] for record in read_jsonl(run / "predictions.jsonl")}
    assert predicted == {record.id for record in tested}
    again = cli("score", "--predictions", run / "predictions.jsonl", "--data", data, "--json")
    assert json.loads(again)["signature"] == scores["signature"]


def test_a_sheet_of_labels_brings_the_split_that_it_was_made_for(hearings, tmp_path, cli):
    records = [
        record | {"turns": [turn | {"focus": None} for turn in record["turns"]]}
        for record in read_jsonl(hearings / "train.jsonl")
    ]
    data, sheet = write_jsonl(tmp_path / "all.jsonl", records), tmp_path / "labels.csv"
    cli("data", "to-label", data, "--out", sheet, "data.lead=judge", "data.split=shuffled")
    sheet.write_bytes(sheet.read_bytes().replace(b",\r\n", b",Any\r\n"))
    settings = {"data.lead": "judge", "data.labels": sheet, "train.stop_after": 1}
    run = focusjax.train("frg_tiny", data, tmp_path / "run", QUICK_FRG | settings)
    assert Run.open(run).config.data.split == "shuffled"
