"""Tells an image from text in what is pasted or dropped."""

import asyncio
import contextlib
import os
import shlex
from datetime import datetime
from urllib.parse import unquote, urlsplit

from enki_tui.commands import clipboard
from enki_tui.core.errors import ConfigError
from enki_tui.runtime.session_actions import SessionActions

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_LONGEST_DROP = 20_000


def dropped_images(text: str) -> list[str]:
    """The paths, if the text is nothing but those of image files. Terminals quote them, escape them or give URIs."""
    if len(text := text.strip()) > _LONGEST_DROP:
        return []
    readings = [text.splitlines()]
    with contextlib.suppress(ValueError):
        readings.append(shlex.split(text))
    for names in readings:
        with contextlib.suppress(ValueError):
            paths = [unquote(urlsplit(name).path) if name.startswith("file://") else name for name in names]
            if all(os.path.isabs(p) and p.lower().endswith(_SUFFIXES) and os.path.isfile(p) for p in paths):
                return paths
    return []


async def paste_from_clipboard(session: SessionActions, *, in_browser: bool) -> str:
    """Attaches an image, or returns the text."""
    if in_browser:  # This machine's clipboard is not the visitor's.
        raise ConfigError("Paste with your browser's own key, or drop an image on the page.")
    content = await clipboard.pasted(session.policy)
    if isinstance(content, str):
        return content
    await asyncio.to_thread(session.attachments.add, content, f"clipboard-{datetime.now():%H%M%S}.png")
    return ""
