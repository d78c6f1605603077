"""A reply may end by any token that ends a line, against sums of the backbone's own odds."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import softmax

from benchmarks.made_up import TINY_LLAMA, write_backbone
from focusjax.corpus.examples import Example
from focusjax.corpus.records import Turn
from focusjax.inference import decoding, language_model
from focusjax.inference.continuations import Continuations
from focusjax.models.base import initial_params
from focusjax.models.lm.codec import LEGACY
from focusjax.models.registry import stages_of
from focusjax.tokens.batches import Pairs, Ragged
from focusjax.tokens.vocabulary import END
from tests.helpers import pad
from tests.lm.test_model import KEY, codec_of, terms_of

pytestmark = pytest.mark.slow

TEXTS = ["judge: Yes.\n", "judge: Yes.\n\n", "judge: Yes\n\n", "judge: Yes!?\n", "?\n"] * 9
QUESTION = Turn("party", "Yes.")
WIDTH = 32


class Reader:
    """An untrained model without focuses, which is its backbone."""

    def __init__(self, codec):
        self.codec, self.model = codec, stages_of(codec.config, codec.vocabulary)[0].model
        backbone = self.model.load_backbone(False).weights
        self.variables = {"params": initial_params(self.model, KEY), "backbone": backbone}
        self.history = codec.source(Example("", (QUESTION,), 1)).ids
        self.engine = language_model.LanguageModelEngine(self.model, self.variables, codec.config)
        self.steps = Continuations(*self.engine.stepper(self.history), None)

    def ids(self, *pieces):
        return [self.codec.vocabulary.piece_ids[piece] for piece in pieces]

    def plain_probability(self, *pieces):
        ids, first = self.ids(*pieces), self.codec.vocabulary.first_piece
        encoded, _ = decoding.encode(self.model, self.variables, pad([self.history + ids], WIDTH))
        states = encoded.encoding.trunk.states[0, len(self.history) - 1 :]
        logits = self.model.apply(self.variables, method="tuned").ends.logits(states)
        allowed = [piece[:2] not in ("", "<|", "<t") for piece in self.codec.vocabulary.pieces]
        probs = softmax(np.where(allowed, logits, -np.inf), axis=-1)
        return probs[np.arange(len(ids)), np.array(ids) - first].prod()


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    settings = TINY_LLAMA | {"num_hidden_layers": 1}
    folder = write_backbone(tmp_path_factory.mktemp("backbone"), settings, TEXTS, like_qwen=True)
    return Reader(codec_of(folder, **{"model.ranker": False, "data.max_source_length": 96}))


@pytest.mark.parametrize(
    ("reply", "split", "other_ways"),
    [
        ("Yes.", [[".Ċ"], [".ĊĊ"]], [[".", "Ċ"], [".", "ĊĊ"]]),
        ("Yes", [["Ċ"], ["ĊĊ"]], []),
        ("Yes!?", [["!?Ċ"]], []),  # No token is "!?" alone.
    ],
)
def test_training_scoring_and_search_count_every_ending(reader, reply, split, other_ways):
    codec, probability = reader.codec, partial(reader.plain_probability, "ĠYes")
    usual = sum(probability(*pieces) for pieces in split)
    every = usual + sum(probability(*pieces) for pieces in other_ways)

    rows = codec.rows([Example("", (QUESTION, Turn("judge", reply)), 1, (reply,))])
    terms = terms_of(reader.model, reader.variables, rows.batch(np.arange(1), 1, (WIDTH, 4)))
    assert -terms.per_token["generation"][0] == pytest.approx(np.log(usual), abs=1e-4)

    target = codec.target(reply, None)
    scored, _ = reader.engine.score(
        Pairs.of(Ragged.of([reader.history]), Ragged.of([target]), [0]), 1
    )
    assert scored[0, 0] == pytest.approx(np.log(every), abs=1e-4)

    steps = [reader.steps.after(tuple(target[:n])).next_token for n in range(len(target))]
    stepped = np.prod([probs[token] for probs, token in zip(steps, target, strict=True)])
    assert np.log(stepped) == pytest.approx(np.log(every), abs=1e-4)


def test_going_on_after_a_stem_keeps_the_backbones_probability(reader):
    ids = reader.ids("ĠYes", ".", "ĠYes")
    stepped = [reader.steps.after(tuple(ids[:n])).next_token[ids[n]] for n in range(3)]
    expected = reader.plain_probability("ĠYes", ".", "ĠYes")
    assert np.log(stepped).sum() == pytest.approx(np.log(expected), abs=1e-4)


def test_the_ranker_counts_turns_that_end_within_a_token(reader):
    source = pad([reader.codec.source(Example("", (QUESTION, Turn("judge", "Yes")) * 2, 4)).ids])
    ends = reader.model.apply(reader.variables, method="tuned").ends.line_ends(source)
    assert ends.sum() == 4 and (source == END).sum() == 2


def test_an_added_token_is_never_written_even_by_a_stored_run(reader):
    vocabulary = replace(reader.codec.vocabulary, codec_version=LEGACY)
    stored = Reader(replace(reader.codec, vocabulary=vocabulary))
    assert stored.codec.pieces(stored.history, None).count("<end>") == 1
    for each in (reader, stored):
        assert each.steps.after(()).next_token[each.ids("<think>")] == 0
