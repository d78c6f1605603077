"""Three replies within the likeliest focus: the joint model against FRG's beams and samples.

Usage: python -m benchmarks.within_focus JOINT_RUN FRG_RUN SPLIT COUNT [TEMPERATURE ...]

An example's context gain is its three replies' mean ROUGE-L, less that on other examples.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.scoring import examples_of, responder_of, with_interval
from focusjax.core.settings import Overrides
from focusjax.corpus.examples import Example
from focusjax.evaluation import metrics
from focusjax.inference.responder import Request

_DEALS = 5


def replies_of(run: Path, examples: Sequence[Example], overrides: Overrides) -> list[list[str]]:
    responder = responder_of(run, overrides)
    firsts = responder.respond(Request(example, 1) for example in examples)
    requests = (Request(e, 3, own[0].focus) for e, own in zip(examples, firsts, strict=True))
    return [[candidate.text for candidate in own] for own in responder.respond(requests)]


def _overlap(replies: Sequence[Sequence[str]], examples: Sequence[Example]) -> np.ndarray:
    return np.array(
        [
            fmean(metrics.rouge(text, example.replies, ["rougeL"])["rougeL"] for text in texts)
            for texts, example in zip(replies, examples, strict=True)
        ]
    )


def main(joint: Path, frg: Path, split: str, count: int, temperatures: list[str]) -> None:
    examples = examples_of(frg, split, count)
    systems: dict[str, tuple[Path, Overrides]] = {
        "joint": (joint, {}),
        "FRG, three beams": (frg, {}),
    }
    for temperature in temperatures:
        sampling = {"decode.method": "sample", "decode.temperature": temperature}
        systems[f"FRG, sampled at {temperature}"] = frg, sampling
    print("| System | Intra-Dist-2 | ROUGE-L | Context gain |")
    for name, (run, overrides) in systems.items():
        replies, random = replies_of(run, examples, overrides), np.random.default_rng(0)
        deals = ([replies[row] for row in random.permutation(len(replies))] for _ in range(_DEALS))
        own, dealt = _overlap(replies, examples), np.mean([_overlap(d, examples) for d in deals], 0)
        columns = [metrics.distinct(texts, 2) for texts in replies], own, own - dealt
        print(f"| {name} | {' | '.join(with_interval(c, examples) for c in columns)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), sys.argv[5:])
