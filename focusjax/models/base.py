"""What the trainer and the search know of a model, and what models derive from tokens."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Key

from focusjax.core.config import Config, ModelConfig
from focusjax.layers.kernels.next_token import NextToken
from focusjax.layers.masking import LOG_ZERO
from focusjax.search.rules import Hypotheses
from focusjax.tokens.batches import Batch, Pairs, Ragged
from focusjax.tokens.codec import Codec
from focusjax.tokens.vocabulary import END, PAD, START, UNK, Vocabulary

COUNTED = "counted_"  # begins the name of a parameter that is counted from the data, not learned
FROZEN = "frozen"  # under this name, the weights of `Model.frozen` join the parameters
VALIDATION = "validation"  # a Flax collection that is mutable only then, for terms that cost time
LATENT_GAIN = "latent_gain"  # the nats that a reply loses when z comes from the prior

Params = dict[str, Any]
Tree = Any  # any nest of arrays
Beams = Int[Array, "batch condition beam"]
# Steering: added to the scores of the source's words, before their softmax.
Emphasis = Float[Array, "batch #condition ... source"] | float


@dataclass(frozen=True)
class Sizes:
    """What the data decides about a model's shapes."""

    vocabulary: int
    first_piece: int  # the ids before it are control tokens
    focuses: int
    max_turns: int
    codec_version: int | None = None  # None if there is no vocabulary, as in a benchmark.

    @classmethod
    def of(cls, vocabulary: Vocabulary, config: Config) -> Self:
        focuses = len(vocabulary.focuses)
        turns, version = config.data.max_turns, vocabulary.codec_version
        return cls(vocabulary.size, vocabulary.first_piece, focuses, turns, version)

    def known(self, tokens: Int[Array, "..."]) -> Int[Array, "..."]:
        """An example's own unknown words become UNK."""
        return jnp.where(tokens < self.vocabulary, tokens, UNK)

    def speakable(self) -> Bool[Array, " vocab"]:
        """The tokens that a reply may hold."""
        ids = jnp.arange(self.vocabulary)
        return (ids >= self.first_piece) | (ids == END) | (ids == UNK)

    def without_controls(self, logits: Float[Array, "... vocab"]) -> Float[Array, "... vocab"]:
        return logits + jnp.where(self.speakable(), 0.0, LOG_ZERO)


class Terms(NamedTuple):
    """Named values for each row, which the trainer averages over a whole update."""

    per_example: dict[str, Float[Array, "batch ..."]]
    # Sums over the row's tokens. "bound" must be here: it picks the best checkpoint.
    per_token: dict[str, Float[Array, " batch"]]


class Given(NamedTuple):
    """What a search starts from. All its rows are written for one focus, unless it is causal."""

    source: Int[Array, "batch source"]
    encoding: Tree  # from `Model.encode`
    focus: Int[Array, ""] | Int[Array, "batch condition"]  # 0 for a model without focuses
    keys: Key[Array, "batch condition"]  # for whatever a condition draws
    emphasis: Emphasis = 0.0
    steps: int = 1  # the most that will follow


class Start(NamedTuple):
    memory: Tree  # read-only: never reordered, nor tiled over beams
    state: Tree  # of [batch, condition, ...]
    log_prior: Float[Array, "batch condition"]  # of each condition, given the focus
    focus: Float[Array, "batch condition source"] | None = None  # over the words, for display


class Step(NamedTuple):
    next_token: NextToken  # of [batch, condition, beam]
    state: Tree  # of [batch, condition, beam, ...]
    attention: Float[Array, "batch condition beam source"] | None = None  # for display


class Traits(NamedTuple):
    focuses: int = 0  # how many it ranks and writes for
    copies: bool = False  # a reply can hold a word of the input that the vocabulary lacks
    tied: bool = False  # the table of `embed` is also the output layer
    sparse: bool = False  # an update reads only that table's rows of its own batch
    shortlist: int = 0  # how many replies the search hands to `rescore`
    # A token's state depends on those before it alone. Such a model has `read_on`, `narrowed` and
    # `score`, and its conditions are focuses, so that one search writes for several.
    causal: bool = False


class Frozen(NamedTuple):
    """Weights from elsewhere, which are neither trained nor stored with a run."""

    weights: Params
    checksum: str
    revision: str | None  # as NAME@COMMIT, if they came from the hub


@dataclass(frozen=True)
class Stage:
    name: str
    model: "Model"
    labelled_only: bool = False
    learning_rate_scale: float = 1.0
    annealing_steps: int = 0  # validation picks no best checkpoint before this many updates
    notice: str | None = None


class Model(nn.Module):
    """Encodes an input once, ranks its focuses, and writes under each condition that is chosen.

    A model must have `config_class` and the first four methods. The rest have defaults.
    """

    config: ModelConfig
    sizes: Sizes

    config_class: ClassVar[type[ModelConfig]]

    def loss(self, batch: Batch) -> Terms:
        """Each row's terms. It must use every parameter, since it also makes them.

        Training supplies a "dropout" key, and validation does not. Both supply a "latent" key.
        """
        raise NotImplementedError

    def encode(self, source: Int[Array, "batch source"]) -> Tree:
        """What all conditions share, as arrays whose first axis is the batch."""
        raise NotImplementedError

    def start(self, given: Given) -> Start:
        """The decoder's first state under each condition, of which there is one for each key."""
        raise NotImplementedError

    def step(self, memory: Tree, state: Tree, tokens: Beams, emphasis: Emphasis) -> Step:
        """What may follow `tokens`, which are each beam's latest. The first ones are START."""
        raise NotImplementedError

    @property
    def traits(self) -> Traits:
        return Traits()

    @classmethod
    def stages(cls, config: Any, sizes: Sizes) -> list[Stage]:
        """Each stage starts from the best parameters of the one before."""
        return [Stage(config.name, cls(config, sizes))]

    @nn.nowrap
    def loss_weights(self, step: Int[Array, ""]) -> dict[str, Any]:
        """The weight of each term in the objective. Other terms are only logged."""
        return {"bound": 1.0}

    @nn.nowrap
    def summarize(self, means: dict[str, Any]) -> dict[str, float]:
        """The figures to log, from the mean of each term."""
        return {name: float(mean) for name, mean in means.items() if not np.ndim(mean)}

    @nn.nowrap
    def counted(self, train: Pairs, codec: Codec) -> Params:
        """The values of the model's `count` arrays, by name, for the start of its stage."""
        return {}

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        """How many to search when `wanted` replies are asked of a focus. Beams make up the rest."""
        return 1

    def rank(self, encoding: Tree) -> Float[Array, "batch focus"]:
        """The log-probability of each focus. It is asked only if the traits have any."""
        raise NotImplementedError

    @nn.nowrap
    def mix_focuses(self, params: Params, shares: Float[np.ndarray, "new old"]) -> Params:
        """Parameters for other focuses, each a mix of the old ones."""
        raise NotImplementedError

    def rescore(self, given: Given, found: Hypotheses) -> Float[Array, "batch condition n"]:
        """A second opinion on each condition's shortlist. Asked only if the traits have one."""
        raise NotImplementedError

    @nn.nowrap
    def frozen(self, training: bool) -> Frozen | None:
        return None

    def read_on(
        self, encoding: Tree, source: Int[Array, "batch source"], first: Array | int, count: int
    ) -> Tree:
        """An encoding that holds up to the token `first`, with the next `count` read into it."""
        raise NotImplementedError

    @nn.nowrap
    def narrowed(self, encoding: Tree, width: int) -> Tree:
        """The encoding of the first `width` tokens."""
        raise NotImplementedError

    def score(
        self, given: Given, target: Int[Array, "batch target"]
    ) -> Float[Array, "batch condition"]:
        """The log-probability of each reply, read all at once."""
        raise NotImplementedError


def count(model: Model, name: str, placeholder: Array) -> Float[Array, "..."]:
    """An array that is kept with the parameters, and that training leaves alone."""
    return jax.lax.stop_gradient(model.param(COUNTED + name, lambda _: placeholder.astype(float)))


def initial_params(model: Model, key: Key[Array, ""]) -> Params:
    tokens = jnp.full((1, 1), UNK)
    batch = Batch(tokens, tokens, jnp.zeros(1, int))
    return model.init({"params": key, "latent": key}, batch, method="loss")["params"]


def parameter_count(params: Params) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))


def previous_tokens(target: Int[Array, "... target"]) -> Int[Array, "... target"]:
    """The decoder's inputs under teacher forcing."""
    return jnp.concatenate([jnp.full_like(target[..., :1], START), target[..., :-1]], axis=-1)


def example_keys(
    key: Key[Array, ""], tokens: Int[Array, "batch length"], count: int, first: Array | int = 0
) -> Key[Array, "batch count"]:
    """Keys that follow an example's tokens, whatever its row, padding or device."""
    powers = np.cumprod(np.full(tokens.shape[1], 0x9E3779B1, np.uint32), dtype=np.uint32)
    hashes = (tokens.astype(jnp.uint32) * powers).sum(-1)  # padding is 0, and adds nothing

    def keys_of(hashed: Array) -> Array:
        own = jax.random.fold_in(key, hashed)
        return jax.vmap(lambda number: jax.random.fold_in(own, number))(first + jnp.arange(count))

    return jax.vmap(keys_of)(hashes)


def pair_keys(key: Key[Array, ""], batch: Batch) -> Key[Array, "batch 1"]:
    """Keyed by the pair, so that its noise is the same on any device and in any micro-batch."""
    pair = batch.target + batch.source.sum(-1, keepdims=True) * (batch.target != PAD)
    return example_keys(key, pair, 1)


def occurrences(texts: Ragged, sizes: Sizes) -> Any:
    """A sparse [texts, vocabulary] array, with a 1 where a text holds a piece."""
    from scipy.sparse import csr_array

    rows = np.repeat(np.arange(len(texts.lengths)), texts.lengths)
    pieces = (texts.tokens >= sizes.first_piece) & (texts.tokens < sizes.vocabulary)
    places = rows[pieces], texts.tokens[pieces]
    shape = len(texts.lengths), sizes.vocabulary
    return csr_array((np.ones(pieces.sum()), places), shape).sign()
