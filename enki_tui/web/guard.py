"""Decides who is let in, and what a browser may do with the answer."""

import re
import secrets
from http import HTTPStatus
from ipaddress import ip_address

from aiohttp import web
from aiohttp.typedefs import Handler

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", re.ASCII)
_HEADERS = {
    # The terminal emulator writes style elements of its own.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "font-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Guard:
    """The token is the first part of every path. A cookie would also be sent to every other port of the host."""

    def __init__(self, host: str, *, exposed: bool) -> None:
        self.token = secrets.token_urlsafe(32)
        self._names = {"localhost", host.lower()}
        self._exposed = exposed

    def application(self) -> web.Application:
        @web.middleware
        async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
            if self._has_token(request) and self._is_our_host(request) and _is_same_origin(request):
                return await handler(request)
            raise web.HTTPForbidden

        application = web.Application(middlewares=[admit])
        application.on_response_prepare.append(_add_headers)
        return application

    def _has_token(self, request: web.Request) -> bool:
        offered = request.rel_url.raw_path[1:].partition("/")[0]
        return offered.isascii() and secrets.compare_digest(offered, self.token)

    def _is_our_host(self, request: web.Request) -> bool:
        """Any DNS name can be pointed at this machine. Any port is accepted, because a tunnel changes it."""
        if not (match := _HOST_HEADER.fullmatch(request.headers.get("Host", "").lower())):
            return False
        name = match[1] or match[2]
        try:
            return ip_address(name).is_loopback or self._exposed
        except ValueError:
            return name in self._names


class Connection(web.RequestHandler):
    """One HTTP connection to the server."""

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        """For a request that it cannot parse, aiohttp would log a traceback that may quote the token."""
        if status != HTTPStatus.BAD_REQUEST:
            return super().handle_error(request, status, exc, message)
        refusal = web.Response(status=HTTPStatus.FORBIDDEN, text="403: Forbidden")
        refusal.force_close()
        return refusal


def _is_same_origin(request: web.Request) -> bool:
    if (origin := request.headers.get("Origin")) is None:
        return "Upgrade" not in request.headers  # Browsers give none for a page, but always for a socket.
    return origin.lower() == f"http://{request.headers['Host'].lower()}"


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
