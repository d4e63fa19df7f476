"""The one path policy, which feeds the file tools, the sandbox's mounts and what the model is told."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal

from enki_tui.core.errors import ConfigError
from enki_tui.core.tool import Effects
from enki_tui.sandbox.names import existing_spelling
from enki_tui.sandbox.small_files import read_small

# "outside" and "dotfile" can be granted; "private" never.
Access = Literal["write", "read", "outside", "dotfile", "private"]

SYSTEM_FOLDERS = tuple(
    map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix", "/gnu", "/snap"))
)
OWN_FILES = Path("/dev/enkiball")  # In the sandbox. Whatever is granted, /dev is its own.
# These hold code that the host runs, or settings that it follows.
PROTECTED_NAMES = (".git", ".enkiball")
CLAUDE_FOLDER = ".claude"
CLAUDE_GUARDS = ("settings.json", "settings.local.json", "hooks")  # The rest of that folder is the model's to edit.
# What is guarded at the top of each writable grant.
SETTINGS_PATHS = (".enkiball", *(f"{CLAUDE_FOLDER}/{name}" for name in CLAUDE_GUARDS))
_CONFIGURED_PATH = re.compile(r'^[ \t]*(hookspath|path)[ \t]*=[ \t]*"?([^\0\n"]+?)"?\s*$', re.IGNORECASE | re.MULTILINE)


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def within(path: Path, folder: Path) -> bool:
    inner, outer = str(path), str(folder)  # Called hundreds of times per command, and Path.parts is slow.
    return inner.startswith(outer) and (outer == "/" or inner[len(outer) : len(outer) + 1] in ("", "/"))


def deepest(folders: Iterable[Path], path: Path) -> Path | None:
    """The innermost of `folders` that holds `path`."""
    holders = [folder for folder in folders if within(path, folder)]
    return max(holders, key=lambda folder: len(str(folder))) if holders else None


def links_on_the_way(path: Path, hops: int = 8) -> dict[Path, Path]:
    """The symlinks that are followed to reach this absolute path: where each really lies, and where it ends."""
    links = {}
    for step in (*reversed(path.parents), path):
        if os.path.islink(step) and hops:
            link = real(step.parent) / step.name
            links[link] = real(step)
            links |= links_on_the_way(link.parent / os.readlink(link), hops - 1)
    return links


@dataclass
class PathPolicy:
    """Decides what may be read and written. Its own paths, and those passed to it, have their symlinks resolved."""

    workspace: Path
    home: Path
    private: tuple[Path, ...] = ()
    unrestricted: bool = False
    grants: dict[Path, bool] = field(default_factory=dict)  # True where writing is allowed.
    scratch: Path | None = None  # The commands' own /tmp, as the host sees it.
    lent: tuple[Path, ...] = ()  # Skills' folders: readable wherever they lie, and read-only for commands.
    links: dict[Path, Path] = field(default_factory=dict)  # By which the user knows the grants. Commands get them too.
    git_folder: Path | None = None  # The repository's, if the workspace's `.git` only points to it.
    global_hooks: Path | None = None
    guards_git: bool = True  # Whether the back end keeps a command without `needs: git` from writing there.

    def __post_init__(self) -> None:
        self.grant(self.workspace, writable=True)

    def grant(self, path: Path, *, writable: bool) -> None:
        self.grants[path] = writable or self.grants.get(path, False)

    def grant_named(self, name: str, *, writable: bool) -> Path:
        """Grant what the user named, relative to the workspace."""
        written = self.workspace / os.path.expanduser(name.replace("\0", ""))
        path = real(written)
        if not os.path.exists(path):
            raise ConfigError(f"Cannot grant {name}: there is no such folder.")
        if self.access(path) == "private":
            raise ConfigError(f"Cannot grant {name}: it holds Enkiball's keys or sessions.")
        if path == self.workspace and not writable:
            raise ConfigError("The workspace is always writable; to change nothing in it, use plan mode.")
        self.grant(path, writable=writable)
        self.know_as(written)
        return path

    def know_as(self, written: Path) -> None:
        """Have commands find a grant under this absolute name too. A link shows nothing that is not granted."""
        self.links.update(links_on_the_way(written))

    def lend(self, folders: Iterable[Path]) -> None:
        """Make these skills' folders readable, except any that contains the home folder or our private files."""
        secrets = (self.home, *self.private)
        self.lent = tuple(f for f in dict.fromkeys(folders) if not any(within(secret, f) for secret in secrets))

    def access(self, path: Path) -> Access:
        access = self._granted_access(path)
        return "read" if access != "write" and deepest(self.lent, path) else access

    def _granted_access(self, path: Path) -> Access:
        if self.unrestricted or self.is_scratch(path):
            return "write"
        if deepest(self.private, path):
            return "private"
        grant = deepest(self.grants, path)
        dotfile = self.dotfile_of(path)
        if dotfile and not (grant and within(grant, dotfile)):
            return "dotfile"
        if grant is None:
            return "outside"
        if within(self.home, grant) and deepest(self.linked_dotfiles, path):
            return "dotfile"
        # A grant of / does not open up the system's own folders.
        system = deepest(SYSTEM_FOLDERS, path)
        if system and not within(grant, system):
            return "read"
        return "write" if self.grants[grant] else "read"

    def dotfile_of(self, path: Path) -> Path | None:
        """The dotfile or dot folder of the home folder that `path` is, or is in."""
        depth = len(self.home.parts)
        if within(path, self.home) and len(path.parts) > depth and path.parts[depth].startswith("."):
            return self.home / path.parts[depth]
        return None

    @cached_property
    def linked_dotfiles(self) -> list[Path]:
        """Where the home folder's dotfiles really are, for those who keep them in a repository and link to them."""
        targets = (real(link) for link in self.home.glob(".*") if link.is_symlink())
        return [target for target in targets if not within(self.home, target)]

    def is_protected(self, path: Path) -> bool:
        if self.unrestricted or self.is_scratch(path):
            return False
        grant = deepest(self.grants, path)
        # Letter case is folded for file systems that ignore it.
        below = [part.lower() for part in path.parts[len(grant.parts) if grant else 0 :]]
        return (
            any(name in below for name in PROTECTED_NAMES)
            or any(folder == CLAUDE_FOLDER and name in CLAUDE_GUARDS for folder, name in pairwise(below))
            or any(within(path, target) for target in self.protected_link_targets())
        )

    def protected_link_targets(self) -> list[Path]:
        """Protected paths that lie elsewhere: behind a symlink, or named by the repository as hooks or settings."""
        names = (".git", ".git/hooks", ".git/config", ".enkiball/enki.json", *SETTINGS_PATHS)
        targets = [self.workspace / name for name in names if os.path.islink(f"{self.workspace}/{name}")]
        if os.path.islink(claude := self.workspace / CLAUDE_FOLDER):
            targets += (claude / name for name in CLAUDE_GUARDS)
        targets += (path for _, path in self._configured_paths())
        targets += filter(None, (self.git_folder, self.global_hooks))
        return [target for target in map(real, targets) if target not in self.grants]

    def configured_by_git(self, key: Literal["hookspath", "path"]) -> list[Path]:
        """The folders of hooks, or the included files, that the repository's settings name."""
        return [path for each, path in self._configured_paths() if each == key]

    def _configured_paths(self) -> Iterator[tuple[str, Path]]:
        git = self.git_folder or self.workspace / ".git"
        for key, value in _CONFIGURED_PATH.findall(read_small(git / "config")):
            yield key.lower(), (git if key.lower() == "path" else self.workspace) / os.path.expanduser(value)

    def conceals(self, path: Path, root: Path) -> bool:
        """Whether a search or a listing that was allowed for `root` must still leave `path` out."""
        access = self.access(path)
        return access == "private" or (access == "dotfile" and self.dotfile_of(root) is None)

    def resolve(self, name: str) -> Path:
        """The real path for a name that the model gave. As for commands, /tmp is the session's own."""
        path = real(existing_spelling(real(self.workspace / os.path.expanduser(name))))
        if not (self.scratch and within(path, Path("/tmp")) and self.access(path) == "outside"):
            return path
        own = existing_spelling(self.scratch / path.relative_to("/tmp"))
        # A path that exists only in the host's /tmp is the user's, and needs approval like any other path.
        on_host = len(path.parts) > 2 and os.path.lexists(Path(*path.parts[:3]))
        holds_a_grant = any(within(grant, path) for grant in self.grants)
        return path if on_host and (holds_a_grant or not os.path.exists(own)) else real(own)

    def resolve_effects(self, effects: Effects) -> Effects:
        """The effects with real paths. A custom tool may declare relative paths, or ones with `..` or symlinks."""

        def resolved(path: Path) -> Path:
            return real(os.path.join(self.workspace, os.path.expanduser(path)))

        return replace(
            effects,
            reads=tuple(map(resolved, effects.reads)),
            writes=tuple(map(resolved, effects.writes)),
            cwd=resolved(effects.cwd) if effects.cwd else None,
        )

    def is_scratch(self, path: Path) -> bool:
        return self.scratch is not None and within(path, self.scratch)

    def label(self, path: Path) -> str:
        """The name by which the model knows `path`."""
        if self.scratch and within(path, self.scratch):
            return str("/tmp" / path.relative_to(self.scratch))
        return str(path.relative_to(self.workspace) if within(path, self.workspace) else path)

    def safe_path(self) -> Iterator[str]:
        """The folders of PATH that no sandboxed command could have written or linked."""
        return filter(self._is_safe_folder, os.get_exec_path())

    def find_program(self, name: str) -> Path | None:
        """Search PATH, skipping whatever a sandboxed command could have written or linked."""
        for folder in os.get_exec_path():
            candidate = Path(folder, name)
            is_program = os.path.isfile(candidate) and os.access(candidate, os.X_OK)
            if (
                is_program
                and self._is_safe_folder(folder)
                and (self.unrestricted or self.access(real(candidate)) != "write")
            ):
                return candidate
        return None

    def _is_safe_folder(self, folder: str) -> bool:
        steps = (Path(os.path.normpath(folder)), real(folder))
        return os.path.isabs(folder) and (self.unrestricted or all(self.access(step) != "write" for step in steps))
