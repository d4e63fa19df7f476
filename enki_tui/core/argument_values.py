"""Gives a call's values the types that its schema asks for, where the model or its server plainly mixed them up."""

import contextlib
import json
from typing import Any

from enki_tui.core.text import LENIENT_DECODER, WrittenNumber, strict_json

# Ends the description of a parameter that takes any type, which some providers let us offer only as a string.
ANY_VALUE = "(Any JSON value, as JSON text.)"
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float, WrittenNumber),
    "array": (list,),
    "object": (dict,),
}
# An object in one of these is a mistake, and not text that a server has parsed.
_NEVER_JSON = ("path", "cwd", "command", "pattern", "glob", "url", "name", "id")


def written_arguments(text: str) -> dict[str, Any] | None:
    """Parse a call's arguments, also if they have raw control characters or were encoded twice."""
    with contextlib.suppress(ValueError):
        value = strict_json(text.strip() or "{}", LENIENT_DECODER)
        if isinstance(value, str):
            value = strict_json(value, LENIENT_DECODER)
        if isinstance(value, dict):
            return value
    return None


def fitted(value: Any, schema: dict[str, Any], name: str = "") -> Any:
    """Return the value with its types corrected. What cannot be corrected is left for the tool to refuse."""
    if str(schema.get("description")).endswith(ANY_VALUE):
        return _any_value(value)
    choices = schema.get("anyOf") or [schema]
    kinds = [str(choice.get("type")) for choice in choices]
    if kinds == ["string"]:
        return value if name in _NEVER_JSON and isinstance(value, dict | list) else _as_text(value)
    if isinstance(value, str) and "string" not in kinds:
        with contextlib.suppress(ValueError):
            decoded = strict_json(value, LENIENT_DECODER)
            if any(type(decoded) in _PYTHON_TYPES.get(kind, ()) for kind in kinds):
                value = decoded
    fitting = [
        choice for choice, kind in zip(choices, kinds, strict=True) if type(value) in _PYTHON_TYPES.get(kind, ())
    ]
    if len(fitting) != 1:
        return value
    if isinstance(value, list):
        return [fitted(item, fitting[0].get("items", {}), name) for item in value]
    if isinstance(value, dict):
        return {key: fitted(item, _member_schema(fitting[0], key), key) for key, item in value.items()}
    return value


def as_json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def _member_schema(schema: dict[str, Any], key: str) -> dict[str, Any]:
    member = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return member if isinstance(member, dict) else {}


def _as_text(value: Any) -> Any:
    if isinstance(value, WrittenNumber):
        return value.written
    # A list of strings could be JSON, or lines.
    if value is None or isinstance(value, str) or (isinstance(value, list) and all(isinstance(v, str) for v in value)):
        return value
    return as_json_text(value)


def _any_value(value: Any) -> Any:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            decoded = strict_json(value, LENIENT_DECODER)
            # A version such as 1.10 would not survive as a number.
            if not isinstance(decoded, int | float) or json.dumps(decoded) == value:
                return decoded
    return value
