"""What the user has allowed and forbidden, as the sandbox needs to know it."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from enki_tui.config.settings import BackendName, Mode, Risk
from enki_tui.core.tool import Need
from enki_tui.sandbox.policy import PathPolicy


@dataclass
class Permissions:
    """What the user has allowed. It lives in this process alone, and a session's log never adds to it."""

    paths: PathPolicy
    mode: Mode = "auto"
    risk: Risk = "auto"
    sandboxed: bool = True
    backend: BackendName = "auto"
    host_network: bool = False  # For every command, asked for or not.
    needs: set[Need] = field(default_factory=set)  # Granted without approval to a command that asks for them.
    granted_rules: set[str] = field(default_factory=set)  # Allow rules that last until the user quits.
    passed_variables: tuple[str, ...] = ()
    required_variables: tuple[str, ...] = ()  # The passed variables that must be set for any command to run.
    set_variables: Mapping[str, str] = field(default_factory=dict)
    python_path: Sequence[Path] = ()  # In a worktree: its copies of what an editable install finds in the project.
    # These follow the settings as they are reloaded.
    hidden_globs: Callable[[], Sequence[str]] = tuple
    denies_hosts: Callable[[], bool] = lambda: False
    reserved_ports: Callable[[], Collection[int]] = tuple  # Of the host: where Enkiball expects one of its own servers.

    @property
    def read_only(self) -> bool:
        return self.mode == "plan" or self.risk == "strict"


def python_variables(permissions: Permissions) -> dict[str, str]:
    folders = [*map(str, permissions.python_path), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(folders)} if permissions.python_path else {}
