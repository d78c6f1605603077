"""The scores that are taken only when asked for: set ROUGE and BERTScore."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import regex

from focusjax.core.candidates import TOP
from focusjax.core.errors import InputError
from focusjax.corpus.examples import Example
from focusjax.corpus.words import tokenize
from focusjax.evaluation import metrics
from focusjax.evaluation.scores import Candidates, Tallies, best_of, each_reply, replies_of

OpenBert = Callable[[str, int], Any]  # from a model and a layer. Only the apps import PyTorch

BERT_KEYS = "bert_p", "bert_r", "bert_f1"

_CHINESE, _ENGLISH = "google-bert/bert-base-chinese", "FacebookAI/roberta-large"
# As the BERTScore paper chose them.
_LAYERS = {
    _CHINESE: 8,
    _ENGLISH: 17,
    "FacebookAI/roberta-base": 10,
    "google-bert/bert-base-multilingual-cased": 9,
}
_HAN = regex.compile(r"\p{Han}")


def is_bert(key: str) -> bool:
    return key.removeprefix("best3_") in BERT_KEYS


class SlowScores:
    def __init__(
        self, examples: Sequence[Example], bert_model: str | None, open_bert: OpenBert
    ) -> None:
        """`bert_model` is NAME or NAME:LAYER. By default, the references' language chooses it."""
        self._open_bert = open_bert
        self._references = [example.replies for example in examples]
        words = [word for own in self._references for word in tokenize(own[0])]
        chinese = 2 * sum(bool(_HAN.match(word)) for word in words) > len(words)
        name = bert_model or (_CHINESE if chinese else _ENGLISH)
        self._source, _, self._layer = (
            f"{name}:{_LAYERS[name]}" if name in _LAYERS else name
        ).rpartition(":")
        if not (self._source and self._layer.isdecimal()):
            raise InputError(f"say which layer of {name} BERTScore should use, as in {name}:9")
        self.bert_signature = f"bertscore:{self._source}:{self._layer}"

    @cached_property
    def _bert(self) -> Any:
        return self._open_bert(self._source, int(self._layer))

    def tally(self, candidates: Candidates, keys: Collection[str]) -> Tallies:
        replies, tallies = replies_of(candidates), Tallies()
        if any("set_rouge" in key for key in keys):
            tallies |= best_of(each_reply(metrics.set_rouge, replies, self._references), "set_")
        if wanted := list(filter(is_bert, keys)):
            count = 1 if set(wanted) <= set(BERT_KEYS) else TOP
            found = self._bert_tallies([own[:count] for own in replies])
            tallies |= found if count == TOP else {key: found[key] for key in BERT_KEYS}
        return tallies

    def _bert_tallies(self, replies: Sequence[metrics.Texts]) -> Tallies:
        both = zip(replies, self._references, strict=True)
        pairs = list({(text, r): 0 for texts, own in both for text in texts for r in own})
        scores = dict(zip(pairs, self._bert(pairs), strict=True))

        def nearest(reply: str, references: metrics.Texts) -> dict[str, float]:
            each = (scores[reply, reference] for reference in references)
            return dict(zip(BERT_KEYS, map(max, zip(*each, strict=True)), strict=True))

        return best_of(each_reply(nearest, replies, self._references))
