"""A change of a key leaves stored runs whole, and a wrong key is named as one."""

import json
import shutil

import pytest

from focusjax import InputError
from focusjax.runs import migrations
from focusjax.runs.presets import load_config
from focusjax.runs.run import Run
from tests.helpers import ROOT
from tests.training.runs import files_of


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format_1/frg", tmp_path / "run")


def edit(run, old, new):
    text = (run / "config.yaml").read_text()
    assert old in text
    (run / "config.yaml").write_text(text.replace(old, new))


def test_renamed_dropped_and_added_keys_open_without_a_write(run, monkeypatch):
    edit(run, "  steering: 5.0", "  retired: 1\n  pull: 7.0")
    manifest = json.loads((run / "run.json").read_text()) | {"last_key": "decode.pull"}
    (run / "run.json").write_text(json.dumps(manifest))
    monkeypatch.setitem(migrations.RENAMED_KEYS, "decode.pull", "decode.steering")
    monkeypatch.setattr(migrations, "DROPPED_KEYS", {"decode.retired"})
    monkeypatch.setitem(migrations.ADDED_KEYS, "decode.end_after", 9)
    monkeypatch.setitem(migrations.ADDED_KEYS, "model.pinned_turns", 0)  # FRG has no such key.
    before = files_of(run)
    opened = Run.open(run)
    assert (opened.config.decode.steering, opened.config.decode.end_after) == (7, 9)
    assert opened.config.data.split == "shuffled" and files_of(run) == before
    assert load_config(run / "config.yaml").decode.steering == 7

    opened.save_settings()
    monkeypatch.undo()
    assert Run.open(run).config == opened.config
    assert Run.open(run).manifest.format_version == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("beam_size", "beem_size", "unknown key decode.beem_size; the nearest is decode.beam_size"),
        ("beam_size: 4", "beam_size: 0", "decode.beam_size=0"),
    ],
)
def test_a_wrong_key_is_named_and_is_no_damage(old, new, message, run):
    edit(run, old, new)
    with pytest.raises(InputError, match=rf"config\.yaml: {message}") as refusal:
        Run.open(run)
    assert "damaged" not in str(refusal.value)


def test_a_stored_empty_path_means_none(run):
    edit(run, "  steering:", "  replies: ''\n  steering:")
    assert Run.open(run).config.decode.replies is None


def test_a_newer_format_is_refused(run):
    (run / "run.json").write_text('{"format_version": 4, "data_fingerprint": ""}')
    with pytest.raises(InputError, match="newer focusjax"):
        Run.open(run)
