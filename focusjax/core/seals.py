"""A report ends in a comment with its checksum, so that only an unedited one is written over."""

import hashlib
from pathlib import Path

_MARK = b"written by focusjax, sha256:"


def sealed(path: Path, content: bytes) -> bytes:
    seal = _MARK + hashlib.sha256(content).hexdigest().encode()
    return content + (b"%% %s\n" if path.suffix == ".tex" else b"<!-- %s -->\n") % seal


def is_replaceable(path: Path, *unsealed_signs: bytes) -> bool:
    """Whether the path is free, or holds a report of ours that nobody has edited.

    A report without a checksum counts as ours if it holds all of the `unsealed_signs`.
    """
    if not path.exists():
        return True
    if not path.is_file():
        return False
    content = path.read_bytes()
    if _MARK in content:
        return content == sealed(path, b"".join(content.splitlines(keepends=True)[:-1]))
    return not content or (bool(unsealed_signs) and all(sign in content for sign in unsealed_signs))
