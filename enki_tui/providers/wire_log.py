"""Writes the traffic with providers to a folder, without the keys."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from enki_tui.config.secrets import without_secrets


@dataclass
class Exchange:
    """The wire log's file for one request and its response. Without a file, nothing is written."""

    file: BinaryIO | None = None
    secrets: Sequence[str] = ()

    def write(self, text: str) -> None:
        if self.file:
            with contextlib.suppress(OSError):  # A full disk must not fail the request.
                self.file.write(without_secrets(text, self.secrets).encode(errors="replace") + b"\n")


@dataclass
class WireLog:
    """Logs each request and its response for debugging, if `folder` is set."""

    folder: Path | None = None
    secrets: Sequence[str] = ()  # The keys of all providers, since a tool's result may quote any of them.

    @contextlib.contextmanager
    def exchange(self, url: str, body: bytes, secrets: Sequence[str]) -> Iterator[Exchange]:
        """Log one request to a file: its address and body, the status, then each event. Headers are never written."""
        exchange = Exchange(secrets=(*secrets, *self.secrets))
        with contextlib.ExitStack() as stack:
            if self.folder:
                with contextlib.suppress(OSError):
                    path = self.folder / f"{datetime.now():%Y%m%d-%H%M%S-%f}.log"
                    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                    exchange.file = stack.enter_context(open(descriptor, "wb", buffering=0))
                exchange.write(f"POST {url.partition('?')[0]}\n{body.decode()}")
            yield exchange
