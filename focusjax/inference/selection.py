"""One request's replies as the searches bring them in, and the constraints on its next search.

A reply that repeats a better one is turned down, and its focus is searched again with another
first word. Beams would not do, since they differ too little.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from focusjax.core.candidates import TOP, Candidate
from focusjax.corpus.examples import Example
from focusjax.corpus.words import bare_words
from focusjax.inference.completion import Completer, Cut
from focusjax.inference.decoding import Constraints
from focusjax.inference.engine import LONGEST_PREFIX
from focusjax.inference.explanations import Explanation, Reply, Wording
from focusjax.inference.screen import Screen
from focusjax.inference.sheet import Rows, Sheet
from focusjax.inference.triggers import unanswered
from focusjax.search.constraints import (
    ApprovedRows,
    BannedOpenings,
    Constraint,
    NGramBlocking,
    Prefix,
    Steering,
    WholeCopies,
)
from focusjax.tokens.codec import Codec, Source
from focusjax.tokens.vocabulary import END, PAD

_PATIENCE = 3  # After so many searches in a row that bring nothing, whole replies are banned.
_MOST_SEARCHES = 12
_FOREVER = np.iinfo(np.int16).max
_STEERING_ONSET = 4  # Steering grows to its full strength over this many tokens.


class Request(NamedTuple):
    example: Example
    top: int = TOP
    focus: str | None = None  # Every reply is written for this one.
    dwell_on: Sequence[str] = ()
    prefix: str = ""
    shown: Sequence[str] = ()  # The user has these replies, and wants others.
    traced: bool = True  # If false, `explain` need not find what the replies attended to.
    # It gets the replies that are ready whenever the search has to go on for more.
    on_partial: Callable[[list[Explanation]], None] | None = None


class Prepared(NamedTuple):
    """A request whose input has been read."""

    request: Request
    codec: Codec
    source: Source
    padded: Int[np.ndarray, " source"]  # These are the source's ids as the engine holds them.
    focuses: dict[int, float]  # All that may be used have their probabilities, likeliest first.
    screen: Screen
    is_steered: bool  # It may be so with no marked word, in order to share one program.


class Selection(ABC):
    def __init__(self, prepared: Prepared) -> None:
        self.request = prepared.request
        self.source = prepared.source
        self.focuses = prepared.focuses
        self.screen = prepared.screen
        self._prepared = prepared
        self._decode = prepared.codec.config.decode
        self._one_per_focus = len(self.focuses) > 1
        # Every search has this shape, so that a later one compiles nothing.
        self.most_focuses = len(self._chosen)
        self.replies_per_focus = 1 if self._one_per_focus else self.request.top
        self._triggered: list[Reply] = []
        self._kept: list[tuple[int, Reply]] = []
        self._fruitless_searches = 0
        self._is_over = False

    @property
    def _chosen(self) -> list[int]:
        return list(self.focuses)[: self.request.top]

    @property
    def missing(self) -> list[int]:
        """The focuses that the next search is for."""
        if len(self._triggered) + len(self._kept) >= self.request.top or self._is_over:
            return []
        done = {focus for focus, _ in self._kept} if self._one_per_focus else set()
        return [focus for focus in self._chosen if focus not in done]

    @property
    def replies(self) -> list[Reply]:
        """Each focus's first comes before any focus's second. Triggered rows are never cut."""
        focuses = [focus for focus, _ in self._kept]
        ranks = [
            (focuses[:n].count(focus), [*self.focuses].index(focus), n)
            for n, focus in enumerate(focuses)
        ]
        return [*self._triggered, *(self._kept[n][1] for *_, n in sorted(ranks))]

    def take(self, found: Iterable[tuple[int, Reply]]) -> None:
        """Keeps what passes the screen. The replies come best first, each with its focus."""
        before = len(self._kept)
        for focus, reply in found:
            text = self._text_of(focus, reply)
            if text is not None and focus in self.missing and self._is_new(text):
                candidate = reply.candidate.model_copy(update={"text": text})
                self._kept.append((focus, reply._replace(candidate=candidate)))
        self._is_over = self._decode.raw
        self._fruitless_searches = 0 if len(self._kept) > before else self._fruitless_searches + 1

    @abstractmethod
    def constraints(self, focus: int) -> Constraints:
        """Returns the constraints on the next search under a focus, in the order of their use."""

    @abstractmethod
    def _text_of(self, focus: int, reply: Reply) -> str | None:
        """Returns the reply as it would be shown, or None if it must not be."""

    @abstractmethod
    def _is_new(self, text: str) -> bool: ...

    def _texts(self) -> list[str]:
        replies = *self._triggered, *(reply for _, reply in self._kept)
        return [*self.request.shown, *(reply.candidate.text for reply in replies)]

    @cached_property
    def wording(self) -> Wording:
        return Wording.of(self._prepared.codec, self.source.ids, self.source)

    def _padded(self, flags: list[bool]) -> np.ndarray:
        return np.pad(flags, (0, len(self._prepared.padded) - len(flags)))

    @cached_property
    def _steering(self) -> Constraints:
        if not self._prepared.is_steered:
            return ()
        marked = self._padded(self.wording.marked(self.request.dwell_on))
        bonus = np.where(marked, self._decode.steering, 0.0).astype(np.float32)
        return (Steering(self._prepared.padded, bonus, 0 if self._decode.raw else _STEERING_ONSET),)


class FreeSelection(Selection):
    """Selects among replies in the model's own words."""

    def __init__(
        self, prepared: Prepared, copies: bool, typed: tuple[Completer, Cut] | None
    ) -> None:
        super().__init__(prepared)
        self._copies = copies
        self._typed = typed
        self._stem = typed[1].stem if typed else ()
        self._searches = 0
        shown = (prepared.codec.target(text, self.source) for text in self.request.shown)
        self._seen = [tokens[len(self._stem) : -1] for tokens in shown]

    def constraints(self, focus: int) -> Constraints:
        codec = self._prepared.codec
        constraints: list[Constraint] = [*self._steering]
        if self._copies and not (codec.copies_values or self._decode.raw):
            constraints.append(self._whole_copies)
        if self._typed:
            stem = np.array(self._stem, np.int32)
            constraints.append(Prefix(np.pad(stem, (0, LONGEST_PREFIX - len(stem)))))
        if self._typed or not self._decode.raw:
            constraints.append(BannedOpenings(self._banned_steps()))
        if self._decode.block_ngrams:
            constraints.append(NGramBlocking(self._decode.block_ngrams, codec.repeatable))
        return tuple(constraints)

    def take(self, found: Iterable[tuple[int, Reply]]) -> None:
        super().take(found)
        self._searches += 1
        self._is_over |= self._searches >= _MOST_SEARCHES

    def _text_of(self, focus: int, reply: Reply) -> str | None:
        tokens = tuple(reply.tokens[reply.tokens != PAD].tolist())
        self._seen.append(list(tokens[len(self._stem) :]))
        text = reply.candidate.text
        if self._typed:
            completer, cut = self._typed
            if (rest := completer.rest_of(tokens, cut)) is None:
                return None
            text = self.request.prefix + rest.rstrip()
        screened = self.screen.suggestion(text, self.request.prefix)
        is_empty = screened and self.screen.is_empty_talk(screened, self.request.dwell_on)
        return None if is_empty and self._can_be_choosy else screened

    @property
    def _can_be_choosy(self) -> bool:
        return not self._typed and self._fruitless_searches < _PATIENCE

    def _is_new(self, text: str) -> bool:
        return not self.screen.is_duplicate(text, self._texts(), self.request.prefix)

    @cached_property
    def _whole_copies(self) -> WholeCopies:
        source = self._prepared.padded
        is_copyable = source >= self._prepared.codec.vocabulary.first_piece
        return WholeCopies(source, is_copyable, self._padded(self.wording.continues_word()))

    def _banned_steps(self) -> Int[np.ndarray, " extended"]:
        """Returns for how many steps after the prefix each token is banned."""
        size = self._prepared.codec.vocabulary.size + len(self._prepared.padded)
        steps = np.zeros(size, np.int16)
        # A word that was begun may have only one ending, so the replies differ after it.
        fork = 0
        if self._typed:
            cut = self._typed[1]
            steps += 1
            steps[cut.fitting] = 0
            fork = 1 if cut.rest.strip() else 0
        endings = {tokens[0] for tokens in self._seen if tokens and fork}
        for tokens in self._seen:
            steps[list({[*tokens, END, END][fork]} - endings)] = fork + 1
        if self._fruitless_searches >= _PATIENCE:
            steps[list({token for tokens in self._seen for token in tokens} - endings)] = _FOREVER
        return steps


class SheetSelection(Selection):
    """Selects among a sheet's rows. A person approved each, so none is dropped as a duplicate."""

    def __init__(self, prepared: Prepared, sheet: Sheet, focus_names: Sequence[str]) -> None:
        super().__init__(prepared)
        request = self.request
        self._sheet = sheet
        self._all_focuses = self.focuses
        self._rows = sheet.beginning_with(request.prefix) & ~sheet.same_as(request.shown)
        heard = unanswered(request.example.history, prepared.codec.config.data.lead)
        for row in sheet.triggers.rows_for(heard):
            text = self._row_text(row)
            focus = sheet.focus(row)
            if self._rows[row] and text not in self._texts():
                candidate = Candidate(
                    text=text,
                    focus=None if focus is None else focus_names[focus],
                    probability=None if focus is None else self.focuses.get(focus, 0.0),
                    confidence=1.0,
                )
                self._triggered.append(
                    Reply(candidate, self.source, np.array(sheet.ids[row]), None)
                )
        self._narrow()

    def constraints(self, focus: int) -> Constraints:
        is_open = self._sheet.nodes(self._rows_left(focus))
        return *self._steering, ApprovedRows(is_open, shared=self._sheet.trie)

    def take(self, found: Iterable[tuple[int, Reply]]) -> None:
        super().take(found)
        self._is_over |= self._fruitless_searches > 0
        self._narrow()

    def _narrow(self) -> None:
        """A focus that has no row left makes way for the next, or for a second row of another."""
        if len(self.replies) >= self.request.top:
            return
        self._offered = self._rows
        if not self._decode.raw:
            self._offered = self._rows & ~self._sheet.same_as(self._texts())
            # A row that only punctuates another one differently comes last.
            fresh = self._offered & ~self._sheet.with_words_of(self._texts())
            if any((fresh & self._sheet.under(focus)).any() for focus in self._all_focuses):
                self._offered = fresh
        self._taken = set[tuple[str, ...]]()
        used = {focus for focus, _ in self._kept}
        usable = {focus for focus in self._all_focuses if self._rows_left(focus).any()}
        self.focuses = {f: p for f, p in self._all_focuses.items() if f in used | usable}
        self._one_per_focus &= bool(usable - used)
        self._is_over |= not usable

    def _rows_left(self, focus: int) -> Rows:
        return self._offered & self._sheet.under(focus)

    def _text_of(self, focus: int, reply: Reply) -> str | None:
        row = self._sheet.row(reply.tokens, self._rows_left(focus), self.screen.known)
        return None if row is None else self._row_text(row)

    def _row_text(self, row: int) -> str:
        return self._sheet.text(row, self.request.prefix) or self._sheet.rows[row].text

    def _is_new(self, text: str) -> bool:
        """Several focuses may find one row in the same search."""
        is_new = self._decode.raw or bare_words(text) not in self._taken
        self._taken.add(bare_words(text))
        return is_new
