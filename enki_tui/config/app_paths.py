"""Where Enkiball keeps its files."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class AppPaths:
    """The locations of the user's configuration, sessions, cache and state."""

    folder: Path
    config: Path
    cache: Path
    state: Path
    sessions: Path

    @classmethod
    def find(cls, config: Path | None = None, state: Path | None = None, sessions: Path | None = None) -> "AppPaths":
        folder = _base("XDG_CONFIG_HOME", ".config") / "enkiball"

        def named_or(path: Path | None, usual: str) -> Path:
            return Path(os.path.abspath(os.path.expanduser(path))) if path else folder / usual

        cache = _base("XDG_CACHE_HOME", ".cache") / "enkiball"
        return cls(
            folder, named_or(config, "enki.json"), cache, named_or(state, "state.json"), named_or(sessions, "sessions")
        )

    @property
    def dotenv(self) -> Path:
        return self.folder / ".env"

    @property
    def trust(self) -> Path:
        return self.folder / "trust.json"

    @property
    def history(self) -> Path:
        return self.folder / "history"

    @property
    def themes(self) -> Path:
        return self.folder / "themes"

    @property
    def memories(self) -> Path:
        return self.folder / "memory.sqlite"

    @property
    def running(self) -> Path:
        """The live sessions. They are not in the cache folder, since clearing that would cut them off."""
        return self.folder / "running"

    @property
    def checkpoints(self) -> Path:
        return self.cache / "checkpoints"

    @property
    def scratch(self) -> Path:
        return self.cache / "scratch"

    @property
    def worktrees(self) -> Path:
        """Subagents' worktrees. They are not in the cache folder, since no tool may touch that."""
        return self.cache.with_name("enkiball-worktrees")

    @property
    def session_worktrees(self) -> Path:
        """They hold work that is nowhere else, so they are not among the caches."""
        return Path(os.path.realpath(_base("XDG_DATA_HOME", ".local/share") / "enkiball-worktrees"))

    @property
    def worktree_results(self) -> Path:
        return self.cache.with_name("enkiball-results")

    def worktree_results_of(self, session_id: str) -> Path:
        return Path(os.path.realpath(self.worktree_results)) / f"session-{session_id}"

    @property
    def exports(self) -> Path:
        return self.sessions.parent / "exports"

    @property
    def private(self) -> tuple[Path, ...]:
        """The paths that hold keys and conversations. Files are listed too, as each may be a link to elsewhere."""
        usual = Path.home() / ".config/enkiball"
        return (usual, self.folder, self.folder / "enki.json", self.config, self.dotenv, self.sessions, self.cache)


def full_disk_advice() -> str:
    app_paths = AppPaths.find()
    return (
        f"Enkiball's own large folders are {app_paths.checkpoints} (for /revert) and {app_paths.scratch} "
        "(the /tmp of each session's commands); enkiball --doctor gives their sizes. "
        f"What subagents left in their worktrees is in {app_paths.worktree_results}."
    )


def _base(variable: str, default: str) -> Path:
    value = os.environ.get(variable, "")
    return Path(value) if os.path.isabs(value) else Path.home() / default
