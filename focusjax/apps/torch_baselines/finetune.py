"""`focusjax finetune` fits a pretrained model to a corpus, and writes predictions like `eval`."""

from focusjax.apps.torch_baselines import hub  # noqa: F401  # It says what to install.

# isort: split

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer_pt_utils import LengthGroupedSampler

from focusjax.apps.torch_baselines.config import Tuning
from focusjax.apps.torch_baselines.dialogue import CausalLM, open_dialogue_model
from focusjax.core.candidates import Candidate, write_predictions
from focusjax.core.console import console, counted, track
from focusjax.core.errors import InputError, naming_if_damaged
from focusjax.core.files import PRIVATE_FOLDER, make_private, write_private
from focusjax.core.settings import flatten
from focusjax.core.streams import chunks
from focusjax.corpus.examples import Example, find_lead, split_examples
from focusjax.corpus.split_ids import overlapping, training_hashes
from focusjax.corpus.splits import load_corpus
from focusjax.runs.checkpoint_files import CHECKPOINTS
from focusjax.runs.folder import PREDICTIONS, locked
from focusjax.runs.migrations import upgrade_settings

_SETTINGS = "finetune.json"
_MODEL = "model"
_UNFINISHED = f"{_MODEL}.partial"
_OUTPUTS = _MODEL, _UNFINISHED, CHECKPOINTS, PREDICTIONS
_LOG_EVERY = 50
_STATE = "trainer_state.json"  # It is a checkpoint's last file.
_TRAINERS_FILE = re.compile(
    r"""(generation_)?config\.json | model(-\d+-of-\d+)?\.safetensors(\.index\.json)?
    | (optimizer|scheduler|scaler)\.pt | rng_state(_\d+)?\.pth | training_args\.bin""",
    re.VERBOSE,
)


def finetune(source: str, config: Tuning, data: Path, out: Path, split: str) -> str:
    """Trains or resumes, predicts the split, and returns a description of the device."""
    stored = _stored_settings(out)
    if stored and "split" not in config.data.model_fields_set:
        data_settings = config.data.model_copy(update={"split": stored["data.split"]})
        config = config.model_copy(update={"data": data_settings})
    corpus = load_corpus(data, config.seed, config.data)
    lead = find_lead(corpus.split("train"), config.data.lead)
    config = config.model_copy(update={"data": config.data.model_copy(update={"lead": lead})})
    train, valid, to_predict = (split_examples(corpus, s, lead) for s in ("train", "valid", split))
    transformers.set_seed(config.seed)
    with locked(out):
        trained = out / _MODEL
        model = open_dialogue_model(str(trained) if trained.exists() else source, config)
        settings = flatten(config.model_dump(exclude={"decode"}))
        _claim(out, {"the model": source, "the data": corpus.fingerprint(), **settings})
        if not trained.exists():
            leaked = set(overlapping(corpus.split("valid"), training_hashes(corpus.split("train"))))
            unseen = [example for example in valid if example.conversation_id not in leaked]
            if leaked and unseen:
                console.print(
                    f"validation leaves out {counted(len(leaked), 'training conversation')}"
                )
            _fit(model, train, unseen or valid, out)
        examples = list(to_predict)
        if (out / PREDICTIONS).is_symlink():  # It may lead to those of another run.
            (out / PREDICTIONS).unlink()
        write_predictions(out / PREDICTIONS, (e.id for e in examples), _predict(model, examples))
    console.print(f"wrote {counted(len(examples), f'{split} prediction')} to {out / PREDICTIONS}")
    return f"{model.network.device.type} (PyTorch {torch.__version__})"


def _stored_settings(out: Path) -> dict[str, Any]:
    """Returns the settings of the fine-tuning in `out`, if there is one."""
    if not (out / _SETTINGS).exists():
        return {}
    with naming_if_damaged(out / _SETTINGS) as path:
        stored = {"the model": None} | json.loads(path.read_bytes())
    return upgrade_settings(stored, flatten(Tuning().model_dump(exclude={"decode"})))


def _claim(out: Path, settings: dict[str, Any]) -> None:
    """Refuses a folder that holds anything but this same fine-tuning."""
    if old := _stored_settings(out):
        if changed := [key for key in old if old[key] != settings.get(key)]:
            raise InputError(
                f"{out} cannot resume with a change of {changed[0]}; choose another --out"
            )
        if (out / CHECKPOINTS).is_symlink():
            raise InputError(
                f"{out / CHECKPOINTS} is a link, which another run may share; "
                "put a copy of its folder in its place"
            )
    elif clashes := [name for name in _OUTPUTS if os.path.lexists(out / name)]:
        raise InputError(f"{out} already has {clashes[0]}; choose another --out")
    write_private(out / _SETTINGS, json.dumps(settings, indent=1).encode())


class _Trainer(transformers.Trainer):
    dialogue: CausalLM

    def _get_train_sampler(self, *_: Any) -> Any:
        """Groups replies by length, since padding costs the output layer as much as words do."""
        lengths = [len(pair.reply) for pair in self.train_dataset]
        return LengthGroupedSampler(self.args.train_batch_size, lengths=lengths)

    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **_: Any) -> Any:
        loss = self.dialogue.loss(dict(inputs))
        return (loss, {}) if return_outputs else loss


class _Log(transformers.TrainerCallback):
    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        for key, name in (("loss", "train"), ("eval_loss", "valid")):
            if key in logs:
                console.print(f"step {state.global_step}: {name} loss {float(logs[key]):.3f}")


def _checkpoints(folder: Path) -> list[Path]:
    """Returns the complete checkpoints, the oldest first."""
    whole = (path.parent for path in folder.glob(f"checkpoint-*/{_STATE}"))
    named = {path.name.removeprefix("checkpoint-"): path for path in whole}
    return [named[step] for step in sorted(filter(str.isdecimal, named), key=int)]


def _delete(checkpoint: Path) -> None:
    """Deletes the trainer's files. A user's file stays, and so does a link's target."""
    if checkpoint.is_symlink():
        checkpoint.unlink()
        return
    (checkpoint / _STATE).unlink()
    for path in checkpoint.iterdir():
        if _TRAINERS_FILE.fullmatch(path.name):
            path.unlink()
    with suppress(OSError):
        checkpoint.rmdir()


class _KeepLatestAndBest(transformers.TrainerCallback):
    """Replaces `save_total_limit`, which would delete whole folders with all that they hold."""

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        *older, latest = _checkpoints(Path(args.output_dir))
        make_private(latest, *(p for p in latest.iterdir() if _TRAINERS_FILE.fullmatch(p.name)))
        for checkpoint in older:
            if checkpoint.name != Path(state.best_model_checkpoint or "").name:
                _delete(checkpoint)


def _fit(model: CausalLM, train: Iterable[Example], valid: Iterable[Example], out: Path) -> None:
    """Trains with a linear decay to 0 at `train.max_steps`, and keeps the best checkpoint."""
    config = model.config
    every = min(config.train.validate_every, config.train.max_steps)
    (out / CHECKPOINTS).mkdir(PRIVATE_FOLDER, exist_ok=True)
    arguments = transformers.TrainingArguments(
        str(out / CHECKPOINTS),
        seed=config.seed,
        bf16=config.model.precision == "bfloat16",
        use_cpu=not torch.accelerator.is_available(),
        per_device_train_batch_size=config.train.batch_size,
        per_device_eval_batch_size=config.train.batch_size,
        max_steps=config.train.max_steps,
        **config.optimizer.model_dump(),
        logging_steps=_LOG_EVERY,
        eval_strategy="steps",
        eval_steps=every,
        save_steps=every,
        load_best_model_at_end=True,
        prediction_loss_only=True,
        label_names=["labels"],
        remove_unused_columns=False,
        disable_tqdm=True,
        report_to="none",
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # The loss calls the network on one device.
    trainer = _Trainer(
        model.network,
        arguments,
        model.batch,
        *([pair for example in split for pair in model.pairs(example)] for split in (train, valid)),
        callbacks=[
            _Log(),
            _KeepLatestAndBest(),
            transformers.EarlyStoppingCallback(config.train.patience),
        ],
    )
    trainer.dialogue = model
    trainer.remove_callback(transformers.PrinterCallback)
    saved = _checkpoints(out / CHECKPOINTS)
    trainer.train(resume_from_checkpoint=str(saved[-1]) if saved else None)
    unfinished = out / _UNFINISHED
    unfinished.mkdir(PRIVATE_FOLDER, exist_ok=True)
    for part in (model.network, model.tokenizer):
        part.save_pretrained(unfinished)
    make_private(*unfinished.iterdir())
    unfinished.rename(out / _MODEL)
    for checkpoint in _checkpoints(out / CHECKPOINTS):
        _delete(checkpoint)
    with suppress(OSError):
        (out / CHECKPOINTS).rmdir()


def _predict(model: CausalLM, examples: list[Example]) -> list[list[Candidate]]:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    model.network.to(device).eval()
    batches = list(chunks(map(model.prompt, examples), model.config.decode.batch_size))
    with torch.autocast(device.type, torch.bfloat16, model.config.model.precision == "bfloat16"):
        return [replies for batch in track(batches, "decoding") for replies in model.replies(batch)]
