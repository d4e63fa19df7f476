"""The HTTP proxy of one command. It is imported when a command first connects to it."""

import asyncio
import base64
import contextlib
import re
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import h11

from enki_tui.config.addresses import proxy_for
from enki_tui.config.host_names import LOCALHOST, canonical_host, split_host
from enki_tui.core.text import one_line
from enki_tui.core.time_limits import in_time
from enki_tui.sandbox.network.addresses import Unresolved, addresses_of, is_ip_address
from enki_tui.sandbox.network.destinations import Destination
from enki_tui.sandbox.network.loopback import ADDRESSES, Loopback
from enki_tui.sandbox.network.relay import CHUNK, CONNECT_SECONDS, copy, dial, relay
from enki_tui.sandbox.report import Report

_REPLACED_HEADERS = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"upgrade")
_MOST_NOTES = 12


class _Refused(Exception):
    def __init__(self, status: str, reason: str) -> None:
        self.status = status
        self.reason = reason


@dataclass
class Proxy:
    """Judges the host of each request, and then relays it: straight there, or through the user's own proxy."""

    loopback: Loopback
    refusal: Callable[[Destination], Awaitable[str | None]]
    report: Report
    _unresolved: set[str] = field(default_factory=set)

    async def serve(self, client: socket.socket) -> None:
        parser = h11.Connection(h11.SERVER)
        try:
            request = await _next_event(parser, client)
            if isinstance(request, h11.Request) and request.method == b"CONNECT":
                await self._tunnel(request, parser, client)
            elif isinstance(request, h11.Request):
                await self._forward(request, parser, client)
        except (h11.ProtocolError, ValueError) as error:
            await _answer(client, "400 Bad Request", f"The sandbox's proxy cannot read this request: {error}")
        except _Refused as refused:
            # Most programs show only the status.
            if len(self.report.notes) < _MOST_NOTES:
                self.report.note(refused.reason)
            await _answer(client, refused.status, refused.reason)

    async def _tunnel(self, request: h11.Request, parser: h11.Connection, client: socket.socket) -> None:
        destination = _destination(request.target.decode(), 443)
        server, _ = await self._connect(destination, "https")
        with server:
            loop = asyncio.get_running_loop()
            await loop.sock_sendall(client, b"HTTP/1.1 200 Connection established\r\n\r\n")
            await loop.sock_sendall(server, parser.trailing_data[0])
            await relay(client, server)

    async def _forward(self, request: h11.Request, parser: h11.Connection, client: socket.socket) -> None:
        """Exactly one request is passed on. A second on the same connection could name another host."""
        url = urlsplit(request.target.decode())
        if url.scheme != "http":
            raise ValueError("give a whole http address, or use CONNECT")
        authority = url.netloc.rpartition("@")[2]
        server, http_proxy = await self._connect(_destination(authority, 80), "http")
        headers = [(b"Host", authority.encode()), (b"Connection", b"close"), *_proxy_authorization(http_proxy)]
        headers += (pair for pair in request.headers.raw_items() if pair[0].lower() not in _REPLACED_HEADERS)
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        with server:
            outgoing = h11.Request(
                method=request.method, target=f"http://{authority}{target}" if http_proxy else target, headers=headers
            )
            async with asyncio.TaskGroup() as both:
                sending = both.create_task(_send_request(outgoing, parser, client, server))
                await _send_response_head(server, client)
                await copy(server, client)
                sending.cancel()

    async def _connect(self, destination: Destination, scheme: str) -> tuple[socket.socket, str | None]:
        """The connection and, if it leads to an HTTP proxy that takes the whole address, that proxy's address."""
        if destination.host == LOCALHOST:
            with contextlib.suppress(OSError):  # A program that ignores NO_PROXY means the sandbox's own server.
                return await self.loopback.connect(ADDRESSES[0], destination.port), None
        await self._check(destination)
        upstream = None if destination.host == LOCALHOST else proxy_for(scheme, str(destination))
        try:
            addresses = await self._checked_addresses(destination, may_be_unknown=bool(upstream))
            if upstream is None or (addresses and canonical_host(addresses[0]) == LOCALHOST):
                return await dial(addresses, destination.port), None
            if scheme == "http" and upstream.startswith("http://"):
                return await _dial_http_proxy(upstream), upstream
            return await _through(upstream, destination), None
        except (OSError, Unresolved, ValueError, h11.ProtocolError) as error:
            way = " through the user's proxy" if upstream else ""
            why = one_line(str(error) or "no answer", 200).rstrip(".")
            raise _Refused("502 Bad Gateway", f"{destination} is allowed, but cannot be reached{way}: {why}.") from None

    async def _check(self, destination: Destination) -> None:
        if reason := await self.refusal(destination):
            raise _Refused("403 Forbidden", reason)

    async def _checked_addresses(self, destination: Destination, *, may_be_unknown: bool) -> list[str]:
        """The name is looked up only now that it is allowed, and once, since a second answer could differ."""
        host = destination.host
        if host == LOCALHOST:
            return list(ADDRESSES)
        if is_ip_address(host):
            return [host]
        if host in self._unresolved:
            return []
        try:
            found = {
                each: Destination(canonical_host(each), destination.port, host) for each in await addresses_of(host)
            }
        except Unresolved:
            if not may_be_unknown:
                raise
            self._unresolved.add(host)  # Only the user's proxy knows names here, and each failure may take seconds.
            return []
        if private := next((each for each in found.values() if each.is_private), None):
            found = {address: each for address, each in found.items() if each == private}
        for each in found.values():
            await self._check(each)
        return list(found)


def _destination(authority: str, usual_port: int) -> Destination:
    host, port = split_host(authority)
    if "*" in host:
        raise ValueError("a host's name has no *")
    return Destination(host, port or usual_port)


async def _next_event(parser: h11.Connection, source: socket.socket, bytes_at_once: int = CHUNK) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(await asyncio.get_running_loop().sock_recv(source, bytes_at_once))
    return event


async def _send_request(
    head: h11.Request, parser: h11.Connection, client: socket.socket, server: socket.socket
) -> None:
    loop = asyncio.get_running_loop()
    writer = h11.Connection(h11.CLIENT)
    event: object = head
    with contextlib.suppress(OSError):  # The server may answer before it has read the body.
        with contextlib.suppress(h11.ProtocolError):
            while isinstance(event, h11.Request | h11.Data | h11.EndOfMessage):
                await loop.sock_sendall(server, writer.send(event) or b"")
                if isinstance(event, h11.EndOfMessage):
                    await loop.sock_recv(client, 1)
                    break
                event = await _next_event(parser, client)
        # The client has left, or sends a second request, which it will repeat on a new connection.
        server.shutdown(socket.SHUT_WR)


async def _send_response_head(server: socket.socket, client: socket.socket) -> None:
    """Say that the connection will close. Otherwise npm reuses it, takes the end for a failure, and waits to retry."""
    loop = asyncio.get_running_loop()
    received = b""
    with contextlib.suppress(OSError):
        while len(received) < CHUNK and (chunk := await loop.sock_recv(server, CHUNK)):
            received += chunk
            while b"\r\n\r\n" in received:
                head, _, received = received.partition(b"\r\n\r\n")
                if not re.match(rb"HTTP/\S+ 1", head):
                    head = re.sub(rb"(?i)\r\n(connection|proxy-connection|keep-alive):[^\r]*", b"", head)
                    await loop.sock_sendall(client, head + b"\r\nConnection: close\r\n\r\n" + received)
                    return
                await loop.sock_sendall(client, head + b"\r\n\r\n")  # Such as 100 Continue.
        await loop.sock_sendall(client, received)


def _proxy_authorization(proxy: str | None) -> list[tuple[bytes, bytes]]:
    parts = urlsplit(proxy or "")
    if parts.username is None:
        return []
    pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]


async def _dial_http_proxy(proxy: str) -> socket.socket:
    parts = urlsplit(proxy)
    return await dial(await addresses_of(parts.hostname or ""), parts.port or 80)


async def _open_tunnel(connection: socket.socket, proxy: str, destination: Destination) -> None:
    """Not with python-socks, which drops what a server such as sshd says in the same packet as the proxy's answer."""
    loop = asyncio.get_running_loop()
    parser = h11.Connection(h11.CLIENT)
    headers = [(b"Host", str(destination).encode()), *_proxy_authorization(proxy)]
    request = h11.Request(method="CONNECT", target=str(destination), headers=headers)
    await loop.sock_sendall(connection, parser.send(request) + parser.send(h11.EndOfMessage()))
    answer = await _next_event(parser, connection, bytes_at_once=1)
    if not (isinstance(answer, h11.Response) and 200 <= answer.status_code < 300):
        raise OSError(f"it answered with status {getattr(answer, 'status_code', 'none')}")


async def _through(proxy: str, destination: Destination) -> socket.socket:
    if not proxy.startswith("http://"):
        return await _through_socks(proxy, destination)
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(await _dial_http_proxy(proxy))
        await in_time(_open_tunnel(connection, proxy, destination), CONNECT_SECONDS)
        stack.pop_all()
        return connection


async def _through_socks(proxy: str, destination: Destination) -> socket.socket:
    from python_socks import ProxyError
    from python_socks.async_.asyncio import Proxy as Upstream

    parts = urlsplit(proxy)
    scheme = {"socks5h": "socks5", "socks": "socks5", "socks4a": "socks4"}.get(parts.scheme, parts.scheme)
    if scheme not in ("socks4", "socks5"):
        raise OSError(f"a proxy at {scheme}:// is not supported")
    netloc = parts.netloc if parts.port else f"{parts.netloc}:1080"
    try:
        upstream = Upstream.from_url(f"{scheme}://{netloc}", rdns=True)
        connection: socket.socket = await upstream.connect(destination.host, destination.port, timeout=CONNECT_SECONDS)
    except (ProxyError, EOFError) as error:
        raise OSError(str(error)) from None
    return connection


async def _answer(client: socket.socket, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    await asyncio.get_running_loop().sock_sendall(client, head.encode() + body)
