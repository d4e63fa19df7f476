"""Turns the SDK's exceptions and log records into messages for the user."""

import logging
from contextvars import ContextVar

import httpx2
from mcp.client import oauth
from mcp.shared.exceptions import MCPError, RequestTimeoutError, SessionNotFoundError
from pydantic import ValidationError

from enki_tui.mcp.log import ServerLog
from enki_tui.mcp.offer import ServerError, SessionLost, SignInNeeded, Unreachable

CURRENT_LOG: ContextVar[ServerLog | None] = ContextVar("log", default=None)


class _ServerLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if log := CURRENT_LOG.get():
            cause = record.exc_info and record.exc_info[1]
            log.write(f"{record.getMessage()}{f': {cause}' if cause else ''}")


# With no handler, Python would print the records over the app.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(_ServerLogHandler(logging.WARNING))


def explained(error: BaseException, http_error: str = "") -> ServerError:
    """`http_error` is the HTTP error status of the last request, if it had one."""
    match error:
        case BaseExceptionGroup():
            return explained(error.exceptions[0], http_error)
        case ServerError():
            return error
        case oauth.AuthorizationRequiredError():
            more = " again, for more permissions" if error.reason == "insufficient_scope" else ""
            return SignInNeeded(f"It needs you to sign in{more}.", error.challenge)
        case oauth.PreRegistrationRequiredError():
            return Unreachable(f"Register a client with {error.issuer}, and give it as oauth.client_id.")
        case oauth.OAuthError():
            return Unreachable(f"Authorization failed: {str(error).rstrip('.')}.")
        case SessionNotFoundError():
            return SessionLost("It has ended the session.")
        case RequestTimeoutError() | TimeoutError():
            return ServerError("It did not answer in time.")
        case httpx2.HTTPStatusError():
            return ServerError(f"It answered with HTTP {error.response.status_code} {error.response.reason_phrase}.")
        case httpx2.ConnectError() | httpx2.ConnectTimeout():
            return Unreachable(f"It cannot be reached: {str(error).rstrip('.') or 'no answer'}.")
        case httpx2.RequestError():
            return ServerError(f"The connection broke: {str(error).rstrip('.') or type(error).__name__}.")
        case MCPError() if http_error:
            return ServerError(f"It answered with {http_error}: {error.message}")
        case MCPError():
            return ServerError(f"{error.message} (error {error.code}{f', {error.data}' if error.data else ''})")
        case ValidationError():
            detail = error.errors()[0]
            return ServerError(f"Its answer is not valid MCP: {'.'.join(map(str, detail['loc']))}: {detail['msg']}.")
    return ServerError(f"{type(error).__name__}: {error}")
