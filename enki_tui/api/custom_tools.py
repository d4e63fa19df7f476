"""A user's function as a tool."""

import asyncio
import inspect
import json
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from types import NoneType, UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from enki_tui.api.operation import call_back
from enki_tui.core.entries import ToolSpec
from enki_tui.core.errors import ToolError
from enki_tui.core.text import strict_json
from enki_tui.core.tool import CallContext, Effects, Outcome, Tool

ToolRisk = Literal["read", "external", "L1", "L2"]
Function = Callable[..., Any]
Bind = Callable[[dict[str, Any]], Callable[[], Any]]


@dataclass
class OneAtATime:
    """Shared by the tools that must not overlap, whichever subagents call them."""

    call: asyncio.Lock = field(default_factory=asyncio.Lock)
    # An interrupted call may still be running on its thread.
    thread: AbstractContextManager[Any] = field(default_factory=threading.RLock)


@dataclass
class CustomTool(Tool[Callable[[], Any]]):
    """A function from `register_tool`. Its parsed arguments are that function, bound and ready to call."""

    name: str
    description: str
    parameters: dict[str, Any]
    bind: Bind
    risk: ToolRisk
    alone: OneAtATime | None
    blocks_its_caller: bool

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

    def parse(self, arguments: dict[str, Any]) -> Callable[[], Any]:
        try:
            return self.bind(arguments)
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
            raise ToolError(_as_json(ok=False, error=f"Bad arguments: {faults}.")) from None

    def effects(self, args: Callable[[], Any]) -> Effects:
        return Effects(self.risk, parallel=self.alone is None)

    async def run(self, args: Callable[[], Any], context: CallContext) -> Outcome:
        def call() -> Any:
            with self.alone.thread if self.alone else nullcontext():
                return None if was_interrupted.is_set() else args()

        was_interrupted = threading.Event()
        try:
            async with self.alone.call if self.alone else nullcontext():
                result = await call_back(call, on_any_thread=self.alone is None, to_its_end=True)
            return Outcome(result if isinstance(result, str) else _as_json(ok=True, result=result))
        except Exception as error:
            return Outcome(_as_json(ok=False, error=f"{type(error).__name__}: {error}"), "failed")
        finally:
            was_interrupted.set()


def _as_json(**fields: Any) -> str:
    return json.dumps(to_jsonable_python(fields, fallback=str), ensure_ascii=False)


def custom_tool(
    function: Function,
    name: str | None,
    description: str | None,
    parameters: dict[str, Any] | None,
    schema: dict[str, Any] | None,
    risk: ToolRisk,
    alone: OneAtATime | None,
) -> CustomTool:
    if not callable(function):
        raise ValueError(f"A tool must be a function, not {type(function).__name__}.")
    if schema is not None:
        given = schema.get("function") if isinstance(schema, dict) else None
        if not isinstance(given, dict) or not given.get("name"):
            raise ValueError('schema must look like {"type": "function", "function": {"name": …, "parameters": …}}.')
        name = name or given["name"]
        description = description or given.get("description")
        parameters = given.get("parameters", {}) if parameters is None else parameters
    name = name or getattr(function, "__name__", "")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"{name!r} cannot be a tool's name: give name= with at most 64 letters, digits, _ or -.")
    if risk not in get_args(ToolRisk):
        raise ValueError(f"risk must be one of {', '.join(get_args(ToolRisk))}.")
    bind: Bind = partial(partial, function)
    if parameters is None and not _takes_one_dict(function):
        parameters, bind = _derived(function)
    documented = inspect.getdoc(function.func if isinstance(function, partial) else function)
    blocks = alone is not None and not inspect.iscoroutinefunction(function)
    return CustomTool(name, str(description or documented or name), _checked(parameters), bind, risk, alone, blocks)


def _checked(parameters: Any) -> dict[str, Any]:
    parameters = {} if parameters is None else parameters
    if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
        raise ValueError('parameters must be a JSON Schema with "type": "object".')
    try:
        return {"type": "object", "properties": {}} | dict(strict_json(json.dumps(parameters, allow_nan=False)))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"parameters must be plain JSON: {error}.") from None


def _takes_one_dict(function: Function) -> bool:
    """The form of 0.1.4: func(args), where any further parameter has a default."""
    if not (parameters := inspect.signature(function).parameters.values()):
        return False
    first, *others = parameters
    if first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return False
    if any(other.default is other.empty and "VAR" not in other.kind.name for other in others):
        return False
    return _is_a_dict(first.annotation)


def _is_a_dict(hint: Any) -> bool:
    if isinstance(hint, str):
        return bool(re.match(r"((\w+\.)*Optional\[)?(\w+\.)*(dict|Dict|Mapping|MutableMapping|Any|object)\b", hint))
    kind = get_origin(hint) or hint
    if kind in (Union, UnionType):
        return all(_is_a_dict(choice) for choice in get_args(hint) if choice is not NoneType)
    return hint in (inspect.Parameter.empty, Any, object) or (isinstance(kind, type) and issubclass(kind, Mapping))


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _derived(function: Function) -> tuple[dict[str, Any], Bind]:
    """Pydantic reads the signature from a stand-in, whose call only binds the checked arguments."""

    def stand_in(*args: Any, **named: Any) -> Callable[[], Any]:
        return partial(function, *args, **named)

    try:
        signature = inspect.signature(function, eval_str=True)
        vars(stand_in)["__signature__"] = signature.replace(return_annotation=signature.empty)
        stand_in.__annotations__ = {n: p.annotation for n, p in signature.parameters.items() if p.annotation != p.empty}
        adapter: TypeAdapter[Callable[[], Any]] = TypeAdapter(cast(Any, stand_in))
        return adapter.json_schema(schema_generator=_Untitled), adapter.validate_python
    except (PydanticUserError, NameError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"No schema can be derived from {function!r}: {reason}") from None
