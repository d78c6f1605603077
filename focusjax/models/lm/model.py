"""FRG on a pretrained decoder: rank the next focus, then write under it.

A conversation's turns are a *trunk*. A reply is a *branch*, which sees the trunk before its fork
and nothing after it. A focus's own weights act on branches alone, so no label reaches a history,
and all focuses share one KV cache of it. Below the adapted layers a branch equals the trunk's own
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
    Beams,
    Emphasis,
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
from focusjax.models.lm import endings, llama, lora, trunks
from focusjax.models.lm.backbone import check_memory, read_architecture, read_backbone
from focusjax.models.lm.codec import LEGACY
from focusjax.models.lm.config import LMConfig
from focusjax.models.lm.llama import Architecture, Heads, KVCache, MaskedKV, States
from focusjax.models.lm.packing import Format
from focusjax.models.protocols import BACKBONE, Backbone
from focusjax.tokens.batches import UNLABELLED, Batch
from focusjax.tokens.vocabulary import END, PAD, START

# In full fine-tuning a weight also has its delta and their sum. Training adds the gradient,
# Adam's two moments and the average.
_EXTRA_BYTES_TO_ANSWER = 8
_EXTRA_BYTES_TO_TRAIN = 24


class Trunk(NamedTuple):
    """A prefilled history."""

    source: Int[Array, "batch source"]
    states: Float[Array, "batch source hidden"]  # The ranker reads these, of the last layer.
    kv_cache: tuple[KVCache, ...]  # Each layer has one.


class Memory(NamedTuple):
    """What all steps of a search read."""

    weights: Params
    source: Int[Array, "batch source"]
    kv_cache: tuple[KVCache, ...]
    focus: Int[Array, "batch condition"]


class Branch(NamedTuple):
    """A reply as far as it is written."""

    length: Int[Array, "..."]
    kv_cache: tuple[KVCache, ...]
    end_odds: Float[Array, "... stem"]  # They come from the step before.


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
        return Traits(focuses=self.sizes.focuses if self.config.ranker else 0)

    @property
    def adapted(self) -> range:
        count = self.architecture.num_layers
        return range(max(0, count - self.config.adapted_layers), count)

    @nn.nowrap
    def load_backbone(self, training: bool) -> Backbone:
        config = self.config
        form = Format.of(config.precision, training, frozen=config.tune != "all")
        bytes_per_weight = form.bytes_per_weight
        if config.tune == "all":
            bytes_per_weight += _EXTRA_BYTES_TO_TRAIN if training else _EXTRA_BYTES_TO_ANSWER
        check_memory(config.backbone, self.architecture, bytes_per_weight)
        legacy = self.sizes.codec_version == LEGACY
        return read_backbone(config.backbone, self.architecture, form, legacy)

    @nn.nowrap
    def mix_focuses(self, params: Params, shares: Float[np.ndarray, "new old"]) -> Params:
        focal = jax.tree.map(lambda stacked: np.tensordot(shares, stacked, 1), params["focal"])
        return params | {"focal": focal, "ranker": ranker.mixed(params["ranker"], shares)}

    def setup(self) -> None:
        def param_tree(name: str, init: Callable[..., Params], *sizes: Any) -> Params:
            def make() -> Params:
                return init(self.make_rng("params"), self.architecture, *sizes)

            return self.variable("params", name, make).value

        config, focuses = self.config, self.traits.focuses
        if config.tune == "all":
            self.tuned = param_tree("changes", lora.init_deltas)
        else:
            self.tuned = param_tree("adapters", lora.init_lora, self.adapted, config.adapter_rank)
        focal_sizes = self.adapted, config.focal_rank, focuses
        self.focal = param_tree("focal", lora.init_focal, *focal_sizes) if focuses else {}
        self.ranker = ranker.Ranker(focuses, kernel_init=nn.initializers.zeros)

    @property
    def token_tables(self) -> Params:
        return self.get_variable(BACKBONE, "tokens")

    def weights(self) -> Params:
        """Returns the backbone's weights with what has been trained on top of them."""
        join = lora.add_deltas if self.config.tune == "all" else lora.attach_lora
        backbone = self.variables[BACKBONE]
        return join(backbone["weights"], backbone["scales"], unfreeze(self.tuned))

    def backbone_ids(self, tokens: Int[Array, "..."]) -> Int[Array, "..."]:
        control = jnp.where(tokens == END, self.token_tables["end"], self.token_tables["start"])
        return jnp.where(tokens >= self.sizes.first_piece, tokens - self.sizes.first_piece, control)

    def embed(self, weights: Params, tokens: Int[Array, "_ _ _"]) -> States:
        return weights["embedding"][self.backbone_ids(tokens)].astype(float)

    def layer(self, weights: Params, number: int, *inputs: Any) -> tuple[States, Any]:
        states, positions, attention = inputs
        run = partial(llama.layer, self.architecture, positions=positions, attention=attention)
        # With every layer learning, their activations would not fit without rematerialization.
        remat = jax.checkpoint(run) if self.config.tune == "all" else run
        return remat(weights["layers"][str(number)], states)

    def under_focus(self, number: int, states: States, focus: Int[Array, "_ _ _"]) -> States:
        focal = self.focal.get(str(number))
        return lora.apply_focal(focal, states, focus) if focal else states

    def training_nll(
        self,
        weights: Params,
        states: Float[Array, "batch target hidden"],
        target: Int[Array, "batch target"],
    ) -> Float[Array, " batch"]:
        """The target is in the backbone's own split, in which ".\\n" may be one token."""
        tables = self.token_tables
        labels = self.backbone_ids(target)
        logits_of = partial(llama.logits, self.architecture, weights, states)
        allowed = tables["speakable"].at[tables["endings"]].set(True)
        log_probs = log_softmax_at(logits_of() + jnp.where(allowed, 0.0, LOG_ZERO), labels)
        if len(tables["endings"]) > len(tables["stems"]):
            ending_logits = logits_of(tables["endings"])
            log_probs += endings.gain_from_alternatives(tables, ending_logits, labels)
        return -jnp.where(target != PAD, log_probs, 0.0).sum(-1)

    def loss(self, batch: Batch) -> Terms:
        source, target, _, marks = batch
        if self.is_initializing():  # That needs no backbone.
            if self.traits.focuses:
                states = jnp.zeros((*source.shape, self.architecture.hidden_size))
                self.ranker(trunks.ranker_features(source, states, source, source == END))
            return Terms({}, {})
        assert marks is not None
        weights = self.weights()
        tree = trunks.Tree.of(source, marks, target.shape[1])
        focus = jnp.take_along_axis(marks, tree.places, 1)[:, None] - UNLABELLED - 1
        trunk = self.embed(weights, source[:, None])
        for number in range(self.architecture.num_layers):
            if number == self.adapted.start:
                branches = jnp.take_along_axis(trunk, tree.places[:, None, :, None], 2)
            trunk, kv = self.layer(weights, number, trunk, tree.positions, tree.along_trunk)
            if number in self.adapted:
                inputs = self.under_focus(number, branches, focus), tree.branch_positions
                branches, _ = self.layer(weights, number, *inputs, partial(tree.along_branches, kv))
        nll = self.training_nll(weights, branches[:, 0], target)
        if not self.traits.focuses:
            return Terms({}, {"generation": nll, "bound": nll})

        is_labelled = (tree.places == tree.forks) & (target != PAD) & (focus[:, 0] >= 0)
        labelled = is_labelled.astype(float)
        log_scores = self.rank_at(source, trunk[:, 0], tree.places)
        terms = jax.vmap(ranker.terms)(log_scores, focus[:, 0].clip(0))
        sums = {name: jnp.einsum("bt...,bt->b...", term, labelled) for name, term in terms.items()}
        return Terms(
            sums | {"labelled": labelled.sum(-1)},
            {"generation": nll, "ranking": sums["rank"], "bound": nll + sums["rank"]},
        )

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        ranking = {"ranking": self.config.rank_weight} if self.traits.focuses else {}
        return {"generation": 1.0} | ranking

    @nn.nowrap
    def summarize(self, means: dict[str, np.ndarray]) -> dict[str, float]:
        """The ranker's figures are means over the labelled replies, of which a row has many."""
        figures = {name: float(means[name]) for name in ("generation", "bound")}
        if labelled := means.get("labelled"):
            figures |= {name: float(means[name] / labelled) for name in ("rank", "focus_accuracy")}
            figures |= ranker.figures(means)
        return figures

    def empty_kv_cache(self, *leading: int, length: int) -> tuple[KVCache, ...]:
        shape = *leading, self.architecture.num_kv_heads, length, self.architecture.head_dim
        return (KVCache(jnp.zeros(shape), jnp.zeros(shape)),) * self.architecture.num_layers

    def encode(self, source: Int[Array, "batch source"]) -> Trunk:
        rows, width = source.shape
        states = jnp.zeros((rows, width, self.architecture.hidden_size))
        empty = Trunk(source, states, self.empty_kv_cache(rows, 1, length=width))
        return self.prefill(empty, source, jnp.zeros(rows, int), width, width)

    def prefill(
        self,
        encoding: Trunk,
        source: Int[Array, "batch source"],
        starts: Int[Array, " batch"],
        count: int,
        reach: int,
    ) -> Trunk:
        weights = self.weights()
        positions = starts[:, None, None] + jnp.arange(count)
        states = self.embed(weights, jnp.take_along_axis(source[:, None], positions, 2))
        kv_cache = []
        for number, earlier in enumerate(encoding.kv_cache):
            layer = weights["layers"][str(number)]
            states, kv = llama.prefill_layer(
                self.architecture, layer, states, earlier, starts, reach
            )
            kv_cache.append(kv)
        write = jax.vmap(partial(jax.lax.dynamic_update_slice_in_dim, axis=0))
        return Trunk(source, write(encoding.states, states[:, 0], starts), tuple(kv_cache))

    @nn.nowrap
    def truncate(self, encoding: Trunk, width: int) -> Trunk:
        source, states, kv_cache = encoding
        kv_cache = tuple(kv.truncate(width) for kv in kv_cache)
        return Trunk(source[:, :width], states[:, :width], kv_cache)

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
        return self.ranker.log_scores(trunks.ranker_features(source, states, forks, ends))

    def line_ends(self, source: Int[Array, "batch source"]) -> Bool[Array, "batch source"]:
        tables = self.token_tables
        is_ending = jnp.zeros_like(tables["speakable"]).at[tables["endings"]].set(True)
        return is_ending[self.backbone_ids(source)] & (source != PAD) & (source != START)

    def start(self, given: Given) -> Start:
        shape = given.keys.shape
        focus = jnp.broadcast_to(given.focus, shape)
        memory = Memory(self.weights(), given.source, given.encoding.kv_cache, focus)
        kv_cache = self.empty_kv_cache(*shape, length=given.steps)
        end_odds = jnp.full((*shape, len(self.token_tables["stems"])), LOG_ZERO, float)
        return Start(memory, Branch(jnp.zeros(shape, int), kv_cache, end_odds), jnp.zeros(shape))

    def decode(
        self,
        memory: Memory,
        tokens: Int[Array, "batch _ token"],
        lengths: Int[Array, "batch _"],
        kv_cache: tuple[KVCache, ...] | None = None,
    ) -> tuple[States, tuple[KVCache, ...], Float[Array, "batch _ token source"]]:
        """Reads more tokens of each branch, which has `lengths` already. START is the fork's token.

        It returns their states, the branches' KV cache, and their attention to the history.
        """
        weights, source, history, focus = memory
        fork = _fork(source)
        steps = lengths[..., None] + jnp.arange(tokens.shape[2])
        before_fork = (jnp.arange(source.shape[1]) < fork[:, None])[:, None, None]

        def attention(number: int, queries: Heads, new: KVCache) -> tuple[Heads, Any]:
            kv = kv_cache[number].update(new, lengths) if kv_cache else new
            so_far = jnp.arange(kv.keys.shape[-2]) <= steps[..., None]
            visible = MaskedKV(history[number], before_fork), MaskedKV(kv, so_far)
            heads, on_history = llama.attend(queries, *visible)
            return heads, (kv, on_history)

        tokens = jnp.where(tokens == START, pick(source, fork)[:, None, None], tokens)
        states = self.embed(weights, tokens)
        by_layer = []
        for number in range(self.architecture.num_layers):
            inputs = self.under_focus(number, states, focus[..., None]), fork[:, None, None] + steps
            states, extra = self.layer(weights, number, *inputs, partial(attention, number))
            by_layer.append(extra)
        new_cache, on_history = zip(*by_layer, strict=True)
        return states, new_cache, jnp.stack(on_history[self.adapted.start :]).mean(0)

    def step(self, memory: Memory, state: Branch, tokens: Beams, emphasis: Emphasis) -> Step:
        # Each beam of each condition is a branch.
        rows, _, beams = shape = tokens.shape
        lengths, kv_cache = jax.tree.map(lambda x: x.reshape(rows, -1, *x.shape[3:]), state[:2])
        memory = memory._replace(focus=jnp.repeat(memory.focus, beams, axis=1))
        states, kv_cache, attention = self.decode(
            memory, tokens.reshape(rows, -1, 1), lengths, kv_cache
        )
        kv_cache = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[2:]), kv_cache)

        tables = self.token_tables
        first_piece = self.sizes.first_piece
        logits = llama.logits(self.architecture, memory.weights, states).reshape(*shape, -1)
        logits, end_odds = endings.fold(tables, logits)
        logits = endings.carry_over(tables, logits, state.end_odds, tokens - first_piece)
        is_end = jnp.arange(first_piece) == END
        controls = jnp.where(is_end, logits[..., tables["end"], None], LOG_ZERO)
        pieces = logits.at[..., tables["end"]].set(LOG_ZERO)
        next_token = NextToken.softmax(jnp.concatenate([controls, pieces], axis=-1))
        if len(markup := tables["markup"] + first_piece):
            next_token = next_token.without(jnp.broadcast_to(markup, (*shape, len(markup))))
        if isinstance(emphasis, Array):  # Steering favours the first marked token still to come.
            source = jnp.broadcast_to(memory.source[:, None, None], emphasis.shape)
            next_token = next_token.with_bonus(pick(source, emphasis.argmax(-1)), emphasis.max(-1))

        # Heads rest on the start token when they have nothing to look for.
        is_sink = (memory.source == START)[:, None, None]
        attention = jnp.where(is_sink, 0.0, attention.reshape(*shape, -1))
        attention /= attention.sum(-1, keepdims=True).clip(1e-9)
        return Step(next_token, Branch(state.length + 1, kv_cache, end_odds), attention)

    def score(
        self, given: Given, target: Int[Array, "batch target"]
    ) -> Float[Array, "batch condition"]:
        memory = self.start(given).memory
        tables = self.token_tables
        previous = previous_tokens(target)
        labels = self.backbone_ids(target)
        states, _, _ = self.decode(memory, previous[:, None], jnp.zeros((len(target), 1), int))

        def log_likelihood(branch: Float[Array, "batch target hidden"]) -> Float[Array, " batch"]:
            logits = llama.logits(self.architecture, memory.weights, branch)
            logits, end_odds = endings.fold(tables, logits)
            before = jnp.roll(end_odds, 1, axis=1)  # START is no stem, so the first is not used.
            previous_ids = previous - self.sizes.first_piece
            log_probs = endings.carry_over(tables, logits, before, previous_ids)
            return jnp.where(target != PAD, pick(log_probs, labels), 0.0).sum(-1)

        return jax.lax.map(log_likelihood, jnp.moveaxis(states, 1, 0)).T  # Logits are large.


def _fork(source: Int[Array, "batch source"]) -> Int[Array, " batch"]:
    return (source != PAD).sum(-1) - 1
