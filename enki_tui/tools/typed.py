"""Tools whose arguments are a pydantic model."""

import contextlib
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BeforeValidator, ConfigDict, ValidationError, ValidationInfo
from pydantic.json_schema import SkipJsonSchema

from enki_tui.config.encodings import Encoding, named_encoding
from enki_tui.config.sections import NullIsUnset
from enki_tui.core.entries import ToolSpec
from enki_tui.core.errors import ToolError
from enki_tui.core.text import strict_json
from enki_tui.core.tool import Tool
from enki_tui.sandbox.names import as_os_text, look_alikes
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.walk import quoted_name

# Every byte of a schema is sent with every request; these are enforced here and explained on a miss.
_LEFT_OUT_OF_SCHEMAS = {"title", "default", "format", "additionalProperties", "minimum", "maximum", "minLength"}
_LEFT_OUT_OF_SCHEMAS |= {"maxLength", "exclusiveMinimum", "maxItems", "$defs"}


class Arguments(NullIsUnset):
    """The base of a `TypedTool`'s arguments: a pydantic model that rejects unknown keys, and reads null as unset."""

    model_config = ConfigDict(extra="forbid")


def _resolved(name: Any, info: ValidationInfo) -> Path:
    return resolved_path(name, info.context)


def resolved_path(name: Any, policy: PathPolicy | None) -> Path:
    """The real path for a name that the model wrote. Raises ValueError."""
    if not isinstance(name, str) or "\0" in name or len(name) > 4096:
        raise ValueError("this must be a path")
    name = as_os_text(name)
    if quoted := re.fullmatch(r"\$'(.*)'", name):  # As a listing shows an odd name.
        name = os.fsdecode(
            re.sub(rb"\\x(?!00)([0-9a-f]{2})", lambda m: bytes.fromhex(m[1].decode()), os.fsencode(quoted[1]))
        )
    if policy is None:
        return Path(name)
    path = policy.resolve(name)
    for part in (path, *path.parents):
        if names := look_alikes(part):
            meant = (policy.label(part.with_name(other) / path.relative_to(part)) for other in names)
            raise ValueError(f"several names look like this one; write {' or '.join(map(quoted_name, meant))}")
    return path


def _listed(value: Any) -> Any:
    """Small models often send a list as a string: its JSON, or its only item."""
    if not isinstance(value, str):
        return value
    with contextlib.suppress(ValueError):
        return strict_json(value)
    return [value] if value else []


RealPath = Annotated[Path, BeforeValidator(_resolved)]
# Only the results that call for it name this argument, so that it costs no request a byte.
NamedEncoding = SkipJsonSchema[Annotated[Encoding, BeforeValidator(lambda name: named_encoding(str(name)))] | None]
AsList = BeforeValidator(_listed)
Parsed = TypeVar("Parsed", bound=Arguments)


class TypedTool(Tool[Parsed], Generic[Parsed]):
    """A tool whose schema and parsing come from its `arguments` model. Subclasses add `effects` and `run`."""

    description: str
    arguments: type[Parsed]
    # Arguments that only a result or another agent's habits make the model use, so that they cost no request a byte.
    unlisted: tuple[str, ...] = ()

    @cached_property
    def spec(self) -> ToolSpec:
        schema = self.full_schema
        listed = {name: item for name, item in schema["properties"].items() if name not in self.unlisted}
        return ToolSpec(self.name, self.description, schema | {"properties": listed})

    @cached_property
    def full_schema(self) -> dict[str, Any]:
        schema = self.arguments.model_json_schema()
        schema.pop("description", None)  # The model's docstring, which is written for programmers.
        return _compact(schema, schema.get("$defs", {}))

    def parse(self, arguments: dict[str, Any]) -> Parsed:
        return self._validate(arguments, None)

    def _validate(self, arguments: dict[str, Any], policy: PathPolicy | None) -> Parsed:
        try:
            return self.arguments.model_validate(arguments, context=policy)
        except ValidationError as error:
            fields = self.arguments.model_fields
            # Some models fill in every parameter, and write a zero or a blank for one that they do not use.
            refused = {
                fault["loc"][0] for fault in error.errors() if fault["loc"] and fault["type"] != "extra_forbidden"
            }
            optional = {name for name, field in fields.items() if not field.is_required()}
            used = {key: v for key, v in arguments.items() if not (key in refused & optional and _is_blank(v))}
            if len(used) < len(arguments):
                return self._validate(used, policy)
            faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
            schema = self.spec.parameters
            usage = ", ".join(
                name if name in schema.get("required", ()) else f"{name}?" for name in schema["properties"]
            )
            raise ToolError(f"Bad arguments: {faults}. Call it as {self.name}({usage}).") from None


class PathTool(TypedTool[Parsed], Generic[Parsed]):
    """A tool whose `RealPath` arguments are resolved by the path policy."""

    def __init__(self, policy: PathPolicy) -> None:
        self.policy = policy

    def parse(self, arguments: dict[str, Any]) -> Parsed:
        return self._validate(arguments, self.policy)


def _is_blank(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_blank, value))
    return not (value.strip() if isinstance(value, str) else value)


def _compact(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """The schema with references inlined and "or null" dropped, which also suits the strictest providers."""
    choices = [choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        schema = choices[0] | {key: value for key, value in schema.items() if key != "anyOf"}
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]]
    compact = {key: value for key, value in schema.items() if key not in _LEFT_OUT_OF_SCHEMAS}
    if "items" in compact:
        compact["items"] = _compact(compact["items"], definitions)
    if "properties" in compact:
        compact["properties"] = {name: _compact(item, definitions) for name, item in compact["properties"].items()}
    return compact
