"""The arguments that commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from focusjax.core.errors import InputError


class Split(StrEnum):
    valid = "valid"
    test = "test"


Preset = Annotated[str, typer.Argument(metavar="CONFIG", help="A preset's name or YAML file.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A folder written by `train`.")]
Settings = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings by dotted key.", show_default=False),
]
ModelName = Annotated[
    list[str] | None,
    typer.Argument(metavar="[model.name=MODULE:CLASS]", help="A run's own class, if it has one."),
]
RunData = Annotated[
    Path | None, typer.Option(help="The data to use. The default is the run's data.")
]
SplitOption = Annotated[Split, typer.Option(help="The split to score.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]
Floors = Annotated[bool, typer.Option(help="Also score random, constant and echoed replies.")]
_DATA_HELP = "A folder with files named train, valid and test, or one file to split."
Data = Annotated[Path, typer.Option(help=_DATA_HELP)]
DataArgument = Annotated[Path, typer.Argument(metavar="PATH", help=_DATA_HELP)]


def overrides_of(settings: list[str] | None) -> dict[str, str | None]:
    """Parses KEY=VALUE arguments. Values stay text, which each key's type then reads."""
    from focusjax.core.settings import refuse_empty

    overrides = {}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"{setting} is not a setting; write KEY=VALUE, as in seed=1")
        overrides[key] = None if value == "null" else value
    refuse_empty(overrides)
    return overrides


def model_name_of(settings: list[str] | None) -> dict[str, str | None]:
    if others := (overrides := overrides_of(settings)).keys() - {"model.name"}:
        raise InputError(f"{min(others)} does not apply to this command; drop it")
    return overrides
