"""A run's model at work on many examples: replies as text, and perplexity."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

import jax
import numpy as np

from focusjax.apps.cli.process import use_compilation_cache
from focusjax.core.candidates import Candidate
from focusjax.core.devices import replicate
from focusjax.core.errors import InputError, naming_keys_if_out_of_memory
from focusjax.corpus.examples import Example
from focusjax.corpus.words import find_name, fold
from focusjax.inference.decoding import Found, Level, Plan, Trace, levels
from focusjax.inference.explanations import Explanation, Reply, Wording
from focusjax.inference.programs import batches, scorer, searcher
from focusjax.models import stages_of
from focusjax.runs.checkpoints import Checkpoints
from focusjax.runs.run import Run
from focusjax.search.mbr import least_risk
from focusjax.search.rules import Rules
from focusjax.tokens.batches import Ragged
from focusjax.tokens.codec import Source
from focusjax.tokens.pieces import SPACE

MAX_TOP = 100
_SEARCH_KEYS = "decode.batch_size, decode.beam_size or --top"


class Predictor:
    def __init__(self, run: Run, one_shape: bool = False) -> None:
        """With `one_shape`, neither an input's length nor steering compiles another program."""
        use_compilation_cache()
        self._run, self._one_shape = run, one_shape
        progress, params = Checkpoints(run.folder).best()
        self._model = stages_of(run.config, run.codec.vocabulary)[progress.stage].model
        self._params = replicate(params)
        self._key = jax.random.key(run.config.seed)
        self._rules = rules_of(run)
        calibrated = progress.best_figures if run.config.decode.calibrate else {}
        self._temperature = calibrated.get("temperature", 1.0)
        # The focuses that the model can write for. Empty if it has none.
        self.focuses = run.focuses if self._model.has_focuses else ()

    @naming_keys_if_out_of_memory(_SEARCH_KEYS)
    def predict(
        self,
        examples: Sequence[Example],
        top: int,
        focus: str | None = None,
        dwell_on: Sequence[str] = (),
    ) -> list[list[Candidate]]:
        results: list[list[Candidate]] = [[] for _ in examples]
        for row, replies in self._replies(examples, top, focus, dwell_on, traced=False):
            results[row] = [reply.candidate for reply in replies]
        return results

    @naming_keys_if_out_of_memory(_SEARCH_KEYS)
    def explain(
        self,
        examples: Sequence[Example],
        top: int,
        focus: str | None = None,
        dwell_on: Sequence[str] = (),
    ) -> list[list[Explanation]]:
        """The replies of `predict`, with what each attended to."""
        results: list[list[Explanation]] = [[] for _ in examples]
        for row, replies in self._replies(examples, top, focus, dwell_on, traced=True):
            results[row] = [Explanation.of(reply, self._run.codec) for reply in replies]
        return results

    def levels(self, example: Example) -> dict[str, Level]:
        """The attention among turns and among blocks, for an encoder that has it."""
        ids = self._run.codec.source(example).ids
        return jax.device_get(levels(self._model, self._params, np.array(ids), self._key))

    def check_focus(self, focus: str | None) -> None:
        if focus is not None and find_name(focus, self.focuses) is None:
            known = ", ".join(self.focuses) or "none"
            raise InputError(f"unknown focus {focus}; this run has {known}")

    def _replies(
        self,
        examples: Sequence[Example],
        top: int,
        focus: str | None,
        dwell_on: Sequence[str],
        traced: bool,
    ) -> Iterator[tuple[int, list[Reply]]]:
        """Each example's number, with its best replies."""
        decode, sources = self._run.config.decode, self._sources(examples, top, focus)
        plans = [(decode, Plan.of(self._model, top, one_focus=focus is not None))]
        if decode.mbr_samples:
            sampling = decode.model_copy(update={"method": "sample"})
            plans.append((sampling, Plan.of(self._model, decode.mbr_samples, one_focus=True)))
        searches = [searcher(self._model, traced, how, self._rules, *plan) for how, plan in plans]
        marked = self._marked(sources, dwell_on)
        ids = Ragged.of([source.ids for source in sources])
        for rows, padded in batches(ids, self._run.config, self._one_shape, "decoding"):
            emphasis = marked and np.float32(decode.steering) * marked.pad(rows, *padded.shape)
            results = [find((self._params, self._key), padded, emphasis) for find in searches]
            for place, row in enumerate(rows):
                own = jax.tree.map(itemgetter(place), results)
                best, *sampled = (self._ranked(sources[row], focus, *result) for result in own)
                yield row, _least_risk(best, sampled[0], top) if sampled else best[:top]

    def _sources(self, examples: Sequence[Example], top: int, focus: str | None) -> list[Source]:
        if not 1 <= top <= MAX_TOP:
            raise InputError(f"top must be between 1 and {MAX_TOP}, not {top}")
        self.check_focus(focus)
        codec = self._run.codec
        turns = codec.config.data.max_turns
        codec.vocabulary.mention_new_speakers(t.speaker for e in examples for t in e.recent(turns))
        return [codec.source(example) for example in examples]

    def _marked(self, sources: Sequence[Source], words: Sequence[str]) -> Ragged | None:
        if not (words or self._one_shape):
            return None
        wordings = [Wording.of(self._run.codec, source.ids, source) for source in sources]
        for word in words:
            if not any(any(wording.marked([word])) for wording in wordings):
                raise InputError(
                    f"cannot dwell on {word!r}; name whole words from the last "
                    f"{self._run.config.data.max_source_length} tokens of the input"
                )
        return Ragged.of([wording.marked(words) for wording in wordings])

    def _ranked(
        self, source: Source, only: str | None, found: Found, seen: Trace | None
    ) -> list[Reply]:
        """One example's replies: each condition's best first, by its probability, then by score."""
        scores, tokens = np.asarray(found.hypotheses.scores), np.asarray(found.hypotheses.tokens)
        log_prior = np.asarray(found.log_prior, float)
        each = len(log_prior) // len(self.focuses or [None])  # conditions for each focus
        names = [name for name in self.focuses or [None] for _ in range(each)]
        weights = np.exp((log_prior - log_prior.max()) / self._temperature)
        places = sorted(
            np.ndindex(scores.shape), key=lambda at: (at[1], -log_prior[at[0]], -scores[at])
        )
        return [
            Reply(
                Candidate(
                    text=self._run.codec.text(tokens[at].tolist(), source),
                    focus=names[at[0]],
                    probability=each * weights[at[0]] / weights.sum() if self.focuses else None,
                    score=float(scores[at]),
                ),
                source,
                tokens[at],
                seen and seen.of_reply(*at),
            )
            for at in places
            if np.isfinite(scores[at]) and fold(only) in (None, fold(names[at[0]]))
        ]

    def unknown_rate(self, examples: Sequence[Example]) -> float:
        """Of 100 characters of the references, those that the model can neither write nor copy."""
        codec, unknown, total = self._run.codec, 0, 0
        for example in examples:
            copied = codec.source(example).unknown if self._model.copies else {}
            encoded = codec.encoder.encode(example.replies)
            for reply in example.replies:
                lost = (t for t in encoded[reply] if isinstance(t, str) and t not in copied)
                unknown += sum(len(piece.removeprefix(SPACE)) for piece in lost)
                total += sum(map(len, reply.split()))
        return 100 * unknown / total

    @naming_keys_if_out_of_memory("decode.batch_size")
    def perplexity(self, examples: Sequence[Example], samples: int) -> float:
        """Of the references, for each token, with the condition summed out."""
        pairs = self._run.codec.pairs(examples, cut=False)
        score = scorer(self._model, self._model.conditions(samples))
        total = 0.0
        for rows, source in batches(pairs.source, self._run.config, False, "perplexity"):
            target = pairs.target.pad(rows, len(source), int(pairs.target.lengths.max()))
            joint = np.add(*score((self._params, self._key), source, target))
            total += np.logaddexp.reduce(joint[: len(rows)], axis=-1).sum()
        return float(np.exp(-total / pairs.target.lengths.sum()))


def _least_risk(found: list[Reply], samples: list[Reply], top: int) -> list[Reply]:
    pool = found + samples
    places = least_risk([r.candidate for r in found], [r.candidate for r in samples], top)
    return [pool[place] for place in places]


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
        run.codec.vocabulary.piece_ids.get(SPACE),
    )
