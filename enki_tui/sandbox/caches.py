"""Shows commands what the user's tools have downloaded. What they add goes to an overlay in the scratch folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.namespaces import Namespace, UserNamespace, run_helper
from enki_tui.sandbox.policy import PathPolicy, real, within
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.toolchains import hidden


@dataclass(frozen=True)
class _Kind:
    """A folder with downloads alone. The tools keep their tokens beside it."""

    usual: str  # In the home folder.
    variable: str = ""  # That moves it.
    below: str = ""  # Its place in the folder that the variable names.
    works_read_only: bool = False
    withheld: tuple[str, ...] = ()  # Globs in it.


_KINDS = (
    _Kind(".cache/pre-commit", "PRE_COMMIT_HOME", works_read_only=True, withheld=("pre-commit.log", "patch*")),
    _Kind(".cache/uv", "UV_CACHE_DIR"),
    _Kind(".cache/pip", "PIP_CACHE_DIR"),
    _Kind(".cache/ms-playwright", "PLAYWRIGHT_BROWSERS_PATH", works_read_only=True, withheld=("mcp-*", "daemon")),
    _Kind(".cache/yarn", "YARN_CACHE_FOLDER"),
    _Kind(".cache/node/corepack", "COREPACK_HOME", works_read_only=True),
    _Kind(".npm/_cacache", "NPM_CONFIG_CACHE", "_cacache"),
    _Kind(".gradle/caches/modules-2", "GRADLE_USER_HOME", "caches/modules-2"),
    _Kind(".gradle/wrapper", "GRADLE_USER_HOME", "wrapper"),
    _Kind(".gradle/jdks", "GRADLE_USER_HOME", "jdks"),
    _Kind(".cargo/registry", "CARGO_HOME", "registry", works_read_only=True),
    _Kind(".cargo/git", "CARGO_HOME", "git", works_read_only=True),
    _Kind("go/pkg/mod", "GOMODCACHE", works_read_only=True),
    _Kind(".m2/repository", works_read_only=True),
)


@dataclass(frozen=True)
class Cache:
    kind: _Kind
    source: Path
    target: Path

    @property
    def variables(self) -> dict[str, str]:
        is_moved = not str(self.target).endswith(f"/{self.kind.usual}")
        return {self.kind.variable: str(self.target)} if is_moved or self.kind.variable == "PRE_COMMIT_HOME" else {}

    def masks(self) -> Iterator[Mount]:
        for pattern in self.kind.withheld:
            for path in self.source.glob(pattern):
                yield Mount(hidden(path).kind, self.target / path.name)


def users_caches(policy: PathPolicy) -> list[Cache]:
    caches = []
    for kind in _KINDS:
        place = _place_of(kind, policy.home)
        if not os.path.isdir(place):
            continue
        source = real(place)
        is_granted = policy.access(source) not in ("outside", "dotfile")
        if not (is_granted or any(within(secret, source) for secret in (policy.home, *policy.private))):
            # pre-commit's database and its environments hold absolute paths.
            caches.append(
                Cache(kind, source, source if kind.variable == "PRE_COMMIT_HOME" else policy.home / kind.usual)
            )
    return caches


def _place_of(kind: _Kind, home: Path) -> str:
    moved = os.environ.get(kind.variable) or os.environ.get(kind.variable.lower(), "")
    if os.path.isabs(moved):
        return os.path.join(moved, kind.below)
    if kind.usual.startswith(".cache/") and os.path.isabs(base := os.environ.get("XDG_CACHE_HOME", "")):
        return base + kind.usual.removeprefix(".cache")
    return f"{home}/{kind.usual}"


def without_overlays(caches: list[Cache], scratch: Scratch, *, may_download: bool) -> list[Cache]:
    """Those to show read-only. A tool that downloads would fail on one, so then it fills a cache of its own."""
    usable = (cache for cache in caches if cache.kind.works_read_only)
    return [
        cache
        for cache in usable
        if cache.kind.withheld or not (may_download or _has_own(scratch.home / cache.kind.usual))
    ]


def _has_own(folder: Path) -> bool:
    return not folder.is_symlink() and any(folder.glob("*"))


class Overlays:
    """The mount namespace that holds the overlays. All commands share it, as two overlays must not share their files.

    bubblewrap can make overlays too, but only from version 0.11, and only for one command.
    """

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._made_for: object = None
        self._namespace: Namespace | None = None

    async def namespace(self, caches: list[Cache], user: UserNamespace, policy: PathPolicy) -> Namespace | None:
        """None if there is no cache, or if the kernel or the file system allows no overlay."""
        # The namespace is a copy of the host's, which does not always learn of a later mount.
        state = (
            [(cache.source, cache.source.stat().st_ino) for cache in caches],
            _mounts_around(policy) if caches else (),
        )
        if state != self._made_for:
            self._namespace = await self._make(caches, user) if caches else None
            self._made_for = state
        return self._namespace

    def mount_of(self, cache: Cache) -> Mount:
        return Mount("write", cache.target, self._folder_of(cache) / "merged")

    def _folder_of(self, cache: Cache) -> Path:
        return self._scratch.folder / "caches" / cache.kind.usual.replace("/", "-").lstrip(".")

    async def _make(self, caches: list[Cache], user: UserNamespace) -> Namespace | None:
        try:
            for cache in caches:
                for name in ("upper", "work", "merged"):
                    (self._folder_of(cache) / name).mkdir(parents=True, exist_ok=True)
            folders = (path for cache in caches for path in (cache.source, self._folder_of(cache)))
            return Namespace(*await run_helper("overlays", user.path, *folders))
        except OSError:
            return None


def _mounts_around(policy: PathPolicy) -> list[str]:
    """The host's mounts that hold a grant or lie in one."""
    with open("/proc/self/mountinfo", errors="surrogateescape") as table:
        places = [(line.split()[4].replace("\\040", " "), line) for line in table]
    grants = [f"{grant}/" for grant in policy.grants]
    return [
        line
        for place, line in places
        if any(f"{place}/".startswith(grant) or grant.startswith(f"{place}/") for grant in grants)
    ]
