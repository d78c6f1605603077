"""What only some models do. A model needs the methods, and does not inherit from a protocol."""

import gc
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array, Float, Int

from focusjax.models.base import Given, Model, Params, Tree
from focusjax.search.rules import Hypotheses

BACKBONE = "backbone"  # This Flax collection holds pretrained weights.


class Backbone(NamedTuple):
    """Pretrained weights, which are neither trained nor stored with a run."""

    weights: Params
    checksum: str
    revision: str | None  # It is NAME@COMMIT, if they came from the hub.


@runtime_checkable
class HasFocuses(Protocol):
    """A model whose `traits.focuses` is not 0."""

    def rank(self, encoding: Tree) -> Float[Array, "batch focus"]:
        """Returns the log-probability of each focus."""

    def mix_focuses(self, params: Params, shares: Float[np.ndarray, "new old"]) -> Params:
        """Returns parameters for other focuses, each a mix of the old ones."""


@runtime_checkable
class Reranks(Protocol):
    """A model whose `traits.shortlist` is not 0."""

    def rescore(self, given: Given, found: Hypotheses) -> Float[Array, "batch condition n"]:
        """Returns the scores by which each condition's shortlist is finally ranked."""


@runtime_checkable
class LanguageModel(Protocol):
    """A pretrained decoder, in which a token's state depends only on the tokens before it."""

    def load_backbone(self, training: bool) -> Backbone:
        """Reads the weights, or refuses if the device has no room to train or answer with them."""

    def tuned(self) -> Any:
        """Returns the `TunedLlama` that its engine runs."""

    def lower_states(self, source: Int[Array | np.ndarray, "batch source"]) -> Array:
        """Returns the states below the adapted layers, which `loss` may be given in its batch.

        It compiles its own parts, so it needs no `jit`.
        """


def load_backbone(model: Model, training: bool) -> Backbone | None:
    if not isinstance(model, LanguageModel):
        return None
    gc.collect()  # An engine refers to itself, so a dropped one may still hold another backbone.
    return model.load_backbone(training)
