"""Reads a settings file as text. Apart from files.py, since the first frame must not wait for pydantic."""

import json
from pathlib import Path

from enki_tui.core.errors import ConfigError

MAX_FILE_BYTES = 4_000_000


def read_text(path: Path, most_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
        if len(raw) > most_bytes:
            raise ConfigError(f"{path} is larger than {most_bytes:,} bytes")
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None
