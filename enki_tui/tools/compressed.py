"""Opens compressed files, known by their first bytes."""

import bz2
import gzip
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable
from typing import IO, Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)  # gzip and bz2 also raise OSError.
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
}


def is_compressed(file: IO[bytes]) -> bool:
    return _opener_for(file) is not None


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """The file itself, if it is not compressed."""
    opener = _opener_for(file)
    return opener(file) if opener else file


def _opener_for(file: IO[bytes]) -> Callable[[IO[bytes]], Any] | None:
    start = os.pread(file.fileno(), 10, 0)
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, start)), None)
