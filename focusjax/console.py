"""Progress and notices go to standard error, which leaves standard output to results."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def track(items: Sequence[Item], task: str) -> Iterable[Item]:
    """With a passing progress bar, if there is a terminal and more than one item."""
    if len(items) < 2 or not console.is_terminal:
        return items
    return progress.track(items, task, console=console, transient=True)
