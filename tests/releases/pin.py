"""Records what a release stores and answers. Run it once, at the release's own commit.

A release needs only what the earlier ones lack, so change the tables below for the next.

Usage: python -m tests.releases.pin NUMBER
"""

import json
import shutil
import sys
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenizers import Regex, Tokenizer, pre_tokenizers, trainers

import focusjax
from benchmarks.made_up import TINY_LLAMA, write_backbone
from focusjax.corpus.choices import Choices
from focusjax.corpus.records import Turn
from focusjax.corpus.synthetic import write_hearings
from tests.helpers import read_jsonl, run_python

HERE = "/where/it/was/stored"  # stands for the folder in the paths that a run notes
TURNS = [
    {"speaker": "plaintiff", "text": "I lent Kamo 4700 yuan."},
    {"speaker": "judge", "text": "Did Kamo receive the 4700 yuan?"},
    {"speaker": "defendant", "text": "Yes, 我收到了。"},
]
# Its letters are like those of training, so its replies have a confidence above 0.
FAMILIAR = [*TURNS[:2], {"speaker": "defendant", "text": "Yes, I received it."}]
_ALL = {
    "optimizer.warmup_steps": 1,
    "train.batch_size": 8,
    "train.buckets": 1,
    "train.max_steps": 4,
    "train.log_every": 1,
    "decode.max_length": 6,
}
_RNN = _ALL | {"data.vocab_size": 100, "data.max_source_length": 32, "model.dropout": 0}
_FRG = _RNN | {"model.output_dropout": 0, "model.hide_words": 0}
_FRG |= {f"model.{part}_size": 4 for part in ("embedding", "encoder", "decoder", "attention")}
_FRG |= {"model.level_size": 4}
_CVAE = _RNN | {f"model.{part}_size": 4 for part in ("hidden", "attention", "latent")}
_CVAE |= {"model.annealing_steps": 2, "model.least_idf": 1.0}
_LM = _ALL | {"model.backbone": "backbone", "model.adapted_layers": 1, "train.batch_size": 1}
_LM |= {"model.adapter_rank": 2, "model.focal_rank": 2, "data.max_source_length": 128}
_LM |= {"optimizer.learning_rate": 0.02, "optimizer.averaging": 0.5}
# Each run's preset and settings, and its last step. It is finished, and later made longer.
RUNS = {
    "frg_lm": ("frg_lm", _LM, 4),
    "cvae_focused": ("cvae_focused", _CVAE, 4),
    "frg_guided": ("frg_guided", _FRG | {"model.least_idf": 1.0}, 8),
    "approved": ("frg_small", _FRG | {"decode.replies": "approved.csv"}, 8),
}
_EXPORTS = {"approved": {}, "frg_lm": {"model.backbone": "backbone"}}
_LONGER = {"train.max_steps": 6}
_APPROVED = """\
text,focus,triggers
Was any interest agreed?,Interest,
Who signed as the guarantor?,Guarantee,
"Please speak up, we cannot hear you.",,
Please show the receipt.,,收到; got it
The court will now adjourn.,Closing,
"""
# As in Qwen and Llama 3, a mark and the line break after it are one token.
_QWENS_WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def answers(run, overrides=None, turns=TURNS):
    """As the search finds them, before any is screened."""
    found = focusjax.load(run, {"decode.raw": True} | (overrides or {})).suggest(turns)
    return [candidate.model_dump() for candidate in found]


def losses(run):
    """Every logged figure but the speed."""
    lines = read_jsonl(Path(run, "metrics.jsonl"))
    return [{key: own for key, own in line.items() if key != "examples_per_s"} for line in lines]


def _cli(*arguments):
    script = f"import os, runpy; os.chdir({str(Path.cwd())!r}); runpy.run_module('focusjax')"
    return run_python("-c", script, *arguments).stdout


def _store_backbone():
    sizes = {"vocab_size": 400, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    file = str(write_backbone(Path("backbone"), TINY_LLAMA | sizes) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_QWENS_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=sizes["vocab_size"],
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    turns = (turn for record in read_jsonl(Path("data/train.jsonl")) for turn in record["turns"])
    tokenizer.train_from_iterator((f"{t['speaker']}: {t['text']}\n" for t in turns), trainer)
    tokenizer.save(file)


def _store_choices():
    choices, history = Choices(Path("choices.jsonl"), "judge"), [Turn(**turn) for turn in TURNS]
    keys = [choices.add(tuple(history), f"利息是{n}吗？", "Interest") for n in range(5)]
    choices.add(tuple(history[:1]), "When was that?", None, keys[0])
    choices.remove(keys[1])


def _store_run(name, preset, settings, last_step):
    run = focusjax.train(preset, "data", name, settings)
    longer = focusjax.train(preset, "data", shutil.copytree(run, f"../{name}"), settings | _LONGER)
    return {
        "preset": preset,
        "settings": settings | _LONGER,
        "paused_at": last_step,
        "answers": answers(run),
        "familiar_answers": answers(run, turns=FAMILIAR),
        "losses": losses(longer),
    }


def files_with_paths(folder):
    names = "run.json", "config.yaml", "_CHECKPOINT_METADATA"
    return [path for name in names for path in folder.rglob(name)]


def _without_this_machine(run):
    for marker in run.rglob("commit_success.txt"):
        marker.write_text("")
    for events in run.glob("tensorboard/*"):
        events.rename(events.with_name("events.out.tfevents.1700000000.host"))
    for path in files_with_paths(run):
        path.write_text(path.read_text().replace(str(Path.cwd()), HERE))


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(out):
    out.mkdir()
    with TemporaryDirectory() as work:
        stored = Path(work, "stored")
        write_hearings(stored / "data", 8)
        with chdir(stored):
            Path("approved.csv").write_text(_APPROVED, "utf-8")
            _store_backbone()
            _store_choices()
            runs = {name: _store_run(name, *arguments) for name, arguments in RUNS.items()}
            _cli("replies", "mine", "approved", "--out", "draft.csv")
            exports = {}
            for name, overrides in _EXPORTS.items():
                _cli("export", name, "--out", export := f"{name}_export")
                exports[export] = {"overrides": overrides, "answers": answers(export, overrides)}
            readings = {"choices": _cli("data", "inspect", "choices.jsonl", "--json")}
            for name in RUNS:
                _without_this_machine(Path(name))
            with tarfile.open(out / "stored.tar.xz", "w:xz") as archive:
                archive.add(".", filter=_anonymous)
    expected = {"runs": runs, "exports": exports, "readings": readings}
    (out / "expected.json").write_text(json.dumps(expected, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(Path(__file__).parent.resolve() / str(int(sys.argv[1])))
