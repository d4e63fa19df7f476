"""Reads a session of Enkiball 0.1.4, one JSON file in Chat Completions form, as a log. The file is never written."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from enki_tui.core.entries import Entry, Note
from enki_tui.core.errors import EnkiballError
from enki_tui.core.history import TITLE
from enki_tui.core.ports import Blobs
from enki_tui.core.text import to_json
from enki_tui.sessions.chat_form import ChatMessage, Importer, Loose, first_validation_error
from enki_tui.sessions.record import Record
from enki_tui.sessions.session import header_line

UNTITLED = "untitled"


class _File(Loose):
    name: str | None = None
    created_at: str | None = None
    updated_at: str | None = None
    cwd: str | None = None
    messages: list[ChatMessage]


class OldRecord(Record):
    """A session file of 0.1.4. Images are stored in `blobs`; if that is None, the text only names them."""

    def __init__(self, path: Path, blobs: Blobs | None = None) -> None:
        super().__init__(path)
        self._image_store = blobs

    def header(self) -> dict[str, Any]:
        return {"cwd": self._file.cwd or "", "time": self._file.created_at or ""}

    def folder(self) -> str:
        return self._file.cwd or ""

    @cached_property
    def as_log(self) -> bytes:
        file = self._file
        lines = [header_line(self.id, Path(file.cwd or ""), time=file.created_at or "", imported_from=self.path.name)]
        for number, entry in enumerate(self._entries(), 1):
            lines.append(to_json(replace(entry, id=number, parent=number - 1, time=file.updated_at or "")) + b"\n")
        return b"".join(lines)

    def _bytes(self) -> IO[bytes]:
        content = self.as_log
        file = tempfile.TemporaryFile()  # noqa: SIM115  # A real file, which can be mapped.
        file.write(content)
        file.seek(0)
        return file

    @cached_property
    def _file(self) -> _File:
        try:
            return _File.model_validate(json.loads(to_json(json.loads(self.path.read_bytes()))))
        except OSError as error:
            cause = str(error.strerror)
        except ValidationError as error:
            cause = first_validation_error(error)
        except (ValueError, RecursionError) as error:
            cause = f"it is not JSON ({error})"
        raise EnkiballError("storage", f"Cannot read {self.path} as a session of Enkiball 0.1.4: {cause}.")

    def _entries(self) -> Iterator[Entry]:
        name = self._file.name
        title = [Note(TITLE, {"text": name, "final": True})] if name and name != UNTITLED else []
        messages = self._file.messages
        if messages and messages[0].is_prompt:  # Drop the system prompt of 0.1.4, which names the old tools.
            messages = messages[1:]
        yield from title
        yield from Importer(Path(self._file.cwd or ""), self._image_store, "0.1.4/unknown").entries(messages, title)
