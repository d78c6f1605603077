"""The ids of control tokens, speakers, pieces and focuses.

Every codec keeps the first ids for the control tokens, so padding is 0 whatever the tokenizer.
Text is looked up among the pieces alone, so no text can produce a control token.
"""

from dataclasses import dataclass
from functools import cached_property

from focusjax.corpus.words import fold

_CONTROLS = ("pad", "unk", "start", "end", "b", "new speaker")
PAD, UNK, START, END, BLOCK, UNSEEN_SPEAKER = range(len(_CONTROLS))
FIRST_SPEAKER = UNSEEN_SPEAKER + 1


@dataclass(frozen=True)
class Vocabulary:
    speakers: tuple[str, ...]
    pieces: tuple[str, ...]
    focuses: tuple[str, ...]
    codec_version: int = 1  # It lets a stored run split text as it did in training.

    @property
    def first_piece(self) -> int:
        return FIRST_SPEAKER + len(self.speakers)

    @property
    def size(self) -> int:
        return self.first_piece + len(self.pieces)

    @cached_property
    def piece_ids(self) -> dict[str, int]:
        return {piece: token_id for token_id, piece in enumerate(self.pieces, self.first_piece)}

    def speaker_id(self, name: str) -> int:
        return self._speaker_ids.get(fold(name), UNSEEN_SPEAKER)

    def token(self, token_id: int) -> str:
        """Returns a token as it is shown to people."""
        if token_id >= self.first_piece:
            return self.pieces[token_id - self.first_piece]
        return f"<{(*_CONTROLS, *self.speakers)[token_id]}>"

    @cached_property
    def _speaker_ids(self) -> dict[str | None, int]:
        return {fold(name): token_id for token_id, name in enumerate(self.speakers, FIRST_SPEAKER)}
