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
from jaxtyping import Array, Float, Int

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
)
from focusjax.models.lm import lora, trunks
from focusjax.models.lm.backbone import read_architecture, read_backbone
from focusjax.models.lm.codec import LEGACY
from focusjax.models.lm.config import LMConfig
from focusjax.models.lm.llama import Architecture, States
from focusjax.models.lm.packing import Format
from focusjax.models.lm.placement import placement
from focusjax.models.lm.remat import rematerialized
from focusjax.models.lm.token_layers import TokenLayers
from focusjax.models.lm.tuned import Forks, KVCaches, Trunk, TunedLlama, last_position
from focusjax.models.protocols import BACKBONE, Backbone
from focusjax.tokens.batches import Batch
from focusjax.tokens.vocabulary import END, PAD


class Encoding(NamedTuple):
    source: Int[Array, "batch source"]
    trunk: Trunk


class Branch(NamedTuple):
    """A reply as far as it is written."""

    length: Int[Array, "..."]
    kv_cache: KVCaches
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
        place = placement(config, self.architecture, form, training)
        legacy = self.sizes.codec_version == LEGACY
        return read_backbone(config.backbone, self.architecture, form, place, legacy)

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
            self.trained = param_tree("changes", lora.init_deltas)
        else:
            self.trained = param_tree("adapters", lora.init_lora, self.adapted, config.adapter_rank)
        focal_sizes = self.adapted, config.focal_rank, focuses
        self.focal = param_tree("focal", lora.init_focal, *focal_sizes) if focuses else {}
        self.ranker = ranker.Ranker(focuses, kernel_init=nn.initializers.zeros)

    def tuned(self) -> TunedLlama:
        """Returns the backbone with what has been trained on top of it."""
        is_frozen = self.config.tune != "all"
        join = lora.attach_lora if is_frozen else lora.add_deltas
        backbone = self.variables[BACKBONE]
        weights = dict(join(backbone["weights"], backbone["scales"], unfreeze(self.trained)))
        layers, focal = weights.pop("layers"), unfreeze(self.focal)
        epsilon = self.architecture.rms_norm_eps
        ends = TokenLayers(weights, backbone["tokens"], self.sizes.first_piece, epsilon, is_frozen)
        numbers = map(str, range(self.architecture.num_layers))
        with_focal = tuple(layers[number] | {"focal": focal.get(number)} for number in numbers)
        return TunedLlama(ends, with_focal, self.architecture, self.adapted.start)

    def lower_states(self, source: Int[Array | np.ndarray, "batch source"]) -> States:
        tuned = self.tuned()
        layer = partial(trunks.trunk_layer, self.architecture, tuned.dtype)
        trunk_layer = layer if tuned.ends.is_frozen else rematerialized(layer, is_frozen=False)
        states = tuned.ends.embed(source[:, None])
        for weights in tuned.layers[: self.adapted.start]:
            states, _ = trunk_layer(weights, states, source)
        return states

    def loss(self, batch: Batch) -> Terms:
        source, target, _, marks, lower_states = batch
        if self.is_initializing():  # That needs no backbone.
            if self.traits.focuses:
                states = jnp.zeros((*source.shape, self.architecture.hidden_size))
                self.ranker(trunks.ranker_features(source, states, source, source == END))
            return Terms({}, {})
        assert marks is not None
        tuned = self.tuned()
        trunk_layer, branch_layer = (
            rematerialized(partial(layer, self.architecture, tuned.dtype), tuned.ends.is_frozen)
            for layer in (trunks.trunk_layer, trunks.branch_layer)
        )
        tree = trunks.Tree.of(source, marks, target.shape[1])
        trunk = self.lower_states(source) if lower_states is None else lower_states
        branches = jnp.take_along_axis(trunk, tree.places[:, None, :, None], 2)
        for weights in tuned.layers[self.adapted.start :]:
            trunk, kv = trunk_layer(weights, trunk, source)
            branches = branch_layer(weights, branches, kv, tree)
        nll = tuned.ends.training_nll(branches[:, 0], target)
        if not self.traits.focuses:
            return Terms({}, {"generation": nll, "bound": nll})

        is_labelled = (tree.places == tree.forks) & (target != PAD) & (tree.focus >= 0)
        labelled = is_labelled.astype(float)
        log_scores = self.rank_at(source, trunk[:, 0], tree.places)
        terms = jax.vmap(ranker.terms)(log_scores, tree.focus.clip(0))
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

    def encode(self, source: Int[Array, "batch source"]) -> Encoding:
        tuned = self.tuned()
        trunk = tuned.prefill(tuned.empty_trunk(*source.shape), source, 0)
        return Encoding(source, trunk)

    def rank(self, encoding: Encoding) -> Float[Array, "batch focus"]:
        source, trunk = encoding
        return self.rank_at(source, trunk.states, last_position(source)[:, None])[:, 0]

    def rank_at(
        self,
        source: Int[Array, "batch source"],
        states: Float[Array, "batch source hidden"],
        forks: Int[Array, "batch fork"],
    ) -> Float[Array, "batch fork focus"]:
        ends = self.tuned().ends.line_ends(source)
        return self.ranker.log_scores(trunks.ranker_features(source, states, forks, ends))

    def start(self, given: Given) -> Start:
        """With `step`, this is a search as one program. The engine runs the same parts in turn."""
        tuned, shape = self.tuned(), given.keys.shape
        focus = jnp.broadcast_to(given.focus, shape)
        forks = Forks(given.source, given.encoding.trunk.kv_cache, focus, jnp.zeros(shape[0], int))
        kv_cache = tuned.empty_kv_cache(*shape, length=given.steps)
        branch = Branch(jnp.zeros(shape, int), kv_cache, tuned.ends.first_end_odds(*shape))
        return Start((tuned, forks), branch, jnp.zeros(shape))

    def step(
        self, memory: tuple[TunedLlama, Forks], state: Branch, tokens: Beams, emphasis: Emphasis
    ) -> Step:
        # Each beam of each condition is a branch.
        tuned, forks = memory
        rows, _, beams = shape = tokens.shape
        kv_cache = jax.tree.map(lambda x: x.reshape(rows, -1, *x.shape[3:]), state.kv_cache)
        forks = forks._replace(focus=jnp.repeat(forks.focus, beams, axis=1))
        inputs = tokens.reshape(rows, -1, 1), kv_cache, state.length.max()
        states, kv_cache, _, attention = tuned.decode(forks, *inputs, traced=True)
        kv_cache = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[2:]), kv_cache)
        source = jnp.asarray(forks.source)
        next_token, end_odds = tuned.ends.predict(source, states, state.end_odds, tokens, emphasis)
        branch = Branch(state.length + 1, kv_cache, end_odds)
        return Step(next_token, branch, jnp.reshape(jnp.asarray(attention), (*shape, -1)))
