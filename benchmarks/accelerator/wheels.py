"""The packages that a machine without a network lacks, taken from `make wheels`."""

from importlib.metadata import distributions
from pathlib import Path
from zipfile import ZipFile

_OFTEN_TOO_OLD = "typing_extensions"  # for pydantic


def unpack_missing(wheels: Path, target: Path) -> None:
    """What the machine has stays in use, as its JAX and PyTorch were built for that."""
    present = {(own.name or "").lower().replace("-", "_") for own in distributions()}
    for wheel in wheels.glob("*.whl"):
        if wheel.name.partition("-")[0].lower() not in present - {_OFTEN_TOO_OLD}:
            with ZipFile(wheel) as archive:
                archive.extractall(target)
