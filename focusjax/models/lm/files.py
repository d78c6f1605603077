"""Where a pretrained decoder's files are: in a folder, or on the Hugging Face hub."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from focusjax.core.errors import InputError, require_extra

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
ADAPTER_CONFIG = "adapter_config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"

_SHARDS = "model*.safetensors"
_SHARD_COUNT = re.compile(r"-of-(\d+)\.safetensors$")
_ON_THE_HUB = re.compile(r"\w[\w.-]*/[\w.-]+(@.*)?")
_COMMIT = re.compile("[0-9a-f]{40}")


@contextmanager
def reading(name: str, file: str) -> Iterator[None]:
    """Names the file if the block finds it malformed."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        raise InputError(f"cannot read {file} of {name}: {error!r}; get the model again") from None


def config_file(name: str) -> Path:
    return _locate(name, (CONFIG, ADAPTER_CONFIG), partial(_matching, name, CONFIG))[0]


def tokenizer_file(name: str) -> Path:
    return _locate(pinned(name), (TOKENIZER,), partial(_matching, name, TOKENIZER))[0]


def weight_files(name: str, legacy: bool) -> list[Path]:
    """The files that transformers would read. A legacy run was trained on all that match."""

    def find(folder: Path) -> list[Path]:
        if not legacy and (folder / WEIGHTS).is_file():
            return [folder / WEIGHTS]
        if not legacy and (folder / INDEX).is_file():
            with reading(name, INDEX):
                shards = set(json.loads((folder / INDEX).read_bytes())["weight_map"].values())
                return [_matching(name, shard, folder)[0] for shard in sorted(shards)]
        paths = _matching(name, _SHARDS, folder)
        counts = [int(found[1]) if (found := _SHARD_COUNT.search(p.name)) else 1 for p in paths]
        if len(paths) < min(counts):
            raise InputError(f"{name} has {len(paths)} of {min(counts)} shards; get it again")
        return paths

    return _locate(pinned(name), (_SHARDS, INDEX), find)


def pinned(name: str) -> str:
    """A name on the hub becomes NAME@COMMIT, so that all the files come from one commit."""
    commit = config_file(name).parent.name
    if Path(name).is_dir() or not _COMMIT.fullmatch(commit):
        return name
    return f"{name.partition('@')[0]}@{commit}"


def _matching(name: str, pattern: str, folder: Path) -> list[Path]:
    if not (found := sorted(path for path in folder.glob(pattern) if path.is_file())):
        raise InputError(
            f"model.backbone={name} has no {pattern} on this machine; "
            f"it needs {CONFIG}, {TOKENIZER} and {_SHARDS}"
        )
    return found


def _locate(name: str, patterns: tuple[str, ...], find: Callable[[Path], list[Path]]) -> list[Path]:
    """Only the first pattern must match. `find` picks from a folder, or says what it lacks."""
    require_extra("lm", "tokenizers")
    if Path(name).is_dir():
        return find(Path(name))
    if not _ON_THE_HUB.fullmatch(name):  # The name of a private folder is not sent there.
        raise InputError(
            f"model.backbone={name} is no folder, nor an OWNER/NAME on the hub; "
            "set it to the folder that holds the model"
        )
    if _COMMIT.fullmatch(name.partition("@")[2]):  # Its files never change, so a copy will do.
        with suppress(InputError):
            return find(_snapshot(name, patterns[:1], cached_only=True))
    return find(_snapshot(name, patterns, cached_only=False))


@cache
def _snapshot(name: str, patterns: tuple[str, ...], cached_only: bool) -> Path:
    require_extra("lm", "huggingface_hub")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class LateBar(tqdm):
        """It shows no progress for files that are here already."""

        def __init__(self, *given: Any, **named: Any) -> None:
            super().__init__(*given, **named | {"delay": 2})

    repository, _, revision = name.partition("@")
    options: Any = {
        "revision": revision or None,
        "allow_patterns": list(patterns),
        "local_files_only": cached_only,
        "tqdm_class": LateBar,
    }
    try:
        return Path(snapshot_download(repository, **options))
    except Exception as error:  # Each of the hub's transports has errors of its own.
        raise InputError(
            f"model.backbone={name} is no folder, and could not be downloaded: "
            f"{_cause_and_remedy(repository, error)}"
        ) from None


def _cause_and_remedy(repository: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    log_in = "log in by setting HF_TOKEN to a token from https://huggingface.co/settings/tokens"
    errors = error, error.__cause__
    if any(isinstance(each, GatedRepoError) for each in errors):
        return f"it is gated; ask for access at https://huggingface.co/{repository}, and {log_in}"
    if any(isinstance(each, RepositoryNotFoundError) for each in errors):
        return f"the hub shows no such model; check the name, or if it is private, {log_in}"
    cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return f"{cause}; check the name and the network and try again, or name the model's folder"
