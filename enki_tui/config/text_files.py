"""Reads a settings or instructions file as text. It is separate from files.py, which imports the slow pydantic."""

import json
from pathlib import Path

from enki_tui.config.encodings import detect_encoding
from enki_tui.core.errors import ConfigError

MAX_FILE_BYTES = 4_000_000
_SETTINGS_ENDINGS = (".json", ".toml", ".env")  # A wrong guess here would silently change a rule, a path or a key.


def read_text(path: Path, most_bytes: int = MAX_FILE_BYTES) -> str:
    return read_text_and_guess(path, most_bytes)[0]


def read_text_and_guess(path: Path, most_bytes: int = MAX_FILE_BYTES) -> tuple[str, str | None]:
    """The text, and the name of its encoding if that had to be guessed."""
    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
    if len(raw) > most_bytes:
        raise ConfigError(f"{path} is larger than {most_bytes:,} bytes")
    try:
        return raw.decode(json.detect_encoding(raw)), None
    except UnicodeDecodeError as error:
        if not path.name.lower().endswith(_SETTINGS_ENDINGS) and (encoding := detect_encoding(raw)):
            return encoding.decode(raw), encoding.name
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None
