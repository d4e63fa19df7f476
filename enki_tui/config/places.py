"""Where Enkiball keeps its files."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Places:
    folder: Path
    config: Path
    cache: Path

    @classmethod
    def find(cls, config: Path | None = None) -> "Places":
        folder = _base("XDG_CONFIG_HOME", ".config") / "enkiball"
        config = Path(os.path.abspath(os.path.expanduser(config))) if config else folder / "enki.json"
        return cls(folder, config, _base("XDG_CACHE_HOME", ".cache") / "enkiball")

    @property
    def state(self) -> Path:
        return self.folder / "state.json"

    @property
    def dotenv(self) -> Path:
        return self.folder / ".env"

    @property
    def sessions(self) -> Path:
        return self.folder / "sessions"

    @property
    def history(self) -> Path:
        return self.folder / "history"

    @property
    def themes(self) -> Path:
        return self.folder / "themes"

    @property
    def exports(self) -> Path:
        return self.folder / "exports"

    @property
    def private(self) -> tuple[Path, ...]:
        """What holds keys and conversations. The files are named too, as each may be a link to elsewhere."""
        usual = Path.home() / ".config/enkiball"
        return (usual, self.folder, self.folder / "enki.json", self.config, self.dotenv, self.sessions, self.cache)


def _base(variable: str, default: str) -> Path:
    value = os.environ.get(variable, "")
    return Path(value) if os.path.isabs(value) else Path.home() / default
