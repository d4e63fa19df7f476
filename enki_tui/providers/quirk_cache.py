"""Keeps what errors have shown of a server from one run to the next."""

import contextlib
import hashlib
import json
import time
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from enki_tui.config.endpoints import Endpoint
from enki_tui.config.files import write_json
from enki_tui.config.presets import Quirks, quirks_of
from enki_tui.core.errors import EnkiballError

_KEPT_SECONDS = 30 * 24 * 3600  # Quirks expire, since servers get upgraded.


class QuirkCache:
    """Stores detected quirks in one file for each address and model. Losing it only costs a rejected request."""

    def __init__(self, folder: Path | None, endpoint: Endpoint) -> None:
        subject = f"{endpoint.provider_settings.local or endpoint.base_url} {endpoint.model} {endpoint.api}"
        self._file = (
            folder / f"{hashlib.sha256(subject.encode(errors='replace')).hexdigest()[:16]}.json" if folder else None
        )
        self._preset = quirks_of(endpoint.preset, endpoint.model)

    def load(self) -> Quirks:
        with contextlib.suppress(OSError, ValueError, TypeError):
            if self._file and self._file.stat().st_mtime > time.time() - _KEPT_SECONDS:
                return TypeAdapter(Quirks).validate_python(asdict(self._preset) | json.loads(self._file.read_bytes()))
        return self._preset

    def save(self, before: Quirks, after: Quirks) -> None:
        """Add the changes of one workaround to the stored quirks."""
        kept = self.load()
        old = asdict(before)
        merged = asdict(kept) | {name: value for name, value in asdict(after).items() if value != old[name]}
        merged["omitted"] = (*kept.omitted, *(name for name in after.omitted if name not in before.omitted))
        usual = asdict(self._preset)
        with contextlib.suppress(EnkiballError):
            if self._file:
                write_json(self._file, {name: value for name, value in merged.items() if value != usual[name]})
