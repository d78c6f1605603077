"""The two ends of a backbone: from our token ids to states, and from states to the next token."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.kernels.forms import for_cpu
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.kernels.output import log_softmax_at, sum_over_real_rows
from focusjax.layers.masking import LOG_ZERO, pick
from focusjax.models.base import Beams, Emphasis, Params, previous_tokens
from focusjax.models.lm import endings
from focusjax.models.lm.llama import States, linear, rms
from focusjax.tokens.vocabulary import END, PAD, START

EndOdds = Float[Array, "batch condition beam stem"]


class TokenLayers(struct.PyTreeNode):
    weights: Params  # These are the embedding, the last norm and the output layer.
    tables: Params  # They come from `tokenizer.token_tables`.
    first_piece: int = struct.field(pytree_node=False)
    rms_norm_eps: float = struct.field(pytree_node=False)
    is_frozen: bool = struct.field(pytree_node=False)

    def backbone_ids(self, tokens: Int[Array, "..."]) -> Int[Array, "..."]:
        control = jnp.where(tokens == END, self.tables["end"], self.tables["start"])
        return jnp.where(tokens >= self.first_piece, tokens - self.first_piece, control)

    @jax.jit
    def embed(self, tokens: Int[Array, "batch _ _"]) -> States:
        return self.weights["embedding"][self.backbone_ids(tokens)].astype(float)

    def line_ends(self, source: Int[Array, "batch source"]) -> Bool[Array, "batch source"]:
        is_ending = jnp.zeros_like(self.tables["speakable"]).at[self.tables["endings"]].set(True)
        return is_ending[self.backbone_ids(source)] & (source != PAD) & (source != START)

    def logits(
        self, states: Float[Array, "... hidden"], only: Int[Array, " _"] | None = None
    ) -> Float[Array, "... _"]:
        """Returns the logits of the backbone's whole vocabulary, or `only` of some tokens."""
        table = self.weights["output" if "output" in self.weights else "embedding"]
        kernel = self.weights.get("packed_output", table) if only is None else table[only]
        normed = states / rms(states, self.rms_norm_eps) * self.weights["norm"]
        return linear(normed, {"kernel": kernel})

    def training_nll(
        self, states: Float[Array, "batch target hidden"], target: Int[Array, "batch target"]
    ) -> Float[Array, " batch"]:
        """The target is in the backbone's own split, in which ".\\n" may be one token."""
        if self.is_frozen and for_cpu():
            row_nll = partial(sum_over_real_rows, self._token_nll)
            return jnp.stack(list(map(row_nll, states, target, (target != PAD).sum(-1))))
        return self._token_nll(states, target).sum(-1)

    def _token_nll(
        self, states: Float[Array, "*leading hidden"], target: Int[Array, "*leading"]
    ) -> Float[Array, "*leading"]:
        tables = self.tables
        labels = self.backbone_ids(target)
        allowed = tables["speakable"].at[tables["endings"]].set(True)
        log_probs = log_softmax_at(self.logits(states) + jnp.where(allowed, 0.0, LOG_ZERO), labels)
        if len(tables["endings"]) > len(tables["stems"]):
            ending_logits = self.logits(states, tables["endings"])
            log_probs += endings.gain_from_alternatives(tables, ending_logits, labels)
        return jnp.where(target != PAD, -log_probs, 0.0)

    def first_end_odds(self, *shape: int) -> Float[Array, "... stem"]:
        return jnp.full((*shape, len(self.tables["stems"])), LOG_ZERO, float)

    def predict(
        self,
        source: Int[Array, "batch source"],
        states: States,
        end_odds: EndOdds,
        tokens: Beams,
        emphasis: Emphasis,
    ) -> tuple[NextToken, EndOdds]:
        """Returns what may follow `tokens`, which gave `states`, and the odds for the next step."""
        tables, first_piece = self.tables, self.first_piece
        logits, new_odds = endings.fold(tables, self.logits(states).reshape(*tokens.shape, -1))
        logits = endings.carry_over(tables, logits, end_odds, tokens - first_piece)
        is_end = jnp.arange(first_piece) == END
        controls = jnp.where(is_end, logits[..., tables["end"], None], LOG_ZERO)
        pieces = logits.at[..., tables["end"]].set(LOG_ZERO)
        next_token = NextToken.softmax(jnp.concatenate([controls, pieces], axis=-1))
        if len(markup := tables["markup"] + first_piece):
            next_token = next_token.without(jnp.broadcast_to(markup, (*tokens.shape, len(markup))))
        if isinstance(emphasis, Array):  # Steering favours the first marked token still to come.
            marked = jnp.broadcast_to(source[:, None, None], emphasis.shape)
            next_token = next_token.with_bonus(pick(marked, emphasis.argmax(-1)), emphasis.max(-1))
        return next_token, new_odds

    @jax.jit
    def log_likelihood(
        self, states: States, target: Int[Array, "batch target"]
    ) -> Float[Array, "batch _"]:
        """Returns a reply's log-probability in each branch that has read it."""
        previous_ids = previous_tokens(target) - self.first_piece
        labels = self.backbone_ids(target)

        def of_branch(branch: Float[Array, "batch target hidden"]) -> Float[Array, " batch"]:
            logits, end_odds = endings.fold(self.tables, self.logits(branch))
            before = jnp.roll(end_odds, 1, axis=1)  # START is no stem, so the first is not used.
            log_probs = endings.carry_over(self.tables, logits, before, previous_ids)
            return jnp.where(target != PAD, pick(log_probs, labels), 0.0).sum(-1)

        return jax.lax.map(of_branch, jnp.moveaxis(states, 1, 0)).T  # Logits are large.
