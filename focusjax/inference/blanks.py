"""Filling the blanks of an approved row with the conversation's values."""

from collections.abc import Sequence

from focusjax.corpus.words import BLANK, loosely
from focusjax.inference.completion import Completer

_WORTH_TRYING = 0.02  # This is a value's probability, given the words before the blank.
_VALUE_EXPECTED = 0.5  # With less for all values together, the model has other words in mind.
_SURE = 0.7  # This is the best value's share, given the words after the blank too.
_MOST_VALUES = 40


def filled_as_typed(row: str, typed: str, values: Sequence[str]) -> str | None:
    """Fills the row's blanks with the typed `values`, or returns None if it begins otherwise."""
    rest, filled = loosely(typed).lstrip(), ""
    longest_first = sorted([*values, BLANK], key=len, reverse=True)
    for number, part in enumerate(row.split(BLANK)):
        if number:
            fitting = (value for value in longest_first if rest.startswith(loosely(value)))
            if (value := next(fitting, None) if rest else BLANK) is None:
                return None
            rest, filled = rest.removeprefix(loosely(value)), filled + value
        if not (rest.startswith(words := loosely(part)) or words.startswith(rest)):
            return None
        rest, filled = rest[len(words) :], filled + part
    return None if rest.strip() else filled


def filled_by_model(row: str, values: Sequence[str], completer: Completer) -> str:
    """A blank stays open unless the model is sure of one value. The latest values come first."""
    text, *parts = row.split(BLANK)
    unused = [value for value in values if value not in row][:_MOST_VALUES]
    for after in parts:
        before = text.rstrip()
        tried = {
            v: completer.probability(before, text + v, _WORTH_TRYING) for v in (*unused, BLANK)
        }
        joint = {v: completer.probability(before, text + v + after) for v, p in tried.items() if p}
        best = max(joint, key=joint.__getitem__, default=BLANK)
        is_expected = sum(tried.values()) >= _VALUE_EXPECTED
        if not (is_expected and joint[best] > _SURE * sum(joint.values())):
            best = BLANK
        unused = [value for value in unused if value != best]
        text += best + after
    return text
