"""Reads a prompt's blocks: text, images, links to files, and files that the editor has embedded."""

import base64
import binascii
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from acp import schema

from enki_tui.core.errors import ConfigError
from enki_tui.core.markdown import fenced
from enki_tui.core.text import one_line
from enki_tui.runtime.session_actions import SessionActions

_LONGEST_PATH = 4_096


@dataclass
class Message:
    text: str = ""  # With each file as @PATH.
    typed: str = ""  # Without them.
    files: list[str] = field(default_factory=list)  # The embedded ones, as they follow the text.
    images: list[tuple[bytes, str]] = field(default_factory=list)  # Each with its name.
    warnings: list[str] = field(default_factory=list)

    def add(self, words: str) -> None:
        needs_a_gap = self.text and words and not (self.text[-1].isspace() or words[0].isspace())
        self.text += f" {words}" if needs_a_gap else words


def read_prompt(blocks: Sequence[Any], session: SessionActions) -> Message:
    message = Message()
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                message.add(block.text)
                message.typed += f" {block.text}" if message.typed else block.text
            case schema.ImageContentBlock():
                if not _is_withheld(block.uri or "", message, session):
                    message.images.append((_decoded(block.data), _name_of(block.uri or "image")))
            case schema.ResourceContentBlock():
                message.add(_mention(block.uri, session))
            case schema.EmbeddedResourceContentBlock():
                _embed(block.resource, message, session)
            case _:
                raise ConfigError(f"A prompt cannot hold {block.type}.")
    return message


def _embed(resource: Any, message: Message, session: SessionActions) -> None:
    mention = _mention(resource.uri, session)
    message.add(mention)
    if _is_withheld(resource.uri, message, session):
        return
    if isinstance(resource, schema.TextResourceContents):
        message.files.append(f"{mention}, as the editor has it:\n{fenced(resource.text)}")
    elif (resource.mime_type or "").startswith("image/"):
        message.images.append((_decoded(resource.blob), _name_of(resource.uri)))
    elif _path_of(resource.uri) is None:  # The model can read a file itself.
        raise ConfigError(f"{one_line(resource.uri, 200)} is neither text nor an image.")


def _is_withheld(uri: str, message: Message, session: SessionActions) -> bool:
    """Some editors attach whatever file is open, so the user may not have meant to send it."""
    path = next(filter(session.is_withheld, _possible_paths(uri, session.workspace)), None)
    if path is None:
        return False
    message.warnings.append(f"{session.policy.label(path)} is kept from the model, so its content is not sent.")
    return True


def _possible_paths(uri: str, workspace: Path) -> Iterator[Path]:
    """Editors also name a file by a relative path, or in the query of a scheme of their own."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(uri)
        names = [uri, unquote(parts.path), unquote(parts.netloc + parts.path), *parse_qs(parts.query).get("path", ())]
        yield from (workspace / name for name in names if name and "\0" not in name and len(name) < _LONGEST_PATH)


def _mention(uri: str, session: SessionActions) -> str:
    path = _path_of(uri)
    if path is None:
        return uri
    name = session.policy.label(path)
    lines = uri.partition("#")[2]
    return (f'@"{name}"' if " " in name else f"@{name}") + (f"#{lines}" if lines else "")


def _path_of(uri: str) -> Path | None:
    try:
        parts = urlsplit(uri)
    except ValueError:
        return None
    path = unquote(parts.path) if parts.scheme == "file" else uri
    return Path(path) if path.startswith("/") and "\0" not in path else None


def _name_of(uri: str) -> str:
    return one_line(unquote(uri).rpartition("/")[2] or "image", 100)


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except (binascii.Error, ValueError):
        raise ConfigError("An image's data is not base64.") from None
