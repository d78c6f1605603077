"""Progress and notices go to standard error, which leaves standard output to results."""

from collections.abc import Iterable, Sized
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def track(items: Iterable[Item], task: str, total: int | None = None) -> Iterable[Item]:
    """Adds a transient progress bar, if there is a terminal and there may be several items."""
    if not console.is_terminal or (isinstance(items, Sized) and len(items) < 2):
        return items
    return progress.track(items, task, total, console=console, transient=True)
