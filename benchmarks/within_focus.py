"""Three replies within the likeliest focus: the joint model against FRG's beams and samples.

Usage: python -m benchmarks.within_focus JOINT_RUN FRG_RUN SPLIT COUNT [TEMPERATURE ...]

A run of `frg_guided` can take the joint model's place. It writes one reply freely and one for each
of the last turn's longest words, and the three that it finds likeliest without a word count.

An example's context gain is its three replies' mean ROUGE-L, less that on other examples.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.scoring import examples_of, markable, with_interval
from focusjax.core.settings import Overrides
from focusjax.corpus.examples import Example
from focusjax.evaluation import metrics
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run

_DEALS = 5
_WORDS = 6


def replies_of(run: Path, examples: Sequence[Example], overrides: Overrides) -> list[list[str]]:
    raw = Run.open(run).for_decoding({"decode.raw": True, **overrides})
    responder = Responder(raw, static_shapes=True)
    firsts = responder.respond(Request(example, 1) for example in examples)
    requests = [Request(e, 3, own[0].focus) for e, own in zip(examples, firsts, strict=True)]
    if responder.run.config.model.name == "guided_frg":
        return [_word_by_word(responder, request) for request in requests]
    return [[candidate.text for candidate in own] for own in responder.respond(requests)]


def _word_by_word(responder: Responder, request: Request) -> list[str]:
    example, codec = request.example, responder.run.codec
    words = sorted(dict.fromkeys(markable(codec, example, 3)), key=len)[-_WORDS:]
    asked = [request._replace(top=1, dwell_on=own) for own in ([], *([word] for word in words))]
    texts = list(dict.fromkeys(own[0].text for own in responder.respond(asked)))
    if len(texts) < 3:
        texts = list(dict.fromkeys([*texts, *(c.text for c in responder.respond([request])[0])]))
    scores = responder.score([example._replace(replies=(text,)) for text in texts], 1)
    lengths = [len(codec.encode([text])[text]) + 1 for text in texts]
    return [texts[row] for row in np.argsort(-scores / lengths)[:3]]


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
        joint.name: (joint, {}),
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
