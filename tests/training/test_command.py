"""What a `train` command keeps of the run that it resumes, replaces or starts from."""

import shutil
from dataclasses import replace

import pytest

import focusjax
from focusjax import InputError
from focusjax.runs.backbones import pinned
from focusjax.runs.presets import PRESETS, load_config
from focusjax.runs.run import Run
from focusjax.training.command import Command
from tests.helpers import QUICK_FRG, read_jsonl, write_jsonl
from tests.training.runs import files_of, progress_of

pytestmark = pytest.mark.slow


@pytest.fixture
def run(frg_run, tmp_path):
    return shutil.copytree(frg_run, tmp_path / "run")


@pytest.fixture
def sheet(tmp_path):
    (tmp_path / "sheet.csv").write_text("text\nPlease go on.\n")
    return tmp_path / "sheet.csv"


def test_safety_keys_are_applied_and_kept_until_they_are_nulled(
    run, sheet, hearings, tmp_path, capsys
):
    def decode_after(settings):
        focusjax.train("frg_tiny", hearings, run, QUICK_FRG | settings)
        decode = Run.open(run).config.decode
        return decode.replies, decode.min_confidence, decode.beam_size

    safe = {"decode.replies": sheet, "decode.min_confidence": 0.3, "decode.beam_size": 2}
    assert decode_after(safe) == (str(sheet), 0.3, 2)
    assert decode_after({"train.max_steps": 6}) == (str(sheet), 0.3, 2)
    assert (
        f"keeping the run's decode.beam_size=2, decode.replies={sheet}" in capsys.readouterr().err
    )
    for folder, settings in ((run, {}), (tmp_path / "next", {"train.start_from": run})):
        decode = Command.read("frg_tiny", settings).for_new_run(folder).decode
        assert (decode.replies, decode.min_confidence, decode.beam_size) == (str(sheet), 0.3, 4)
        dropping = Command.read("frg_tiny", settings | {"decode.replies": None})
        assert dropping.for_new_run(folder).decode.replies is None
    assert decode_after({"decode.replies": None}) == (None, 0.3, 2)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("content", [None, "reply\n", "text,focus\nGo on.,Weather\n"])
def test_a_bad_sheet_is_refused_before_anything_changes(content, overwrite, run, sheet, hearings):
    sheet.write_text(content) if content else sheet.unlink()
    before, settings = files_of(run), QUICK_FRG | {"decode.replies": sheet}
    with pytest.raises(InputError, match=r"decode\.replies: .*sheet\.csv"):
        focusjax.train("frg_tiny", hearings, run, settings, overwrite=overwrite)
    assert files_of(run) == before


def test_an_empty_value_is_refused(run, hearings, cli):
    assert "decode.replies=null" in cli("eval", run, "decode.replies=", status=2)
    with pytest.raises(InputError, match=r"decode\.replies has an empty value"):
        focusjax.load(run, {"decode.replies": ""})
    with pytest.raises(InputError, match=r"data\.lead has an empty value"):
        focusjax.train("frg_tiny", hearings, run, {"data": {"lead": " "}})


def test_edits_and_comments_of_the_config_outlast_resuming(run, hearings):
    path = run / "config.yaml"
    text = path.read_text().replace("patience: 5", "patience: 9  # valid is noisy")
    path.write_text(f"# For the night shift.\n{text}decode.top_k: 7\n")
    for steps in (6, 7):
        focusjax.train("frg_tiny", hearings, run, QUICK_FRG | {"train.max_steps": steps})
    config = Run.open(run).config
    assert (config.train.patience, config.decode.top_k, progress_of(run).stage_step) == (9, 7, 7)
    assert path.read_text().startswith("# For the night shift.\n")
    assert "patience: 9  # valid is noisy" in path.read_text()
    # The length came from a command, and so lasts no longer than that command.
    resumed = Command.read("frg_tiny", {}).for_resuming(Run.open(run))
    assert (resumed.train.max_steps, resumed.train.patience) == (250, 9)


@pytest.mark.parametrize(
    ("source", "overrides", "decay_steps"),
    [
        ("frg_tiny", {"train.max_steps": 900}, 900),
        ("frg_tiny", {"train.max_steps": 20}, 300),
        ("frg_tiny", {"train.max_steps": 900, "optimizer.decay_steps": 400}, 400),
        ({"like": "frg_tiny", "train.max_steps": 900}, {}, 900),
        ({"like": "frg_tiny", "train.max_steps": 900, "optimizer.decay_steps": 400}, {}, 400),
        ("frg_paper", {"train.max_steps": 20_000, "optimizer.schedule": "cosine"}, 20_000),
    ],
)
def test_a_new_runs_schedule_follows_its_length(source, overrides, decay_steps):
    assert Command.read(source, overrides).scheduled().optimizer.decay_steps == decay_steps


def test_presets_and_resumed_runs_keep_their_schedule(run, hearings, tmp_path):
    assert all(Command.read(name, {}).scheduled() == load_config(name) for name in PRESETS)
    longer = Command.read("frg_tiny", {"train.max_steps": 900})
    stretched = Run.open(run).with_config(longer.scheduled())
    assert longer.for_resuming(Run.open(run)).optimizer.decay_steps == 300
    assert longer.for_resuming(stretched).optimizer.decay_steps == 900


def test_the_advice_on_changed_data_keeps_the_work(run, hearings, tmp_path):
    data = shutil.copytree(hearings, tmp_path / "data")
    write_jsonl(data / "train.jsonl", read_jsonl(data / "train.jsonl")[1:])
    for given, settings in ((data, {}), (hearings, {"seed": 3})):
        with pytest.raises(InputError, match=rf"train\.start_from={run}") as refusal:
            focusjax.train("frg_tiny", given, run, QUICK_FRG | settings)
        assert "--overwrite" not in str(refusal.value)


def test_a_backbone_is_loaded_at_its_noted_commit(run):
    noted, other = f"maker/small@{'a' * 40}", f"maker/small@{'b' * 40}"
    expected = {"maker/small": noted, "maker/small@main": noted, other: other, "x/y": "x/y"}
    for name, loaded in expected.items():
        assert (
            pinned(load_config("frg_lm", {"model.backbone": name}), noted).model.backbone == loaded
        )
    command = Command.read("frg_lm", {"model.backbone": "maker/small"})
    stored = Run.open(run).with_config(command.config)
    stored = replace(stored, manifest=replace(stored.manifest, backbone_revision=noted))
    assert command.for_resuming(stored).model.backbone == noted
    assert stored.for_decoding({}).config.model.backbone == noted
