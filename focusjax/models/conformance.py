"""Checks another package's model against the interface, by shapes alone, before it trains."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from focusjax.core.errors import InputError
from focusjax.layers.kernels.next_token import NextToken
from focusjax.models.base import Given, Model, Tree, initial_params
from focusjax.search.rules import add_beams
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import UNK

# These differ from each other and from usual sizes, so that a swapped axis shows.
_BATCH, _BEAM, _SOURCE, _TARGET = 11, 13, 17, 19


def check_interface(model: Model) -> None:
    jax.eval_shape(partial(_call_each_method, model), jax.random.key(0))


def _call_each_method(model: Model, key: jax.Array) -> None:
    def require(is_met: bool, problem: str) -> None:
        if not is_met:
            raise InputError(f"the model {model.config.name}: {problem}; see docs/developing.md")

    def check_axes(what: str, tree: Tree, exact: bool = False, **axes: int) -> None:
        """Requires each array to begin with these axes, or with `exact` to have no others."""
        for shape in map(jnp.shape, jax.tree.leaves(tree)):
            wanted = f"[{', '.join(axes)}{'' if exact else ', ...'}]"
            sizes = list(axes.values())
            matches = list(shape if exact else shape[: len(axes)]) == sizes
            require(matches, f"{what} must be {wanted}, which is {sizes} here, not {[*shape]}")

    apply: Callable[..., Any] = partial(model.apply, {"params": initial_params(model, key)})
    source, target = (jnp.full((_BATCH, length), UNK) for length in (_SOURCE, _TARGET))
    batch = Batch(source, target, jnp.zeros(_BATCH, int))
    terms = apply(batch, method="loss", rngs={"latent": key, "dropout": key})
    require("bound" in terms.per_token, "loss must give a per_token term named bound")
    check_axes("each per_token term of loss", terms.per_token, exact=True, batch=_BATCH)
    check_axes("each per_example term of loss", terms.per_example, batch=_BATCH)

    encoding = apply(source, method="encode")
    check_axes("what encode gives", encoding, batch=_BATCH)
    rows = {"batch": _BATCH, "condition": model.conditions(3)}
    keys = jax.random.split(key, tuple(rows.values()))
    start = apply(Given(source, encoding, jnp.int32(0), keys), method="start")
    check_axes("the state of start", start.state, False, **rows)
    check_axes("the log_prior of start", start.log_prior, True, **rows)

    tokens = jnp.full((*keys.shape, _BEAM), UNK)
    step = apply(start.memory, add_beams(start.state, 2, _BEAM), tokens, 0.0, method="step")
    require(isinstance(step.next_token, NextToken), "step must give NextToken.softmax(logits)")
    rows["beam"] = _BEAM
    vocab = model.sizes.vocabulary
    check_axes("the logits of step", step.next_token.logits, True, **rows, vocab=vocab)
    check_axes("the state of step", step.state, False, **rows)
    check_axes("the attention of step", step.attention, True, **rows, source=_SOURCE)
