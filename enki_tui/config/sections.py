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
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    def unknown_keys(self) -> Iterator[Location]:
        return ((*at, key) for at, section in self.sections() for key in section.model_extra or {})

    def sections(self, at: Location = ()) -> Iterator[tuple[Location, "Section"]]:
        """This one, and all within it."""
        yield at, self
        for name in type(self).model_fields:
            value = getattr(self, name)
            if isinstance(value, Section):
                yield from value.sections((*at, name))
            elif isinstance(value, dict):
                for key, item in value.items():
                    if isinstance(item, Section):
                        yield from item.sections((*at, name, key))
                    for place, inner in enumerate(item) if isinstance(item, list) else ():
                        if isinstance(inner, Section):
                            yield from inner.sections((*at, name, key, place))
