"""The selection of `decode.method=drafts`, which writes several replies and keeps the best."""

from collections.abc import Iterable
from statistics import fmean

from focusjax.core.candidates import TOP
from focusjax.corpus.words import is_filler
from focusjax.inference.completion import Completer, Cut
from focusjax.inference.explanations import Reply
from focusjax.inference.selection import FreeSelection, Prepared

_PLAINLY_A_FILLER = 0.6  # If the lead is this likely to say a filler now, one may come first.


class DraftSelection(FreeSelection):
    """Each focus keeps its most confident draft. At most one filler is shown, and seldom first."""

    def __init__(
        self, prepared: Prepared, copies: bool, typed: tuple[Completer, Cut] | None
    ) -> None:
        super().__init__(prepared, copies, typed)
        wanted = min(TOP, self.request.top) if self.request.focus else TOP
        drafts = self._decode.beam_size * (1 if self._one_per_focus else wanted)
        self.replies_per_focus = max(self.replies_per_focus, drafts)
        self._calls_for_a_filler: bool | None = None

    @property
    def _chosen(self) -> list[int]:
        """One reply is chosen among as many drafts as three are, and so is the first of them."""
        return list(self.focuses)[: max(TOP, self.request.top)]

    @property
    def replies(self) -> list[Reply]:
        return sorted(super().replies, key=self._place)

    def take(self, found: Iterable[tuple[int, Reply]]) -> None:
        found = list(found)
        if self._calls_for_a_filler is None:
            self._calls_for_a_filler = self._share_of_fillers(found) >= _PLAINLY_A_FILLER
        super().take(sorted(found, key=lambda draft: self._place(draft[1])))

    def _share_of_fillers(self, found: list[tuple[int, Reply]]) -> float:
        """Estimates the probability that the lead's next turn is a filler, from the drafts."""
        weights = dict.fromkeys(self.focuses, 1.0) if self.request.focus else self.focuses
        return sum(
            weights[focus] * fmean(is_filler(r.candidate.text) for f, r in found if f == focus)
            for focus in {focus for focus, _ in found}
        )

    def _place(self, reply: Reply) -> tuple[bool, float]:
        is_last = self._is_bare(reply.candidate.text) and not self._calls_for_a_filler
        return is_last, -self.screen.confidence(reply.candidate, reply.fit)

    def _is_new(self, text: str) -> bool:
        is_second_filler = self._is_bare(text) and any(map(self._is_bare, self._texts()))
        return not (is_second_filler and self._can_be_choosy) and super()._is_new(text)

    def _is_bare(self, text: str) -> bool:
        return is_filler(text) and not self._decode.raw
