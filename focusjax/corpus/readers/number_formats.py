"""This module gives the text that a spreadsheet shows for a number or a time, in common formats."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

from focusjax.corpus.readers.fields import EXACT_LIMIT, as_cell

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|General|AM/PM|[#0,]*[#0](?:\.0*#*)?|y+|m+|d+|h+|s+|.',
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?i)General|@|[#0,]*[#0](?:\.0*#*)?")
_COLOUR = re.compile(r"(?i)\[(black|blue|cyan|green|magenta|red|white|yellow|color\d+)\]")
# The reader's own system decides how these look.
_BY_LOCALE = re.compile(r"(?i)^mm-dd-yy$|^m/d/yy h:mm$|\[\$-(F[48]00|x-sys)")
_NAMES_IN_ANOTHER_LANGUAGE = re.compile(r"(?i)\[\$-(?!\w*09\]|en).*(mmm|ddd|AM/PM)")


def as_shown(value: float | date | time | timedelta, number_format: str) -> str | None:
    """Returns the text that the cell shows, or None if that is not certain."""
    sections: list[list[str]] = [[]]  # These are for positive numbers, negative ones and zero.
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    if isinstance(value, timedelta):
        return as_cell(value) if number_format == "[h]:mm:ss" else None
    if isinstance(value, date | time):
        is_certain = not any(
            pattern.search(number_format) for pattern in (_BY_LOCALE, _NAMES_IN_ANOTHER_LANGUAGE)
        )
        return _time(value, sections[0]) if is_certain else None
    if abs(value) >= EXACT_LIMIT:
        return None
    if value < 0 and sections[1:] and _NUMBER.search("".join(sections[1])):
        return _number(-value, sections[1])
    shown = _number(abs(value), sections[2] if value == 0 and sections[2:] else sections[0])
    return f"-{shown}" if shown and value < 0 else shown


def _literal(token: str) -> str | None:
    if token[0] in "_*" or _COLOUR.fullmatch(token):  # Padding and colours show no text.
        return ""
    if token.startswith("[$"):  # This is a currency, with its locale.
        return token[2:-1].partition("-")[0]
    if token[0] in '"\\':
        return token[1:].removesuffix('"') if token[0] == '"' else token[1:]
    return token if re.fullmatch(r"[-+$%() :/,.]|[^\0-\x7f]", token) else None


def _joined(parts: list[str | None]) -> str | None:
    return None if None in parts else "".join(map(str, parts)).strip()


def _number(value: float, tokens: list[str]) -> str | None:
    if sum(bool(_NUMBER.fullmatch(token)) for token in tokens) != 1 or {",", "."} & {*tokens}:
        return None
    number = Decimal(f"{value:.15g}") * 100 ** tokens.count("%")
    return _joined([_digits(number, t) if _NUMBER.fullmatch(t) else _literal(t) for t in tokens])


def _digits(number: Decimal, pattern: str) -> str:
    if pattern.lower() in ("general", "@"):
        return f"{number.normalize():f}"
    before, _, after = pattern.partition(".")
    rounded = number.quantize(Decimal(10) ** -len(after), ROUND_HALF_UP, Context(prec=300))
    whole, _, fraction = f"{rounded:f}".partition(".")
    whole = f"{int(whole):,}" if "," in before else whole.zfill(before.count("0"))
    return f"{whole}.{fraction.rstrip('0').ljust(after.count('0'), '0')}".removesuffix(".")


def _time(value: date | time, tokens: list[str]) -> str | None:
    if isinstance(value, time):
        value = datetime.combine(date.min, value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time.min)
    codes = [token.lower() for token in tokens]
    hour = (value.hour % 12 or 12) if "am/pm" in codes else value.hour
    numbers = {"d": value.day, "h": hour, "s": value.second, "m": value.month}
    words = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}
    words["am/pm"] = "%p"
    parts: list[str | None] = []
    for i, code in enumerate(codes):
        if code in words:
            parts.append(f"{value:{words[code]}}")
        elif code[0] in numbers and len(code) <= 2:
            before, after = "".join(codes[max(0, i - 2) : i]), "".join(codes[i + 1 : i + 3])
            is_minute = code[0] == "m" and ("h" in before or "s" in after)
            parts.append(str(value.minute if is_minute else numbers[code[0]]).zfill(len(code)))
        else:
            parts.append(_literal(tokens[i]))
    return _joined(parts)
