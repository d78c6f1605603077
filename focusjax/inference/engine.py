"""What the responder asks of a model. An engine owns its batches and its compiled programs.

`encoder_decoder.py` has the engine of the RNN models, and `language_model.py` that of `frg_lm`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Key

from focusjax.core.config import Config, DecodeConfig
from focusjax.inference.decoding import Constraints, Found, Level, Trace
from focusjax.models.base import Model, Tree, Variables
from focusjax.search.rules import Rules
from focusjax.tokens.batches import Pairs, Ragged

LONGEST_PREFIX = 128  # A typed prefix may have this many tokens.
_SEARCHED_ALONE = 4  # With static shapes, up to this many inputs are not padded to a batch.

ByFocus = Float[np.ndarray, "replies focus"]
Tokens = tuple[int, ...]
Tracer = Callable[[int, int], Trace]  # It takes a reply's condition and rank.


class Result(NamedTuple):
    found: Found
    tracer: Tracer | None
    fits: Float[np.ndarray, "condition n_best"] | None = None  # These are the judge's log-odds.


class Capacity(NamedTuple):
    """How much work suits an engine."""

    sample_size: int  # An estimate from this many answers takes minutes at most.
    requests_per_batch: int  # A server hands it this many waiting requests at once.
    threads: int  # A server calls it from this many threads.
    typists: int  # So many clients' completions are worked on at once.
    is_slow_to_read: bool  # Then a history is worth reading ahead, and a trace must be asked for.
    sheet_beam: int  # A sheet's best row seldom has the likeliest beginning, so its beam is wide.


class Prefilled(NamedTuple):
    """Some inputs that have been read, and can be searched any number of times."""

    rows: list[int]  # These are their places among all the inputs.
    source: Int[np.ndarray, "rows source"]
    encoding: Tree  # Only the engine that made it knows its form.
    log_ranks: Float[np.ndarray, "rows focus"]
    batch_size: int


class Settings(NamedTuple):
    """The settings that shape a compiled search."""

    decode: DecodeConfig
    rules: Rules
    traced: bool


class Job(NamedTuple):
    """A search for one prefilled input, under each of some focuses."""

    row: int
    constraints: dict[int, Constraints]  # Each focus has its own, all of the same kinds.
    replies: int  # So many are wanted of each focus.
    most_focuses: int  # A later search of this input has no more, and so can reuse the program.
    traced: bool = True  # If false, it may do without a trace that the settings ask for.
    judge: Float[np.ndarray, " state"] | None = None  # It turns a reply's states into log-odds.


class Stepper(NamedTuple):
    """One input's decoder under all of its conditions, for a caller that picks each token."""

    state: Tree
    log_prior: Float[Array, "focus condition"]
    step: Callable[[Tree, np.int32], tuple[Tree, Float[Array, "focus condition extended"]]]


class Engine(ABC):
    capacity: ClassVar[Capacity]

    def __init__(
        self,
        model: Model,
        variables: Variables,
        config: Config,
        static_shapes: bool = False,
        batch_size: int | None = None,
    ) -> None:
        """With `static_shapes`, an input's length compiles no other program.

        With `batch_size` too, an engine that batches requests gives each batch that many rows.
        """
        self.model = model
        self.variables = variables
        self._config = config
        self._static_shapes = static_shapes
        self._fixed_batch_size = batch_size
        self._key = jax.random.key(config.seed)

    @abstractmethod
    def prefill(self, sources: Ragged, task: str = "") -> Iterator[Prefilled]:
        """Reads the inputs in groups, and ranks their focuses. `task` names the progress bar."""

    @abstractmethod
    def search(
        self, prefilled: Prefilled, jobs: Sequence[Job], settings: Settings, attempt: int = 0
    ) -> list[dict[int, Result]]:
        """Returns what each job finds under each focus. Each attempt has other random numbers."""

    @abstractmethod
    def stepper(self, source: Sequence[int]) -> tuple[Stepper, Float[np.ndarray, " focus"]]:
        """Reads one input for completion, and returns its ranker's log-probabilities too."""

    @abstractmethod
    def score(self, pairs: Pairs, samples: int) -> tuple[ByFocus, ByFocus]:
        """Returns log p(reply | history, focus), over `samples` latents, and log p(focus)."""

    def levels(self, source: Sequence[int]) -> dict[str, Level]:
        """Returns the attention among turns and among blocks, for an encoder that has it."""
        return {}

    def _batch_size(self, inputs: int) -> int:
        if not self._static_shapes:
            return min(self._config.decode.batch_size, power_of_two(inputs))
        if self._fixed_batch_size:
            return self._fixed_batch_size
        return 1 if inputs <= _SEARCHED_ALONE else self._config.decode.batch_size

    def _width(self, longest: int | np.integer, narrowest: int) -> int:
        widest = self._config.data.max_source_length
        return widest if self._static_shapes else min(widest, power_of_two(longest, narrowest))

    def _key_of(self, attempt: int) -> Key[Array, ""]:
        return jax.random.fold_in(self._key, attempt) if attempt else self._key


def power_of_two(size: int | np.integer, least: int = 1) -> int:
    """Rounds a size up, so that few shapes are compiled."""
    return max(least, 1 << int(size - 1).bit_length())
