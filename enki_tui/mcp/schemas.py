"""Rewrites a tool's schema into the part of JSON Schema that every provider takes.

One schema that a provider dislikes fails every request. The server still checks the arguments against its own.
"""

import re
from typing import Any
from urllib.parse import unquote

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
_RARE_IN_PATTERNS = re.compile(r"\\[pPk0-9]|\(\?[^:]")  # Providers compile patterns, each with another engine.
_DEEPEST = 12
_MOST_REFERENCES = 200  # Definitions that each use the next twice would double with every level.


def acceptable(schema: Any) -> Json:
    root = _Rewriter(schema).rewritten(schema, (), 0)
    choices = root.get("anyOf", [])
    properties = {name: item for part in (*choices, root) for name, item in part.get("properties", {}).items()}
    for name, item in properties.items():  # The property that tells the choices apart may have any of their values.
        versions = [choice["properties"][name] for choice in choices if name in choice.get("properties", {})]
        if versions and all("enum" in version for version in versions):
            values = [value for version in versions for value in version["enum"]]
            properties[name] = item | {"enum": [value for at, value in enumerate(values) if value not in values[:at]]}
    in_all = [name for name in properties if choices and all(name in choice.get("required", ()) for choice in choices)]
    required = list(dict.fromkeys((*root.get("required", ()), *in_all)))
    others = {key: root[key] for key in ("additionalProperties",) if key in root and not choices}
    return {"type": "object", "properties": properties} | ({"required": required} if required else {}) | others


class _Rewriter:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._references_left = _MOST_REFERENCES

    def rewritten(self, given: Any, within: tuple[str, ...], depth: int) -> Json:
        schema, within = self._flattened(given, within, depth)
        kept = {key: value for key, value in schema.items() if type(value) in _KEPT.get(key, ()) and value != []}
        if _RARE_IN_PATTERNS.search(kept.get("pattern", "")):
            del kept["pattern"]
        kept |= {"enum": [schema["const"]]} if "const" in schema else {}
        kept |= {"default": schema["default"]} if schema.get("default") is not None else {}
        kept = {key: value for key, value in kept.items() if not is_too_deep(value)}
        kinds = [kind for kind in _listed(schema.get("type")) if kind in [*_TYPES] and kind != "null"]
        choices = _choices(schema) if depth < _DEEPEST else []
        if len(kinds) > 1:
            shared: Json = {key: schema[key] for key in ("properties", "required", "items") if key in schema}
            return kept | {"anyOf": [self.rewritten(shared | {"type": kind}, within, depth + 1) for kind in kinds]}
        if choices and depth and "properties" not in schema:
            shared = {"type": kinds[0]} if kinds else {}
            return kept | {"anyOf": [self.rewritten(shared | choice, within, depth + 1) for choice in choices]}
        if (kind := kinds[0] if kinds else _implied_type(schema | kept) if depth else "object") is None:
            return kept | {"type": "string", "description": f"{kept.get('description', '')} (Any JSON value.)".strip()}
        if values := [value for value in kept.pop("enum", ()) if value is not None]:
            kept["enum"] = values
        if kind == "array":
            items = next(iter(_listed(schema.get("items") or schema.get("prefixItems"))), None)
            kept["items"] = self.rewritten(items if depth < _DEEPEST else None, within, depth + 1)
        if kind == "object":
            kept |= self._members(schema if depth < _DEEPEST else {}, within, depth)
        if choices and not depth:
            kept["anyOf"] = [self.rewritten(choice, within, 1) for choice in choices]
        return {"type": kind} | kept

    def _members(self, schema: Json, within: tuple[str, ...], depth: int) -> Json:
        given = as_object(schema.get("properties"))
        properties = {
            name: self.rewritten(item, within, depth + 1) for name, item in given.items() if item is not False
        }
        members: Json = {"properties": properties}
        if required := [name for name in properties if name in _listed(schema.get("required"))]:
            members["required"] = required
        if isinstance(others := schema.get("additionalProperties"), dict) and others:
            members["additionalProperties"] = self.rewritten(others, within, depth + 1)
        elif others in (True, {}) or (depth and not properties and others is None):
            members["additionalProperties"] = True  # Or a server that enforces schemas lets only {} through.
        return members

    def _flattened(self, given: Any, within: tuple[str, ...], depth: int) -> tuple[Json, tuple[str, ...]]:
        """With its reference, its allOf and a choice between one thing and null merged in."""
        schema = dict(as_object(given))
        parts = _listed(schema.pop("allOf", None))
        if len(choices := _choices(schema)) == 1:
            schema = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
            parts = [*parts, *choices]
        if isinstance(reference := schema.pop("$ref", None), str):
            self._references_left -= 1
            is_endless = reference in within or self._references_left < 0
            parts = [*parts, {"type": "object"} if is_endless else self._target_of(reference)]
            within = (*within, reference)
        outer = within
        for part in parts if depth < 2 * _DEEPEST else ():
            flat, seen = self._flattened(part, outer, depth + 1)
            within = (*within, *seen[len(outer) :])
            properties = as_object(flat.get("properties")) | as_object(schema.get("properties"))
            required = [*_listed(flat.get("required")), *_listed(schema.get("required"))]
            schema = flat | schema | {"required": required} | ({"properties": properties} if properties else {})
        return schema, within

    def _target_of(self, reference: str) -> Any:
        target = self._root if reference.startswith("#") else None
        for step in unquote(reference).split("/")[1:]:
            members = (
                {str(at): item for at, item in enumerate(target)} if isinstance(target, list) else as_object(target)
            )
            target = members.get(step.replace("~1", "/").replace("~0", "~"))
        return target


def _choices(schema: Json) -> list[Json]:
    given = _listed(schema.get("anyOf") or schema.get("oneOf"))
    return [choice for choice in given if isinstance(choice, dict) and choice.get("type") != "null"]


def _implied_type(schema: Json) -> str | None:
    if "properties" in schema or "items" in schema:
        return "object" if "properties" in schema else "array"
    values = [value for value in _listed(schema.get("enum")) if value is not None]
    fitting = (name for name, kind in _TYPES.items() if values and all(isinstance(value, kind) for value in values))
    return next(fitting, None)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
