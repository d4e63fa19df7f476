"""Joins the prompt and the piped input."""

import contextlib
import os
import select
import stat
import sys
import time

from enki_tui.config.encodings import UTF_8, detect_encoding
from enki_tui.core.errors import ConfigError, Halt
from enki_tui.core.inbox import MAX_PIPED_BYTES
from enki_tui.headless.output import print_to_stderr

_FIRST_BYTE_SECONDS = 3
_LONGEST_WAIT_SECONDS = 1e9  # select overflows on more.


def whole_prompt(prompt: str, *, wait_for_stdin: bool, seconds: float | None, otherwise: str = "") -> str:
    piped = (
        _piped_input(wait_for_stdin, time.monotonic() + seconds if seconds else None)
        .replace("\0", "\ufffd")
        .strip("\r\n")
    )
    if not (prompt.strip() or piped.strip()):
        if otherwise:
            return otherwise
        raise ConfigError("There is no prompt. Give one with -c, or pipe it in.")
    if prompt.strip() and piped.strip():
        return f"{prompt}\n\n<stdin>\n{piped}\n</stdin>"
    return prompt if prompt.strip() else piped


def prompt_to_detach(prompt: str, *, wants_stdin: bool, seconds: float | None) -> str:
    """The input is read only on request, as it may be that of a shell's loop which starts a session for each line."""
    if wants_stdin:
        return whole_prompt(prompt, wait_for_stdin=True, seconds=seconds)
    with contextlib.suppress(OSError):
        if stat.S_IFMT(os.fstat(0).st_mode) in (stat.S_IFIFO, stat.S_IFREG):
            print_to_stderr("warning: the piped input is not sent to the model; --stdin sends it")
    return prompt


def _piped_input(wait: bool, deadline: float | None) -> str:
    if sys.stdin is None or (sys.stdin.isatty() and not wait):
        return ""
    stdin = sys.stdin.fileno()
    data = bytearray()
    if not (wait or select.select([stdin], [], [], _FIRST_BYTE_SECONDS)[0]):
        print_to_stderr(f"note: no input came in {_FIRST_BYTE_SECONDS} s, so going on without it; --stdin waits for it")
        return ""
    try:
        while chunk := _next_chunk(stdin, deadline):
            data += chunk
            if len(data) > MAX_PIPED_BYTES:
                raise ConfigError(
                    f"The piped input is over {MAX_PIPED_BYTES:,} bytes. Save it to a file and name that."
                )
    except OSError as error:
        print_to_stderr(f"note: the input cannot be read: {error.strerror}")
    return _decoded(bytes(data))


def _decoded(data: bytes) -> str:
    encoding = detect_encoding(data)
    if encoding is None:
        print_to_stderr("note: the input is binary or in an unknown encoding; what is not UTF-8 is sent as \ufffd")
        return UTF_8.decode(data)
    if encoding.is_guess:
        print_to_stderr(f"note: the encoding of the input is assumed to be {encoding.name}")
    return encoding.decode(data)


def _next_chunk(stdin: int, deadline: float | None) -> bytes:
    left = None if deadline is None else min(deadline - time.monotonic(), _LONGEST_WAIT_SECONDS)
    if (left is not None and left <= 0) or not select.select([stdin], [], [], left)[0]:
        raise Halt("timeout")
    return os.read(stdin, 1 << 20)
