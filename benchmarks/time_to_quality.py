"""Measures the time from a training command to its weights, and their validation ROUGE-L.

Usage: python -m benchmarks.time_to_quality focusjax DATA FOLDER [KEY=VALUE ...]
       python -m benchmarks.time_to_quality OPENNMT_BIN DATA FOLDER [OPTION=VALUE ...]

The first trains `frg_small` with empty caches. The second trains the copy model of OpenNMT-py
3.5.1, whose environment has the programs in OPENNMT_BIN, and scores each of its checkpoints.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import focusjax
from focusjax.core.config import Reading
from focusjax.corpus.examples import Example, find_lead, split_examples
from focusjax.corpus.splits import Corpus, load_corpus
from focusjax.corpus.words import tokenize
from focusjax.evaluation.metrics import rouge
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run

# Each checkpoint has its name, the seconds until it was saved, and its replies.
Scored = Iterator[tuple[str, float, list[str]]]

_OPENNMT: dict[str, Any] = {
    "history": 56,  # We cut the input to this many tokens, as OpenNMT-py has no such option.
    "encoder_type": "brnn",
    "layers": 1,
    "hidden_size": 128,
    "word_vec_size": 128,
    "share_vocab": True,
    "share_embeddings": True,
    "src_vocab_size": 1600,
    "copy_attn": True,
    "reuse_copy_attn": True,
    "dropout": [0.1],
    "optim": "adam",
    "learning_rate": 0.005,
    "batch_size": 32,
    "average_decay": 0.01,
    "train_steps": 1500,
    "save_checkpoint_steps": 250,
    "valid_steps": 10**6,
    "bucket_size": 4096,  # By default it would first prepare 22 epochs.
    "num_workers": 0,
    "seed": 0,
    "overwrite": True,
}
_SEARCH = "-beam_size", "1", "-block_ngram_repeat", "4", "-max_length", "40", "-ban_unk_token"

# That version cannot decode its own copy model without these two patches.
_DECODE = """
import sys, torch
import onmt.inputters.dynamic_iterator as data
from functools import partial
data.build_dynamic_dataset_iter = partial(data.build_dynamic_dataset_iter, copy=True)
from onmt.bin.translate import main
path = sys.argv[sys.argv.index("-model") + 1]
saved = torch.load(path)
saved["model"] |= {f"generator.{name}": weights for name, weights in saved["generator"].items()}
saved["generator"] = {}
torch.save(saved, path)
main()
"""


def examples(corpus: Corpus, split: str) -> list[Example]:
    return list(split_examples(corpus, split, find_lead(corpus.split("train"), None)))


def ours(corpus: Corpus, folder: Path, settings: Sequence[str]) -> Scored:
    command = [sys.executable, "-m", "focusjax", "train", "frg_small", *settings]
    command += ["--data", str(corpus.path), "--out", str(folder / "run")]
    started = time.time()
    subprocess.run(command, check=True, env=os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"})
    ended = time.time() - started
    saved = max(path.stat().st_mtime for path in (folder / "run/checkpoints").iterdir()) - started
    found = Responder(Run.open(folder / "run")).respond(map(Request, examples(corpus, "valid")))
    name = f"focusjax {focusjax.__version__} (its command ended after {ended:.0f} s)"
    yield name, saved, [candidates[0].text if candidates else "" for candidates in found]


def _write_lines(folder: Path, corpus: Corpus, history: int) -> None:
    for split in ("train", "valid"):
        sources, targets = [], []
        for example in examples(corpus, split):
            turns = ((*tokenize(turn.text), f"<{turn.speaker}>") for turn in example.history)
            sources.append([word for turn in turns for word in turn][-history:])
            targets.append(list(tokenize(example.replies[0])))
        for side, rows in (("source", sources), ("target", targets)):
            (folder / f"{split}.{side}").write_text("".join(" ".join(row) + "\n" for row in rows))


def opennmt(programs: Path, corpus: Corpus, folder: Path, settings: Sequence[str]) -> Scored:
    """Trains OpenNMT-py on text that is already tokenized, and spares it validation."""
    given = dict(setting.split("=") for setting in settings)
    options = _OPENNMT | {name: yaml.safe_load(value) for name, value in given.items()}
    _write_lines(folder, corpus, options.pop("history"))
    options["data"] = {"corpus": {"path_src": "train.source", "path_tgt": "train.target"}}
    options |= {"src_vocab": "vocabulary", "save_data": "samples", "save_model": "model"}
    (folder / "options.yaml").write_text(yaml.safe_dump(options))

    def run(program: str, *arguments: str) -> None:
        environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        subprocess.run([programs / program, *arguments], check=True, cwd=folder, env=environment)

    started = time.time()
    run("onmt_build_vocab", "-config", "options.yaml", "-n_sample", "-1")
    run("onmt_train", "-config", "options.yaml")
    for saved, path in sorted((path.stat().st_mtime, path) for path in folder.glob("model*.pt")):
        files = "-model", path.name, "-src", "valid.source", "-output", "replies"
        run("python", "-c", _DECODE, *_SEARCH, *files)
        yield path.stem, saved - started, (folder / "replies").read_text().splitlines()


def main(system: str, data: Path, folder: Path, settings: Sequence[str]) -> None:
    folder.mkdir(parents=True)
    corpus = load_corpus(data, 0, Reading())
    given = corpus, folder.resolve(), settings
    scored = ours(*given) if system == "focusjax" else opennmt(Path(system).resolve(), *given)
    for name, seconds, replies in scored:
        pairs = zip(replies, examples(corpus, "valid"), strict=True)
        score = np.mean([rouge(reply, example.replies)["rougeL"] for reply, example in pairs])
        print(f"{name}: {seconds:.0f} s, ROUGE-L {score:.1f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
