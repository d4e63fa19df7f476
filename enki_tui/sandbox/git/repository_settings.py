"""Lets commands change a repository's remotes, tracking and the like, and nothing that could start a program.

Git replaces its config file by renaming a new one over it, so a file that it can change cannot be a read-only mount. It
does follow a symlink, though. In the sandbox, a link to a copy is mounted over the file, and the host's file is never
writable. Afterwards the harmless changes are carried over.
"""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.git.config_files import Settings, edited, parsed
from enki_tui.sandbox.policy import OWN_FILES, PathPolicy, links_on_the_way, real
from enki_tui.sandbox.report import Report, listed
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.small_files import read_regular

_HARMLESS = re.compile(
    r"""remote\..+\.(fetch|push|tagopt|mirror|prune|prunetags|promisor|partialclonefilter|gh-resolved)
      | branch\..+\.(merge|rebase|description|vscode-merge-base) | branch\.(autosetupmerge|autosetuprebase|sort)
      | submodule\.(.+\.)?active | submodule\..+\.(branch|shallow) | user\.(name|email) | init\.defaultbranch
      | pull\.(rebase|ff) | push\.(default|autosetupremote|followtags) | fetch\.prune | merge\.(ff|conflictstyle)
      | rebase\.(autostash|autosquash|updaterefs) | rerere\.enabled | gc\.auto | advice\.\w+ | index\.sparse
      | core\.(autocrlf|safecrlf|eol|filemode|ignorecase|quotepath|precomposeunicode|symlinks|logallrefupdates)
      | core\.(sparsecheckout|sparsecheckoutcone) | extensions\.worktreeconfig
      | lfs\.repositoryformatversion | lfs\..+\.(access|locksverify)""",
    re.VERBOSE,
)
_NAMES_A_REMOTE = re.compile(
    r"remote\..+\.(url|pushurl)|remote\.pushdefault|branch\..+\.(remote|pushremote)|submodule\..+\.url"
)
# What `git init` and `git clone` write as well.
_OF_A_NEW_REPOSITORY = re.compile(
    r"core\.(repositoryformatversion|bare|worktree)|extensions\.(objectformat|refstorage)"
)
_ELSEWHERE = re.compile(r"(https?|ssh|git)://[^-].*|(?![^/]*://)[^-/:][^/:]*:(?!:).*")
_MOST_CHANGES = 300
_ADVICE = (
    "Only remotes, tracking and similar settings are kept. Use git -c for one command, or tell the user what to set."
)


@dataclass(frozen=True)
class Changes:
    harmless: dict[str, list[str]]  # The new values of each key.
    refused: list[str]


def changes_between(before: bytes, after: bytes | None, top: Path, policy: PathPolicy) -> Changes:
    """`top` is where a remote's relative path starts."""
    old = parsed(before, policy)
    new = None if after is None else parsed(after, policy)
    if old is None or new is None:
        return Changes({}, ["a file that git cannot read"])
    old_values, new_values = _by_key(old), _by_key(new)
    changed = {
        key: new_values.get(key, []) for key in old_values | new_values if old_values.get(key) != new_values.get(key)
    }
    if len(changed) > _MOST_CHANGES:
        return Changes({}, [f"over {_MOST_CHANGES} settings"])

    def is_safe_address(value: str) -> bool:
        """A push to a folder runs that folder's hooks, so it must not be one that commands can write."""
        if "::" in value.partition("/")[0] or value.startswith("-"):
            return False
        if _ELSEWHERE.fullmatch(value):
            return True
        path = top / os.path.expanduser(value.removeprefix("file://"))
        steps = (real(path), *links_on_the_way(path))
        return not re.search("://|%", value.removeprefix("file://")) and all(
            policy.access(step) != "write" for step in steps
        )

    def is_harmless(key: str, values: list[str]) -> bool:
        if not _NAMES_A_REMOTE.fullmatch(key):
            return bool(_HARMLESS.fullmatch(key))
        if key.endswith("url"):
            return all(map(is_safe_address, values))
        # Git takes a name that is no remote's for a path.
        return all(value == "." or has_address(value) or is_safe_address(value) for value in values)

    def has_address(remote: str) -> bool:
        key = f"remote.{remote}.url"
        return key in new_values and (key not in changed or is_harmless(key, changed[key]))

    harmless = {key: values for key, values in changed.items() if is_harmless(key, values)}
    return Changes(harmless, [key for key in changed if key not in harmless])


def harmless_part_of_new(content: bytes | None, policy: PathPolicy, *, is_addition: bool = False) -> Settings | None:
    """For a settings file that a command has made. None if all of it is harmless.

    An addition lies beside the file of a repository that may be the user's.
    """
    settings = None if content is None else parsed(content, policy)
    kinds = (_HARMLESS,) if is_addition else (_HARMLESS, _NAMES_A_REMOTE, _OF_A_NEW_REPOSITORY)
    kept = [
        (key, value)
        for key, value in settings or ()
        if any(kind.fullmatch(key) for kind in kinds) and "::" not in value
    ]
    return None if kept == settings else kept


def is_settings_file(path: Path) -> bool:
    return path.name in ("config", "config.worktree") and os.path.lexists(path.with_name("HEAD"))


class SettingsCopies:
    """The copies that one command changes in place of these files."""

    def __init__(self, files: Sequence[Path], scratch: Scratch, policy: PathPolicy) -> None:
        self._policy = policy
        self._folder = Path(tempfile.mkdtemp(prefix="settings-", dir=scratch.folder))
        self._before = {file: content for file in files if (content := read_regular(file)) is not None}
        for number, content in enumerate(self._before.values()):
            (self._folder / str(number)).write_bytes(content)

    def mounts(self) -> Iterator[Mount]:
        yield Mount("write", OWN_FILES / "settings", self._folder)
        for number in range(len(self._before)):
            yield Mount("link", OWN_FILES / f"settings-{number}", OWN_FILES / f"settings/{number}")

    def links_and_files(self) -> list[Path]:
        return [path for number, file in enumerate(self._before) for path in (OWN_FILES / f"settings-{number}", file)]

    def carry_over(self, report: Report) -> None:
        for number, (file, before) in enumerate(self._before.items()):
            if (after := read_regular(self._folder / str(number))) == before:
                continue
            changes = changes_between(before, after, top_of(file, self._policy), self._policy)
            label = self._policy.label(file)
            if changes.refused:
                report.fail(
                    f"Not kept in {label}, as it could start a program on the host: {listed(changes.refused)}.", _ADVICE
                )
            try:
                self._apply(file, changes.harmless)
            except OSError as error:
                report.fail(f"Not kept in {label}: {listed(changes.harmless)} ({error.strerror or error}).")
        shutil.rmtree(self._folder, ignore_errors=True)

    def _apply(self, file: Path, changes: dict[str, list[str]]) -> None:
        if not changes:
            return
        with contextlib.ExitStack() as stack:
            lock = file.with_name(f"{file.name}.lock")
            lock.touch(exist_ok=False)
            stack.callback(lock.unlink)
            # In place: a new file would not be covered by the mounts of the commands that are running.
            opened = stack.enter_context(open(os.open(file, os.O_RDWR | os.O_NOFOLLOW), "r+b"))
            content = edited(opened.read(), changes, self._policy)
            os.posix_fallocate(opened.fileno(), 0, max(len(content), 1))  # A full disk must not leave half a file.
            opened.seek(0)
            opened.write(content)
            opened.truncate()


def top_of(settings_file: Path, policy: PathPolicy) -> Path:
    return settings_file.parent.parent if settings_file.parent.name == ".git" else policy.workspace


def _by_key(settings: Settings) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for key, value in settings:
        values.setdefault(key, []).append(value)
    return values
