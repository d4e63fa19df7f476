"""Reads and writes enki.json and state.json, and says exactly where one is broken."""

import contextlib
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from enki_tui.config.sections import Location, Section
from enki_tui.config.settings import Settings, State
from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.text import MAX_JSON_DEPTH, is_too_deep

AnySection = TypeVar("AnySection", bound=Section)
Warn = Callable[[str], None]

_FIRST_SETTINGS: dict[str, Any] = {"providers": {}}
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_KEY = re.compile(rf"({_STRING})\s*:\s*")
_GAP = re.compile(r"[\s,]*")


class UnknownKeyWarning(str):
    """Told apart from other warnings, since a misspelt key may be why no model is usable."""


def load_settings(path: Path, warn: Warn, *, create: bool) -> Settings:
    if create and not os.path.lexists(path):
        try:
            write_json(path, _FIRST_SETTINGS)
        except EnkiballError as error:
            warn(str(error))
        return Settings.model_validate(_FIRST_SETTINGS)
    return parse_settings(path, read_text(path), warn)


def parse_settings(path: Path, text: str, warn: Warn) -> Settings:
    settings = parse_section(Settings, path, text)
    for location, section in settings.unknown_keys():
        guess = _guess(str(location[-1]), section)
        warn(UnknownKeyWarning(f"{_place(path, text, location)}: this key is unknown and has no effect{guess}"))

    def warn_of_repeats(pairs: list[tuple[str, Any]]) -> None:
        for key in (key for key, count in Counter(key for key, _ in pairs).items() if count > 1):
            warn(f"{path}: the key {key!r} is given twice in one object, and only the last counts")

    json.loads(text.strip() or "{}", object_pairs_hook=warn_of_repeats)
    return settings


def permissions_in(path: Path) -> dict[str, Any]:
    """Whatever else is wrong with the file, as long as it is JSON. `deny` is always a list of strings."""
    permissions = (parse_section(Section, path, read_text(path)).model_extra or {}).get("permissions") or {}
    if not isinstance(permissions, dict):
        raise ConfigError(f"{path}, key permissions: Input should be an object")
    rules = permissions.get("deny") or []
    return permissions | {"deny": [str(rule) for rule in (rules if isinstance(rules, list) else [rules])]}


def _guess(key: str, section: Section) -> str:
    import difflib

    keys = [field.alias or name for name, field in type(section).model_fields.items()]
    close = difflib.get_close_matches(key.lower(), keys, n=1, cutoff=0.75)
    return f" (did you mean {close[0]}?)" if close else ""


def load_state(path: Path, warn: Warn) -> State:
    """The state only remembers choices, so a broken file is no reason to stop."""
    try:
        return parse_section(State, path, read_text(path)) if path.exists() else State()
    except ConfigError as error:
        warn(f"{error}; the file is ignored")
        return State()


def save_provider(path: Path, name: str, keys: dict[str, Any], model: str) -> None:
    """Change that one provider, in the file as it is now. A file that has since been broken is left alone."""
    settings = _as_it_is_now(path)
    providers = settings["providers"] = settings.get("providers") or {}
    provider = providers[name] = (providers.get(name) or {}) | keys
    if "api_key" not in keys:
        provider.pop("api_key", None)  # An earlier one was meant for the earlier address.
    provider.pop("api_key_command", None)  # It would come before the key that was just tried.
    provider["models"] = {model: {}} | (provider.get("models") or {})
    write_json(path, settings)


def save_setting(path: Path, key: str, value: Any) -> None:
    write_json(path, _as_it_is_now(path) | {key: value})


def _as_it_is_now(path: Path) -> dict[str, Any]:
    text = read_text(path) if path.exists() else ""
    parse_section(Settings, path, text)
    return dict(json.loads(text.strip() or "{}"))


def save_state(path: Path, state: State) -> None:
    write_json(path, state.model_dump())


def write_json(path: Path, value: Any) -> None:
    """Replace the file in one step, readable by its owner alone. A symlink stays a symlink."""
    path = Path(os.path.realpath(path))
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(json.dumps(value, indent=2, ensure_ascii=False) + "\n")
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
    except OSError as error:
        raise EnkiballError("storage", f"Cannot write {path}: {error.strerror}.") from None


def parse_section(section: type[AnySection], path: Path, text: str) -> AnySection:
    try:
        if is_too_deep(content := json.loads(text if text.strip() else "{}")):
            raise RecursionError
        return section.model_validate(content)
    except json.JSONDecodeError as error:
        keys = _KEY.findall(text, 0, error.pos)
        near = f", near key {keys[-1]}" if keys else ""
        raise ConfigError(f"{path}, line {error.lineno}, column {error.colno}{near}: {_syntax_fault(error)}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        message = "Input should be an object" if fault["type"] in ("model_type", "dict_type") else fault["msg"]
        raise ConfigError(f"{_place(path, text, fault['loc'])}: {message}") from None
    except RecursionError:
        raise ConfigError(f"{path}: a value is nested over {MAX_JSON_DEPTH} levels deep") from None
    except ValueError:
        raise ConfigError(f"{path}: a number is too long") from None


def _syntax_fault(error: json.JSONDecodeError) -> str:
    before = error.doc[: error.pos].rstrip()
    after = error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "JSON allows no comments"
    if "trailing comma" in error.msg or (before.endswith(",") and after.startswith(("}", "]"))):
        return "JSON allows no comma after the last item"
    return f"not valid JSON ({error.msg})"


def _place(path: Path, text: str, location: Location) -> str:
    line = text.count("\n", 0, _offset_of(text, location)) + 1
    return f"{path}, line {line}" + (f", key {'.'.join(map(str, location))}" if location else "")


def _offset_of(text: str, location: Location) -> int:
    """Where the value at `location` starts in a valid JSON document, or else its nearest ancestor."""

    def skip_gap(offset: int) -> int:
        gap = _GAP.match(text, offset)
        return gap.end() if gap else offset

    found = skip_gap(0)
    for step in location:
        if text[found] not in "{[":
            break
        offset = skip_gap(found + 1)
        index = 0
        while text[offset] not in "}]":
            key = _KEY.match(text, offset)
            offset = key.end() if key else offset
            if step == (json.loads(key[1]) if key else index):
                found = offset  # No break: of two equal keys the later counts.
            offset = skip_gap(json.JSONDecoder().raw_decode(text, offset)[1])
            index = index + 1
    return found
