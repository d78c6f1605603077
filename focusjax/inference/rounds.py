"""One round of searches: from the selections' needs to the engine's jobs, and back as text."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from focusjax.core.candidates import Candidate
from focusjax.inference.engine import Capacity, Engine, Job, Prefilled, Result, Settings
from focusjax.inference.explanations import Reply
from focusjax.inference.selection import Selection
from focusjax.inference.sheet import Sheet
from focusjax.runs.run import Run
from focusjax.search.mbr import least_risk
from focusjax.search.rules import Rules

_SHEET_LENGTH_STEP = 16  # Lengths are rounded up, so that an edited sheet seldom compiles.

FocusedReplies = list[tuple[int, Reply]]


def settings_of(run: Run, sheet: Sheet | None, capacity: Capacity, traced: bool) -> Settings:
    """A sheet's rows are exempt from the rules. Other replies are as long as those of training."""
    # These keys shape no program, so they must not compile another.
    unused = dict.fromkeys(["replies", "min_confidence", "complete_above"])
    decode = run.config.decode.model_copy(update=unused)
    if sheet:
        beam_size = max(capacity.sheet_beam, decode.beam_size)
        decode = decode.model_copy(
            update={"method": "beam", "beam_size": beam_size, "mbr_samples": 0}
        )
        longest = sheet.longest_row + -sheet.longest_row % _SHEET_LENGTH_STEP
        return Settings(decode, Rules(0, longest, decode.length_penalty, ban_unknown=False), traced)

    longest = decode.max_length or max(run.manifest.longest_reply, decode.min_length or 0)
    shortest = run.manifest.shortest_reply if decode.min_length is None else decode.min_length
    rules = Rules(
        min(shortest, longest),
        longest,
        decode.length_penalty,
        decode.ban_unknown,
        run.codec.space,
        decode.end_above,
        decode.end_after,
    )
    return Settings(decode, rules, traced)


def search_round(
    run: Run,
    engine: Engine,
    prefilled: Prefilled,
    selections: Sequence[Selection],
    settings: Settings,
    attempt: int,
) -> None:
    """Hands each selection that lacks replies what the engine finds for its missing focuses."""
    waiting = {row: selection for row, selection in enumerate(selections) if selection.missing}
    samples = 0 if attempt else settings.decode.mbr_samples

    def job(row: int, selection: Selection) -> Job:
        # In minimum-Bayes-risk decoding, the samples of all focuses have a vote.
        focuses = list(selection.focuses) if samples else selection.missing
        constraints = {focus: selection.constraints(focus) for focus in focuses}
        most_focuses = max(len(focuses), selection.most_focuses)
        judge = selection.screen.confidence_model.judge
        wishes = selection.request.traced, judge if judge.size else None
        return Job(row, constraints, selection.replies_per_focus, most_focuses, *wishes)

    def search(jobs: list[Job], settings: Settings) -> list[FocusedReplies]:
        results = engine.search(prefilled, jobs, settings, attempt)
        names = run.focuses if engine.model.traits.focuses else ()
        return [
            [
                (focus, reply)
                for focus in job.constraints
                for reply in _replies(run, names, waiting[job.row], focus, by_focus[focus])
            ]
            for job, by_focus in zip(jobs, results, strict=True)
        ]

    jobs = [job(row, selection) for row, selection in waiting.items()]
    found = search(jobs, settings)
    if samples:
        sampling = settings._replace(decode=settings.decode.model_copy(update={"method": "sample"}))
        votes = search([job._replace(replies=samples) for job in jobs], sampling)
        tops = (selection.request.top for selection in waiting.values())
        found = list(map(_least_risk, found, votes, tops))
    for selection, replies in zip(waiting.values(), found, strict=True):
        selection.take(replies)


def _replies(
    run: Run, focus_names: Sequence[str], selection: Selection, focus: int, result: Result
) -> list[Reply]:
    """Each condition's best reply comes first, by the condition's probability and then by score."""
    ((tokens, scores), log_prior, word_focus), tracer, fits = result
    source = selection.source

    def reply(condition: int, rank: int) -> Reply:
        focus_words = None
        if word_focus is not None:
            weights = np.asarray(word_focus[condition, : len(source.ids)])
            focus_words = selection.wording.heaviest(weights)
        candidate = Candidate(
            text=run.codec.text(tokens[condition, rank].tolist(), source),
            focus=focus_names[focus] if focus_names else None,
            probability=selection.focuses[focus] if focus_names else None,
            score=float(scores[condition, rank]),
            focus_words=focus_words,
        )
        ids = np.asarray(tokens[condition, rank])
        fit = 0.0 if fits is None else float(fits[condition, rank])
        return Reply(candidate, source, ids, tracer and partial(tracer, condition, rank), fit)

    places = sorted(
        np.ndindex(scores.shape), key=lambda at: (at[1], -log_prior[at[0]], -scores[at])
    )
    return [reply(*place) for place in places if np.isfinite(scores[place])]


def _least_risk(found: FocusedReplies, samples: FocusedReplies, top: int) -> FocusedReplies:
    if not samples:
        return found
    best, votes = ([reply.candidate for _, reply in replies] for replies in (found, samples))
    return [[*found, *samples][place] for place in least_risk(best, votes, top)]
