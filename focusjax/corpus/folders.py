"""This module decides which files of a folder are the corpus, and the split of each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from focusjax.core.console import console, counted
from focusjax.core.errors import InputError
from focusjax.corpus.readers.fields import listed
from focusjax.corpus.readers.formats import SUPPORTED_FORMATS
from focusjax.corpus.readers.lines import suffix_of
from focusjax.corpus.readers.pairs import parallel_files

SPLITS = ("train", "valid", "test")

_SPLIT_NAMES = {name: name for name in SPLITS}
_SPLIT_NAMES |= {"training": "train", "validation": "valid", "val": "valid", "dev": "valid"}
# The Hub takes these for test. Each stands for the first of its splits that has no other name.
_HUB_NAMES = {"testing": ["test"], "eval": ["test", "valid"], "evaluation": ["test", "valid"]}
_SPLIT = re.compile(rf"(?<![a-z])({'|'.join([*_SPLIT_NAMES, *_HUB_NAMES])})(?![a-z])")
_PLAIN = ".jsonl", ".json", ".csv", ".tsv", ".src"
_WORKBOOKS = ".xlsx", ".xlsm", ".xls"
_DATASETS = ".parquet", ".arrow"
_TRANSCRIPTS = ".txt", ".vtt", ".srt"
_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?|\d+")
_SHARD_COUNT = re.compile(r"(.*-)\d+-of-(\d+)")
# Programs leave these behind, so they are passed over without a word.
_JUNK = re.compile(
    r"\.|~\$|__MACOSX|(?i:thumbs\.db|desktop\.ini)|cache-.*\.arrow$"
    r"|(dataset_(dict|infos?)|state)\.json$"
)
_README = re.compile(r"(?i:readme\b|licen[cs]e(\.\w+)?$)|LICEN[CS]E\b")
_SET_ASIDE = re.compile(r"~|_(?!chat\b)")  # An iPhone calls each exported chat _chat.txt.
_MAX_DEPTH = 3
_MOST_STRAYS = 2  # This many other files, such as labels, may lie beside a corpus.


class Layout(NamedTuple):
    splits: dict[str, list[Path]]
    whole: Sequence[Path] = ()  # These are the files of a corpus that is not split yet.
    may_lack_valid: bool = False  # A dataset of the Hub often does.
    are_conversations: bool = False  # Otherwise the files are shards.

    @property
    def files(self) -> list[Path]:
        named = (file for files in (self.whole, *self.splits.values()) for file in files)
        return [
            side
            for file in named
            for side in (parallel_files(file) if suffix_of(file) in (".src", ".tgt") else [file])
        ]


def files_behind(path: Path) -> list[Path]:
    """Returns every file that is read for the corpus at `path`."""
    return (_layout_of(path) if path.is_dir() else Layout({}, [path])).files


def has_corpus(folder: Path) -> bool:
    """Tells whether files named for the splits would replace or hide what is read there."""
    layout = _layout_of(folder)
    return bool(layout.splits) or any(suffix_of(file) in _DATASETS for file in layout.whole)


def checked_layout(folder: Path) -> Layout:
    """Returns the layout, and names the files that it skips. One without files is refused."""
    if not folder.is_dir():
        return Layout({}, [folder])
    layout = _layout_of(folder)
    unread = sorted(set(_entries(folder)) - set(layout.files))
    if layout.files:
        unread = [file for file in unread if not _README.match(file.name)]
    if layout.files and not layout.are_conversations:
        kinds = (*_PLAIN, *_WORKBOOKS, *_DATASETS, *_TRANSCRIPTS)
        unread = [file for file in unread if suffix_of(file) in kinds]
    names = [
        file.relative_to(folder).as_posix() + ("/" if file.is_dir() else "") for file in unread
    ]
    if not layout.files:
        found = f"only {listed(names)}" if names else "nothing"
        raise InputError(
            f"{folder} has no file to read, within two folders down: it holds {found}. "
            f"Unpack any archive; {SUPPORTED_FORMATS}"
        )
    if unread:
        console.print(f"{folder}: skipped {counted(len(unread), 'other file')}: {listed(names)}")
    return layout


def split_named(names: Iterable[str]) -> dict[str, str]:
    """Maps each name that stands for a split to that split."""
    given = set(names)
    splits = {name: split for name, split in _SPLIT_NAMES.items() if name in given}
    for name in filter(given.__contains__, _HUB_NAMES):
        if free := [split for split in _HUB_NAMES[name] if split not in splits.values()]:
            splits[name] = free[0]
    return splits


def _layout_of(folder: Path) -> Layout:
    if layout := _named_files(folder):
        return layout
    names = {
        file: file.relative_to(folder).as_posix().lower()
        for file in _entries(folder)
        if not (file.is_dir() or _SET_ASIDE.match(file.name) or _README.match(file.name))
    }

    def of_kind(*suffixes: str) -> dict[Path, str]:
        return {file: name for file, name in names.items() if suffix_of(file) in suffixes}

    if datasets := of_kind(*_DATASETS):
        return _dataset(folder, datasets)
    documents = of_kind(*_PLAIN, *_WORKBOOKS)
    transcripts = of_kind(*_TRANSCRIPTS)
    shards = _shards(documents)
    # A transcriber may leave a table and some JSON beside each transcript.
    if len(transcripts) > len(shards) and len(documents) <= _MOST_STRAYS * len(transcripts):
        return _conversations(folder, transcripts)
    return _dataset(folder, shards) if shards else _conversations(folder, documents)


def _entries(folder: Path, depth: int = _MAX_DEPTH) -> list[Path]:
    """Lists a folder's files, and the subfolders that are set aside, too deep or unreadable."""
    found = []
    for path in sorted(folder.iterdir()):
        if _JUNK.match(path.name):
            continue
        try:
            is_open = path.is_dir() and depth > 1 and not _SET_ASIDE.match(path.name)
            found += _entries(path, depth - 1) if is_open else [path]
        except PermissionError:
            found.append(path)
    return found


def _named_files(folder: Path) -> Layout | None:
    """Finds the files that are named just for a split. A plain format wins over any other."""
    files = sorted(folder.iterdir())
    found: dict[str, list[Path]] = {}
    for suffixes in (_PLAIN, (*_WORKBOOKS, ".txt")):
        for name in (*_SPLIT_NAMES, *_HUB_NAMES):
            spellings = {name + suffix + end for suffix in suffixes for end in ("", ".gz")}
            if named := [file for file in files if file.name.lower() in spellings]:
                found.setdefault(name, named)
    splits: dict[str, list[Path]] = {}
    split_of = split_named(found)
    for name in filter(split_of.__contains__, found):
        named = splits.setdefault(split_of[name], found[name])
        if named[1:]:
            raise InputError(f"{folder} has both {named[0].name} and {named[1].name}; keep one")
    if "train" not in splits:
        # One conversation of many may happen to be called test.txt or evaluation.csv.
        kinds = {suffix_of(file) for (file,) in splits.values()}
        others = sum(suffix_of(file) in kinds for file in files) - len(splits)
        has_hub_name = split_of.keys() <= _HUB_NAMES.keys()
        if (
            kinds <= {".txt"}
            or (len(splits) == 1 and others > _MOST_STRAYS)
            or (has_hub_name and files[1:])
        ):
            return None
    ordered = {name: splits[name] for name in SPLITS if name in splits}
    return Layout(ordered, may_lack_valid=not split_of.keys() <= _SPLIT_NAMES.keys())


def _conversations(folder: Path, names: Mapping[Path, str]) -> Layout:
    """Only a folder puts a conversation in a split, since its file may be called anything."""
    tops = {file: name.partition("/")[0] for file, name in names.items()}
    split_of = split_named(tops.values())
    outside = [file for file, top in tops.items() if top not in split_of]
    if names and not outside:
        splits = _by_split({file: split_of[top] for file, top in tops.items()})
        has_hub_name = not split_of.keys() <= _SPLIT_NAMES.keys()
        return Layout(splits, may_lack_valid=has_hub_name, are_conversations=True)
    if "train" in split_of and len(split_of) > 1:
        raise InputError(
            f"{outside[0]} is in none of the splits' folders, {', '.join(split_of)}; "
            f"move it into one, or out of {folder}"
        )
    return Layout({}, list(names), are_conversations=True)


def _by_split(files: Mapping[Path, str]) -> dict[str, list[Path]]:
    found = {split: [file for file in files if files[file] == split] for split in SPLITS}
    return {split: paths for split, paths in found.items() if paths}


def _split_word(name: str) -> str:
    words = _SPLIT.findall(name)
    return str([*words, *filter(_SPLIT_NAMES.__contains__, words)][-1]) if words else ""


def _dataset_of(name: str) -> str:
    """Returns the part of a file's name that all shards of its dataset share."""
    parent, slash, file = name.rpartition("/")
    return _SPLIT.sub("", parent + slash + _SHARD.sub("", file))


def _shards(names: Mapping[Path, str]) -> dict[Path, str]:
    """Returns a dataset's files, unless they are conversations with names like `blood test.csv`."""
    shards = {file: name for file, name in names.items() if _split_word(name)}
    usual = {_dataset_of(name) for name in shards.values() if _split_word(name) in _SPLIT_NAMES}
    if usual:
        shards = {file: name for file, name in shards.items() if _dataset_of(name) in usual}
    splits = defaultdict(set)
    for name in shards.values():
        splits[_dataset_of(name)].add(_SPLIT_NAMES.get(_split_word(name), "test"))
    tops = {name.partition("/")[0] for name in shards.values()}
    if len(splits) > 1 and tops <= {*_SPLIT_NAMES, *_HUB_NAMES}:
        return {}  # These are conversations, such as train/ann.json and test/bob.json.
    others = len(names) - len(shards)
    is_alone = others <= _MOST_STRAYS and not any(" " in file.name for file in shards)
    is_dataset = any(len(found) > 1 or ("train" in found and is_alone) for found in splits.values())
    return shards if is_dataset or (len(splits) == 1 and not others) else {}


def _dataset(folder: Path, names: Mapping[Path, str]) -> Layout:
    """Lays out a dataset as the Hub keeps one, such as `data/train-00000-of-00002.parquet`."""
    kinds = {_dataset_of(name): name for name in names.values()}
    if len(kinds) > 1:
        raise InputError(
            f"{folder} holds more than one dataset, such as {' and '.join([*kinds.values()][:2])}; "
            "name one's folder or file, or move the others"
        )
    _check_shards(list(names))
    words = {file: _split_word(name) for file, name in names.items()}
    split_of = split_named(words.values())
    splits = _by_split({file: split_of[word] for file, word in words.items() if word in split_of})
    if splits.keys() <= {"train"}:
        return Layout({}, list(names))
    return Layout(splits, may_lack_valid=True)


def _check_shards(files: Sequence[Path]) -> None:
    shards = {file: match for file in files if (match := _SHARD_COUNT.match(file.name))}
    counts = Counter((file.parent, match[1]) for file, match in shards.items())
    for file, match in shards.items():
        if (found := counts[file.parent, match[1]]) < int(match[2]):
            raise InputError(
                f"{file} is one of {int(match[2])} shards, but only {found} are there; "
                "fetch the rest, or name one file"
            )
