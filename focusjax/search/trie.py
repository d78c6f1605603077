"""A list of replies as a tree of their tokens, to which a search can be held."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from focusjax.layers.kernels.next_token import NO_WORD, NextToken
from focusjax.layers.masking import LOG_ZERO
from focusjax.tokens.vocabulary import END, START

_NO_LOGITS = 8
_LEAST_LOG_PROB = -30.0  # A reply with a token that the model never writes can still be found.
_WILDCARD_LOG_PROB = -1.0


def _room_for(count: int | np.integer) -> int:
    """Shapes are rounded up, so that an edited list seldom needs another compiled program."""
    step = max(16, 1 << (int(count).bit_length() - 2))
    return int(count + -count % step)


class Trie(NamedTuple):
    """Nodes are numbered level by level from the root, 0, so a node's children are neighbours."""

    tokens: Int[Array | np.ndarray, " node"]  # Each node is reached by its token.
    first_child: Int[Array | np.ndarray, " node+1"]
    ranks: Int[Array | np.ndarray, " child"]  # They count up to the most children, or more.
    floors: Float[Array | np.ndarray, " node"]  # No token's log-probability falls below its own.

    @classmethod
    def of(
        cls, replies: Sequence[Sequence[int]], wildcards: Iterable[tuple[int, int]] = ()
    ) -> tuple["Trie", Int[np.ndarray, "reply depth"]]:
        """Returns the trie, and the nodes that each reply passes up to its end, padded with 0.

        A wildcard is the number of a reply and the place of a token that stands for many others.
        """
        table = np.zeros((len(replies), max(map(len, replies)) + 1), np.int64)
        for row, reply in zip(table, replies, strict=True):
            row[: len(reply) + 1] = *reply, END
        paths, above = np.zeros(table.shape, np.int32), np.zeros(len(table), np.int64)
        edges, count = [], 1
        for depth, column in enumerate(table.T):
            rows = np.flatnonzero(column)
            level, places = np.unique(above[rows] * NO_WORD + column[rows], return_inverse=True)
            paths[rows, depth] = above[rows] = count + places
            edges.append(level)
            count += len(level)
        parents, tokens = np.divmod(np.concatenate(edges), NO_WORD)
        nodes = _room_for(count)
        first_child = 1 + np.searchsorted(parents, np.arange(nodes + 1))
        ranks = np.arange(_room_for(max(2, np.diff(first_child).max())))
        arrays = np.pad([START, *tokens], (0, nodes - count)), first_child, ranks
        floors = np.full(nodes, _LEAST_LOG_PROB, np.float32)
        floors[[paths[place] for place in wildcards]] = _WILDCARD_LOG_PROB
        return cls._make([*(np.array(array, np.int32) for array in arrays), floors]), paths

    def _children(self, node: Int[Array, "..."]) -> tuple[Array, Array]:
        """Returns the children's numbers and tokens. Places that are left over have NO_WORD."""
        first = jnp.asarray(self.first_child)
        children = first[node, None] + self.ranks
        tokens = jnp.take(jnp.asarray(self.tokens), children, mode="clip")
        return children, jnp.where(children < first[node + 1, None], tokens, NO_WORD)

    def follow(self, node: Int[Array, "..."], token: Int[Array, "..."]) -> Int[Array, "..."]:
        """START leads to the root, and so does the token of a beam that has died."""
        children, tokens = self._children(node)
        return jnp.where(tokens == token[..., None], children, 0).sum(-1)

    def confine(
        self,
        next_token: NextToken,
        node: Int[Array, "batch condition beam"],
        is_open: Bool[Array, "batch _ 1 node"],
    ) -> NextToken:
        """Leaves only the node's open children, which keep their log-probabilities."""
        children, tokens = self._children(node)
        is_child = jnp.take_along_axis(is_open, children, -1, mode="clip")
        is_child &= tokens != NO_WORD
        found = jnp.take_along_axis(next_token.dense(), tokens, -1, mode="clip")
        floors = jnp.take(jnp.asarray(self.floors), children, mode="clip")
        nothing = NextToken.softmax(jnp.zeros((*node.shape, _NO_LOGITS)))
        return nothing._replace(
            offset=jnp.full(node.shape, LOG_ZERO),
            words=jnp.where(is_child, tokens, NO_WORD),
            listed=jnp.where(is_child, found.clip(floors), LOG_ZERO),
        )
