"""Which files of a folder are the corpus, and which split each belongs to."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from focusjax.core.errors import InputError
from focusjax.corpus.readers.lines import kind_of
from focusjax.corpus.readers.pairs import sides

SPLITS = ("train", "valid", "test")

_NAMES = {"training": "train", "validation": "valid", "val": "valid", "dev": "valid"}
_NAMES |= {name: name for name in SPLITS}
_SPLIT = re.compile(rf"(?<![a-z])({'|'.join(_NAMES)})(?![a-z])")
_PLAIN = ".jsonl", ".json", ".csv", ".tsv", ".src"
_OTHERS = ".xlsx", ".xlsm", ".xls", ".txt"
_DATASETS = ".parquet", ".arrow"
_TRANSCRIPTS = ".txt", ".vtt", ".srt"
_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?|\d+")
_NUMBERED = re.compile(r"(.*-)\d+-of-(\d+)")
_NO_DATA = re.compile(r"[._~]|cache-|(readme|licen[cs]e)\b|thumbs\.db|desktop\.ini", re.IGNORECASE)
_DEPTH = 3


class Layout(NamedTuple):
    splits: dict[str, list[Path]]
    whole: Sequence[Path] = ()  # if it is not split yet
    is_dataset: bool = False  # which often has no valid split
    unread: Sequence[Path] = ()  # among transcripts


def files_behind(path: Path) -> list[Path]:
    """All that are read for the corpus at `path`."""
    layout = layout_of(path) if path.is_dir() else Layout({}, [path])
    named = (file for files in (layout.whole, *layout.splits.values()) for file in files)
    return [own for f in named for own in (sides(f) if kind_of(f) in (".src", ".tgt") else [f])]


def split_files(folder: Path) -> dict[str, Path]:
    """Those that are named for a split and no more. A plain kind goes before any other."""
    files, found = sorted(folder.iterdir()), dict[str, Path]()
    for suffixes in (_PLAIN, _OTHERS):
        for name in dict.fromkeys([*SPLITS, *_NAMES]):
            names = {name + suffix + end for suffix in suffixes for end in ("", ".gz")}
            own = [file for file in files if file.name.lower() in names]
            if own and _NAMES[name] not in found:
                if own[1:]:
                    raise InputError(f"{folder} has both {own[0].name} and {own[1].name}; keep one")
                found[_NAMES[name]] = own[0]
    if "train" not in found and all(kind_of(file) == ".txt" for file in found.values()):
        return {}  # a transcript may happen to be called test.txt
    return {name: found[name] for name in SPLITS if name in found}


def layout_of(folder: Path) -> Layout:
    if named := split_files(folder):
        return Layout({name: [file] for name, file in named.items()})
    files = _files_within(folder)

    def of_kind(suffixes: Sequence[str]) -> list[Path]:
        return [file for file in files if kind_of(file) in suffixes]

    def relative(file: Path) -> str:
        return file.relative_to(folder).as_posix().lower()

    shards = [file for file in of_kind(_PLAIN) if _SPLIT.search(relative(file))]
    if datasets := of_kind(_DATASETS):
        return _dataset(folder, {file: relative(file) for file in datasets})
    if len(transcripts := of_kind(_TRANSCRIPTS)) > len(shards):
        tops = {file: _NAMES.get(relative(file).partition("/")[0]) for file in transcripts}
        unread = sorted(set(files) - set(transcripts))
        if not all(tops.values()):
            return Layout({}, transcripts, unread=unread)
        return Layout(_by_split(tops.items()), unread=unread)
    return _dataset(folder, {file: relative(file) for file in shards}) if shards else Layout({})


def _files_within(folder: Path) -> list[Path]:
    found = (path for depth in range(_DEPTH) for path in folder.glob("*/" * depth + "*"))
    return sorted(
        path
        for path in found
        if not (path.is_dir() or any(map(_NO_DATA.match, path.relative_to(folder).parts)))
    )


def _by_split(files: Iterable[tuple[Path, str | None]]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for file, name in files:
        found[name].append(file)
    return {name: found[name] for name in SPLITS if name in found}


def _dataset(folder: Path, names: dict[Path, str]) -> Layout:
    """As the Hugging Face hub keeps one: `data/train-00000-of-00002.parquet`, and the like."""
    kinds = {}
    for name in names.values():
        place, slash, file = name.rpartition("/")
        kinds[_SPLIT.sub("", place + slash + _SHARD.sub("", file))] = name
    if len(kinds) > 1:
        raise InputError(
            f"{folder} holds more than one dataset, such as {' and '.join([*kinds.values()][:2])}; "
            "name one's folder or file, or move the others"
        )
    _check_shards(list(names))
    words = {file: _SPLIT.findall(name) for file, name in names.items()}
    splits = _by_split((file, _NAMES[own[-1]]) for file, own in words.items() if own)
    if splits.keys() <= {"train"}:
        return Layout({}, list(names))
    return Layout(splits, is_dataset=True)


def _check_shards(files: Sequence[Path]) -> None:
    shards = {file: own for file in files if (own := _NUMBERED.match(file.name))}
    counts = Counter((file.parent, own[1]) for file, own in shards.items())
    for file, own in shards.items():
        if (found := counts[file.parent, own[1]]) < int(own[2]):
            raise InputError(
                f"{file} is one of {int(own[2])} shards, but only {found} are there; "
                "fetch the rest, or name one file"
            )
