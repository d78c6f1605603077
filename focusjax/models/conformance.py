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

_BATCH, _BEAM, _SOURCE, _TARGET = 11, 13, 17, 19  # unlike each other, and unlike usual sizes


def check_interface(model: Model) -> None:
    jax.eval_shape(partial(_use, model), jax.random.key(0))


def _use(model: Model, key: jax.Array) -> None:
    def require(holds: bool, fault: str) -> None:
        if not holds:
            raise InputError(f"the model {model.config.name}: {fault}; see docs/adding_a_model.md")

    def begins(what: str, tree: Tree, whole: bool = False, **axes: int) -> None:
        for shape in map(jnp.shape, jax.tree.leaves(tree)):
            wanted = f"[{', '.join(axes)}{'' if whole else ', ...'}]"
            fault = f"{what} must be {wanted}, which is {list(axes.values())} here, not {[*shape]}"
            require(shape[: None if whole else len(axes)] == tuple(axes.values()), fault)

    apply: Callable[..., Any] = partial(model.apply, {"params": initial_params(model, key)})
    source, target = (jnp.full((_BATCH, length), UNK) for length in (_SOURCE, _TARGET))
    batch = Batch(source, target, jnp.zeros(_BATCH, int))
    terms = apply(batch, method="loss", rngs={"latent": key, "dropout": key})
    require("bound" in terms.per_token, "loss must give a per_token term named bound")
    begins("each per_token term of loss", terms.per_token, whole=True, batch=_BATCH)
    begins("each per_example term of loss", terms.per_example, batch=_BATCH)

    encoding = apply(source, method="encode")
    begins("what encode gives", encoding, batch=_BATCH)
    rows = {"batch": _BATCH, "condition": model.conditions(3)}
    keys = jax.random.split(key, tuple(rows.values()))
    start = apply(Given(source, encoding, jnp.int32(0), keys), method="start")
    begins("the state of start", start.state, False, **rows)
    begins("the log_prior of start", start.log_prior, True, **rows)

    tokens = jnp.full((*keys.shape, _BEAM), UNK)
    step = apply(start.memory, add_beams(start.state, 2, _BEAM), tokens, 0.0, method="step")
    require(isinstance(step.next_token, NextToken), "step must give NextToken.softmax(logits)")
    rows["beam"] = _BEAM
    begins("the logits of step", step.next_token.logits, True, **rows, vocab=model.sizes.vocabulary)
    begins("the state of step", step.state, False, **rows)
    begins("the attention of step", step.attention, True, **rows, source=_SOURCE)
