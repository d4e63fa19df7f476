"""The clipboard, through the user's own programs. None is run from a place that the sandbox can write."""

import asyncio
import contextlib
import io
import os
import shutil
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from enki_tui.commands.registry import number
from enki_tui.core.entries import Reply
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, well_formed
from enki_tui.core.time_limits import in_time
from enki_tui.runtime.session_actions import SessionActions
from enki_tui.sandbox.policy import PathPolicy

_CLIPBOARD_PROGRAMS = ("wl-copy", "wl-paste", "xclip", "xsel", "qdbus", "klipper", "pbcopy", "pbpaste", "which")
_CLIPBOARD_SECONDS = 5


def texts_to_copy(session: SessionActions, argument: str) -> list[str]:
    """Blocking. The reply that /copy means, or its code blocks."""
    from enki_tui.drawing.markdown import code_blocks

    words = argument.lower().split()
    place = number([word for word in words if word != "code"], "/copy [code] [N]", 1)
    replies = (entry.text for entry in session.transcript() if isinstance(entry, Reply))
    wants_code = "code" in words
    found = (code_blocks(text) if wants_code else [text] for text in replies if text.strip())
    if not (texts := next(islice(filter(None, found), place - 1, None), None)):
        raise ConfigError("There is no such reply with a code block." if wants_code else "There is no such reply.")
    return texts


async def copy(text: str, policy: PathPolicy, by_terminal: Callable[[str], None], *, in_browser: bool = False) -> str:
    """Says what is known to have happened."""
    text = well_formed(text)
    by_terminal(text)
    size = counted(len(text), "character")
    if in_browser:  # This machine's clipboard may not be the visitor's.
        return f"Sent {size} to the browser's clipboard."
    with contextlib.suppress(TimeoutError):
        if await in_time(asyncio.to_thread(_copy_by_program, policy, text), _CLIPBOARD_SECONDS):
            is_remote = "SSH_CONNECTION" in os.environ
            return f"Copied {size} on this host, and sent by OSC 52." if is_remote else f"Copied {size}."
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
