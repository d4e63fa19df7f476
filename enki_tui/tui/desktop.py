"""The user's own programs: the clipboard and the editor. None is run from a place that the sandbox can write."""

import asyncio
import contextlib
import io
import os
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

from textual.app import App, SuspendNotSupported

from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, well_formed
from enki_tui.core.waiting import in_time
from enki_tui.sandbox.policy import PathPolicy, real

_CLIPBOARD_PROGRAMS = ("wl-copy", "wl-paste", "xclip", "xsel", "qdbus", "klipper", "pbcopy", "pbpaste", "which")
_CLIPBOARD_SECONDS = 5


async def copy(app: App[Any], policy: PathPolicy, text: str) -> str:
    """Says what is known to have happened."""
    text = well_formed(text)
    app.copy_to_clipboard(text)
    size = counted(len(text), "character")
    if app.is_web:  # This machine's clipboard may not be the visitor's.
        return f"Sent {size} to the browser's clipboard."
    with contextlib.suppress(TimeoutError):
        if await in_time(asyncio.to_thread(_copy_by_program, policy, text), _CLIPBOARD_SECONDS):
            return f"Copied {size}{' on this host, and sent by OSC 52' * ('SSH_CONNECTION' in os.environ)}."
    return f"Sent {size} by OSC 52, unconfirmed; no clipboard program works."


async def pasted(policy: PathPolicy) -> bytes | str:
    """An image as a PNG file, or text."""
    with contextlib.suppress(TimeoutError):
        if content := await in_time(asyncio.to_thread(_paste_by_program, policy), _CLIPBOARD_SECONDS):
            return content
    raise ConfigError(
        "The clipboard is empty or out of reach (it needs wl-clipboard or xclip). Use the terminal's paste."
    )


def _is_safe(policy: PathPolicy) -> bool:
    found = ((shutil.which(name), policy.find_program(name)) for name in _CLIPBOARD_PROGRAMS)
    return all(first is None or Path(first) == trusted for first, trusted in found)


def _copy_by_program(policy: PathPolicy, text: str) -> bool:
    import pyperclip

    with contextlib.suppress(pyperclip.PyperclipException, OSError, ValueError):
        if _is_safe(policy):
            pyperclip.copy(text)
            return bool(pyperclip.paste().strip() == text.strip())  # It reports no failure of the program.
    return False


def _paste_by_program(policy: PathPolicy) -> bytes | str:
    import pyperclip
    from PIL import Image, ImageGrab

    if not _is_safe(policy):
        return ""
    with contextlib.suppress(NotImplementedError, OSError, Image.DecompressionBombError):
        if isinstance(picture := ImageGrab.grabclipboard(), Image.Image):
            picture.save(file := io.BytesIO(), "PNG")
            return file.getvalue()
    with contextlib.suppress(pyperclip.PyperclipException, OSError, ValueError):
        return str(pyperclip.paste())
    return ""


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
        except SuspendNotSupported:
            raise ConfigError("An editor cannot be opened here.") from None
        app.refresh(layout=True)
        if status or not draft.is_file():
            raise ConfigError(f"{argv[0]} failed, so the message is as it was.")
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
