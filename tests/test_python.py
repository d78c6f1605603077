"""The whole job from Python."""

import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import focusjax
from focusjax import InputError
from focusjax.core.config import Reading
from focusjax.corpus.examples import prompt
from focusjax.corpus.records import checked_record
from focusjax.corpus.splits import load_corpus
from tests.helpers import QUICK_FRG, ROOT, read_jsonl, write_jsonl
from tests.training.runs import state_of

TABLE = ROOT / "examples/repairs.csv"
TURNS = [{"speaker": "plaintiff", "text": "I lent Kamo 4700 yuan."}]


def contents(data, **reading):
    corpus = load_corpus(data, 0, Reading(**reading))
    return {name: list(records) for name, records in corpus.splits.items()}


@pytest.mark.parametrize(
    "rows_of",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.to_dict("records"),
        lambda frame: frame.iterrows(),
        lambda frame: frame.itertuples(),
        lambda frame: (row.dropna().to_dict() for _, row in frame.iterrows()),
        lambda frame: frame.rename(columns=str.upper).astype({"CONVERSATION": float}),
    ],
)
def test_a_data_frames_rows_give_the_records_of_its_file(rows_of):
    assert contents(rows_of(pd.read_csv(TABLE))) == contents(TABLE)


def test_records_give_the_same_corpus_however_a_dataset_holds_them(hearings):
    splits = {name: read_jsonl(hearings / f"{name}.jsonl") for name in ("train", "valid", "test")}
    assert contents(splits) == contents(hearings)

    def as_in_arrow(record):
        turns = [{"focus": None, "history_only": None} | turn for turn in record["turns"]]
        return record | {"turns": np.array(turns), "post": None, "messages": None}

    splits["validation"] = splits.pop("valid")
    assert contents({n: map(as_in_arrow, item) for n, item in splits.items()}) == contents(hearings)


def test_a_null_that_only_pads_a_message_is_no_text():
    parts = [{"type": "image", "text": None}, {"type": "text", "text": "Hi"}]
    messages = [{"role": "a", "text": None, "content": item} for item in (parts, "Yes", None)]
    (record,) = contents({"train": [{"messages": messages}]})["train"]
    assert [turn.text for turn in record.turns] == ["Hi", "Yes", ""]


def test_pairs_are_grouped_by_their_post():
    rows = [
        {"q": "Hi", "response": 7},
        {"q": "Bye", "response": "NaN"},
        {"q": "Hi", "response": "b"},
    ]
    records = contents({"train": rows}, columns={"post": "q"})["train"]
    assert [(item.post, item.responses) for item in records] == [
        ("Hi", ("7", "b")),
        ("Bye", ("NaN",)),
    ]


ROW = {"conversation": 1, "speaker": "a", "text": "b"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([], "in memory is empty"),
        (7, "not a int"),
        (["Hello"], "item 1 is a str"),
        ({"post": ["a"], "response": ["b"]}, "keys name its splits"),
        ([{"turns": TURNS}, {"turns": [{"text": "a"}]}], "item 2: turn 0 has no speaker"),
        ([{"turns": TURNS, "id": 1}] * 2, "item 2: item 1 has the id 1"),
        ([{"conversation": 1, "who": "a", "text": "b"}], "data.columns.speaker=NAME"),
        ([{"post": "a", "response": {"b": "c"}}], "item 1: response must be one column"),
        ([ROW | {"Text": "c"}], "item 1: text must be one column"),
        ([ROW, ROW | {"speaker": None}], "item 2: no speaker"),
        ({"train": [{"post": "a", "responses": ["b"]}]}, "in memory has no valid split"),
        ([{"post": "a", "responses": ["b"]}], "valid split of the data in memory has no example"),
    ],
)
def test_bad_data_is_refused_by_its_item_and_leaves_nothing(data, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        focusjax.train("frg_tiny", data, tmp_path / "run")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.fits_confidence
def test_a_mapping_and_records_train_as_files_do(frg_run, hearings, tmp_path, cli, monkeypatch):
    def splits():
        return {path.stem: iter(read_jsonl(path)) for path in hearings.glob("*.jsonl")}

    config = {"like": "frg_tiny", "model": {"dropout": 0.2}, **QUICK_FRG}
    focusjax.train(config, splits(), tmp_path / "run", {"train.stop_after": 3})
    without_test = {name: item for name, item in splits().items() if name != "test"}
    run = focusjax.train(config, without_test, tmp_path / "run").rename(tmp_path / "moved")
    jax.tree.map(np.testing.assert_array_equal, state_of(run), state_of(frg_run))

    printed = cli("eval", shutil.copytree(frg_run, tmp_path / "copy"), "--json")
    assert focusjax.evaluate(run) == focusjax.evaluate(run, splits()) == json.loads(printed)
    held_out = read_jsonl(hearings / "train.jsonl")[:3]
    turns = sum("focus" in turn for record in held_out for turn in record["turns"])
    assert focusjax.evaluate(run, iter(held_out), floors=False)["examples"] == turns
    with pytest.raises(InputError, match="other data than the data in memory"):
        focusjax.train(config, held_out, run)

    monkeypatch.setattr("focusjax.training.launch._fit", lambda *_: None)
    focusjax.train(config, write_jsonl(tmp_path / "new.jsonl", held_out), run, overwrite=True)
    assert not (run / "focusjax-records").exists()


@pytest.mark.parametrize("run", ["frg_run", "cvae_run"])
def test_many_inputs_get_the_replies_that_each_gets_alone(run, request):
    model = focusjax.load(request.getfixturevalue(run), {"decode.batch_size": 4})
    inputs = ["Did Kamo pay? " * n for n in (9, 1, 4, 2, 30)] + [TURNS]
    for together, item in zip(model.suggest_many(iter(inputs)), inputs, strict=True):
        alone = model.suggest(item)
        assert [(c.text, c.focus) for c in together] == [(c.text, c.focus) for c in alone]
        assert [c.score for c in together] == pytest.approx([c.score for c in alone], abs=1e-4)
    assert model.suggest_many([]) == [] == model.score(TURNS, [])
    with pytest.raises(InputError, match="input 2: there is no text"):
        model.suggest_many(["Yes", " "])


def test_a_score_is_the_likelihood_that_training_reports_with_the_focus_summed_out(frg_run):
    model, replies = focusjax.load(frg_run), ["Did Kamo receive it?", "No."]
    responder = model._responder
    example = prompt(checked_record({"turns": TURNS}))._replace(replies=replies)
    pairs = responder.run.codec.pairs([example])
    batch = pairs.batch(np.repeat([0, 1], 5), 10, (32, 16))._replace(focus=np.tile(range(5), 2))
    loss = jax.jit(lambda variables: responder.engine.model.apply(variables, batch, method="loss"))
    by_focus = -np.reshape(loss(responder.engine.variables).per_token["bound"], (2, 5))
    assert model.score(TURNS, replies) == pytest.approx(np.logaddexp.reduce(by_focus, 1), abs=1e-3)


def test_a_loaded_model_compiles_nothing_for_another_length(frg_run, caplog):
    model = focusjax.load(frg_run)
    model.suggest(TURNS * 20), model.score(TURNS * 20, ["Did Kamo receive it? " * 9] * 2)
    with jax.log_compiles():
        for turns in (TURNS, TURNS * 4, "Kamo"):
            model.suggest(turns, top=2, dwell_on="Kamo"), model.score(turns, ["No."])
        assert not caplog.records
        jax.jit(lambda: 0)()
        assert caplog.records
