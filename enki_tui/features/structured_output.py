"""Validates the final reply against a JSON Schema, and asks the model to correct a reply that does not match."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jsonschema
import referencing
from jsonschema.exceptions import SchemaError
from pydantic import ValidationError
from referencing.exceptions import Unresolvable

from enki_tui.config.text_files import read_text
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Notice, Reply
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.events import Event
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.final_text import FinalText
from enki_tui.core.text import one_line, strict_json
from enki_tui.core.turn import Turn

_MAX_RETRIES = 2
_FENCED = re.compile(r"^```\w*[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE)


class StructuredOutput(Feature):
    """Requires the turn's final reply to be JSON that fits a schema, and keeps the result in `value`."""

    def __init__(self, schema: Any, convert: Callable[[str], Any] | None = None) -> None:
        """`convert` replaces the schema check: it turns the JSON into the value, or raises ValidationError."""
        self.value: Any = None
        self._convert = convert
        as_text = json.dumps(schema, ensure_ascii=False)
        self._instruction = f"This turn's final reply must be nothing but JSON that fits this schema:\n{as_text}"
        # With an empty registry, a $ref to a URL is an error instead of a download.
        self._validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
        self._final = FinalText()

    @classmethod
    def from_file(cls, path: Path) -> "StructuredOutput":
        try:
            schema = strict_json(read_text(path))
            if not isinstance(schema, dict):
                raise ValueError("it must be one object")
            jsonschema.validators.validator_for(schema).check_schema(schema)
        except (ValueError, TypeError, AttributeError, RecursionError, SchemaError) as error:
            reason = f"{error.json_path}: {error.message}" if isinstance(error, SchemaError) else str(error)
            raise ConfigError(f"{path} is not a JSON Schema: {one_line(reason, 300)}") from None
        return cls(schema)

    def beside(self) -> None:
        """The schema is for the main turn alone."""

    def observe(self, event: Event) -> None:
        if isinstance(event, Reply):
            self._final.add(event)

    async def reminders(self, conversation: Conversation) -> Sequence[str]:
        return [self._instruction]

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        turn.inbox.put(Notice(self._instruction))
        for retries_left in reversed(range(_MAX_RETRIES + 1)):
            await proceed()
            if not (problem := self._validate()):
                return
            if retries_left:
                turn.inbox.put(Notice(f"That reply does not fit the schema: {problem}\nSend the corrected JSON alone."))
        raise EnkiballError("schema", f"The model's reply does not fit the schema: {problem}")

    def _validate(self) -> str:
        """Set `value` and return "" if the final reply is valid. Otherwise return what is wrong with it."""
        try:
            value = _json_in(self._final.text)
            if self._convert:
                self.value = self._convert(json.dumps(value))
                return ""
            errors = [
                f"{error.json_path}: {one_line(error.message, 200)}" for error in self._validator.iter_errors(value)
            ]
        except ValidationError as error:
            problems = []
            for detail in error.errors()[:5]:
                path = ".".join(["$", *map(str, detail["loc"])])
                problems.append(f"{path}: {detail['msg']}")
            return "; ".join(problems)
        except ValueError as error:
            return f"it is not JSON ({error})"
        except RecursionError:
            raise ConfigError("The schema's references are circular, or too deep to follow.") from None
        except Unresolvable as error:
            raise ConfigError(f"The schema has a $ref that is not inside it: {error}") from None
        if not errors:
            self.value = value
        return "; ".join(errors[:5])


def _json_in(text: str) -> Any:
    try:
        return strict_json(text)
    except ValueError:
        if len(fenced := _FENCED.findall(text)) == 1:
            return strict_json(fenced[0])
        raise
