"""File names as a model writes them, and as the file system has them."""

import contextlib
import locale
import os
import re
import unicodedata
from pathlib import Path

_SPACES = re.compile("[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")


def as_os_text(text: str) -> str:
    """The string that reaches the system as this text in UTF-8, whatever the encoding of the locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def from_os_text(name: str) -> str:
    return os.fsencode(name).decode(errors="surrogateescape")


def existing_spelling(path: Path) -> Path:
    """The path with each part that does not exist replaced by its look-alike, if it has exactly one."""
    if os.path.lexists(path) or path == path.parent:
        return path
    found = Path(path.anchor)
    for name in path.parts[1:]:
        matches = look_alikes(found / name)
        found /= matches[0] if len(matches) == 1 else name
    return found


def look_alikes(path: Path) -> list[str]:
    """The names beside a missing path that differ from it only by Unicode normalisation or by the kind of space."""
    if (path.name.isascii() and " " not in path.name) or os.path.lexists(path):
        return []
    wanted = folded(path.name)
    try:
        return sorted(name for name in os.listdir(path.parent) if folded(name) == wanted)
    except OSError:
        return []


def folded(name: str) -> str:
    """A normal form that is the same for all names that look alike."""
    if name.isascii():
        return name
    raw = os.fsencode(name)
    try:
        name = raw.decode()
    except UnicodeDecodeError:
        with contextlib.suppress(UnicodeDecodeError):  # Other programs name files in the locale's encoding.
            name = raw.decode(locale.getencoding())
    return _SPACES.sub(" ", unicodedata.normalize("NFC", name))
