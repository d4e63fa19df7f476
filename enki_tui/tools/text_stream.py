"""Reads a text file of any size and encoding as UTF-8, in bounded memory."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from enki_tui.config.encodings import UTF_8, Encoding, detect_encoding, detect_narrow_encoding, is_utf_8

_CHUNK = 1 << 18
_NULS = re.compile(rb"\0+")


class NotText(Exception):
    """The file is binary."""


class TextStream(io.RawIOBase):
    """A file's text as UTF-8, without the BOM and the runs of NULs that a crash or a truncation leaves in a log.

    `encoding` stays UTF-8 until the first non-ASCII chunk, so nothing is read just to detect it.
    """

    def __init__(self, file: IO[bytes], named: Encoding | None = None) -> None:
        self._file = file
        self._named = named
        first = self._read_chunk()
        self.has_nuls = False
        while first.startswith(b"\0") and first.count(0) == len(first):
            self.has_nuls = True
            first = self._read_chunk()
        encoding = detect_encoding(first)
        if encoding is None or (self.has_nuls and not first):
            raise NotText
        self.encoding: Encoding = encoding.or_named(named)
        self._is_decided = encoding.is_wide or not first.isascii()
        self._chunks = self._without_nuls(self._as_utf_8(first.removeprefix(encoding.bom)))
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._pending:
            self._pending = memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._pending))
        buffer[:size] = self._pending[:size]
        self._pending = self._pending[size:]
        return size

    def final_encoding(self) -> Encoding:
        """Read on until the encoding is known for certain."""
        while not self._is_decided and next(self._chunks, None):
            pass
        return self.encoding

    def _read_chunk(self) -> bytes:
        """End the chunk at a line break if possible, because half a character would mislead the detection."""
        chunk = self._file.read(_CHUNK)
        return chunk + self._file.readline(_CHUNK) if len(chunk) == _CHUNK else chunk

    def _as_utf_8(self, first: bytes) -> Iterator[bytes]:
        decoder: codecs.IncrementalDecoder | None = None
        for chunk in chain([first], iter(self._read_chunk, b"")):
            if not (self._is_decided or chunk.isascii()):
                self.encoding = detect_narrow_encoding(chunk).or_named(self._named)
                self._is_decided = True
            # One stray byte near the start of a long log must not garble the UTF-8 that follows.
            if self.encoding.codec == UTF_8.codec or (not self.encoding.is_wide and is_utf_8(chunk)):
                yield chunk
            else:
                decoder = decoder or codecs.getincrementaldecoder(self.encoding.codec)("replace")
                yield decoder.decode(chunk).encode()
        if decoder:
            yield decoder.decode(b"", final=True).encode()

    def _without_nuls(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Drop runs of NULs. Within a line, a space replaces them so that two words do not run together."""
        needs_space = False
        for chunk in chunks:
            if b"\0" in chunk:
                self.has_nuls = True
                pieces = _NULS.split(chunk)
            else:
                pieces = [chunk]
            for index, piece in enumerate(pieces):
                if index and needs_space:
                    needs_space = False
                    yield b" "
                if piece:
                    needs_space = not piece.endswith(b"\n")
                    yield piece
