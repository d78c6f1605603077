"""The sentences that open a report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from focusjax.apps.report.failures import Case, OfAFocus
from focusjax.core.config import Config
from focusjax.core.console import counted
from focusjax.evaluation.floors import Report
from focusjax.evaluation.intervals import Estimate
from focusjax.training.status import RunStatus

Lines = Sequence[Mapping[str, Any]]  # of metrics.jsonl

_NOTABLE = 0.01  # of the loss
_LEAST_GAIN = 0.5  # nats a reply, or points of ROUGE-L
# Per cent. A focus that steers is far above these, and the paper's at a small size far below.
_LEAST_SPREAD, _LEAST_HELD = 20, 50
_FEWEST_CASES = 10
_FEWEST_CONVERSATIONS = 5  # Resampling fewer gives an interval that is far too narrow.
_LOW_ROUGE = 10


def training(status: RunStatus, lines: Lines, config: Config) -> list[str]:
    stages, used, latest, is_finished, _ = status
    if latest is None:
        said = ["This is an export, which does not say whether training had finished."]
    elif not is_finished:
        said = [
            f"Training has not finished. It stands at step {latest.step:,}, in "
            f"{_stage(stages, latest.stage)}, and its command resumes it."
        ]
    elif latest.stage_step < config.train.max_steps:
        said = [f"Training finished at step {latest.step:,}, when valid no longer improved."]
    else:
        said = [f"Training finished at step {latest.step:,}, by reaching train.max_steps."]
    for name in stages[: used.stage + 1]:  # each has a loss of its own
        losses = [
            line.get("bound") for line in lines if (line["split"], line["stage"]) == ("valid", name)
        ]
        trend = _trend(losses, f" in the stage {name}" if stages[1:] else "")
        if name == stages[used.stage]:  # It writes the replies, so it alone is judged.
            said = [trend.verdict, *said, trend.course, *filter(None, [trend.advice])]
        elif losses:
            said.append(trend.course)
    return said


class _Trend(NamedTuple):
    verdict: str
    course: str
    advice: str = ""


def _trend(losses: Sequence[Any], where: str) -> _Trend:
    subject = f"The loss on valid{where}"
    if None in losses:
        return _Trend("No.", f"{subject} was not always finite.", "Lower optimizer.learning_rate.")
    if len(losses) < 2:
        return _Trend("It is too early to tell.", f"There were too few validations{where}.")
    first, best, last = losses[0], min(losses), losses[-1]
    if best == first:
        return _Trend("No.", f"{subject} never fell below its first value, {first:#.3g}.")
    if first > best * (1 + _NOTABLE):
        trend = _Trend("Yes.", f"{subject} fell from {first:#.3g} to {best:#.3g}.")
    else:
        trend = _Trend("Hardly.", f"{subject} hardly fell below its first value, {first:#.3g}.")
    if last > best * (1 + _NOTABLE):
        advice = f"It then rose to {last:#.3g}, which is overfitting; more data would help."
        return trend._replace(advice=advice)
    if last < losses[-2] * (1 - _NOTABLE):
        return trend._replace(
            advice="It was still falling, so longer training would probably help."
        )
    return trend


def checkpoint(status: RunStatus, config: Config) -> list[str]:
    stages, used, latest, _, damaged = status
    is_best = (latest or used).best_step == used.step
    said = [
        f"The scores are of step {used.step:,}, in {_stage(stages, used.stage)}: "
        + ("the stage's best on valid." if is_best else "the latest that can be read.")
    ]
    if config.optimizer.averaging:
        said.append("Its weights are a moving average.")
    if used.step == 0:
        said.append("They are the starting weights, which training has not beaten.")
    if damaged:
        steps = " and ".join(f"{step:,}" for step in damaged)
        said.append(f"This is a fallback, as the checkpoint of step {steps} is damaged.")
    return said


def _stage(names: Sequence[str], number: int) -> str:
    return f"stage {number + 1} of {len(names)} ({names[number]})"


def floors(scores: Report, lead: tuple[str, Estimate] | None, conversations: int) -> list[str]:
    """`lead` is over the strongest floor, by ROUGE-L."""
    ours = f"Its ROUGE-L is {scores['rougeL']:.1f}"
    if conversations < _FEWEST_CONVERSATIONS:
        return [
            f"There are too few to tell: {counted(conversations, 'conversation')}, where it takes "
            f"at least {_FEWEST_CONVERSATIONS}. {ours}."
        ]
    if lead is None:
        said = [f"{ours}. There are no floors, as this data has no train split to make them from."]
    else:
        (name, gap), (low, high) = lead, lead[1].interval
        verdict = "Yes." if low > 0 else "Not clearly." if gap.value > 0 else "No."
        said = [
            f"{verdict} {ours}, and that of the best floor, {name}, is "
            f"{scores['floors'][name]['rougeL']:.1f}. The difference lies between {low:z.1f} and "
            f"{high:z.1f}, with 95% confidence."
        ]
    if (gain := scores.get("context_gain_rougeL")) is not None:
        lost = f"Dealt to the wrong inputs, its replies lose {gain:z.1f}"
        by_chance = max(0, scores["floors"].get("random", {}).get("context_gain_rougeL", 0))
        heeds = "hardly heeds" if gain - by_chance < _LEAST_GAIN else "heeds"
        chance = f", and random ones {by_chance:.1f}" if by_chance >= _LEAST_GAIN else ""
        said.append(f"{lost}{chance}, so it {heeds} its input.")
    return said


def labelled_focus(gains: Float[np.ndarray, " examples"], cases: Sequence[Case]) -> list[str]:
    labels = [case.label for case in cases]
    right = 100 * np.mean([case.guess == case.label for case in cases])
    commonest = 100 * max(map(labels.count, set(labels))) / len(labels)
    said = [
        f"The ranker puts the right focus first in {right:.1f}% of turns, and always naming the "
        f"commonest would give {commonest:.1f}%."
    ]
    if not len(gains):
        return said
    verdict = "Yes." if gains.mean() >= _LEAST_GAIN else "Hardly."
    return [
        f"{verdict} A true reply is {gains.mean():z.1f} nats likelier under its own focus than "
        f"under another, over {counted(len(gains), 'example')}.",
        *said,
    ]


def word_focus(scores: Report, figures: Mapping[str, float]) -> list[str]:
    """`figures` are the checkpoint's on valid."""
    focus, attention = scores["focus_spread"], scores["attention_spread"]
    held, gain = scores.get("focus_word_held", 0.0), figures.get("latent_gain")
    if focus < _LEAST_SPREAD:
        verdict = "No, the samples have nearly the same focus."
    elif held < _LEAST_HELD and attention < _LEAST_SPREAD:
        verdict = "No, the focus varies but the replies do not follow it."
    else:
        verdict = "Yes."
    said = [
        f"{verdict} Between two samples, {focus:.0f}% of the focus moves, and {attention:.0f}% of "
        f"the attention. Of the replies, {held:.0f}% hold the word that they focused on most."
    ]
    if gain is not None:
        said.append(f"A true reply loses {gain:z.2f} nats if its latent is drawn from the prior.")
    return said


def failures(cases: Sequence[Case], focuses: Sequence[OfAFocus], known: Sequence[str]) -> list[str]:
    near = np.mean([max(case.rouges, default=0) >= _LOW_ROUGE for case in cases])
    said = [f"For {near:.0%} of the inputs, some suggestion reaches a ROUGE-L of {_LOW_ROUGE}."]
    common = [own for own in focuses if own.cases >= _FEWEST_CASES] or focuses
    if common[1:] and common[0].rouge < common[-1].rouge:
        low, high = common[0], common[-1]
        said.append(
            f"Replies are worst for {low.name}, at {low.rouge:.1f} over "
            f"{counted(low.cases, 'example')}, and best for {high.name}, at {high.rouge:.1f} over "
            f"{high.cases:,}."
        )
    if missed := [own for own in common if own.taken_for and own.name in known]:
        own = min(missed, key=lambda own: own.found)
        said.append(
            f"The ranker is weakest on {own.name}. It gets {own.found:.0f}% of those turns right, "
            f"and most often mistakes it for {own.taken_for}."
        )
    if unseen := [own for own in focuses if known and own.name not in known]:
        said.append(
            f"The run never saw the label {' or '.join(own.name for own in unseen)}, which counts "
            f"as a mistake in {counted(sum(own.cases for own in unseen), 'example')}."
        )
    return said
