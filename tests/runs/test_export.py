import json
import shutil

import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import load_file

import focusjax
from focusjax import InputError
from focusjax.apps.export import export
from focusjax.runs.checkpoints import Checkpoints
from tests.helpers import QUICK_FRG, assert_close, write_jsonl
from tests.training.runs import files_of, state_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def original(frg_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("export")
    export(frg_run, out, None, "test", {})
    return out


@pytest.fixture
def shared(original, tmp_path):
    return shutil.copytree(original, tmp_path / "shared")


def test_it_holds_the_best_weights_and_little_else(shared, frg_run):
    weights, (_, best) = load_file(shared / "model.safetensors"), Checkpoints(frg_run).best()
    assert_close(weights, flatten_dict(best, sep="/"), 0)
    size = sum(path.stat().st_size for path in shared.iterdir())
    assert size < 1.1 * sum(own.nbytes for own in weights.values())
    assert focusjax.load(shared).suggest("I lent it.") == focusjax.load(frg_run).suggest(
        "I lent it."
    )


def test_the_card_has_the_scores_of_eval(shared, hearings):
    card = (shared / "README.md").read_text("utf-8")
    scores = focusjax.evaluate(shared, hearings)
    assert (
        f"| ROUGE-L | {scores['rougeL']:.1f} | {scores['floors']['random']['rougeL']:.1f} |" in card
    )
    assert "| speaks as | judge |" in card and scores["signature"] in card


def test_every_command_but_train_takes_it(shared, frg_run, hearings, tmp_path, cli):
    data, posts = ("--data", hearings), write_jsonl(tmp_path / "in.jsonl", [{"post": "I lent it."}])
    assert "export, which has no data; add --data" in cli("eval", shared, status=2)
    assert cli("generate", shared, "--input", posts) == cli("generate", frg_run, "--input", posts)
    rouge = json.loads(cli("eval", shared, *data, "--json"))["rougeL"]
    compared = json.loads(cli("compare", shared, *data, "--json"))["systems"][str(shared)]
    assert compared["rougeL"]["value"] == pytest.approx(rouge)
    assert "Principal (" in cli("focuses", "show", shared, *data)
    cli("report", shared, *data, "--out", tmp_path / "report.html")
    assert "updates" in (tmp_path / "report.html").read_text("utf-8")
    cli("export", shared, "--out", tmp_path / "again")
    assert "not scored" in (tmp_path / "again/README.md").read_text("utf-8")

    before = files_of(shared)
    message = cli("train", "frg_tiny", *data, "--out", shared, "--overwrite", status=2)
    assert "train.start_from" in message and files_of(shared) == before
    assert "not an empty folder" in cli("export", frg_run, "--out", shared, status=2)


def test_training_starts_from_it_as_from_its_run_and_no_path_is_passed_on(
    shared, frg_run, hearings, tmp_path, cli
):
    first, second = (
        focusjax.train(
            "frg_tiny", hearings, tmp_path / name, QUICK_FRG | {"train.start_from": origin}
        )
        for name, origin in (("first", shared), ("second", frg_run))
    )
    assert_close(state_of(first), state_of(second), 0)
    cli("export", first, "--out", tmp_path / "out")
    machine = str(tmp_path.parent).encode()
    assert machine in (first / "config.yaml").read_bytes()
    assert [path for path in (tmp_path / "out").iterdir() if machine in path.read_bytes()] == []


@pytest.mark.parametrize("damage", ["cut", "flipped", "gone"])
def test_damaged_weights_are_named(damage, shared):
    path = shared / "model.safetensors"
    content = np.frombuffer(path.read_bytes(), np.uint8).copy()
    content[-9] ^= 1
    path.unlink()
    if damage != "gone":
        path.write_bytes(content[: -100 if damage == "cut" else None].tobytes())
    with pytest.raises(InputError, match=r"model\.safetensors is damaged"):
        focusjax.load(shared)
