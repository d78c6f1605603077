"""Counts the kernels that a program launches, from the text of its optimized HLO."""

import re
from collections import Counter
from functools import cache

_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%[\w.-]+ = .*?\s([a-z][\w-]*)\(.*", re.MULTILINE)
_LAUNCHING = "fusion", "custom-call", "copy", "copy-start", "sort"


def count_launches(hlo: str, unknown_turns: int = 1) -> Counter[str]:
    """Counts them by operation. A loop whose length is not fixed counts `unknown_turns` times."""
    found = _COMPUTATION.findall(hlo)
    bodies = {name: body for _, name, body in found}

    @cache
    def within(computation: str) -> Counter[str]:
        counts = Counter[str]()
        for instruction in _INSTRUCTION.finditer(bodies[computation]):
            line, operation = instruction[0], instruction[1]
            if operation in _LAUNCHING:
                counts[operation] += 1
            elif operation in ("while", "call", "async-start"):
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                turns = int(known[1]) if known else unknown_turns if operation == "while" else 1
                for inner in re.findall(r"(?:body|to_apply|calls)=%([\w.-]+)", line):
                    counts.update({kind: turns * n for kind, n in within(inner).items()})
        return counts

    return within(next(name for entry, name, _ in found if entry))
