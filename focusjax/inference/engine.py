"""One round of searches for a group of encoded inputs. Requests that need the same share one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Key

from focusjax.core.candidates import TOP, Candidate
from focusjax.core.config import DecodeConfig
from focusjax.core.devices import by_rows, replicate, take
from focusjax.inference import decoding
from focusjax.inference.continuations import MOST_TYPED
from focusjax.inference.decoding import Encoded, Found, Plan, Trace
from focusjax.inference.explanations import Reply, Wording
from focusjax.inference.selection import Picking, Selection, Writing
from focusjax.inference.sheet import Sheet
from focusjax.models.base import Model, Params
from focusjax.runs.run import Run
from focusjax.search.mbr import least_risk
from focusjax.search.rules import Opening, Rules
from focusjax.search.trie import Trie
from focusjax.tokens.batches import Ragged

_SHEETS_BEAM, _SHEETS_CAUSAL_BEAM = 16, 6  # a list's best row seldom has the likeliest beginning


@dataclass(frozen=True)
class Searcher:
    run: Run
    model: Model
    params: Params
    sheet: Sheet | None

    @cached_property
    def key(self) -> Key[Array, ""]:
        return jax.random.key(self.run.config.seed)

    @cached_property
    def _trie(self) -> Trie | None:
        return replicate(self.sheet.trie) if self.sheet else None

    @cached_property
    def _settings(self) -> tuple[DecodeConfig, Rules]:
        """Of those keys that shape a program. A sheet's rows are exempt from the rules."""
        decode = self.run.config.decode
        update: dict[str, Any] = dict.fromkeys(["replies", "min_confidence", "complete_above"])
        if self.sheet is None:
            return decode.model_copy(update=update), rules_of(self.run)
        width = _SHEETS_CAUSAL_BEAM if self.model.traits.causal else _SHEETS_BEAM
        update |= {"method": "beam", "beam_size": max(width, decode.beam_size), "mbr_samples": 0}
        longest = max(map(len, self.sheet.ids))
        longest += -longest % 16  # so that an edited sheet seldom needs another program
        return decode.model_copy(update=update), Rules(0, longest, decode.length_penalty, 0, False)

    def search(
        self,
        encoded: Encoded,
        batch_size: int,
        waiting: dict[int, Selection],
        attempt: int,
        traced: bool,
    ) -> None:
        """Hands each selection, by its row of `encoded`, what is found for its missing focuses."""
        (decode, rules), causal = self._settings, self.model.traits.causal
        samples = 0 if attempt else decode.mbr_samples
        sampling = decode.model_copy(update={"method": "sample"})
        key = jax.random.fold_in(self.key, attempt) if attempt else self.key
        # All focuses' samples have a vote.
        focuses = {at: [*own.focuses] if samples else own.missing for at, own in waiting.items()}

        needs = defaultdict[tuple[int, Plan, bool], list[int]](list)
        for place, own in waiting.items():
            for sampled, wanted in enumerate(filter(None, [own.each, samples])):
                if causal:  # one search, whose conditions are the focuses, and of one shape
                    count = len(own.focuses) if samples else own.conditions
                    needs[0, Plan(count, wanted), bool(sampled)].append(place)
                for focus in () if causal else focuses[place]:
                    needs[focus, Plan.of(self.model, wanted), bool(sampled)].append(place)

        found = defaultdict[tuple[int, int, bool], list[Reply]](list)
        for (focus, plan, sampled), places in needs.items():
            rows = np.array([np.resize(focuses[at], plan.conditions) for at in places])
            rows = rows if causal else np.full((len(places), 1), focus)
            inputs = self._guided(take(encoded, places), [waiting[at] for at in places], rows)
            program = _program(self.model, traced, sampling if sampled else decode, rules, plan)
            shared = self.params, focus, key, self._trie
            results = program(shared, inputs, self._height(batch_size, plan, attempt))
            for row, place in enumerate(places):
                for at, chosen in enumerate(dict.fromkeys(rows[row].tolist())):
                    part = take(take(results, row), [at] if causal else slice(None))
                    found[place, chosen, sampled] = self._ranked(waiting[place], chosen, *part)

        for place, own in waiting.items():
            best, votes = (
                [(focus, reply) for focus in focuses[place] for reply in found[place, focus, kind]]
                for kind in (False, True)
            )
            own.take(_least_risk(best, votes, own.request.top) if votes else best)

    def _height(self, batch_size: int, plan: Plan, attempt: int) -> int:
        """Each reply of a causal model takes much memory, and each row of padding much time."""
        if not self.model.traits.causal:
            return batch_size
        replies = plan.conditions * max(plan.n_best, self._settings[0].beam_size)
        return 1 if attempt else max(1, batch_size * TOP // max(TOP, replies))

    def _guided(self, encoded: Encoded, asked: Sequence[Selection], focuses: Any) -> Encoded:
        if self.model.traits.causal:
            encoded = encoded._replace(focuses=focuses)
        picking = [own for own in asked if isinstance(own, Picking)]
        writing = [own for own in asked if isinstance(own, Writing)]
        if picking:
            both = zip(picking, focuses, strict=True)
            nodes: Any = np.array([[*map(own.nodes, row)] for own, row in both])
            return encoded._replace(approved=nodes)
        is_typed = any(own.request.prefix for own in writing)
        if self.run.config.decode.raw and not is_typed:
            return encoded
        size, rows = self.model.sizes.vocabulary + encoded.source.shape[1], np.arange(len(asked))
        stems = Ragged.of([[*own.stem] for own in writing])
        typed: Any = stems.pad(rows, len(rows), MOST_TYPED)[:, : MOST_TYPED * is_typed]
        closed: Any = np.array([own.closed(size) for own in writing])
        return encoded._replace(opening=Opening(typed, closed))

    def _ranked(
        self, asked: Selection, focus: int, found: Found, seen: Trace | None
    ) -> list[Reply]:
        """One focus's replies: each condition's best first, by its probability, then by score."""
        (tokens, scores), log_prior, weights = jax.device_get(found)
        codec, source, has_focuses = self.run.codec, asked.source, self.model.traits.focuses
        wording = None if weights is None else Wording.of(codec, source.ids, source)
        places = sorted(
            np.ndindex(scores.shape), key=lambda at: (at[1], -log_prior[at[0]], -scores[at])
        )

        def reply(at: tuple[int, ...]) -> Reply:
            candidate = Candidate(
                text=codec.text(tokens[at].tolist(), source),
                focus=self.run.focuses[focus] if has_focuses else None,
                probability=asked.focuses[focus] if has_focuses else None,
                score=float(scores[at]),
                focus_words=wording and wording.heaviest(weights[at[0], : len(source.ids)]),
            )
            return Reply(candidate, source, tokens[at], seen and seen.of_reply(*at))

        return [reply(at) for at in places if np.isfinite(scores[at])]


@cache
def _program(
    model: Model, traced: bool, config: DecodeConfig, rules: Rules, plan: Plan
) -> Callable[..., Any]:
    def find(shared: Any, encoded: Encoded) -> tuple[Found, Trace | None]:
        params, focus, key, trie = shared
        inputs = model, params, encoded, focus, key
        found = decoding.search(*inputs, config, rules, plan, trie)
        return found, decoding.trace(*inputs, found.hypotheses.tokens) if traced else None

    return by_rows(find)


def _least_risk(
    found: list[tuple[int, Reply]], samples: list[tuple[int, Reply]], top: int
) -> list[tuple[int, Reply]]:
    best, votes = ([reply.candidate for _, reply in own] for own in (found, samples))
    return [[*found, *samples][place] for place in least_risk(best, votes, top)]


def rules_of(run: Run) -> Rules:
    """A length limit that is not set comes from the training replies, and yields to the other."""
    decode = run.config.decode
    longest = decode.max_length or max(run.manifest.longest_reply, decode.min_length or 0)
    shortest = run.manifest.shortest_reply if decode.min_length is None else decode.min_length
    return Rules(
        min(shortest, longest),
        longest,
        decode.length_penalty,
        decode.block_ngrams,
        decode.ban_unknown,
        run.codec.space,
        decode.end_above,
        decode.end_after,
        run.codec.repeatable if decode.block_ngrams else (),
    )
