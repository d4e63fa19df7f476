"""A question from a tool to the user, with the fields of its answer."""

import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

FormAnswer = dict[str, Any] | Literal["decline", "cancel"]
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_CHECKED: dict[str, tuple[type, ...]] = {"format": (str,), **dict.fromkeys(_BOUNDS, (int, float))}
_FORMATS = {"date": "YYYY-MM-DD", "date-time": "YYYY-MM-DDThh:mm:ssZ", "email": "an e-mail address", "uri": "a URI"}
_YES_OR_NO = ((True, "yes"), (False, "no"))


@dataclass(frozen=True)
class FormField:
    """One value that a `Form` asks for."""

    name: str
    title: str
    description: str = ""
    kind: str = "string"  # Or "integer", "number", "boolean", or "array" for any number of the choices.
    required: bool = False
    default: Any = None
    choices: tuple[tuple[Any, str], ...] = ()  # Each with its label.
    limits: dict[str, Any] = field(default_factory=dict)  # In the words of JSON Schema.

    @classmethod
    def of(cls, name: str, schema: dict[str, Any], required: bool) -> "FormField":
        kind = str(schema.get("type", "string"))
        return cls(
            name,
            str(schema.get("title") or name),
            str(schema.get("description") or ""),
            kind,
            required,
            schema.get("default"),
            _YES_OR_NO if kind == "boolean" else _choices_in(schema.get("items") or schema),
            {key: schema[key] for key, kinds in _CHECKED.items() if isinstance(schema.get(key), kinds)},
        )

    @property
    def hint(self) -> str:
        numbers = {"integer": "a whole number", "number": "a number"}
        bounds = (
            f"{word} {self.limits[key]:g}"
            for word, key in (("from", "minimum"), ("to", "maximum"))
            if key in self.limits
        )
        return " ".join((numbers.get(self.kind) or _FORMATS.get(self.limits.get("format", ""), ""), *bounds)).strip()

    @property
    def default_values(self) -> list[Any]:
        return self.default if isinstance(self.default, list) else [] if self.default is None else [self.default]

    @property
    def shown_default(self) -> str:
        return ", ".join(dict(self.choices).get(value, str(value)) for value in self.default_values)

    def read(self, text: str) -> Any:
        """The value that was typed, or else the default, or None. A ValueError says what is wrong with it."""
        if not text.strip():
            return self.checked(None) if self.default is None else self.default
        if self.kind == "array":
            return self.checked([self._chosen(word.strip()) for word in text.split(",") if word.strip()])
        if self.choices:
            return self._chosen(text.strip())
        return self.checked(self._number(text) if self.kind in ("integer", "number") else text)

    def checked(self, value: Any) -> Any:
        from jsonschema import Draft202012Validator, FormatChecker

        if value is None:
            if self.required:
                raise ValueError("This is required.")
        elif fault := next(Draft202012Validator(self.limits, format_checker=FormatChecker()).iter_errors(value), None):
            raise ValueError(f"{fault.message}.")
        return value

    def _number(self, text: str) -> float:
        try:
            number = int(text) if self.kind == "integer" or re.fullmatch(r"\s*-?\d{1,18}\s*", text) else float(text)
            if math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
        raise ValueError(f"This must be {self.hint}.")

    def _chosen(self, word: str) -> Any:
        """By its label, its value, its place or, failing those, a start that only one label has."""
        named = [value for value, label in self.choices if word.lower() in (label.lower(), str(value).lower())]
        placed = [value for place, (value, _) in enumerate(self.choices, 1) if word == str(place)]
        begun = [value for value, label in self.choices if label.lower().startswith(word.lower())]
        if found := named or placed or (begun if len(begun) == 1 else []):
            return found[0]
        if not self.choices:
            return word
        raise ValueError(f"Choose from: {', '.join(label for _, label in self.choices)}.")


@dataclass(frozen=True)
class Form:
    """An MCP server's question to the user. It is published as an event, and the call waits for the answer."""

    server: str
    message: str
    fields: tuple[FormField, ...] = ()
    url: str = ""  # In place of fields: a page where the user is to answer.
    session_id: str = field(default="", compare=False, kw_only=True)
    call_id: str = field(default="", compare=False, kw_only=True)
    request_id: str = field(default="", compare=False, kw_only=True)
    type: Literal["form_request"] = field(default="form_request", kw_only=True)

    @classmethod
    def of(cls, server: str, message: str, schema: dict[str, Any], url: str = "") -> "Form":
        properties = schema.get("properties") or {}
        required = schema.get("required") or ()
        fields = tuple(FormField.of(name, item, name in required) for name, item in properties.items())
        return cls(server, message, fields, url)

    @property
    def yes_means(self) -> str:
        return "answer" if self.fields else "I have opened it" if self.url else "accept"

    @property
    def defaults(self) -> dict[str, Any]:
        return {item.name: item.default for item in self.fields if item.default is not None}


@dataclass(frozen=True)
class ModelQuestion(Form):
    """The model's own question. Its answer has the `chosen` options, and the `text` that the user typed."""

    options: tuple[str, ...] = ()
    multiple: bool = False


Asker = Callable[[Form], Awaitable[FormAnswer]]


def _choices_in(schema: dict[str, Any]) -> tuple[tuple[Any, str], ...]:
    if titled := schema.get("oneOf") or schema.get("anyOf"):
        return tuple((choice.get("const"), str(choice.get("title") or choice.get("const"))) for choice in titled)
    values = schema.get("enum") or ()
    labels = [*(schema.get("enumNames") or ()), *values[len(schema.get("enumNames") or ()) :]]
    return tuple((value, str(label)) for value, label in zip(values, labels, strict=False))
