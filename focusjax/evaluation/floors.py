"""The floors are baselines that learn nothing: random, constant and echoed replies."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from focusjax.core.candidates import TOP, Candidate
from focusjax.core.config import Config
from focusjax.core.console import console, track
from focusjax.core.streams import sample
from focusjax.corpus.examples import Example, split_examples
from focusjax.corpus.splits import Corpus
from focusjax.corpus.words import count_names, tokenize
from focusjax.evaluation.scores import reference_copy_rate, score_candidates
from focusjax.runs.backbones import backbone_of

Report = dict[str, Any]

_CONSTANTS_TRIED = 4000
_REFERENCES_TRIED = 2000
_FLOOR_EXAMPLES = 100_000
_METHOD = "tokens:lower+han+runs rouge:rouge-score bleu:nltk+unsmoothed"


def floor_candidates(
    train: Sequence[Example], examples: Sequence[Example]
) -> dict[str, list[list[Candidate]]]:
    """Returns each floor's candidates for `examples`, made from the training examples alone."""
    rng = np.random.default_rng(0)
    replies = [reply for example in train for reply in example.replies]
    drawn = rng.integers(len(replies), size=(len(examples), TOP))
    # The constant guesses the commonest focuses, which makes it the majority-class baseline.
    counts = Counter(count_names(example.focus for example in train))
    focuses = [*(focus for focus, _ in counts.most_common(TOP)), *[None] * TOP][:TOP]
    constant = best_constant(replies, rng)
    # An echo as long as a reply is a far harder floor than the whole of a long post.
    length = round(np.mean([len(tokenize(replies[row])) for row in drawn.ravel()]))
    echoes = [" ".join(tokenize(example.recent(1)[0].text)[-length:]) for example in examples]
    return {
        "random": [[Candidate(text=replies[row]) for row in rows] for rows in drawn],
        "constant": [[Candidate(text=constant, focus=focus) for focus in focuses]] * len(examples),
        "echo": [[Candidate(text=echo)] * TOP for echo in echoes],
    }


def best_constant(replies: Sequence[str], rng: np.random.Generator) -> str:
    """Returns the training reply with the highest mean ROUGE-L against other training replies."""
    tried, references = (
        [replies[row] for row in rng.permutation(len(replies))[:count]]
        for count in (_CONSTANTS_TRIED, _REFERENCES_TRIED)
    )
    # Indel similarity of token lists is ROUGE-L's F1, and rapidfuzz does millions a second.
    similarities = cdist(
        [tokenize(text) for text in tried],
        [tokenize(text) for text in references],
        scorer=Indel.normalized_similarity,
    )
    return tried[similarities.mean(1).argmax()]


def mention_if_no_better(model: float, constant: float, split: str, config: Config) -> None:
    """Warns if a model's ROUGE-L does not beat that of the constant reply."""
    if model > constant:
        return
    remedies = ["more conversations", "a higher train.max_steps if training ended early"]
    if not config.decode.replies:
        remedies.append("replies of your own, with decode.replies=FILE.csv")
    if not backbone_of(config):
        remedies.insert(0, "the preset frg_lm, which starts from a pretrained model")
    console.print(
        f"this model is no better than a constant reply, which ignores its input: on the {split} "
        f"split its ROUGE-L is {model:.1f}, and the constant's is {constant:.1f}. "
        f"Try {'; or '.join(remedies)}"
    )


def make_report(
    examples: Sequence[Example],
    candidates: Sequence[Sequence[Candidate]],
    train: Sequence[Example],
) -> Report:
    """Scores the candidates and the floors, which are left out if `train` is empty."""
    floors = list(floor_candidates(train, examples).items()) if train else []
    return {
        "examples": len(examples),
        **score_candidates(examples, candidates),
        "reference_copy_rate": reference_copy_rate(examples),
        "signature": signature(examples),
        "floors": {
            name: score_candidates(examples, floor) for name, floor in track(floors, "floors")
        },
    }


def floor_examples(corpus: Corpus, lead: str | None, wanted: bool) -> list[Example]:
    if not wanted or "train" not in corpus.splits:
        return []
    return sample(split_examples(corpus, "train", lead), _FLOOR_EXAMPLES, seed=0)


def signature(examples: Sequence[Example]) -> str:
    """Identifies the method and the references. Scores compare if their signatures are equal."""
    references = json.dumps(sorted(example.replies for example in examples))
    return f"{_METHOD} top:{TOP} references:{hashlib.sha256(references.encode()).hexdigest()[:12]}"
