"""The lines of a pipe, each as soon as it is there."""

import io
import sys
from collections.abc import Callable, Iterator
from typing import cast

from enki_tui.config.encodings import UTF_8, Encoding, detect_encoding, detect_narrow_encoding
from enki_tui.core.errors import ConfigError
from enki_tui.core.inbox import MAX_PIPED_BYTES


def piped_lines(warn: Callable[[str], None]) -> Iterator[str]:
    if sys.stdin is None:
        return
    guessed: set[Encoding] = set()
    for line, encoding in _decoded_lines(cast(io.BufferedReader, sys.stdin.buffer)):
        if encoding.is_guess and encoding not in guessed:
            guessed.add(encoding)
            warn(f"The encoding of the input is assumed to be {encoding.name}.")
        if line.strip():
            yield line.removeprefix("\ufeff").rstrip("\r\n")


def _decoded_lines(pipe: io.BufferedReader) -> Iterator[tuple[str, Encoding]]:
    # To wait for more than has come so far would hang a program that sends its next line only after an answer.
    at_start = detect_encoding(pipe.peek()) or UTF_8
    if at_start.is_wide:
        text = io.TextIOWrapper(pipe, at_start.codec, "replace")
        while line := text.readline(MAX_PIPED_BYTES + 1):
            _check_length(len(line))
            yield line, at_start
        return
    while raw := pipe.readline(MAX_PIPED_BYTES + 1):
        _check_length(len(raw))
        encoding = detect_narrow_encoding(raw)
        if encoding.is_guess and at_start.codec != UTF_8.codec:
            encoding = at_start  # Several lines give a better guess than one.
        yield encoding.decode(raw), encoding


def _check_length(length: int) -> None:
    if length > MAX_PIPED_BYTES:
        raise ConfigError(f"A piped line is over {MAX_PIPED_BYTES:,} bytes. Save it to a file and name that.")
