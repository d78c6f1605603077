"""Whether the word focus's gain is its own: two controls, and a blind sheet of replies to mark.

Usage: python -m benchmarks.word_focus FOCUSED_RUN PLAIN_CVAE_RUN S2S_RUN SPLIT [SHEET.csv]

The plain CVAE draws twelve samples, as many as the word focus writes, and its first three distinct
replies count. S2S is steered to each reply's own focus. The sheet has 100 replies of each system,
shuffled, and the file of their systems is written beside it.
"""

import json
import random
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.scoring import examples_of, responder_of
from focusjax.core.candidates import TOP, Candidate
from focusjax.corpus.examples import Example
from focusjax.corpus.spreadsheets import sheet_bytes
from focusjax.evaluation.score_names import LABELS
from focusjax.evaluation.scores import Candidates, score_candidates
from focusjax.inference.responder import Request, Responder

_KEYS = "multi_bleu2 intra_dist2 inter_dist2 context_gain_multi_bleu2 copy_rate focus_word_held"
_MARKED = 100


def drawn_again(responder: Responder, examples: Sequence[Example], first: Candidates) -> Candidates:
    """Duplicates give way to further samples, taken at random and not by their scores."""
    repeating = [row for row, own in enumerate(first) if len({c.text for c in own}) < TOP]
    more, chance = (
        responder.respond(Request(examples[row], 12) for row in repeating),
        random.Random(0),
    )
    replies = list(first)
    for row, pool in zip(repeating, more, strict=True):
        distinct = {c.text: c for c in (*first[row], *chance.sample(pool, len(pool)))}
        replies[row] = list(distinct.values())[:TOP]
    return replies


def steered(responder: Responder, examples: Sequence[Example], focused: Candidates) -> Candidates:
    """The best beam for each focus. A focus that comes again takes the next beam."""
    asked = [
        (e, c.focus_words or ()) for e, own in zip(examples, focused, strict=True) for c in own
    ]
    beams = iter(responder.respond(Request(example, dwell_on=words) for example, words in asked))
    replies = []
    for own in focused:
        chosen: dict[str, Candidate] = {}
        for candidate in own:
            found = next(beams)
            best = next((c for c in found if c.text not in chosen), found[0])
            chosen[best.text] = best.model_copy(update={"focus_words": candidate.focus_words})
        replies.append(list(chosen.values()))
    return replies


def write_sheet(systems: dict[str, Candidates], path: Path) -> None:
    chance = random.Random(0)
    rows = [
        (name, chance.choice(own).text)
        for name, candidates in systems.items()
        for own in chance.sample(list(candidates), _MARKED)
    ]
    chance.shuffle(rows)
    lines = ([str(number), text, ""] for number, (_, text) in enumerate(rows))
    path.write_bytes(sheet_bytes([["item", "reply", "well-formed"], *lines]))
    path.with_suffix(".key.json").write_text(json.dumps([name for name, _ in rows]))


def main(runs: list[Path], split: str, sheet: Path | None) -> None:
    examples = examples_of(runs[0], split, sys.maxsize)
    focused, plain, s2s = (responder_of(run, {}) for run in runs)
    ours, samples = (own.respond(map(Request, examples)) for own in (focused, plain))
    systems = {
        "word focus": ours,
        "plain CVAE": samples,
        "plain CVAE, duplicates drawn again": drawn_again(plain, examples, samples),
        "S2S, steered to the same words": steered(s2s, examples, ours),
    }
    print(f"| System | {' | '.join(LABELS[key] for key in _KEYS.split())} |")
    for name, candidates in systems.items():
        scores = score_candidates(examples, candidates)
        cells = (f"{scores[key]:.1f}" if key in scores else "" for key in _KEYS.split())
        print(f"| {name} | {' | '.join(cells)} |")
    if sheet:
        write_sheet(systems, sheet)


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:4])), sys.argv[4], Path(sys.argv[5]) if sys.argv[5:] else None)
