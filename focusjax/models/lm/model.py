"""FRG on a pretrained decoder: rank the next focus, then write under it.

A conversation's turns are a *trunk*. A reply is a *branch*, which sees the trunk before its fork
and nothing after it. A focus's own weights act on branches alone, so no label reaches a history,
and all focuses share one reading of it. Below the adapted layers a branch equals the trunk's own
copy of that reply, so training starts it from there.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.core import unfreeze
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.kernels.output import log_softmax_at
from focusjax.layers.masking import LOG_ZERO, pick
from focusjax.models import ranker
from focusjax.models.base import (
    FROZEN,
    Beams,
    Emphasis,
    Frozen,
    Given,
    Model,
    Params,
    Sizes,
    Stage,
    Start,
    Step,
    Terms,
    Traits,
    previous_tokens,
)
from focusjax.models.lm import lora, endings, llama, trunks
from focusjax.models.lm.backbone import check_memory, read_architecture, read_backbone
from focusjax.models.lm.codec import LEGACY, UNLABELLED
from focusjax.models.lm.config import LMConfig
from focusjax.models.lm.llama import Architecture, Heads, Keys, Sight, States
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import END, PAD, START

_BYTES_TO_TRAIN = 24  # a weight's change, their sum, its gradient, Adam's moments and the average


class Trunk(NamedTuple):
    source: Int[Array, "batch source"]
    states: Float[Array, "batch source hidden"]
    keys: tuple[Keys, ...]  # of each layer


class Fork(NamedTuple):
    weights: Params
    source: Int[Array, "batch source"]
    keys: tuple[Keys, ...]
    focus: Int[Array, "batch condition"]


class Branch(NamedTuple):
    length: Int[Array, "..."]
    keys: tuple[Keys, ...]
    end_odds: Float[Array, "... stem"]  # From the step before.


class LanguageFRG(Model):
    config: LMConfig
    sizes: Sizes
    architecture: Architecture

    config_class = LMConfig

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        architecture = read_architecture(config.backbone, sizes.codec_version == LEGACY)
        model = cls(config, sizes, architecture)
        notice = "no focus labels: training without a ranker; data.discover=6 would find focuses"
        unlabelled = config.ranker and not sizes.focuses
        return [Stage("adapting", model, notice=notice if unlabelled else None)]

    @property
    def traits(self) -> Traits:
        return Traits(focuses=self.sizes.focuses * self.config.ranker, causal=True)

    @property
    def adapted(self) -> range:
        count = self.architecture.layers
        return range(max(0, count - self.config.adapted_layers), count)

    @nn.nowrap
    def frozen(self, training: bool) -> Frozen:
        config = self.config
        kind = jnp.dtype(jnp.bfloat16 if config.precision == "bfloat16" else jnp.float32)
        more = (_BYTES_TO_TRAIN if training else 8) * (config.tune == "all")
        check_memory(config.backbone, self.architecture, kind.itemsize + more)
        legacy = self.sizes.codec_version == LEGACY
        return read_backbone(config.backbone, self.architecture, kind, legacy)

    @nn.nowrap
    def mix_focuses(self, params: Params, shares: Float[np.ndarray, "new old"]) -> Params:
        focal = jax.tree.map(lambda stacked: np.tensordot(shares, stacked, 1), params["focal"])
        return params | {"focal": focal, "ranker": ranker.mixed(params["ranker"], shares)}

    def setup(self) -> None:
        def learnt(name: str, make: Callable[..., Params], *sizes: Any) -> Params:
            return self.variable(
                "params", name, lambda: make(self.make_rng("params"), *sizes)
            ).value

        config, focuses, shape = self.config, self.traits.focuses, (self.architecture, self.adapted)
        if config.tune == "all":
            self.changes = learnt("changes", adapters.changes, self.architecture)
        else:
            self.changes = learnt("adapters", adapters.shared, *shape, config.adapter_rank)
        self.focal = (
            learnt("focal", adapters.focal, *shape, config.focal_rank, focuses) if focuses else {}
        )
        self.ranker = ranker.Ranker(focuses, kernel_init=nn.initializers.zeros)

    @property
    def backbone(self) -> Params:
        return self.get_variable("params", FROZEN)

    def weights(self) -> Params:
        join = adapters.with_changes if self.config.tune == "all" else adapters.with_shared
        return join(self.backbone["weights"], self.backbone["sizes"], unfreeze(self.changes))

    def backbone_ids(self, tokens: Int[Array, "..."]) -> Int[Array, "..."]:
        own, first = self.backbone["tokens"], self.sizes.first_piece
        control = jnp.where(tokens == END, own["end"], own["start"])
        return jnp.where(tokens >= first, tokens - first, control)

    def embedded(self, weights: Params, tokens: Int[Array, "_ _ _"]) -> States:
        return weights["embedding"][self.backbone_ids(tokens)].astype(float)

    def layer(self, weights: Params, number: int, *inputs: Any) -> tuple[States, Any]:
        states, positions, attention = inputs
        run = partial(llama.layer, self.architecture, positions=positions, attention=attention)
        # With every layer learning, what all of them would keep for the gradient is too much.
        lean = jax.checkpoint(run) if self.config.tune == "all" else run
        return lean(weights["layers"][str(number)], states)

    def under_focus(self, number: int, states: States, focus: Int[Array, "_ _ _"]) -> States:
        own = self.focal.get(str(number))
        return adapters.focused(own, states, focus) if own else states

    def training_nll(
        self,
        weights: Params,
        states: Float[Array, "batch target hidden"],
        target: Int[Array, "batch target"],
    ) -> Float[Array, " batch"]:
        """The target is in the backbone's own split, in which ".\\n" may be one token."""
        tokens, due = self.backbone["tokens"], self.backbone_ids(target)
        logits_of = partial(llama.logits, self.architecture, weights, states)
        allowed = tokens["speakable"].at[tokens["endings"]].set(True)
        log_probs = log_softmax_at(logits_of() + jnp.where(allowed, 0.0, LOG_ZERO), due)
        if len(tokens["endings"]) > len(tokens["stems"]):
            log_probs += endings.gain_from_alternatives(tokens, logits_of(tokens["endings"]), due)
        return -jnp.where(target != PAD, log_probs, 0.0).sum(-1)

    def loss(self, batch: Batch) -> Terms:
        source, target, _, marks = batch
        if self.is_initializing():  # which needs no backbone
            if self.traits.focuses:
                states = jnp.zeros((*source.shape, self.architecture.hidden))
                self.ranker(trunks.situations(source, states, source, source == END))
            return Terms({}, {})
        assert marks is not None
        weights, tree = self.weights(), trunks.Tree.of(source, marks, target.shape[1])
        focus = jnp.take_along_axis(marks, tree.places, 1)[:, None] - UNLABELLED - 1
        trunk = self.embedded(weights, source[:, None])
        for number in range(self.architecture.layers):
            if number == self.adapted.start:
                branches = jnp.take_along_axis(trunk, tree.places[:, None, :, None], 2)
            trunk, keys = self.layer(weights, number, trunk, tree.positions, tree.along_trunk)
            if number in self.adapted:
                inputs = self.under_focus(number, branches, focus), tree.branch_positions
                branches, _ = self.layer(
                    weights, number, *inputs, partial(tree.along_branches, keys)
                )
        nll = self.training_nll(weights, branches[:, 0], target)
        if not self.traits.focuses:
            return Terms({}, {"generation": nll, "bound": nll})

        labelled = (tree.places == tree.forks) & (target != PAD) & (focus[:, 0] >= 0)
        log_scores = self.rank_at(source, trunk[:, 0], tree.places)
        each = jax.vmap(ranker.terms)(log_scores, focus[:, 0].clip(0))
        sums = {
            name: jnp.einsum("bt...,bt->b...", own, labelled * 1.0) for name, own in each.items()
        }
        return Terms(
            sums | {"labelled": labelled.sum(-1) * 1.0},
            {"generation": nll, "ranking": sums["rank"], "bound": nll + sums["rank"]},
        )

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        return {"generation": 1.0} | (
            {"ranking": self.config.rank_weight} if self.traits.focuses else {}
        )

    @nn.nowrap
    def summarize(self, means: dict[str, np.ndarray]) -> dict[str, float]:
        """The ranker's figures are means over the labelled replies, of which a row has many."""
        figures = {name: float(means[name]) for name in ("generation", "bound")}
        if labelled := means.get("labelled"):
            figures |= {name: float(means[name] / labelled) for name in ("rank", "focus_accuracy")}
            figures |= ranker.figures(means)
        return figures

    def blank_keys(self, *leading: int, length: int) -> tuple[Keys, ...]:
        own = self.architecture
        return (Keys(*jnp.zeros((2, *leading, own.groups, length, own.head))),) * own.layers

    def encode(self, source: Int[Array, "batch source"]) -> Trunk:
        rows, width = source.shape
        states = jnp.zeros((rows, width, self.architecture.hidden))
        blank = Trunk(source, states, self.blank_keys(rows, 1, length=width))
        return self.read_on(blank, source, 0, width)

    def read_on(
        self, encoding: Trunk, source: Int[Array, "batch source"], first: Array | int, count: int
    ) -> Trunk:
        positions, weights = first + jnp.arange(count)[None, None], self.weights()
        visible = jnp.arange(source.shape[1]) <= positions[..., None]

        def attention(earlier: Keys, queries: Heads, new: Keys) -> tuple[Heads, Keys]:
            keys = earlier.written(new, first)
            return llama.attend(queries, Sight(keys, visible))[0], keys

        tokens = jax.lax.dynamic_slice_in_dim(source, first, count, axis=1)
        states, keys = self.embedded(weights, tokens[:, None]), []
        for number, earlier in enumerate(encoding.keys):
            states, own = self.layer(
                weights, number, states, positions, partial(attention, earlier)
            )
            keys.append(own)
        whole = jax.lax.dynamic_update_slice_in_dim(encoding.states, states[:, 0], first, axis=1)
        return Trunk(source, whole, tuple(keys))

    @nn.nowrap
    def narrowed(self, encoding: Trunk, width: int) -> Trunk:
        source, states, keys = encoding
        return Trunk(source[:, :width], states[:, :width], tuple(k.first(width) for k in keys))

    def rank(self, encoding: Trunk) -> Float[Array, "batch focus"]:
        source, states, _ = encoding
        return self.rank_at(source, states, _fork(source)[:, None])[:, 0]

    def rank_at(
        self,
        source: Int[Array, "batch source"],
        states: Float[Array, "batch source hidden"],
        forks: Int[Array, "batch fork"],
    ) -> Float[Array, "batch fork focus"]:
        ends = self.line_ends(source)
        return self.ranker.log_scores(trunks.situations(source, states, forks, ends))

    def line_ends(self, source: Int[Array, "batch source"]) -> Bool[Array, "batch source"]:
        tables = self.backbone["tokens"]
        is_ending = jnp.zeros_like(tables["speakable"]).at[tables["endings"]].set(True)
        return is_ending[self.backbone_ids(source)] & (source != PAD) & (source != START)

    def start(self, given: Given) -> Start:
        shape = given.keys.shape
        focus = jnp.broadcast_to(given.focus, shape)
        memory = Fork(self.weights(), given.source, given.encoding.keys, focus)
        end_odds = jnp.full((*shape, len(self.backbone["tokens"]["stems"])), LOG_ZERO, float)
        branch = Branch(
            jnp.zeros(shape, int), self.blank_keys(*shape, length=given.steps), end_odds
        )
        return Start(memory, branch, jnp.zeros(shape))

    def branch_out(
        self,
        memory: Fork,
        tokens: Int[Array, "batch branch token"],
        written: Array | int,
        earlier: tuple[Keys, ...] | None = None,
    ) -> tuple[States, tuple[Keys, ...], Float[Array, "batch _ token source"]]:
        """Reads replies' tokens, which have `written` before them. START is the fork's token."""
        weights, source, trunk, focus = memory
        fork, steps = _fork(source), written + jnp.arange(tokens.shape[2])
        before_fork = (jnp.arange(source.shape[1]) < fork[:, None])[:, None, None]

        def attention(number: int, queries: Heads, new: Keys) -> tuple[Heads, Any]:
            own = earlier[number].written(new, written) if earlier else new
            so_far = (jnp.arange(own.keys.shape[-2]) <= steps[:, None])[None, None]
            mixed, seen = llama.attend(
                queries, Sight(trunk[number], before_fork), Sight(own, so_far)
            )
            return mixed, (own, seen)

        tokens = jnp.where(tokens == START, pick(source, fork)[:, None, None], tokens)
        states, kept = self.embedded(weights, tokens), []
        for number in range(self.architecture.layers):
            inputs = self.under_focus(number, states, focus[..., None]), fork[:, None, None] + steps
            states, own = self.layer(weights, number, *inputs, partial(attention, number))
            kept.append(own)
        keys, seen = zip(*kept, strict=True)
        return states, keys, jnp.stack(seen[self.adapted.start :]).mean(0)

    def step(self, memory: Fork, state: Branch, tokens: Beams, emphasis: Emphasis) -> Step:
        rows, _, beams = shape = tokens.shape
        earlier = jax.tree.map(lambda x: x.reshape(rows, -1, *x.shape[3:]), state.keys)
        memory = memory._replace(focus=jnp.repeat(memory.focus, beams, axis=1))
        written = state.length.ravel()[0]
        states, keys, seen = self.branch_out(memory, tokens.reshape(rows, -1, 1), written, earlier)

        tables, first_piece = self.backbone["tokens"], self.sizes.first_piece
        logits = llama.logits(self.architecture, memory.weights, states).reshape(*shape, -1)
        logits, end_odds = endings.fold(tables, logits)
        logits = endings.carry_over(tables, logits, state.end_odds, tokens - first_piece)
        controls = jnp.where(
            jnp.arange(first_piece) == END, logits[..., tables["end"], None], LOG_ZERO
        )
        pieces = logits.at[..., tables["end"]].set(LOG_ZERO)
        next_token = NextToken.softmax(jnp.concatenate([controls, pieces], axis=-1))
        if len(markup := tables["markup"] + first_piece):
            next_token = next_token.without(jnp.broadcast_to(markup, (*shape, len(markup))))
        if isinstance(emphasis, Array):  # the first marked token that is still to be written
            source = jnp.broadcast_to(memory.source[:, None, None], emphasis.shape)
            next_token = next_token.favouring(pick(source, emphasis.argmax(-1)), emphasis.max(-1))

        # Heads rest on the start token when they have nothing to look for.
        seen = seen.reshape(*shape, -1) * (memory.source != START)[:, None, None]
        keys = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[2:]), keys)
        attention = seen / seen.sum(-1, keepdims=True).clip(1e-9)
        return Step(next_token, Branch(state.length + 1, keys, end_odds), attention)

    def score(
        self, given: Given, target: Int[Array, "batch target"]
    ) -> Float[Array, "batch condition"]:
        memory, tables = self.start(given).memory, self.backbone["tokens"]
        previous, due = previous_tokens(target), self.backbone_ids(target)
        states, _, _ = self.branch_out(memory, previous[:, None], 0)

        def log_likelihood(branch: Float[Array, "batch target hidden"]) -> Float[Array, " batch"]:
            logits = llama.logits(self.architecture, memory.weights, branch)
            logits, end_odds = endings.fold(tables, logits)
            before = jnp.roll(end_odds, 1, axis=1)  # START is no stem, so the first is not used.
            log_probs = endings.carry_over(
                tables, logits, before, previous - self.sizes.first_piece
            )
            return jnp.where(target != PAD, pick(log_probs, due), 0.0).sum(-1)

        return jax.lax.map(log_likelihood, jnp.moveaxis(states, 1, 0)).T  # Logits are large.


def _fork(source: Int[Array, "batch source"]) -> Int[Array, " batch"]:
    return (source != PAD).sum(-1) - 1
