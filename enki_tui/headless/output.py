"""The only module that writes to stdout and stderr outside the app."""

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TextIO

from enki_tui.core.text import plain, to_json, well_formed

if TYPE_CHECKING:
    from enki_tui.core.views import Checkup, Listing


def print_text(text: str) -> None:
    """A pipe gets the text as it is; a terminal gets nothing that it would obey."""
    _write(sys.stdout, ((plain if sys.stdout and sys.stdout.isatty() else well_formed)(text) + "\n").encode())


def print_json(value: Any) -> None:
    # JSON escapes the C0 controls only. These others are obeyed by terminals, or end a line for some readers.
    line = to_json(value).decode().translate(_JSON_ESCAPES)
    _write(sys.stdout, (line + "\n").encode())


def print_to_stderr(text: str) -> None:
    _write(sys.stderr, (plain(text) + "\n").encode())


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_to_stderr(f"warning: {warning}")


def exit_status(*, failed: bool = False) -> int:
    """Output that could not be written is a failure too."""
    return int(failed or bool(lost_output))


def print_listing(listing: "Listing") -> None:
    width = max((len(name) for name, _ in listing.rows), default=0)
    print_text("\n".join(f"{name:<{width}}  {text}" for name, text in listing.rows))


def print_checkup(checkup: "Checkup") -> None:
    for check in checkup.checks:
        print_text(f"{'ok' if check.ok else 'FAIL':<5}{check.name:<10}{check.finding}")
        if check.remedy:
            print_text(f"{'':<15}{check.remedy}")


_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}
lost_output: list[OSError] = []


def _write(stream: TextIO | None, data: bytes) -> None:
    """A reader that has gone away must not break the turn; `lost_output` lets the exit status tell of it."""
    if stream is None:
        return
    try:
        stream.buffer.write(data)
        stream.buffer.flush()
    except OSError as error:
        if stream is sys.stdout:
            lost_output.append(error)
        with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
