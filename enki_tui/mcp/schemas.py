"""Rewrites a tool's schema into the subset of JSON Schema that every provider accepts.

A single schema that a provider rejects fails every request. The server still validates against its original schema.
"""

import re
from typing import Any
from urllib.parse import unquote

from enki_tui.core.argument_values import ANY_VALUE
from enki_tui.core.text import is_too_deep
from enki_tui.mcp.offer import Json, as_object

_TYPES: dict[str, type | tuple[type, ...]] = {
    "boolean": bool,
    "integer": int,
    "number": (int, float),
    "string": str,
    "array": list,
    "object": dict,
    "null": type(None),
}
_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "minItems")
_KEPT: dict[str, tuple[type, ...]] = {"description": (str,), "format": (str,), "pattern": (str,), "enum": (list,)}
_KEPT |= dict.fromkeys((*_LIMITS, "maxItems"), (int, float))
_RARE_IN_PATTERNS = re.compile(r"\\[pPk0-9]|\(\?[^:]")  # Syntax that some providers' regex engines reject.
_MAX_DEPTH = 12
_MOST_REFERENCES = 200  # Definitions that each use the next twice would double with every level.


def portable_schema(schema: Any) -> Json:
    root = _Rewriter(schema).rewritten(schema, (), 0)
    choices = root.get("anyOf", [])
    properties = {name: item for part in (*choices, root) for name, item in part.get("properties", {}).items()}
    # The root's choices are merged into one object, so a discriminating property may have any choice's value.
    for name, item in properties.items():
        versions = [choice["properties"][name] for choice in choices if name in choice.get("properties", {})]
        if versions and all("enum" in version for version in versions):
            values = [value for version in versions for value in version["enum"]]
            properties[name] = item | {
                "enum": [value for index, value in enumerate(values) if value not in values[:index]]
            }
    in_all = [name for name in properties if choices and all(name in choice.get("required", ()) for choice in choices)]
    required = list(dict.fromkeys((*root.get("required", ()), *in_all)))
    result: Json = {"type": "object", "properties": properties}
    if required:
        result["required"] = required
    if "additionalProperties" in root and not choices:
        result["additionalProperties"] = root["additionalProperties"]
    return result


class _Rewriter:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._references_left = _MOST_REFERENCES

    def rewritten(self, given: Any, references: tuple[str, ...], depth: int) -> Json:
        """`references` lists the `$ref`s that are being expanded, to detect cycles."""
        schema, references = self._flattened(given, references, depth)
        kept = {key: value for key, value in schema.items() if type(value) in _KEPT.get(key, ()) and value != []}
        if _RARE_IN_PATTERNS.search(kept.get("pattern", "")):
            del kept["pattern"]
        if "const" in schema:
            kept["enum"] = [schema["const"]]
        if schema.get("default") is not None:
            kept["default"] = schema["default"]
        kept = {key: value for key, value in kept.items() if not is_too_deep(value)}
        kinds = [kind for kind in _as_list(schema.get("type")) if kind in [*_TYPES] and kind != "null"]
        choices = _choices(schema) if depth < _MAX_DEPTH else []
        if len(kinds) > 1:
            shared: Json = {key: schema[key] for key in ("properties", "required", "items") if key in schema}
            return kept | {"anyOf": [self.rewritten(shared | {"type": kind}, references, depth + 1) for kind in kinds]}
        if choices and depth and "properties" not in schema:
            shared = {"type": kinds[0]} if kinds else {}
            return kept | {"anyOf": [self.rewritten(shared | choice, references, depth + 1) for choice in choices]}
        kind: str | None
        if kinds:
            kind = kinds[0]
        elif depth == 0:
            kind = "object"
        else:
            kind = _implied_type(schema | kept)
        if kind is None:
            return kept | {"type": "string", "description": f"{kept.get('description', '')} {ANY_VALUE}".strip()}
        if values := [value for value in kept.pop("enum", ()) if value is not None]:
            kept["enum"] = values
        if kind == "array":
            items = next(iter(_as_list(schema.get("items") or schema.get("prefixItems"))), None)
            kept["items"] = self.rewritten(items if depth < _MAX_DEPTH else None, references, depth + 1)
        if kind == "object":
            kept |= self._members(schema if depth < _MAX_DEPTH else {}, references, depth)
        if choices and not depth:
            kept["anyOf"] = [self.rewritten(choice, references, 1) for choice in choices]
        return {"type": kind} | kept

    def _members(self, schema: Json, references: tuple[str, ...], depth: int) -> Json:
        given = as_object(schema.get("properties"))
        properties = {
            name: self.rewritten(item, references, depth + 1) for name, item in given.items() if item is not False
        }
        members: Json = {"properties": properties}
        if required := [name for name in properties if name in _as_list(schema.get("required"))]:
            members["required"] = required
        others = schema.get("additionalProperties")
        if isinstance(others, dict) and others:
            members["additionalProperties"] = self.rewritten(others, references, depth + 1)
        elif others in (True, {}) or (depth and not properties and others is None):
            members["additionalProperties"] = True  # Otherwise a provider that enforces schemas would allow only {}.
        return members

    def _flattened(self, given: Any, references: tuple[str, ...], depth: int) -> tuple[Json, tuple[str, ...]]:
        """The schema with its `$ref`, its `allOf`, and an `anyOf` of one type and null merged into it."""
        schema = dict(as_object(given))
        parts = _as_list(schema.pop("allOf", None))
        choices = _choices(schema)
        if len(choices) == 1:
            schema = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
            parts = [*parts, *choices]
        reference = schema.pop("$ref", None)
        if isinstance(reference, str):
            self._references_left -= 1
            is_endless = reference in references or self._references_left < 0
            parts = [*parts, {"type": "object"} if is_endless else self._target_of(reference)]
            references = (*references, reference)
        if depth >= 2 * _MAX_DEPTH:
            return schema, references
        outer = references
        for part in parts:
            flat, seen = self._flattened(part, outer, depth + 1)
            references = (*references, *seen[len(outer) :])
            properties = as_object(flat.get("properties")) | as_object(schema.get("properties"))
            required = [*_as_list(flat.get("required")), *_as_list(schema.get("required"))]
            schema = flat | schema | {"required": required}
            if properties:
                schema["properties"] = properties
        return schema, references

    def _target_of(self, reference: str) -> Any:
        target = self._root if reference.startswith("#") else None
        for step in unquote(reference).split("/")[1:]:
            members = (
                {str(index): item for index, item in enumerate(target)}
                if isinstance(target, list)
                else as_object(target)
            )
            target = members.get(step.replace("~1", "/").replace("~0", "~"))
        return target


def _choices(schema: Json) -> list[Json]:
    given = _as_list(schema.get("anyOf") or schema.get("oneOf"))
    return [choice for choice in given if isinstance(choice, dict) and choice.get("type") != "null"]


def _implied_type(schema: Json) -> str | None:
    if "properties" in schema or "items" in schema:
        return "object" if "properties" in schema else "array"
    values = [value for value in _as_list(schema.get("enum")) if value is not None]
    fitting = (name for name, kind in _TYPES.items() if values and all(isinstance(value, kind) for value in values))
    return next(fitting, None)


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
