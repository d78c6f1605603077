"""Unpacks what a machine without a network lacks, from the folder that `make wheels` fills."""

from importlib.metadata import distributions
from pathlib import Path
from zipfile import ZipFile

_OFTEN_TOO_OLD = "typing_extensions"  # pydantic needs a recent one.


def unpack_missing(wheels: Path, target: Path) -> None:
    """Leaves installed packages in use, since the machine's JAX and PyTorch were built for them."""
    present = {(package.name or "").lower().replace("-", "_") for package in distributions()}
    for wheel in wheels.glob("*.whl"):
        if wheel.name.partition("-")[0].lower() not in present - {_OFTEN_TOO_OLD}:
            with ZipFile(wheel) as archive:
                archive.extractall(target)
