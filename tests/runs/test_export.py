import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import load_file

import focusjax
from focusjax import InputError
from focusjax.apps.export import _backbone_metadata, export
from focusjax.corpus.approved import read_approved
from focusjax.focuses.labeller import Labeller, Linear, TfIdf
from focusjax.runs.checkpoints import Checkpoints
from focusjax.runs.export import best_weights, write_export
from focusjax.runs.presets import load_config
from focusjax.runs.run import Run
from tests.helpers import QUICK_FRG, ROOT, assert_close, write_jsonl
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
    assert size < 1.1 * sum(array.nbytes for array in weights.values())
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
    before = files_of(shared)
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

    for writing in (
        ("focuses", "rename", shared, "Principal", "Sum"),
        ("report", shared, *data, "--out", shared / "report.html"),
        ("replies", "mine", shared, *data, "--out", shared / "more" / "draft.csv"),
        ("chat", shared, "--record", shared / "choices.jsonl"),
    ):
        assert "never written to" in cli(*writing, status=2)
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


def test_it_holds_the_approved_rows_and_no_more_of_their_workbook(frg_run, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "focus", "triggers"])
    book.active.append(['- Yes, "all" of it; 好。', "Principal", "-5 percent; +44"])
    book.active.append(["'Tis agreed.", None, None])
    book.create_sheet("Drafts").append(["Zedekiah"])
    book["Drafts"].sheet_state = "hidden"
    book.save(sheet := tmp_path / "approved.xlsx")
    settings = {"decode.replies": sheet, "data.leave_out": "client=Zedekiah"}
    run, out = Run.open(frg_run).for_decoding(settings), tmp_path / "out"
    write_export(run, *best_weights(run), "", out)
    assert (out / "replies.csv").read_text("utf-8-sig").startswith("text,focus,triggers\n")
    assert read_approved(out / "replies.csv") == read_approved(sheet)
    assert not any(b"Zedekiah" in content for content in files_of(out).values())


def test_its_labeller_lacks_the_words_of_few_replies(tmp_path):
    run = Run.open(ROOT / "tests/fixtures/format_1/frg")
    terms = TfIdf.learn(["thanks Zedekiah", *["thanks again"] * 4])
    linear = Linear(np.ones((len(terms.names), 2)), np.zeros(2))
    run = replace(run, codec=replace(run.codec, labeller=Labeller(terms, linear)))
    write_export(run, *best_weights(run), "", tmp_path)
    assert Run.open(tmp_path).codec.labeller.terms.names.tolist() == ["thanks"]


def test_it_fills_a_mount_point_whole_or_not_at_all(frg_run, tmp_path, monkeypatch):
    def failing_at_the_end(path, target, rename=Path.rename):
        if target.name == "run.json":
            raise OSError(errno.EIO, "Input/output error")
        return rename(path, target)

    (tmp_path / "lost+found").mkdir()
    run, inode = Run.open(frg_run), tmp_path.stat().st_ino
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
        patch.setattr(Path, "rename", failing_at_the_end)
        write_export(run, *best_weights(run), "", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["lost+found"]
    write_export(run, *best_weights(run), "", tmp_path)
    assert Run.open(tmp_path).manifest.exported and tmp_path.stat().st_ino == inode


@pytest.mark.parametrize(
    ("card", "terms"),
    [
        ("---\r\nlicense: mit\r\ntags: [x]\r\n---\r\n", {"license": "mit"}),
        (
            "---\nlicense: other\nlicense_name: own\n---",
            {"license": "other", "license_name": "own"},
        ),
        ("Unlike others, it has no\nlicense: mit\n", {}),
    ],
)
def test_the_card_names_the_backbone_and_its_stated_licence(
    card, terms, frg_run, tmp_path, monkeypatch
):
    def download(repository, name, revision):
        assert (repository, revision) == ("maker/small", "a" * 40)
        return tmp_path / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    (tmp_path / "README.md").write_bytes(card.encode())
    noted, run = f"maker/small@{'a' * 40}", Run.open(frg_run)
    in_folder = run.with_config(load_config("frg_lm", {"model.backbone": tmp_path}))
    assert _backbone_metadata(in_folder) == terms
    on_hub = run.with_config(load_config("frg_lm", {"model.backbone": noted}))
    on_hub = replace(on_hub, manifest=replace(run.manifest, backbone_revision=noted))
    assert _backbone_metadata(on_hub) == {"base_model": "maker/small", **terms}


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
