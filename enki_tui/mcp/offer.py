"""What a server offers, as plain data, and the errors that a request to it can raise."""

from dataclasses import dataclass, field
from typing import Any

from enki_tui.core.errors import EnkiballError

Json = dict[str, Any]


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


@dataclass(frozen=True)
class Offer:
    """A server's capabilities. Tools and prompts are in the protocol's JSON form."""

    about: str = ""  # Its name and version, the transport, and the protocol's version.
    instructions: str = ""
    tools: list[Json] = field(default_factory=list)
    prompts: list[Json] = field(default_factory=list)
    has_resources: bool = False


class ServerError(EnkiballError):
    """An MCP server could not be used, or a request to it failed."""

    def __init__(self, message: str) -> None:
        super().__init__("network", message)


class Unreachable(ServerError):
    """A failure that trying another transport would not fix."""


class SignInNeeded(Unreachable):
    """The server requires the user to sign in with OAuth."""

    def __init__(self, message: str, challenge: Any = None) -> None:
        super().__init__(message)
        self.challenge = challenge  # Names the scopes that the server requires.


class SessionLost(ServerError):
    """The server has forgotten this client, and has not acted on the request."""
