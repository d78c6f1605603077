"""Looking into a run folder."""

import jax
from orbax.checkpoint import v1 as ocp

from focusjax.runs.checkpoints import Checkpoints


def progress_of(run):
    return Checkpoints(run).recover()


def state_of(run):
    state = ocp.load_checkpointables(run / "checkpoints" / str(progress_of(run).step))
    return jax.device_get([state["params"], state["optimizer"]])


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def steps_saved(run):
    return sorted(int(path.name) for path in run.glob("checkpoints/*") if path.name.isdigit())
