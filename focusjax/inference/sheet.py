"""A run's approved replies, in its own tokens."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from pathlib import Path

import jax
import numpy as np
import regex
from jaxtyping import Bool, Int
from rapidfuzz.distance import Indel, Prefix

from focusjax.core.candidates import Candidate
from focusjax.core.console import counted
from focusjax.core.errors import InputError
from focusjax.corpus.approved import ApprovedReply, read_approved
from focusjax.corpus.words import BLANK, WORD, bare_words, find_name, is_decisive, loosely, tokenize
from focusjax.facts.checker import Known
from focusjax.inference.blanks import filled_as_typed
from focusjax.inference.triggers import Triggers
from focusjax.search.trie import Trie
from focusjax.tokens.codec import Codec, Source
from focusjax.tokens.vocabulary import PAD, UNK

Rows = Bool[np.ndarray, " row"]

_ANY = -1
_EASILY_CONFUSED = 0.6  # This is the ROUGE-L of two rows.
_WITHIN_A_WORD = regex.compile(r"(?<=\w)[.,:'’/-]\w|(?<=\w[.,:'’/-])\w", regex.ASCII)


def _version_of(path: Path) -> tuple[int, ...] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _tokens_of(texts: Sequence[str], codec: Codec) -> tuple[list[list[int]], list[tuple[int, int]]]:
    """Returns each row's tokens, and the places of those that stand for any value."""
    encoded, nothing, wildcards = codec.encode(texts), Source([], {}), []
    rows = [codec.target(text, nothing, encoded)[:-1] for text in texts]
    blank = codec.vocabulary.piece_ids[BLANK] if codec.copies_values else None
    for number, (text, ids) in enumerate(zip(texts, rows, strict=True)):
        if blank in ids:  # A pointer reads each value that it has copied as an unknown word.
            wildcards += [(number, place) for place, token in enumerate(ids) if token == blank]
            rows[number] = [UNK if token == blank else token for token in ids]
        elif BLANK in text:
            spelt = enumerate(codec.spelt(text, nothing))
            wildcards += [(number, place) for place, (_, piece) in spelt if "_" in piece]
    return rows, wildcards


class Sheet:
    def __init__(self, path: Path, codec: Codec, focuses: Sequence[str]) -> None:
        self.path = path
        self._version = _version_of(path)  # It is noted first, so that no later save is missed.
        self.rows = read_approved(path)
        self.triggers = Triggers(row.triggers for row in self.rows)
        texts = [row.text for row in self.rows]
        self._checker = codec.checker
        self._with_blanks = [number for number, text in enumerate(texts) if BLANK in text]
        self.ids, wildcards = _tokens_of(texts, codec)
        self.longest_row = max(map(len, self.ids))  # It is counted in tokens.
        trie, self._paths = Trie.of(self.ids, wildcards)
        self.trie: Trie = jax.device_put(trie)
        self._spelt_by: dict[tuple[int, ...], list[int]] = {}  # Unknown words are all alike.
        for number, ids in enumerate(self.ids):
            self._spelt_by.setdefault(tuple(ids), []).append(number)
        self._loose_texts = [loosely(text) for text in texts]
        self._words = [bare_words(text) for text in texts]
        self._text_hashes = np.array([hash(text) for text in self._loose_texts])
        self._word_hashes = np.array([hash(words) for words in self._words])
        self._focuses = np.array([self._focus_of(row, focuses) for row in self.rows])

    def _focus_of(self, row: ApprovedReply, focuses: Sequence[str]) -> int:
        if not (row.focus and focuses):
            return _ANY
        if (name := find_name(row.focus, focuses)) is None:
            raise InputError(
                f"{self.path}, line {row.line}: unknown focus {row.focus}; "
                f"leave the cell empty, or write one of {', '.join(focuses)}"
            )
        return focuses.index(name)

    def __str__(self) -> str:
        rows, triggers = counted(len(self.rows), "row"), counted(len(self.triggers), "trigger")
        return f"only approved replies are suggested: {self.path} has {rows} and {triggers}"

    def has_changed(self) -> bool:
        return _version_of(self.path) != self._version

    def focus(self, row: int) -> int | None:
        return None if self._focuses[row] == _ANY else int(self._focuses[row])

    def beginning_with(self, prefix: str) -> Rows:
        if not (typed := loosely(prefix).lstrip()):
            return np.ones(len(self.rows), bool)
        rows = np.array([text.startswith(typed) for text in self._loose_texts])
        rows[self._with_blanks] = [bool(self.text(row, prefix)) for row in self._with_blanks]
        return rows

    def text(self, row: int, typed: str) -> str | None:
        """Fills the row's blanks from the typed text, or returns None if it begins otherwise."""
        values = [value.text for value in self._checker.values(typed)]
        return filled_as_typed(self.rows[row].text, typed, values)

    def under(self, focus: int) -> Rows:
        return (self._focuses == focus) | (self._focuses == _ANY)

    def same_as(self, texts: Sequence[str]) -> Rows:
        """Marks the rows that are one of the texts, or become it once their blanks are filled."""
        rows = np.isin(self._text_hashes, [hash(loosely(text)) for text in texts])
        for text in texts if self._with_blanks else ():
            loose = loosely(text)
            for row in self._with_blanks:
                if loose.startswith(self._loose_texts[row].partition(BLANK)[0]):
                    rows[row] |= loosely(self.text(row, text) or "") == loose
        return rows

    def with_words_of(self, texts: Iterable[str]) -> Rows:
        """Marks the rows that differ from one of the texts in their punctuation at most."""
        return np.isin(self._word_hashes, [hash(bare_words(text)) for text in texts])

    def nodes(self, rows: Rows) -> Bool[np.ndarray, " node"]:
        is_open = np.zeros(len(self.trie.tokens), bool)
        is_open[self._paths[rows]] = True
        return is_open

    def row(self, tokens: Int[np.ndarray, " length"], among: Rows, known: Known) -> int | None:
        """Finds the row of some tokens. Among rivals, it is the one with the known values."""
        spelt = self._spelt_by.get(tuple(tokens[tokens != PAD].tolist()), ())
        rows = [number for number in spelt if among[number]]

        def misfit(row: int) -> tuple[int, int]:
            text = self.rows[row].text
            return len(self._checker.made_up(text, known)), text.count(BLANK)

        return min(rows, key=misfit) if rows[1:] else next(iter(rows), None)

    def completion(self, prefix: str, ranked: Sequence[Candidate]) -> str:
        """Returns what follows `prefix` in the best row that begins with it, as far as is sure."""
        typed = loosely(prefix).lstrip()
        if not (typed and ranked):
            return ""
        best = ranked[0].text
        start = bisect_left(range(len(best)), len(typed), key=lambda end: len(loosely(best[:end])))
        sure_words, seen, end = self._words_before_a_fork(best, prefix), 0, 0
        for word in WORD.finditer(best.partition(BLANK)[0]):
            seen += sum(token[0].isalnum() for token in tokenize(word.group()))
            if seen > sure_words or not _most_begin_with(best[: word.end()], ranked):
                break
            if not _WITHIN_A_WORD.match(best, word.end()):
                end = word.end()
        return best[start:end]

    def _words_before_a_fork(self, text: str, prefix: str) -> int:
        """Between "was repaid" and "was not repaid", or two doses, only a person may choose."""
        words = bare_words(text)
        sure = len(words)
        same = self.same_as([text]) | self.with_words_of([text])
        for row in np.flatnonzero(self.beginning_with(prefix) & ~same):
            rival = self._words[row]
            if (shared := Prefix.similarity(words, rival)) < sure and (
                any(map(is_decisive, words[shared : shared + 1] + rival[shared : shared + 1]))
                or Indel.normalized_similarity(words, rival) >= _EASILY_CONFUSED
            ):
                sure = shared
        return sure


def _most_begin_with(beginning: str, ranked: Sequence[Candidate]) -> bool:
    """Tells whether the rows that do have more than half of the probability."""
    if ranked[0].score is None:  # A trigger phrase chose it.
        return True
    log_probs = np.array([(row.score or 0) * (len(tokenize(row.text)) + 1) for row in ranked])
    probs = np.exp(log_probs - log_probs.max()) * [row.probability or 1e-9 for row in ranked]
    return probs @ [row.text.startswith(beginning) for row in ranked] > probs.sum() / 2
