"""Protects the paths that a mount cannot: those that did not exist when the command began.

Mounting over a missing path would leave a real file in the user's project. So after each command, whatever appeared at
such a path is renamed to *.blocked. Nothing is deleted.
"""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from pathlib import Path

from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.git import lfs
from enki_tui.sandbox.git.config_files import as_file
from enki_tui.sandbox.git.repositories import pointed_to, sensitive_parts
from enki_tui.sandbox.git.repository_settings import harmless_part_of_new
from enki_tui.sandbox.policy import CLAUDE_FOLDER, SETTINGS_PATHS, PathPolicy, deepest, real, within
from enki_tui.sandbox.small_files import read_regular, read_small

# What shells, git and ssh read from the home folder unasked.
START_UP_FILES = """
.bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin .xprofile
.xsessionrc .pam_environment .gitconfig .ssh .config .local .vimrc .tmux.conf
""".split()  # noqa: SIM905
Signature = tuple[int, int, int]


class Tripwire:
    """Records the protected paths before a command, in order to block the files that it creates there."""

    def __init__(
        self, policy: PathPolicy, mounts: Sequence[Mount], repositories: Collection[Path], since_ns: int
    ) -> None:
        """Files older than `since_ns` are the user's, even if a command moves their repository into view."""
        self._policy = policy
        self._since_ns = since_ns
        self._mounts = {mount.target: mount.kind for mount in mounts}
        self._before = {signature for _, signature in self._watched(repositories)}
        self._roots = [root for root, writable in policy.grants.items() if writable]
        self._guarded_paths = list(self._settings_paths())
        self._present = {path: _link_text(path) for path in self._guarded_paths if os.path.lexists(path)}
        self._folder_links = {root / CLAUDE_FOLDER: _link_text(root / CLAUDE_FOLDER) for root in self._roots}

    def block_new_files(self, repositories: Collection[Path]) -> list[Path]:
        """Rename what the command created at protected paths, and return those paths."""
        # Restore these links first, or the files behind a changed link would look new and be renamed wherever they are.
        relinked = [path for path, link in self._folder_links.items() if (link or "") != (_link_text(path) or "")]
        for path in relinked:
            _block_and_restore_link(path, self._folder_links[path], self._policy)
        created = [path for path in self._guarded_paths if self._present.get(path) != _link_text(path)]
        # A file or folder that was there already (an empty link text) was mounted read-only, so it is the user's.
        created = [path for path in created if self._present.get(path) != ""]
        for path, signature in self._watched(repositories):
            # In the workspace's own .git even an old file counts, as the user's shell prompt runs git there.
            is_recent = signature[2] >= self._since_ns or within(path, self._policy.workspace / ".git")
            is_new = is_recent and signature not in self._before
            if is_new and path not in created and _is_dangerous(path, repositories, self._policy):
                created.append(path)
        for path in created:
            _block_and_restore_link(path, self._present.get(path), self._policy)
        return [*relinked, *created]

    def _settings_paths(self) -> Iterator[Path]:
        for path in (root / name for root in self._roots for name in SETTINGS_PATHS):
            if self._was_writable(real(path.parent)):
                yield path
        yield from (link for root in self._roots if os.path.islink(link := root / ".git") and self._was_writable(root))
        if self._policy.access(self._policy.home) == "write":
            dotfiles = (self._policy.home / name for name in START_UP_FILES)
            yield from (path for path in dotfiles if self._policy.access(path) == "dotfile")

    def _watched(self, repositories: Collection[Path]) -> Iterator[tuple[Path, Signature]]:
        for entry in filter(self._was_writable, repositories):
            for path in _files_of(entry):
                if os.path.lexists(path) and self._was_writable(path):
                    status = path.lstat()
                    yield path, (status.st_dev, status.st_ino, status.st_ctime_ns)

    def _was_writable(self, path: Path) -> bool:
        """Whether the command could write this path. A change anywhere else can only be the user's own."""
        return self._mounts.get(deepest(self._mounts, path) or path) == "write"


def _link_text(path: Path) -> str | None:
    """The target of a link, an empty string for anything else that exists, or None for a missing path."""
    if os.path.islink(path):
        return os.readlink(path)
    return "" if os.path.lexists(path) else None


def _files_of(entry: Path) -> Iterator[Path]:
    if os.path.islink(entry) or not os.path.isdir(entry):
        yield entry
        return
    for part in sensitive_parts(entry):
        # A hooks folder that cannot be listed counts as dangerous, since git can still run what is in it.
        is_folder = os.path.isdir(part) and not os.path.islink(part) and os.access(part, os.R_OK | os.X_OK)
        if part.name == "hooks" and is_folder:
            yield from part.iterdir()
        else:
            yield part


def _is_dangerous(path: Path, repositories: Collection[Path], policy: PathPolicy) -> bool:
    """Whether this file of a repository could make git on the host run a program."""
    if path.parent.name == "hooks":
        return not (path.name.endswith(".sample") or ".blocked" in path.name or lfs.is_its_hook(path))
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK) or path.stat().st_size > 100_000:
        return True
    text = read_small(path)
    if path.name == ".git":  # A submodule's or a worktree's pointer is fine if it leads to a folder that is guarded.
        guarded = {part.parent for entry in repositories if entry.is_dir() for part in sensitive_parts(entry)}
        return pointed_to(path) not in guarded
    if path.name == "commondir":
        return not (text.strip() == "../.." and path.parent.parent.name == "worktrees")
    return harmless_part_of_new(read_regular(path), policy, is_addition=path.name == "config.worktree") is not None


def _block_and_restore_link(path: Path, earlier_link: str | None, policy: PathPolicy) -> None:
    with contextlib.suppress(OSError):
        renamed = rename_to_blocked(path)
        if path.name == "config" and not renamed.is_symlink():
            path.write_bytes(as_file(harmless_part_of_new(read_regular(renamed), policy) or ()))
    if earlier_link:
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            path.symlink_to(earlier_link)


def rename_to_blocked(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.blocked{number or ''}") for number in count())
    renamed = next(name for name in names if not os.path.lexists(name))
    path.parent.chmod(path.parent.stat().st_mode | 0o200)
    return path.rename(renamed)


def make_real_folder(folder: Path, policy: PathPolicy) -> None:
    """Before the host writes there. A command may have deleted a folder on the way, or made it a link to anywhere."""
    for step in (*reversed(folder.parents), folder):
        is_folder = os.path.isdir(step) and not step.is_symlink()
        if is_folder and policy.access(step) == "write" and not os.access(step, os.R_OK | os.X_OK):
            step.chmod(step.stat().st_mode | 0o700)
        elif not is_folder:
            if os.path.lexists(step):
                rename_to_blocked(step)
            step.mkdir()
