"""Whether replies attend to a marked word, and take it up.

Usage: python -m benchmarks.steering RUN SPLIT COUNT [KEY=VALUE ...]

The marked word is drawn from the last turn: five letters or more, or two Han characters, and in
the run's vocabulary. Attention is the share on its tokens, averaged over the first reply's steps.
"""

import random
import sys
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import regex

from benchmarks.scoring import examples_of, with_interval
from focusjax.checkpoints import Checkpoints
from focusjax.data.batches import Ragged
from focusjax.data.vocabulary import PAD, START
from focusjax.data.words import spans
from focusjax.decoding.base import add_beams
from focusjax.decoding.predictor import rules_of
from focusjax.decoding.search import Plan, begin, search
from focusjax.decoding.steering import marks
from focusjax.evaluation.metrics import rouge
from focusjax.models import stages_of
from focusjax.models.base import Model, example_keys
from focusjax.run import Run

_MARKABLE = regex.compile(r"\p{Han}{2}|\p{Latin}{5,}")


@partial(jax.jit, static_argnums=0)
def attention_of(
    model: Model, params: Any, source: Any, replies: Any, key: Any, emphasis: Any
) -> Any:
    """[batch, condition, source], as the search saw it while it wrote each condition's reply."""
    keys = example_keys(jax.random.split(key)[0], source, replies.shape[1])
    start, step = begin(model, params, source, keys, emphasis)
    previous = jnp.pad(
        jnp.moveaxis(replies, -1, 0), ((1, 0), (0, 0), (0, 0)), constant_values=START
    )
    _, weights = jax.lax.scan(
        lambda state, tokens: step(state, tokens[..., None])[1:],
        add_beams(start.state, 2, 1),
        previous,
    )
    return weights[..., 0, :].mean(0, where=previous[..., None] != PAD)


def main(folder: Path, split: str, count: int, overrides: dict[str, str]) -> None:
    run = Run.open(folder).for_decoding(overrides)
    codec, config, chance = run.codec, run.config, random.Random(0)
    progress, params = Checkpoints(folder).best()
    model, key = stages_of(config, codec.vocabulary)[progress.stage].model, jax.random.key(0)
    cases = []
    for example in examples_of(folder, split, count):
        source = codec.source(example)
        words = [
            word
            for word in _MARKABLE.findall(example.history[-1].text)
            if any(marks(codec, source, [word]))
            and set(codec.tokenizer.split(word)) <= codec.vocabulary.piece_ids.keys()
        ]
        if words:
            cases.append((example, source, chance.choice(words)))
    examples = [example for example, *_ in cases]
    padding = np.arange(len(cases)), len(cases), config.data.max_source_length
    tokens = Ragged.of([source.ids for _, source, _ in cases]).pad(*padding)
    marked = Ragged.of([marks(codec, source, [word]) for _, source, word in cases]).pad(*padding)

    print(f"| {len(cases)} inputs | Attention on the word | Replies with it | ROUGE-L |")
    for name, strength in (("unsteered", 0.0), ("steered", config.decode.steering)):
        emphasis = np.float32(strength) * marked
        settings = config.decode, rules_of(run), *Plan.of(model, 1), emphasis
        found = jax.device_get(search(model, params, tokens, key, *settings))
        replies, first = found.hypotheses.tokens[:, :, 0], (padding[0], found.log_prior.argmax(1))
        attention = np.asarray(attention_of(model, params, tokens, replies, key, emphasis))[first]
        texts = [
            codec.text(ids.tolist(), case[1])
            for ids, case in zip(replies[first], cases, strict=True)
        ]
        columns = (
            100 * (attention * marked).sum(1),
            [100.0 * bool(spans(text, case[2])) for text, case in zip(texts, cases, strict=True)],
            [rouge(text, e.replies)["rougeL"] for text, e in zip(texts, examples, strict=True)],
        )
        print(f"| {name} | {' | '.join(with_interval(own, examples) for own in columns)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), dict(s.split("=") for s in sys.argv[4:]))
