"""What one run asks for, over and above the settings."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enki_tui.core.errors import ConfigError

if TYPE_CHECKING:
    from enki_tui.config.settings import Mode, Risk
    from enki_tui.core.feature import Feature

WEB_PORT = 8642
_ONLY_CHOOSE = ("cwd", "config", "resume", "browse", "continue_newest", "interactive", "detached", "worktree")
_MAY_HOLD_KEYS = ("mcp_servers",)


@dataclass(frozen=True)
class Options:
    """The flags of the command, or the arguments of `Enkiball`."""

    cwd: Path | None = None
    config: Path | None = None
    model: str | None = None
    effort: str | None = None
    local: str | None = None
    system_prompt: str | None = None
    toolsets: Sequence[str] = ()
    max_steps: int | None = None
    max_cost: float | None = None
    timeout: float | None = None
    headless: bool = False
    interactive: bool = False  # A person is at the app.
    detached: bool = False  # The app starts with nobody at it.
    json_schema: Path | None = None
    images: Sequence[Path] = ()
    until: str | None = None
    goal: str | None = None
    keep_running: bool = False
    worktree: str | None = None  # Empty for a new name.

    resume: str | None = None
    browse: bool = False  # Let the user choose a session.
    continue_newest: bool = False
    save_session: bool = True

    mode: Mode | None = None
    risk: Risk | None = None
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    trust: bool = False
    approval: bool = True
    dir_permissions: Sequence[str] = ()
    ro_permissions: Sequence[str] = ()
    sandbox: bool = True
    sandbox_network: str | None = None
    sandbox_env: Sequence[str] = ()
    hide: Sequence[str] = ()
    privileged: bool = False

    # The rest has no flag: only a program sets it.
    in_library: bool = False
    instructions: bool = True
    memory: bool = True
    plugins: bool = True  # The installed ones. Those that ship are always there.
    auto_start_mcp: bool = True
    all_skills: bool = True  # Or only those of `skill_dirs`, or else of the config folder.
    skill_dirs: Sequence[str] | None = None
    state: Path | None = None
    session_dir: Path | None = None
    checkpoints: bool | None = None
    tools: Sequence[str] | None = None  # The built-in ones to keep.
    features: Sequence[Feature] = ()
    mcp_servers: Mapping[str, Any] = field(default_factory=dict)  # On top of the configured ones.
    set_variables: Mapping[str, str] = field(default_factory=dict)
    required_variables: Sequence[str] = ()

    def given(self) -> dict[str, str]:
        """The options that decide how a session works and are not at their defaults, in a form to compare."""
        usual = Options()
        values = ((each.name, getattr(self, each.name), getattr(usual, each.name)) for each in fields(self))
        return {
            name: repr(value)
            for name, value, default in values
            if value != default and value != [] and name not in (*_ONLY_CHOOSE, *_MAY_HOLD_KEYS)
        }

    def workspace(self) -> Path:
        try:
            folder = Path(os.path.realpath(os.path.expanduser(self.cwd or Path.cwd())))
        except OSError:
            raise ConfigError("The current folder no longer exists.") from None
        if not os.path.isdir(folder):
            raise ConfigError(f"{'cwd' if self.in_library else '--cwd'} {self.cwd}: there is no such folder.")
        return folder
