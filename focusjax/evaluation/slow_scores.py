"""Set ROUGE and BERTScore, which are slow and are computed only when asked for."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import regex

from focusjax.core.candidates import TOP
from focusjax.core.errors import InputError
from focusjax.corpus.examples import Example
from focusjax.corpus.words import tokenize
from focusjax.evaluation import metrics
from focusjax.evaluation.scores import Candidates, Tallies, best_of, replies_of, score_each_reply

OpenBert = Callable[[str, int], Any]  # It takes a model and a layer. Only the apps import PyTorch.

BERT_KEYS = "bert_p", "bert_r", "bert_f1"

_CHINESE, _ENGLISH = "google-bert/bert-base-chinese", "FacebookAI/roberta-large"
# The BERTScore paper chose these layers.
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
        words = [word for example in examples for word in tokenize(example.replies[0])]
        is_chinese = 2 * sum(bool(_HAN.match(word)) for word in words) > len(words)
        name = bert_model or (_CHINESE if is_chinese else _ENGLISH)
        self._source, _, self._layer = (
            f"{name}:{_LAYERS[name]}" if name in _LAYERS else name
        ).rpartition(":")
        if not (self._source and self._layer.isdecimal()):
            raise InputError(f"say which layer of {name} BERTScore should use, as in {name}:9")

    @cached_property
    def _bert(self) -> Any:
        return self._open_bert(self._source, int(self._layer))

    def signature_suffix(self, keys: Collection[str]) -> str:
        return f" bertscore:{self._source}:{self._layer}" if any(map(is_bert, keys)) else ""

    def tally(self, candidates: Candidates, keys: Collection[str]) -> Tallies:
        replies = replies_of(candidates)
        tallies = Tallies()
        if any("set_rouge" in key for key in keys):
            tallies |= best_of(
                score_each_reply(metrics.set_rouge, replies, self._references), "set_"
            )
        if bert_keys := list(filter(is_bert, keys)):
            count = 1 if set(bert_keys) <= set(BERT_KEYS) else TOP
            bert = self._bert_tallies([texts[:count] for texts in replies])
            tallies |= bert if count == TOP else {key: bert[key] for key in BERT_KEYS}
        return tallies

    def _bert_tallies(self, replies: Sequence[metrics.Texts]) -> Tallies:
        rows = zip(replies, self._references, strict=True)
        pairs = list({(text, r): 0 for texts, refs in rows for text in texts for r in refs})
        scores = dict(zip(pairs, self._bert(pairs), strict=True))

        def nearest(reply: str, references: metrics.Texts) -> dict[str, float]:
            each = (scores[reply, reference] for reference in references)
            return dict(zip(BERT_KEYS, map(max, zip(*each, strict=True)), strict=True))

        return best_of(score_each_reply(nearest, replies, self._references))
