"""The sentences that open a report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from focusjax.apps.report.failures import Case, FocusSummary
from focusjax.core.config import Config
from focusjax.core.console import counted
from focusjax.evaluation.floors import Report
from focusjax.evaluation.intervals import FEWEST_CONVERSATIONS, Estimate
from focusjax.training.status import RunStatus

Lines = Sequence[Mapping[str, Any]]  # These are the lines of metrics.jsonl.

_NOTABLE_CHANGE = 0.01  # This is a share of the loss.
_MIN_GAIN = 0.5  # This is in nats per reply, or in points of ROUGE-L.
# A focus that steers is far above these percentages, and the paper's at a small size far below.
_MIN_SPREAD, _MIN_HELD = 20, 50
_MIN_CASES = 10
_LOW_ROUGE = 10


def training(status: RunStatus, lines: Lines, config: Config) -> list[str]:
    stages, used, latest, is_finished, _ = status
    if latest is None:
        sentences = ["This is an export, which does not say whether training had finished."]
    elif not is_finished:
        sentences = [
            f"Training has not finished. It stands at step {latest.step:,}, in "
            f"{_stage(stages, latest.stage)}, and its command resumes it."
        ]
    elif latest.stage_step < config.train.max_steps:
        sentences = [f"Training finished at step {latest.step:,}, by early stopping."]
    else:
        sentences = [f"Training finished at step {latest.step:,}, by reaching train.max_steps."]
    for name in stages[: used.stage + 1]:  # Each stage has a different loss.
        losses = [
            line.get("bound") for line in lines if (line["split"], line["stage"]) == ("valid", name)
        ]
        trend = _trend(losses, f" in the stage {name}" if stages[1:] else "")
        if name == stages[used.stage]:  # It writes the replies, so it alone is judged.
            sentences = [trend.verdict, *sentences, trend.course, *filter(None, [trend.advice])]
        elif losses:
            sentences.append(trend.course)
    return sentences


class _Trend(NamedTuple):
    verdict: str
    course: str
    advice: str = ""


def _trend(losses: Sequence[Any], where: str) -> _Trend:
    subject = f"The validation loss{where}"
    if None in losses:
        return _Trend("No.", f"{subject} was not always finite.", "Lower optimizer.learning_rate.")
    if len(losses) < 2:
        return _Trend("It is too early to tell.", f"There were too few validations{where}.")
    first, best, last = losses[0], min(losses), losses[-1]
    if best == first:
        return _Trend("No.", f"{subject} never fell below its first value, {first:#.3g}.")
    if first > best * (1 + _NOTABLE_CHANGE):
        trend = _Trend("Yes.", f"{subject} fell from {first:#.3g} to {best:#.3g}.")
    else:
        trend = _Trend("Hardly.", f"{subject} hardly fell below its first value, {first:#.3g}.")
    if last > best * (1 + _NOTABLE_CHANGE):
        advice = f"It then rose to {last:#.3g}, which is overfitting; more data would help."
        return trend._replace(advice=advice)
    if last < losses[-2] * (1 - _NOTABLE_CHANGE):
        return trend._replace(
            advice="It was still falling, so longer training would probably help."
        )
    return trend


def checkpoint(status: RunStatus, config: Config) -> list[str]:
    stages, used, latest, _, damaged = status
    is_best = (latest or used).best_step == used.step
    sentences = [
        f"The scores are of step {used.step:,}, in {_stage(stages, used.stage)}: "
        + ("the stage's best in validation." if is_best else "the latest that can be read.")
    ]
    if config.optimizer.averaging:
        sentences.append("Its weights are a moving average.")
    if used.step == 0:
        sentences.append("They are the starting weights, which training has not beaten.")
    if damaged:
        steps = " and ".join(f"{step:,}" for step in damaged)
        sentences.append(f"This is a fallback, as the checkpoint of step {steps} is damaged.")
    return sentences


def _stage(names: Sequence[str], number: int) -> str:
    return f"stage {number + 1} of {len(names)} ({names[number]})"


def floors(scores: Report, margin: tuple[str, Estimate] | None, conversations: int) -> list[str]:
    """Compares the run with the floors. `margin` is its lead in ROUGE-L over the strongest."""
    opening = f"Its ROUGE-L is {scores['rougeL']:.1f}"
    if conversations < FEWEST_CONVERSATIONS:
        return [
            f"There are too few to tell: {counted(conversations, 'conversation')}, where it takes "
            f"at least {FEWEST_CONVERSATIONS}. {opening}."
        ]
    if margin is None:
        sentences = [f"{opening}. There are no floors, as this data has no training split."]
    else:
        name, gap = margin
        low, high = gap.interval
        verdict = "Yes." if low > 0 else "Not clearly." if gap.value > 0 else "No."
        sentences = [
            f"{verdict} {opening}, and that of the best floor, {name}, is "
            f"{scores['floors'][name]['rougeL']:.1f}. The difference lies between {low:z.1f} and "
            f"{high:z.1f}, with 95% confidence."
        ]
    if (gain := scores.get("context_gain_rougeL")) is not None:
        lost = f"Shuffled among the inputs, its replies lose {gain:z.1f}"
        random_gain = max(0, scores["floors"].get("random", {}).get("context_gain_rougeL", 0))
        verb = "hardly uses" if gain - random_gain < _MIN_GAIN else "uses"
        aside = f", and random ones {random_gain:.1f}" if random_gain >= _MIN_GAIN else ""
        sentences.append(f"{lost}{aside}, so it {verb} its input.")
    return sentences


def labelled_focus(gains: Float[np.ndarray, " examples"], cases: Sequence[Case]) -> list[str]:
    labels = [case.label for case in cases]
    accuracy = 100 * np.mean([case.guess == case.label for case in cases])
    majority = 100 * max(map(labels.count, set(labels))) / len(labels)
    sentences = [
        f"The ranker puts the right focus first in {accuracy:.1f}% of turns, and always naming the "
        f"commonest would give {majority:.1f}%."
    ]
    if not len(gains):
        return sentences
    verdict = "Yes." if gains.mean() >= _MIN_GAIN else "Hardly."
    return [
        f"{verdict} A true reply is {gains.mean():z.1f} nats likelier under its true focus than "
        f"under another, over {counted(len(gains), 'example')}.",
        *sentences,
    ]


def word_focus(scores: Report, figures: Mapping[str, float]) -> list[str]:
    """Judges the word-level focus. `figures` are the checkpoint's validation metrics."""
    focus, attention = scores["focus_spread"], scores["attention_spread"]
    held = scores.get("focus_word_held", 0.0)
    gain = figures.get("latent_gain")
    if focus < _MIN_SPREAD:
        verdict = "No, the samples have nearly the same focus."
    elif held < _MIN_HELD and attention < _MIN_SPREAD:
        verdict = "No, the focus varies but the replies do not follow it."
    else:
        verdict = "Yes."
    sentences = [
        f"{verdict} Between two samples, {focus:.0f}% of the focus moves, and {attention:.0f}% of "
        f"the attention. Of the replies, {held:.0f}% hold the word that they focused on most."
    ]
    if gain is not None:
        sentences.append(
            f"A true reply loses {gain:z.2f} nats if its latent is drawn from the prior."
        )
    return sentences


def failures(
    cases: Sequence[Case], focuses: Sequence[FocusSummary], known: Sequence[str]
) -> list[str]:
    near = np.mean([max(case.rouges, default=0) >= _LOW_ROUGE for case in cases])
    sentences = [
        f"For {near:.0%} of the inputs, some suggestion reaches a ROUGE-L of {_LOW_ROUGE}."
    ]
    common = [f for f in focuses if f.cases >= _MIN_CASES] or focuses
    if common[1:] and common[0].rouge < common[-1].rouge:
        low, high = common[0], common[-1]
        sentences.append(
            f"Replies are worst for {low.name}, at {low.rouge:.1f} over "
            f"{counted(low.cases, 'example')}, and best for {high.name}, at {high.rouge:.1f} over "
            f"{high.cases:,}."
        )
    if missed := [f for f in common if f.confused_with and f.name in known]:
        weakest = min(missed, key=lambda f: f.recall)
        sentences.append(
            f"The ranker is weakest on {weakest.name}. It gets {weakest.recall:.0f}% of those "
            f"turns right, and most often mistakes it for {weakest.confused_with}."
        )
    if unseen := [f for f in focuses if known and f.name not in known]:
        sentences.append(
            f"The run never saw the label {' or '.join(f.name for f in unseen)}, which counts "
            f"as a mistake in {counted(sum(f.cases for f in unseen), 'example')}."
        )
    return sentences
