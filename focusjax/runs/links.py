"""A copy of a run has the original's links. It gets files of its own before it writes to any."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from focusjax.core.console import console
from focusjax.core.files import make_private
from focusjax.runs import checkpoint_files as files
from focusjax.runs.checkpoint_files import CHECKPOINTS, Owner
from focusjax.runs.folder import EVENTS, is_run, replace_file_links


def leave_shared_folders(run: Path, resuming: bool) -> None:
    """Replaces each link to a folder that another run may use. What is there stays there."""
    if resuming:
        replace_file_links(run)
    owner = Owner.of(run)
    checkpoints = [run / CHECKPOINTS / str(step) for step in files.steps_in(run / CHECKPOINTS)]
    is_original = any(map(owner.saved_here, checkpoints))
    if (run / EVENTS).is_symlink() and not is_original and any((run / EVENTS).glob("events.*")):
        (run / EVENTS).unlink()
    if not (owner.is_linked and _is_shared(owner, checkpoints, resuming)):
        return
    shared = (run / CHECKPOINTS).resolve()
    with TemporaryDirectory(prefix=".focusjax-", dir=run) as work:
        copies = Path(work, CHECKPOINTS)
        copies.mkdir()
        for checkpoint in checkpoints if resuming else ():
            for file in files.orbax_files(checkpoint):
                copy = copies / file.relative_to(run / CHECKPOINTS)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        make_private(copies, *copies.rglob("*"))
        (run / CHECKPOINTS).unlink()
        copies.rename(run / CHECKPOINTS)
    console.print(
        f"another run may use the checkpoints in {shared}, so they are left as they are; "
        f"{run / CHECKPOINTS} is no longer a link to them, but a folder of this run's own"
    )


def _is_shared(owner: Owner, checkpoints: list[Path], resuming: bool) -> bool:
    """Whether another run may use the linked folder. `checkpoints` has the newest first."""
    target = (owner.run / CHECKPOINTS).resolve()
    is_in_a_run = target.name == CHECKPOINTS and is_run(target.parent)
    if is_in_a_run or files.has_another_runs(owner.run / CHECKPOINTS):
        return True
    if not (resuming and checkpoints):
        return not all(map(owner.saved_here, checkpoints))
    # A run that has changed disks, or whose checkpoints have no stamp, adds to them and deletes
    # none.
    saver = files.saver_of(checkpoints[0])
    if saver is None or saver.resolve() == owner.run or owner.saved_here(checkpoints[0]):
        return False
    return (saver / CHECKPOINTS).resolve() == target
