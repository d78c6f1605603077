"""A report ends in a comment with its checksum, so that only an unedited one is written over."""

import hashlib
from pathlib import Path

_MARK = b"written by focusjax, sha256:"


def sealed(path: Path, content: bytes) -> bytes:
    seal = _MARK + hashlib.sha256(content).hexdigest().encode()
    return content + (b"%% %s\n" if path.suffix == ".tex" else b"<!-- %s -->\n") % seal


def is_replaceable(path: Path, *unsealed_signs: bytes) -> bool:
    """Older releases sealed nothing, and their reports are known by `unsealed_signs`."""
    if not path.exists():
        return True
    if not path.is_file():
        return False
    content = path.read_bytes()
    if _MARK in content:
        return content == sealed(path, b"".join(content.splitlines(keepends=True)[:-1]))
    return not content or (bool(unsealed_signs) and all(sign in content for sign in unsealed_signs))
