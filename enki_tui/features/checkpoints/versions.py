"""The state of a file or a folder at one moment.

A name is relative to the workspace, or absolute for what lies outside. A folder's name ends with a slash, so a file
that replaces a folder is two changes.
"""

import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from enki_tui.sandbox.policy import real, within

# Git's file modes.
PLAIN = "100644"
EXECUTABLE = "100755"
LINK = "120000"
FOLDER = "040000"
NOT_STORED = "not stored"


class Version(NamedTuple):
    """The kind, content and permissions of a file, link or folder."""

    kind: str
    blob: str = ""
    permissions: int | None = None  # None for a link, and in a checkpoint that did not record them.


class Change(NamedTuple):
    """The versions of one name before and after. None means that it did not exist."""

    old: Version | None
    new: Version | None


Versions = Mapping[str, Version | None]


def same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    is_like_kind = one.kind == other.kind or {one.kind, other.kind} == {PLAIN, EXECUTABLE}
    return is_like_kind and one.blob == other.blob


def with_permissions(version: Version | None, permissions: int) -> Version | None:
    if version is None or version.kind not in (PLAIN, EXECUTABLE):
        return version
    return Version(EXECUTABLE if permissions & stat.S_IXUSR else PLAIN, version.blob, permissions)


def is_folder(name: str) -> bool:
    return name.endswith("/")


def name_of(path: Path, workspace: Path) -> str:
    return str(path.relative_to(workspace) if within(path, workspace) else path)


def folders_above(name: str) -> list[str]:
    """Innermost first, without the workspace or the root."""
    return [f"{folder}/" for folder in PurePosixPath(name).parents[:-1]]


def status_of(workspace: Path, name: str) -> os.stat_result | None:
    """The path's status. None if it is missing, is not the kind that `name` says, or is behind a symlink."""
    path = workspace / name
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    is_there = stat.S_ISDIR(status.st_mode) == is_folder(name) and real(path.parent) == path.parent
    return status if is_there else None


def quoted(names: Iterable[str]) -> list[str]:
    """Percent-encode file names for the log, which holds only valid Unicode."""
    return [quote(os.fsencode(name)) for name in names]


def unquoted(names: Iterable[str]) -> list[str]:
    return [os.fsdecode(unquote_to_bytes(name)) for name in names]


def as_data(versions: Versions) -> dict[str, Any]:
    return dict(zip(quoted(versions), (version and list(version) for version in versions.values()), strict=True))


def from_data(data: Mapping[str, Any]) -> dict[str, Version | None]:
    return dict(zip(unquoted(data), (Version(*fields) if fields else None for fields in data.values()), strict=True))
