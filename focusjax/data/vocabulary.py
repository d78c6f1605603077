"""The ids of control tokens, speakers, pieces and focuses.

Text is looked up among the pieces alone, so no text can produce a control token.
"""

from dataclasses import dataclass
from functools import cached_property

PAD, UNK, START, END, BLOCK, UNSEEN_SPEAKER = range(6)
FIRST_SPEAKER = UNSEEN_SPEAKER + 1
NO_FOCUS = -1


@dataclass(frozen=True)
class Vocabulary:
    speakers: tuple[str, ...]
    pieces: tuple[str, ...]
    focuses: tuple[str, ...]

    @property
    def first_piece(self) -> int:
        return FIRST_SPEAKER + len(self.speakers)

    @property
    def size(self) -> int:
        return self.first_piece + len(self.pieces)

    @cached_property
    def speaker_ids(self) -> dict[str, int]:
        return {speaker: number for number, speaker in enumerate(self.speakers, FIRST_SPEAKER)}

    @cached_property
    def piece_ids(self) -> dict[str, int]:
        return {piece: number for number, piece in enumerate(self.pieces, self.first_piece)}

    @cached_property
    def focus_ids(self) -> dict[str | None, int]:
        return {focus: number for number, focus in enumerate(self.focuses)}
