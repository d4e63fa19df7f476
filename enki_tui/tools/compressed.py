"""Opens compressed files, known by their first bytes. Each format's module is imported on first use."""

import contextlib
import importlib
import lzma
import os
import re
import sys
import zlib
from collections.abc import Iterator
from typing import IO

from enki_tui.core.errors import ToolError

ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MODULES = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d(1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ": "lzma",
    rb"\x28\xb5\x2f\xfd": ZSTD_MODULE,
}


def has_compressed_name(name: str) -> bool:
    """An archive does not count, as it is not one text."""
    return bool(re.search(r"(?<!\.tar)\.(gz|bz2|xz|zst)$", name, re.IGNORECASE))


def is_compressed(file: IO[bytes]) -> bool:
    return _module_for(file) is not None


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """The file itself, if it is not compressed."""
    module = _module_for(file)
    return importlib.import_module(module).open(file) if module else file


def damage_errors(*more: type[Exception]) -> tuple[type[Exception], ...]:
    """What reading a damaged file raises, besides the OSError of gzip and bz2."""
    return EOFError, zlib.error, lzma.LZMAError, importlib.import_module(ZSTD_MODULE).ZstdError, *more


@contextlib.contextmanager
def damage_explained(label: str) -> Iterator[None]:
    try:
        yield
    except damage_errors() as error:
        raise ToolError(
            f"{label} is compressed, but damaged: {error}. A command such as zcat shows its start."
        ) from None


def _module_for(file: IO[bytes]) -> str | None:
    start = os.pread(file.fileno(), 10, 0)
    return next((module for magic, module in _MODULES.items() if re.match(magic, start)), None)
