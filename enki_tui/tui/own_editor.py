"""The user's own editor, which is never run from a place that the sandbox can write."""

import asyncio
import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

from textual.app import App, SuspendNotSupported

from enki_tui.core.errors import ConfigError
from enki_tui.core.text import well_formed
from enki_tui.sandbox.policy import PathPolicy, real

# A Ctrl+C that ends the editor reaches us too, at times just after its exit, and would quit an app that has resumed.
_LATE_SIGNAL_SECONDS = 0.05


async def edited(app: App[Any], policy: PathPolicy, text: str) -> str:
    """The text after the user's editor. A running turn goes on meanwhile."""
    if app.is_web:
        raise ConfigError("An editor cannot be opened in a browser.")
    argv = _editor(policy)
    with tempfile.TemporaryDirectory(prefix="enkiball-") as folder:
        (draft := Path(folder, "message.md")).write_text(well_formed(text), encoding="utf-8")
        try:
            with app.batch_update(), app.suspend():
                status = await _status_of([*argv, str(draft)])
                await asyncio.sleep(_LATE_SIGNAL_SECONDS)
        except SuspendNotSupported:
            raise ConfigError("An editor cannot be opened here.") from None
        app.refresh(layout=True)
        if status or not draft.is_file():
            raise ConfigError(f"{Path(argv[0]).name} failed, so the message is as it was.")
        return draft.read_text("utf-8-sig", "replace").rstrip("\n")


async def _status_of(argv: list[str]) -> int:
    try:
        return await (await asyncio.create_subprocess_exec(*argv)).wait()
    except OSError:  # Raising would leave the app suspended.
        return 1


def _editor(policy: PathPolicy) -> list[str]:
    named = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip()
    try:
        choices = [shlex.split(named)] if named else [["nano"], ["vi"]]
    except ValueError:
        choices = []
    for name, *flags in choices:
        path = real(os.path.expanduser(name)) if "/" in name else policy.find_program(name)
        if path and (policy.unrestricted or policy.access(path) != "write"):
            return [os.path.expanduser(name) if "/" in name else str(path), *flags]
    raise ConfigError(f"The editor {named!r} is not to be found outside the workspace." if named else "Set $EDITOR.")
