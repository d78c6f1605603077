"""`focusjax learn` goes from a run and its recorded choices to the next run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from focusjax.core.config import Reading
from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.core.settings import Overrides, flatten
from focusjax.corpus.choices import CHOSEN, outcomes_by_id
from focusjax.corpus.examples import Example, examples_of
from focusjax.corpus.outdated import find_outdated
from focusjax.corpus.readers import read_records
from focusjax.corpus.records import Record, fields_of
from focusjax.corpus.split_ids import content_hashes
from focusjax.evaluation.assisting import sample_conversations
from focusjax.evaluation.changes import Change, changes, first_texts
from focusjax.focuses.labeller import NO_FOCUS
from focusjax.inference.responder import Request, Responder
from focusjax.runs.focus_names import examples_as_trained
from focusjax.runs.presets import overridden
from focusjax.runs.run import Run
from focusjax.training.finishing.probes import refine_judge
from focusjax.training.launch import train

_HELD_OUT = 0.2  # The latest conversations, with this share of the choices, judge the new run.
_LEAST_CONVERSATIONS = 2
_EARLIER = "earlier-"
_OF_BOTH_RUNS = "model.backbone", "model.precision"
_SETTINGS = {
    "data.choices_share": 0.1,
    "train.validate_every": 50,
    "train.validation_size": None,  # A sample might miss the held-out choices.
    "optimizer.schedule": "cosine",
    "optimizer.warmup_steps": 10,
}
_LEARNING_RATE_SCALE = 0.3
_UPDATES, _UPDATES_WITH_A_BACKBONE = 300, 100  # A backbone can already spell a new reply.
# A run can change these, but they are about the files that it read, and the next reads a copy.
_OF_THE_OLD_FILES = "data.columns.", "data.encoding", "data.leave_out", "data.split"
_OF_THE_OLD_TRAINING = "train.stop_after", "train.word_vectors", "optimizer.decay_steps"
_OF_THE_OLD_LABELS = "data.labels", "data.max_labels", "data.discover", "data.label_rest"

# For each example's id, this has its focus, and whether its reply is still to be learnt.
Edits = Mapping[str, tuple[str | None, bool]]


def learn(
    folder: Path, choices: Path, data: Path | None, out: Path, overrides: Overrides
) -> list[Change]:
    """Trains on the choices beside the run's own data, and compares the two runs."""
    run = Run.open(folder, overrides)
    overridden(run.config, overrides)  # A mistyped key is refused before any work is done.
    reading = {key: value for key, value in overrides.items() if key in _OF_BOTH_RUNS}
    run = run.for_decoding(reading)
    corpus, lead, old_train, old_valid = examples_as_trained(run, data)
    new = _new_choices(run, choices, corpus.split("train"))
    learnt, held_out = _split_by_time(new)
    new_ids = {record.id for record in new}
    old = {
        split: [e for e in examples if e.conversation_id not in new_ids]
        for split, examples in (("train", old_train), ("valid", old_valid))
    }

    responder = Responder(run.unrestricted())
    chosen, recent = (list(examples_of(records, lead)) for records in (learnt, held_out))
    firsts = [replies[:1] for replies in responder.respond(map(Request, [*chosen, *recent]))]
    suggested = ["".join(reply.text for reply in first) for first in firsts]
    # A choice without a focus goes under the one that the ranker puts first, and so is shown first.
    labelled = {
        e.id: (run.renamed.get(e.focus, e.focus) if e.focus else first[0].focus, True)
        for e, first in zip([*chosen, *recent], firsts, strict=True)
        if e.focus or first
    }
    every_old = [*old["train"], *old["valid"]]
    outdated = find_outdated(every_old, chosen, suggested[: len(chosen)])
    _announce(len(chosen), len(recent), list(compress(every_old, outdated)))
    # Each split has its own edits, since ids may repeat from one to the next.
    verdicts = zip(_labels(run, every_old), (~outdated).tolist(), strict=True)
    edits = {split: {e.id: next(verdicts) for e in examples} for split, examples in old.items()}
    current = (e for e in old["valid"] if edits["valid"][e.id][1])
    rest = sample_conversations(current, responder.capacity.sample_size)
    before = suggested[len(chosen) :], first_texts(responder, rest)
    del responder  # A backbone must not be held twice.

    splits = {
        name: [_as_old(_edited(r, edits.get(name, {}))) for r in records if r.id not in new_ids]
        for name, records in corpus.splits.items()
    }
    splits["train"] += [_edited(record, labelled) for record in learnt]
    splits["valid"] += [_edited(record, labelled) for record in held_out]
    as_fields = {name: list(map(fields_of, records)) for name, records in splits.items()}
    train(_settings(run), as_fields, out, overrides)

    responder = Responder(Run.open(out, overrides).unrestricted())
    # The judge is new, so the choices of earlier weeks refine it too.
    held_out_ids = {record.id for record in held_out}
    recorded = [r for _, r in read_records(choices, Reading()) if r.id not in held_out_ids]
    refine_judge(responder, list(examples_of(recorded, lead)), dict(outcomes_by_id(choices)))
    return [
        *changes("held-out choices", recent, before[0], first_texts(responder, recent)),
        *changes("the old validation split", rest, before[1], first_texts(responder, rest)),
    ]


def _new_choices(run: Run, path: Path, train: Iterable[Record]) -> list[Record]:
    """Returns those that the run has not been trained on, in the order in which they were made."""
    records = [r for _, r in read_records(path, Reading()) if str(r.id).startswith(CHOSEN)]
    known = set(() if (hashes := run.trained_on()) is None else hashes.tolist())
    # A post's hash leaves out its response, so a new one to a known post is told by its id.
    train_ids = {str(record.id).removeprefix(_EARLIER) for record in train}
    return [
        record
        for record, content in zip(records, content_hashes(records).tolist(), strict=True)
        if content not in known or (record.post and record.id not in train_ids)
        if any(examples_of([record], run.config.data.lead))
    ]


def _split_by_time(choices: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Holds out the latest conversations. A later choice in one repeats its earlier choices."""
    conversations: list[list[Record]] = []
    so_far: dict[tuple[str, ...], list[Record]] = {}
    for record in choices:
        texts = tuple(turn.text for turn in record.spoken)
        beginnings = (texts[:length] for length in reversed(range(1, len(texts))))
        # Many conversations open alike, so each choice can be continued only once.
        conversation = so_far.pop(next(filter(so_far.get, beginnings), ()), [])
        if not conversation:
            conversations.append(conversation)
        conversation.append(record)
        so_far[texts] = conversation
    if len(conversations) < _LEAST_CONVERSATIONS:
        raise InputError(
            f"there are new choices from {counted(len(conversations), 'conversation')}, and it "
            f"takes {_LEAST_CONVERSATIONS}; --choices must name the file that --record wrote"
        )
    earlier, held_out = conversations, list[Record]()
    while earlier[1:] and len(held_out) < _HELD_OUT * len(choices):
        held_out = earlier.pop() + held_out
    return [record for records in earlier for record in records], held_out


def _labels(run: Run, examples: Sequence[Example]) -> Iterator[str | None]:
    """Yields the focuses as the run knows them, so that discovered ones keep their meaning."""
    ids = run.codec.focuses([e._replace(replies=e.replies[:1]) for e in examples])
    for example, focus in zip(examples, ids, strict=True):
        yield example.focus if focus == NO_FOCUS else run.focuses[focus]


def _announce(learnt: int, held_out: int, outdated: Sequence[Example]) -> None:
    console.print(f"learning {counted(learnt, 'choice')}, and holding out the latest {held_out}")
    if outdated:
        console.print(
            f"the choices overrule {len(outdated):,} of the old replies, which are left out, "
            f"such as: {outdated[0].replies[0]}"
        )


def _edited(record: Record, edits: Edits) -> Record:
    if record.turns is None:
        _, is_current = edits.get(str(record.id), (None, True))
        return record if is_current else replace(record, responses=())
    turns = list(record.turns)
    for number, turn in enumerate(turns):
        if edit := edits.get(f"{record.id}#{number}"):
            turns[number] = replace(turn, focus=edit[0], history_only=not edit[1])
    return replace(record, turns=tuple(turns))


def _as_old(record: Record) -> Record:
    """A choice of an earlier week counts no more than any other conversation."""
    is_choice = str(record.id).startswith(CHOSEN)
    return replace(record, id=f"{_EARLIER}{record.id}") if is_choice else record


def _settings(run: Run) -> dict[str, Any]:
    config = run.config
    # A post cannot carry a label, so a run of posts finds its own again.
    labelling = _OF_THE_OLD_LABELS if config.data.lead else ()
    dropped = (*_OF_THE_OLD_FILES, *_OF_THE_OLD_TRAINING, *labelling)
    kept = {k: v for k, v in flatten(config.model_dump()).items() if not k.startswith(dropped)}
    # A run that has learnt from choices has the lower rate already.
    scale = 1.0 if config.data.choices_share else _LEARNING_RATE_SCALE
    sheet = config.decode.replies and str((run.folder / config.decode.replies).resolve())
    updates = _UPDATES_WITH_A_BACKBONE if "model.backbone" in kept else _UPDATES
    return (
        kept
        | _SETTINGS
        | {
            "optimizer.learning_rate": scale * config.optimizer.learning_rate,
            "train.max_steps": updates,
            "optimizer.decay_steps": updates,
            "train.start_from": str(run.folder.resolve()),
            "decode.replies": sheet,
        }
    )
