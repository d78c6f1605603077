"""One request's replies as the searches bring them in, and what the next search must avoid.

A reply that repeats a better one is turned down, and its focus is searched again with another
first word. Beams would not do, since they differ too little.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from focusjax.core.candidates import TOP, Candidate
from focusjax.corpus.examples import Example
from focusjax.corpus.words import bare_words, fold, near_copies, stutters
from focusjax.facts.checker import Known
from focusjax.inference.completion import Cut, Typing
from focusjax.inference.explanations import Reply
from focusjax.inference.sheet import Rows, Sheet
from focusjax.inference.triggers import unanswered
from focusjax.tokens.codec import Codec, Source
from focusjax.tokens.vocabulary import END, PAD

_PATIENCE = 3  # searches in a row that bring nothing, before whole replies are ruled out
_MOST_SEARCHES = 12  # for written replies that differ
_FOR_GOOD = np.iinfo(np.int16).max


class Request(NamedTuple):
    example: Example
    top: int = TOP
    focus: str | None = None  # write every reply for this one
    dwell_on: Sequence[str] = ()
    prefix: str = ""
    shown: Sequence[str] = ()  # replies that the user has, and wants others than


class Order(NamedTuple):
    request: Request
    source: Source
    focuses: dict[int, float]  # all that may be used, with their probabilities, likeliest first
    one_each: bool
    raw: bool
    lead: str | None
    known: Known  # of the whole conversation


class Selection:
    def __init__(self, order: Order) -> None:
        self.request, self.source, self.focuses, self._one_each, self._raw, *_ = order
        self.known = order.known
        # The shape of every search, so that a later one compiles nothing.
        self.conditions, self.each = len(self.chosen), 1 if self._one_each else self.request.top
        self._first: list[Reply] = []
        self._kept: list[tuple[int, Reply]] = []
        self._fruitless, self._is_over = 0, False

    @property
    def chosen(self) -> list[int]:
        return list(self.focuses)[: self.request.top]

    @property
    def missing(self) -> list[int]:
        """The focuses to search again."""
        if len(self._first) + len(self._kept) >= self.request.top or self._is_over:
            return []
        done = {focus for focus, _ in self._kept} if self._one_each else set()
        return [focus for focus in self.chosen if focus not in done]

    @property
    def replies(self) -> list[Reply]:
        """Each focus's first comes before any focus's second. Triggered rows are never cut."""
        focuses = [focus for focus, _ in self._kept]
        ranks = [
            (focuses[:n].count(focus), [*self.focuses].index(focus), n)
            for n, focus in enumerate(focuses)
        ]
        return [*self._first, *(self._kept[n][1] for *_, n in sorted(ranks))]

    def take(self, found: Iterable[tuple[int, Reply]]) -> None:
        """Best first, each with its focus."""
        before = len(self._kept)
        for focus, reply in found:
            text = self._wording(focus, reply)
            if text is not None and focus in self.missing and (self._raw or self._is_new(text)):
                candidate = reply.candidate.model_copy(update={"text": text})
                self._kept.append((focus, reply._replace(candidate=candidate)))
        self._is_over = self._raw
        self._fruitless = 0 if len(self._kept) > before else self._fruitless + 1

    def _wording(self, focus: int, reply: Reply) -> str | None:
        raise NotImplementedError

    def _texts(self) -> list[str]:
        return [*self.request.shown, *(reply.candidate.text for reply in self.replies)]

    def _is_new(self, text: str) -> bool:
        """They all share the prefix, so it does not count."""
        own, *others = (
            bare_words(each.removeprefix(self.request.prefix)) for each in (text, *self._texts())
        )
        return not (others and near_copies([own], others).any())


class Writing(Selection):
    """Of replies in the model's own words."""

    def __init__(self, order: Order, codec: Codec, typed: tuple[Typing, Cut] | None) -> None:
        super().__init__(order)
        self._typed, self._seen = typed, list[list[int]]()
        self._searches = 0
        self._checker = codec.checker
        said = (
            turn for turn in self.request.example.history if fold(turn.speaker) == fold(order.lead)
        )
        self._last_said = [bare_words(turn.text) for turn in said][-1:]
        self.stem = typed[1].stem if typed else ()
        for text in self.request.shown:
            self._seen.append(codec.target(text, self.source)[len(self.stem) : -1])

    def take(self, found: Iterable[tuple[int, Reply]]) -> None:
        super().take(found)
        self._searches += 1
        self._is_over |= self._searches >= _MOST_SEARCHES

    def _wording(self, focus: int, reply: Reply) -> str | None:
        tokens, text = tuple(reply.tokens[reply.tokens != PAD].tolist()), reply.candidate.text
        self._seen.append(list(tokens[len(self.stem) :]))
        if self._typed:
            typing, cut = self._typed
            if (rest := typing.rest_of(tokens, cut)) is None:
                return None
            text = self.request.prefix + rest.rstrip()
        if self._raw:
            return text
        prefix = self.request.prefix
        text = self._checker.blanked(text, self.known, len(prefix))
        marked = {word for phrase in self.request.dwell_on for word in bare_words(phrase)}
        is_bare = bool(marked) and marked.issuperset(bare_words(text))
        is_echo = not prefix and bare_words(text) in self._last_said
        if stutters(text[len(prefix) :]) or ((is_bare or is_echo) and self._fruitless < _PATIENCE):
            return None
        return text

    def closed(self, size: int) -> Int[np.ndarray, " extended"]:
        """For how many steps after the stem each token may not come."""
        closed, forced = np.zeros(size, np.int16), 0
        if self._typed:  # a word that was begun may have only one ending
            closed, forced = closed + 1, int(bool(self._typed[1].rest.strip()))
            closed[self._typed[1].fitting] = 0
        endings = {tokens[0] for tokens in self._seen if tokens and forced}
        for tokens in self._seen:
            closed[list({[*tokens, END, END][forced]} - endings)] = forced + 1
        if self._fruitless >= _PATIENCE:
            closed[list({token for own in self._seen for token in own} - endings)] = _FOR_GOOD
        return closed


class Picking(Selection):
    """Of the rows of a sheet. A person approved each, so none is dropped for being like another."""

    def __init__(self, order: Order, sheet: Sheet, names: Sequence[str]) -> None:
        super().__init__(order)
        request, self._sheet = self.request, sheet
        self._all_focuses = self.focuses
        self._rows = sheet.beginning_with(request.prefix) & ~sheet.same_as(request.shown)
        for row in sheet.triggers.rows_for(unanswered(request.example.history, order.lead)):
            text, focus = self._text(row), sheet.focus(row)
            if self._rows[row] and text not in self._texts():
                candidate = Candidate(
                    text=text,
                    focus=None if focus is None else names[focus],
                    probability=None if focus is None else self.focuses.get(focus, 0.0),
                    confidence=1.0,
                )
                self._first.append(Reply(candidate, self.source, np.array(sheet.ids[row]), None))
        self._narrow()

    def take(self, found: Iterable[tuple[int, Reply]]) -> None:
        super().take(found)
        self._is_over |= self._fruitless > 0
        self._narrow()

    def _narrow(self) -> None:
        """A focus that has no row left makes way for the next, or for a second row of another."""
        if len(self.replies) >= self.request.top:
            return
        self._offered = self._rows
        if not self._raw:
            self._offered = self._rows & ~self._sheet.same_as(self._texts())
            # A row that only punctuates another one differently comes last.
            fresh = self._offered & ~self._sheet.with_words_of(self._texts())
            if any((fresh & self._sheet.under(focus)).any() for focus in self._all_focuses):
                self._offered = fresh
        self._taken = set[tuple[str, ...]]()
        used = {focus for focus, _ in self._kept}
        usable = {focus for focus in self._all_focuses if self._left(focus).any()}
        self.focuses = {f: p for f, p in self._all_focuses.items() if f in used | usable}
        self._one_each &= bool(usable - used)
        self._is_over |= not usable

    def _left(self, focus: int) -> Rows:
        return self._offered & self._sheet.under(focus)

    def _wording(self, focus: int, reply: Reply) -> str | None:
        row = self._sheet.row(reply.tokens, self._left(focus), self.known)
        return None if row is None else self._text(row)

    def _text(self, row: int) -> str:
        return self._sheet.text(row, self.request.prefix) or self._sheet.rows[row].text

    def _is_new(self, text: str) -> bool:
        """Several focuses may find one row in the same search."""
        is_new = bare_words(text) not in self._taken
        self._taken.add(bare_words(text))
        return is_new

    def nodes(self, focus: int) -> Bool[np.ndarray, " node"]:
        return self._sheet.nodes(self._left(focus))
