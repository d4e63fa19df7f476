"""The ways in which a turn or a start-up can go wrong."""

import errno
from dataclasses import dataclass
from typing import Literal

ErrorKind = Literal[
    "auth",
    "quota",
    "rate_limit",
    "overloaded",
    "context_overflow",
    "content_filter",
    "not_found",
    "bad_request",
    "network",
    "config",
    "sandbox",
    "hook",
    "schema",
    "no_answer",
    "storage",
    "internal",
]
Stop = Literal["done", "interrupted", "error", "length", "max_steps", "max_cost", "timeout", "loop", "unmet"]


@dataclass(frozen=True, slots=True)
class Failure:
    """An error as plain data. The kind is a string because a later release may log kinds unknown to this one."""

    kind: str
    message: str


class EnkiballError(Exception):
    """A failure whose message is fit for the user."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind

    def __reduce__(self) -> tuple[type["EnkiballError"], tuple[ErrorKind, str]]:
        return EnkiballError, (self.kind, str(self))  # Or it would break the process pool that it is raised in.


class ConfigError(EnkiballError):
    """Bad usage or configuration."""

    def __init__(self, message: str) -> None:
        super().__init__("config", message)


class ToolError(Exception):
    """A call that failed in a way the model can act on. The message is its result."""


class Halt(Exception):
    """Ends the turn before the model has finished."""

    def __init__(self, stop: Stop, error: Failure | None = None) -> None:
        super().__init__(stop)
        self.stop = stop
        self.error = error


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def failure_of(error: Exception) -> Failure:
    if isinstance(error, EnkiballError):
        return Failure(error.kind, str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        return Failure("storage", f"Cannot write{f' {error.filename}' if error.filename else ''}: {error.strerror}.")
    return Failure("internal", f"{type(error).__name__}: {error}")
