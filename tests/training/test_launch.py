import shutil

import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

import focusjax
from focusjax import InputError, TrainingError
from focusjax.runs.checkpoints import Progress
from focusjax.training.loop import StageTrainer, after_validation
from tests.helpers import QUICK_CVAE, QUICK_FRG, assert_close, read_jsonl, run_python, write_jsonl
from tests.training.runs import files_of, progress_of, state_of, steps_saved

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("model", "settings", "pauses"), [("frg", QUICK_FRG, [3, 5, 7]), ("cvae", QUICK_CVAE, [3])]
)
def test_a_paused_run_ends_as_an_unbroken_one(model, settings, pauses, request, tmp_path, hearings):
    """Mid-epoch, with dropout, and at the change of stage. It also shows that seeds repeat."""
    for pause in pauses:
        focusjax.train(f"{model}_tiny", hearings, tmp_path, settings | {"train.stop_after": pause})
        assert progress_of(tmp_path).step == pause
    focusjax.train(f"{model}_tiny", hearings, tmp_path, settings)
    unbroken = request.getfixturevalue(f"{model}_run")
    assert progress_of(tmp_path) == progress_of(unbroken)
    assert_close(state_of(tmp_path), state_of(unbroken), 0)

    def validations(run):
        return [line for line in read_jsonl(run / "metrics.jsonl") if line["split"] == "valid"]

    assert validations(tmp_path) == validations(unbroken)


def test_the_logs_hold_each_term(frg_run, cvae_run):
    lines = read_jsonl(frg_run / "metrics.jsonl")
    trained = [(line["stage"], line["step"]) for line in lines if line["split"] == "train"]
    assert trained == [("warm-up", n) for n in (2, 4, 5)] + [("focal", n) for n in range(6, 11)]
    for run, names in (
        (frg_run, {"generation", "rank", "focus_accuracy"}),
        (cvae_run, {"sequence", "focus", "kl", "active_units", "bag_of_words"}),
    ):
        assert names <= read_jsonl(run / "metrics.jsonl")[-1].keys()
        events = b"".join(files_of(run / "tensorboard").values())
        assert all(f"train/{name}".encode() in events for name in names)


def test_a_finished_run_is_left_as_it_is(frg_run, hearings, tmp_path):
    before = files_of(frg_run)
    focusjax.train("frg_tiny", shutil.copytree(hearings, tmp_path / "moved"), frg_run, QUICK_FRG)
    assert files_of(frg_run) == before


def test_another_setting_or_corpus_is_refused_by_name(frg_run, hearings):
    before = files_of(frg_run)
    with pytest.raises(InputError, match=r"model\.dropout \(was 0.2, now 0.1\)"):
        focusjax.train("frg_tiny", hearings, frg_run, QUICK_FRG | {"model.dropout": 0.1})
    with pytest.raises(InputError, match=r"model\.name"):
        focusjax.train("cvae_tiny", hearings, frg_run)
    with pytest.raises(InputError, match="other data"):
        focusjax.train("frg_tiny", hearings / "train.jsonl", frg_run, QUICK_FRG)
    assert files_of(frg_run) == before


def test_a_run_from_four_devices_is_moved_and_goes_on_with_one(hearings, tmp_path, capsys):
    settings = [f"{key}={value}" for key, value in (QUICK_CVAE | {"train.max_steps": 3}).items()]
    command = "train.py", "cvae_tiny", "--data", hearings, "--out", tmp_path / "four", *settings
    assert "devices: 4 x cpu" in run_python(*command, JAX_NUM_CPU_DEVICES="4").stderr
    run = (tmp_path / "four").rename(tmp_path / "one")
    assert len(focusjax.load(run).suggest("I lent Kamo 4700 yuan.")) == 3
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 4, "split": "lost"}\n{"step": 5, "spl')  # as a kill would leave it
    focusjax.train("cvae_tiny", hearings, run, QUICK_CVAE)
    assert "resuming at step 3" in capsys.readouterr().err
    assert progress_of(run).step == 10
    assert {line["split"] for line in read_jsonl(run / "metrics.jsonl")} == {"train", "valid"}


def test_patience_counts_from_the_end_of_annealing_and_the_best_is_kept(
    hearings, tmp_path, monkeypatch
):
    bounds = {2: 0.1, 4: 0.2, 6: 5.0, 8: 4.0, 10: np.nan, 12: 4.5}
    monkeypatch.setattr(
        StageTrainer, "_validate", lambda _, progress, *rest: {"bound": bounds[progress.step]}
    )
    settings = QUICK_CVAE | {"train.max_steps": 99, "train.patience": 2}
    focusjax.train("cvae_tiny", hearings, tmp_path, settings)
    assert steps_saved(tmp_path) == [8, 12]
    params = focusjax.load(tmp_path)._responder.engine.variables["params"]
    best = ocp.load_checkpointables(tmp_path / "checkpoints" / "8")["params"]
    assert_close(params, best, 0)


def test_a_validation_at_the_cap_uses_no_patience():
    progress = Progress(step=7, best_step=4, best_figures={"bound": 1.0})
    assert after_validation(progress, {"bound": 2.0}, scheduled=False) == progress


def test_a_failed_save_is_an_error_and_keeps_the_last_checkpoint(
    cvae_run, hearings, tmp_path, monkeypatch
):
    def full_disk(path, *arguments, save=ocp.save_checkpointables, **options):
        if path.name.isdecimal():
            raise OSError("No space left on device")
        save(path, *arguments, **options)

    run = shutil.copytree(cvae_run, tmp_path / "run")
    monkeypatch.setattr(ocp, "save_checkpointables", full_disk)
    with pytest.raises(TrainingError, match="could not save step 11: No space"):
        focusjax.train("cvae_tiny", hearings, run, QUICK_CVAE | {"train.max_steps": 11})
    assert steps_saved(run) == steps_saved(cvae_run)


def test_a_string_of_losses_that_are_not_finite_stops_the_run(hearings, tmp_path):
    settings = QUICK_CVAE | {"optimizer.learning_rate": 1e30, "train.max_steps": 50}
    with pytest.raises(TrainingError, match=r"optimizer\.learning_rate"):
        focusjax.train("cvae_tiny", hearings, tmp_path, settings)
    assert read_jsonl(tmp_path / "metrics.jsonl")[-1]["bound"] is None


def test_overwrite_without_labels_trains_stage_one_alone(frg_run, tmp_path, capsys):
    run = shutil.copytree(frg_run, tmp_path / "run")
    (run / "notes.txt").write_text("mine")
    posts = [{"post": f"利息 {n} 还了 吗 ？", "responses": ["还 了 。"]} for n in range(3)]
    settings = {"train.max_steps": 2, "data.tokenizer": "words"}
    data = write_jsonl(tmp_path / "posts.jsonl", posts)  # smaller than a batch
    focusjax.train("frg_tiny", data, run, settings, overwrite=True)
    assert "training stage 1 alone" in capsys.readouterr().err
    assert (steps_saved(run), (run / "notes.txt").read_text()) == ([2], "mine")
    beams = focusjax.load(run).suggest("还了 吗 ？", top=5)
    assert len({beam.text for beam in beams}) == 5
    assert {(beam.focus, beam.probability) for beam in beams} == {(None, None)}


def test_a_run_resumes_in_the_precision_of_another_machine(cvae_run, hearings, tmp_path):
    run = shutil.copytree(cvae_run, tmp_path / "run")
    settings = QUICK_CVAE | {"train.max_steps": 11, "model.precision": "tf32"}
    assert progress_of(focusjax.train("cvae_tiny", hearings, run, settings)).step == 11


def test_a_decoder_that_ignores_its_latent_gets_a_warning(hearings, tmp_path, capsys):
    settings = {"model.latent_to_decoder": False, "model.annealing_steps": 1, "train.max_steps": 2}
    run = focusjax.train("cvae_tiny", hearings, tmp_path, settings)
    assert "the decoder ignores the latent" in capsys.readouterr().err
    assert abs(read_jsonl(run / "metrics.jsonl")[-1]["latent_gain"]) < 0.1
