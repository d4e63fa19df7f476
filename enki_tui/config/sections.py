"""What all parts of the settings share."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Location = tuple[str | int, ...]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class NullIsUnset(BaseModel):
    """For JSON that people and models write: a null gives the field its default."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Section(NullIsUnset):
    """The base of every part of the settings. It keeps unknown keys, so that they can be reported."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    def unknown_keys(self, at: Location = ()) -> Iterator[tuple[Location, "Section"]]:
        """The location of each unknown key, with the section that holds it."""
        yield from (((*at, key), self) for key in self.model_extra or {})
        for name in type(self).model_fields:
            yield from _unknown_keys_in(getattr(self, name), (*at, name))


def _unknown_keys_in(value: object, at: Location) -> Iterator[tuple[Location, Section]]:
    if isinstance(value, Section):
        yield from value.unknown_keys(at)
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unknown_keys_in(item, (*at, key))
