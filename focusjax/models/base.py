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
from focusjax.tokens.batches import Batch, Pairs, Ragged
from focusjax.tokens.codec import Codec
from focusjax.tokens.vocabulary import END, PAD, START, UNK, Vocabulary

COUNTED = "counted_"  # A parameter whose name begins so is counted from the data, not learned.
VALIDATION = "validation"  # This collection is mutable only in validation, for costly terms.
LATENT_GAIN = "latent_gain"  # This term is the nats that a reply loses when z comes from the prior.

Params = dict[str, Any]
Variables = dict[str, Params]  # These are Flax collections: "params", and maybe "backbone".
Tree = Any  # This is any nest of arrays.
Beams = Int[Array, "batch condition beam"]
# Steering adds this to the attention scores of the source's tokens, before their softmax.
Emphasis = Float[Array, "batch #condition ... source"] | float


@dataclass(frozen=True)
class Sizes:
    """What the data decides about a model's shapes."""

    vocabulary: int
    first_piece: int  # The ids before it are control tokens.
    focuses: int
    max_turns: int
    codec_version: int | None = None  # A benchmark has no vocabulary, and so has None.

    @classmethod
    def of(cls, vocabulary: Vocabulary, config: Config) -> Self:
        focuses = len(vocabulary.focuses)
        turns, version = config.data.max_turns, vocabulary.codec_version
        return cls(vocabulary.size, vocabulary.first_piece, focuses, turns, version)

    def known(self, tokens: Int[Array, "..."]) -> Int[Array, "..."]:
        """An example's own unknown words become UNK."""
        return jnp.where(tokens < self.vocabulary, tokens, UNK)

    def speakable(self) -> Bool[Array, " vocab"]:
        """Marks the tokens that a reply may hold."""
        ids = jnp.arange(self.vocabulary)
        return (ids >= self.first_piece) | (ids == END) | (ids == UNK)

    def without_controls(self, logits: Float[Array, "... vocab"]) -> Float[Array, "... vocab"]:
        return logits + jnp.where(self.speakable(), 0.0, LOG_ZERO)


class Terms(NamedTuple):
    """Named values for each row, which the trainer averages over a whole update."""

    per_example: dict[str, Float[Array, "batch ..."]]
    # These are sums over the row's tokens. "bound" must be here: it picks the best checkpoint.
    per_token: dict[str, Float[Array, " batch"]]


class Given(NamedTuple):
    """What a search starts from."""

    source: Int[Array, "batch source"]
    encoding: Tree  # It comes from `Model.encode`.
    # All rows share one focus, which is 0 without focuses. A language model gets one a condition.
    focus: Int[Array, ""] | Int[Array, "batch condition"]
    keys: Key[Array, "batch condition"]  # They are for whatever a condition draws.
    emphasis: Emphasis = 0.0
    steps: int = 1  # At most this many steps follow.


class Start(NamedTuple):
    memory: Tree  # It is read-only, so it is never reordered, nor tiled over beams.
    state: Tree  # Its arrays are [batch, condition, ...].
    log_prior: Float[Array, "batch condition"]  # This is log p(condition | focus).
    focus: Float[Array, "batch condition source"] | None = None  # The page shows this word focus.


class Step(NamedTuple):
    next_token: NextToken  # Its arrays are [batch, condition, beam, ...], as are the state's.
    state: Tree
    attention: Float[Array, "batch condition beam source"] | None = None  # The page shows it.


class Traits(NamedTuple):
    focuses: int = 0  # It ranks this many focuses, by the protocol `HasFocuses`.
    copies: bool = False  # A reply can hold a word of the input that the vocabulary lacks.
    tied: bool = False  # The table of `embed` is also the output layer.
    sparse: bool = False  # An update reads only that table's rows for its batch.
    shortlist: int = 0  # It rescores this many replies, by the protocol `Reranks`.


@dataclass(frozen=True)
class Stage:
    name: str
    model: "Model"
    labelled_only: bool = False
    learning_rate_scale: float = 1.0
    annealing_steps: int = 0  # Validation picks no best checkpoint before this many updates.
    notice: str | None = None


class Model(nn.Module):
    """Encodes an input once, ranks its focuses, and writes under each condition that is chosen.

    A model must have `config_class` and the first four methods. The rest have defaults.
    What only some models do is in `protocols.py`.
    """

    config: ModelConfig
    sizes: Sizes

    config_class: ClassVar[type[ModelConfig]]

    def loss(self, batch: Batch) -> Terms:
        """Returns each row's terms. It must use every parameter, since it also makes them.

        Training supplies a "dropout" key, and validation does not. Both supply a "latent" key.
        """
        raise NotImplementedError

    def encode(self, source: Int[Array, "batch source"]) -> Tree:
        """Returns what all conditions share, as arrays whose first axis is the batch."""
        raise NotImplementedError

    def start(self, given: Given) -> Start:
        """Returns the decoder's first state under each condition. There is one for each key."""
        raise NotImplementedError

    def step(self, memory: Tree, state: Tree, tokens: Beams, emphasis: Emphasis) -> Step:
        """Returns what may follow `tokens`, which are each beam's latest, or START at first."""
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
        """Returns the weight of each term in the objective. Other terms are only logged."""
        return {"bound": 1.0}

    @nn.nowrap
    def summarize(self, means: dict[str, Any]) -> dict[str, float]:
        """Returns the figures to log, from the mean of each term."""
        return {name: float(mean) for name, mean in means.items() if not np.ndim(mean)}

    @nn.nowrap
    def counted(self, train: Pairs, codec: Codec) -> Params:
        """Returns the values of the model's `count` arrays, by name, for the start of its stage."""
        return {}

    @nn.nowrap
    def conditions(self, wanted: int) -> int:
        """Returns how many to search for `wanted` replies of one focus. Beams make up the rest."""
        return 1


def count(model: Model, name: str, placeholder: Array) -> Float[Array, "..."]:
    """Declares an array that is kept with the parameters, and that training leaves alone."""
    return jax.lax.stop_gradient(model.param(COUNTED + name, lambda _: placeholder.astype(float)))


def initial_params(model: Model, key: Key[Array, ""]) -> Params:
    tokens = jnp.full((1, 1), UNK)
    batch = Batch(tokens, tokens, jnp.zeros(1, int))
    return model.init({"params": key, "latent": key}, batch, method="loss")["params"]


def parameter_count(params: Params) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))


def previous_tokens(target: Int[Array, "... target"]) -> Int[Array, "... target"]:
    """Returns the decoder's inputs under teacher forcing."""
    return jnp.concatenate([jnp.full_like(target[..., :1], START), target[..., :-1]], axis=-1)


def example_keys(
    key: Key[Array, ""], tokens: Int[Array, "batch length"], count: int, first: Array | int = 0
) -> Key[Array, "batch count"]:
    """Returns keys that follow an example's tokens, whatever its row, padding or device."""
    powers = np.cumprod(np.full(tokens.shape[1], 0x9E3779B1, np.uint32), dtype=np.uint32)
    hashes = (tokens.astype(jnp.uint32) * powers).sum(-1)  # Padding is 0, and adds nothing.

    def keys_of(hashed: Array) -> Array:
        row_key = jax.random.fold_in(key, hashed)
        return jax.vmap(jax.random.fold_in, (None, 0))(row_key, first + jnp.arange(count))

    return jax.vmap(keys_of)(hashes)


def pair_keys(key: Key[Array, ""], batch: Batch) -> Key[Array, "batch 1"]:
    """Returns keys that follow each pair, so that its noise is the same in any micro-batch."""
    pair = batch.target + batch.source.sum(-1, keepdims=True) * (batch.target != PAD)
    return example_keys(key, pair, 1)


def occurrences(texts: Ragged, sizes: Sizes) -> Any:
    """Returns a sparse [texts, vocabulary] array, with a 1 where a text holds a piece."""
    from scipy.sparse import csr_array

    rows = np.repeat(np.arange(len(texts.lengths)), texts.lengths)
    pieces = (texts.tokens >= sizes.first_piece) & (texts.tokens < sizes.vocabulary)
    places = rows[pieces], texts.tokens[pieces]
    shape = len(texts.lengths), sizes.vocabulary
    return csr_array((np.ones(pieces.sum()), places), shape).sign()
