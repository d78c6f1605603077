"""focusjax deletes only what it wrote, and tells a failing disk from a damaged file."""

import errno
import json
import shutil
from pathlib import Path

import pytest
from orbax.checkpoint import v1 as ocp

import focusjax
from focusjax import InputError, TrainingError
from focusjax.core.files import write_whole
from focusjax.evaluation.evaluate import Evaluation
from focusjax.runs import checkpoint_files
from focusjax.runs.checkpoints import Checkpoints
from focusjax.runs.run import Run
from focusjax.training.monitor import Monitor
from tests.helpers import QUICK_CVAE, assert_close, run_python
from tests.training.runs import files_of, progress_of, state_of, steps_saved

pytestmark = pytest.mark.slow

LONGER = QUICK_CVAE | {"train.max_steps": 14}


@pytest.fixture
def run(cvae_run, tmp_path):
    return shutil.copytree(cvae_run, tmp_path / "run")


def put(folder, *names, content="mine"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return {folder / name: content.encode() for name in names}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("names", "content"),
    [
        (["run.json", "config.yaml", "metrics.jsonl", "checkpoints/epoch3.pt"], '{"lr": 1}'),
        (["run.json", "checkpoints/100/model.pt"], '{"format_version": 1}'),
        (["run.json"], "[1]"),
        (["run.json/part"], ""),
        (["config.yaml"], "mine"),
        (["tensorboard/events.out.tfevents.1.other"], "mine"),
        (["train.lock"], "pid 12"),
    ],
)
def test_another_tools_folder_is_refused_untouched(names, content, overwrite, hearings, tmp_path):
    theirs = put(tmp_path, *names, content=content)
    with pytest.raises(InputError, match="choose another --out"):
        focusjax.train("cvae_tiny", hearings, tmp_path, overwrite=overwrite)
    assert files_of(tmp_path) == theirs


def test_a_users_files_outlast_overwriting_and_dropped_checkpoints(run, cvae_run, hearings):
    first, last = steps_saved(run)[0], steps_saved(run)[-1]
    shutil.copytree(run / f"checkpoints/{last}", run / f"checkpoints/{last}.old")
    mine = files_of(run / f"checkpoints/{last}.old") | put(
        run,
        "config.yaml.partial",
        "checkpoints/notes.old",
        "checkpoints/999/model.pt",
        f"checkpoints/{first}/params/notes.txt",
        f"checkpoints/{last}/notes.txt",
        "tensorboard/events.out.tfevents.1.other",
    )
    old = files_of(run).keys() - mine.keys()
    focusjax.train("cvae_tiny", hearings, run, QUICK_CVAE, overwrite=True)
    assert_close(state_of(run), state_of(cvae_run), 0)
    assert not [path for path in old if path.exists() and "/d/" in path.as_posix()]
    assert len(list(run.glob("tensorboard/*"))) == 2
    focusjax.train("cvae_tiny", hearings, run, LONGER | {"train.checkpoint_every": 1})
    assert mine.items() <= files_of(run).items()


def test_deleting_leaves_nothing_of_what_orbax_writes(run):
    checkpoint_files.set_aside(run / f"checkpoints/{steps_saved(run)[0]}", "damaged")
    checkpoint_files.delete(run / "checkpoints", steps_saved(run), damaged_too=True)
    assert list((run / "checkpoints").iterdir()) == []


def test_another_tools_orbax_checkpoint_is_neither_read_nor_deleted(run):
    ocp.save_checkpointables(run / "checkpoints/500", {"params": {"w": 1.0}})
    theirs = files_of(run / "checkpoints/500")
    assert progress_of(run).step == 10
    checkpoint_files.delete(run / "checkpoints", [500], damaged_too=True)
    assert files_of(run / "checkpoints/500") == theirs


def test_a_link_to_a_larger_disk_is_followed_and_kept(hearings, tmp_path):
    run, disk = tmp_path / "run", tmp_path / "disk"
    run.mkdir(), (disk / "lost+found").mkdir(parents=True)
    (run / "checkpoints").symlink_to(disk)
    for steps in (3, 2):
        settings = QUICK_CVAE | {"train.max_steps": steps}
        focusjax.train("cvae_tiny", hearings, run, settings, overwrite=True)
        assert (run / "checkpoints").is_symlink()
        assert {path.name for path in disk.iterdir()} == {str(steps), "lost+found"}

    disk.rename(tmp_path / "unmounted")
    before = files_of(run)
    for _ in ("a link to nothing", "an empty mount point"):
        for use in (
            focusjax.load,
            lambda run: focusjax.train("cvae_tiny", hearings, run, settings),
        ):
            with pytest.raises(TrainingError, match=r"mount (its|their) disk"):
                use(run)
        assert files_of(run) == before
        disk.mkdir(exist_ok=True)


def test_the_checkpoints_of_another_run_are_refused(run, frg_run):
    for name in ("vocabulary.json", "tokenizer.model"):
        shutil.copy(frg_run / name, run)
    with pytest.raises(InputError, match=r"saved with another vocabulary\.json"):
        focusjax.load(run)


def test_a_file_is_written_through_its_link_and_stays_private(tmp_path):
    (tmp_path / "target").touch(0o600)
    (tmp_path / "link").symlink_to(tmp_path / "target")
    write_whole(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_bytes() == b"new"
    assert (tmp_path / "target").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EIO, "Input/output error"),
        ValueError("UNKNOWN: Error reading local file: Input/output error [os_error_code='5']"),
    ],
)
def test_a_failing_disk_stops_the_run_and_changes_nothing(error, run, hearings, monkeypatch):
    def fail(*arguments):
        raise KeyError("an incompatible handler") from error

    before = files_of(run)
    monkeypatch.setattr(ocp, "load_checkpointables", fail)
    with pytest.raises(TrainingError, match=r"Input/output error.*nothing was changed"):
        focusjax.train("cvae_tiny", hearings, run, LONGER)
    assert files_of(run) == before


def test_a_file_that_is_missed_once_is_no_damage(run, monkeypatch, capsys):
    load, errors = ocp.load_checkpointables, [FileNotFoundError("_METADATA")]

    def flicker(*arguments):
        if errors:
            raise errors.pop()
        return load(*arguments)

    monkeypatch.setattr(ocp, "load_checkpointables", flicker)
    assert progress_of(run).step == 10 and "damaged" not in capsys.readouterr().err


def test_a_checkpoint_that_its_trainer_drops_meanwhile_is_no_damage(run, monkeypatch, capsys):
    load, best = ocp.load_checkpointables, Checkpoints(run).best()[0].step

    def drop_first(path, items):
        if path.name == str(best):
            checkpoint_files.delete(path.parent, [best])
        return load(path, items)

    monkeypatch.setattr(ocp, "load_checkpointables", drop_first)
    assert Checkpoints(run).best()[0].step != best and "damaged" not in capsys.readouterr().err


@pytest.mark.parametrize("mount", [".", "checkpoints"])
def test_a_disk_that_goes_under_a_run_is_named(mount, run, hearings, tmp_path, monkeypatch):
    def unmount(monitor):
        if not (tmp_path / "gone").exists():
            (run / mount).resolve().rename(tmp_path / "gone")

    monkeypatch.setattr(Monitor, "advance", unmount)
    with pytest.raises(TrainingError, match="must be mounted") as failure:
        focusjax.train("cvae_tiny", hearings, run, LONGER)
    assert "--overwrite" not in str(failure.value) and not (run / "checkpoints").exists()


def test_a_disk_that_cannot_save_is_found_before_the_first_update(hearings, tmp_path, monkeypatch):
    def no_renames(*arguments, **options):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(ocp, "save_checkpointables", no_renames)
    with pytest.raises(TrainingError, match=r"trial save failed: .*not supported.*renaming"):
        focusjax.train("cvae_tiny", hearings, tmp_path, QUICK_CVAE)
    assert (tmp_path / "metrics.jsonl").read_text() == ""


def test_a_truncated_checkpoint_gets_one_line(run):
    for path in run.glob(f"checkpoints/{Checkpoints(run).best()[0].step}/params/**/d/*"):
        path.write_bytes(path.read_bytes()[:20])
    (line,) = run_python("-c", f"import focusjax; focusjax.load({str(run)!r})").stderr.splitlines()
    assert "is damaged, and is not used" in line


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda old: old[: len(old) // 2], lambda _: b"\xff\x00" * 9, lambda _: b"[1]"],
    ids=["empty", "cut", "garbled", "of another form"],
)
@pytest.mark.parametrize("name", ["tokenizer.model", "vocabulary.json", "run.json", "config.yaml"])
def test_a_damaged_file_of_a_run_is_named(name, damage, run):
    (run / name).write_bytes(damage((run / name).read_bytes()))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        Run.open(run)


def test_a_tokenizer_that_is_cut_anywhere_is_damaged(run):
    whole = (run / "tokenizer.model").read_bytes()
    for end in range(len(whole) - 1, len(whole) - 150, -1):
        (run / "tokenizer.model").write_bytes(whole[:end])
        with pytest.raises(InputError, match=r"tokenizer\.model is damaged"):
            Run.open(run)


def test_a_read_only_run_is_scored(run, monkeypatch, capsys):
    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert focusjax.evaluate(run, floors=False)["examples"] > 0
    assert "predictions were not kept" in capsys.readouterr().err


def test_an_out_that_cannot_be_written_is_found_before_the_work(cli, tmp_path):
    put(tmp_path, "file")
    for command in (("retrieve",), ("export", "no_run"), ("grid", "frg_ablations")):
        arguments = "--data", tmp_path / "no data", f"--out={tmp_path}/file/out"
        assert "cannot write to" in cli(*command, *arguments, status=2)


def test_predictions_from_before_further_training_are_not_compared(run, hearings, cli):
    focusjax.evaluate(run, floors=False)
    focusjax.train("cvae_tiny", hearings, run, LONGER)
    assert "trained on since its predictions" in cli("compare", run, status=2)


def test_a_buckets_url_reaches_no_library(cli, hearings, tmp_path, monkeypatch):
    def reached(*arguments, **options):
        raise AssertionError("the path got past the refusal")

    for guarded in ("training.launch.locked", "training.launch.open_origin", "apps.bench.bench"):
        monkeypatch.setattr(f"focusjax.{guarded}", reached)
    monkeypatch.chdir(tmp_path)
    train = "train", "cvae_tiny", "--data", hearings
    for arguments in (
        (*train, "--out", "gs://bucket/run"),
        (*train, "--out=s3://bucket/run"),
        (*train, "--out", "run", "train.start_from=gs://bucket/run"),
        ("bench", "cvae_tiny", "--profile", "gs://bucket/traces"),
    ):
        assert "mount the bucket" in cli(*arguments, status=2)
    for out, settings in (
        ("gs://b/run", {}),
        (Path("gs://b"), {}),
        ("run", {"data.labels": "s3://b"}),
    ):
        with pytest.raises(InputError, match="mount the bucket"):
            focusjax.train("frg_tiny", hearings, out, settings)
    assert not any(tmp_path.iterdir())


def test_the_runs_encoding_applies_only_to_its_own_data(cli, tmp_path):
    rows = "".join(f"café {n} ferme,déjà fermé à {n} €\n" for n in range(10))
    data, run, split = tmp_path / "posts.csv", tmp_path / "run", tmp_path / "split"
    data.write_text(f"post,response\n{rows}", "cp1252")
    focusjax.train("cvae_tiny", data, run, {"data.encoding": "cp1252", "train.max_steps": 1})
    cli("data", "split", data, "--out", split, "data.encoding=cp1252")
    moved, other = shutil.copy(data, tmp_path / "moved.csv"), tmp_path / "other.csv"
    for given in (None, data, moved, split):
        (example,) = Evaluation(run, given, "test", {}).examples
        assert example.replies[0].startswith("déjà fermé à")
    signatures = [
        json.loads(cli(*command, "--no-floors", "--json"))["signature"]
        for command in (("eval", run), ("compare", run, "--data", split))
    ]
    assert signatures[0] == signatures[1]
    other.write_text("post,response\nthé,déjà\n", "cp1252")
    with pytest.raises(InputError, match="not UTF-8"):
        Evaluation(run, other, "test", {})


def test_other_commands_write_over_no_file_of_the_users(
    cli, cvae_run, hearings, tmp_path, monkeypatch
):
    monkeypatch.setenv("XLA_FLAGS", "")  # which the demo would change
    names = "synthetic_hearings/test.jsonl", "report.md", "index.html", "scores/mine.txt"
    mine = put(tmp_path, *names, content="<title>Notes on focusjax</title>")
    assert "no report" in cli("report", cvae_run, "--out", tmp_path / "index.html", status=2)
    assert "other content" in cli("demo", "--out", tmp_path, status=2)
    grid = "grid", "frg_ablations", "--data", hearings, "--out", tmp_path
    assert "has a report" in cli(*grid, status=2)
    assert files_of(tmp_path) == mine
