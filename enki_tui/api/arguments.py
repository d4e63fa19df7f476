"""Refuses a wrong argument at the call, where it would otherwise be stored and spoil a later one."""

from collections.abc import Mapping


def check_text(**given: object) -> None:
    for name, value in given.items():
        if not isinstance(value, str):
            raise TypeError(f"The {name} must be a str, not {type(value).__name__}.")


def check_text_or_none(**given: object) -> None:
    check_text(**{name: value for name, value in given.items() if value is not None})


def check_keywords(given: Mapping[str, object], known: type) -> None:
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
