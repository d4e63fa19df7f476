"""What a server has, as plain data, and the ways in which asking it can fail."""

from dataclasses import dataclass, field
from typing import Any

from enki_tui.core.errors import EnkiballError

Json = dict[str, Any]


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


@dataclass(frozen=True)
class Offer:
    """Tools and prompts are as the protocol writes them."""

    about: str = ""  # Its name and version, the transport, and the protocol's version.
    instructions: str = ""
    tools: list[Json] = field(default_factory=list)
    prompts: list[Json] = field(default_factory=list)
    has_resources: bool = False


class ServerError(EnkiballError):
    def __init__(self, message: str) -> None:
        super().__init__("network", message)


class Unreachable(ServerError):
    """Speaking to it in another way would not help."""


class SignInNeeded(Unreachable):
    def __init__(self, message: str, challenge: Any = None) -> None:
        super().__init__(message)
        self.challenge = challenge  # Says which rights the server wants.


class SessionLost(ServerError):
    """The server has forgotten this client, and has not acted on the request."""
