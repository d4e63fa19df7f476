"""The network_connectivity and network_dns_resolve tools."""

import asyncio
import os
import re
import socket
import time
from typing import Annotated

import httpx2
from pydantic import AfterValidator, Field

from enki_tui.core.errors import ToolError
from enki_tui.core.time_limits import time_limit
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.sandbox.network.addresses import addresses_of, is_ip_address, is_private
from enki_tui.tools.typed import Arguments, TypedTool
from enki_tui.tools.web.hosts import Reaching, effects_of, vetted

_CONNECT_SECONDS = 5


def _as_host(name: str) -> str:
    name = name.strip().strip("[]").lower().rstrip(".")
    if is_ip_address(name):
        return name
    try:
        name = httpx2.URL(host=name).raw_host.decode()
        if re.fullmatch(r"[\w.-]{1,253}", name):
            return name
    except httpx2.InvalidURL:
        pass
    raise ValueError("it must be a name or an address alone, without a scheme or a port")


Host = Annotated[str, AfterValidator(_as_host)]
Port = Annotated[int, Field(ge=1, le=65_535)]


async def connection_error(address: str, port: int) -> str:
    """Try a TCP connection. Returns why it failed, or an empty string if it worked."""
    try:
        async with time_limit(_CONNECT_SECONDS):
            _, writer = await asyncio.open_connection(address, port)
            writer.close()
    except TimeoutError:
        return f"no answer within {_CONNECT_SECONDS} s, so it is filtered or down"
    except OSError as error:
        return (os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)).lower()
    return ""


class ConnectionArguments(Reaching):
    host: Host
    port: Port = 443


class Connectivity(TypedTool[ConnectionArguments]):
    """Checks whether a TCP port accepts connections."""

    name = "network_connectivity"
    description = "Try a TCP connection from the host."
    arguments = ConnectionArguments

    def effects(self, args: ConnectionArguments) -> Effects:
        return effects_of(args, args.host)

    async def run(self, args: ConnectionArguments, context: CallContext) -> Outcome:
        address = await vetted(args, args.host, context)
        if isinstance(address, Outcome):
            return address
        began = time.monotonic()
        failure = await connection_error(address, args.port)
        host = args.host if address == args.host else f"{args.host} ({address})"
        where = f"{host} port {args.port}"
        summary = failure or f"open, {(time.monotonic() - began) * 1000:.0f} ms"
        return Outcome(f"{where}: {failure or 'open'}.", "failed" if failure else "ok", {"summary": summary})


class NameArguments(Arguments):
    host: Host


class ResolveName(TypedTool[NameArguments]):
    """Does a forward or reverse DNS lookup."""

    name = "network_dns_resolve"
    description = "Look up a name's addresses, or an address's name, as the host's programs do."
    arguments = NameArguments

    def effects(self, args: NameArguments) -> Effects:
        return Effects(hosts=(args.host,))  # A DNS query can leak data too, so it needs approval.

    async def run(self, args: NameArguments, context: CallContext) -> Outcome:
        if is_ip_address(args.host):
            try:
                found = [(await asyncio.get_running_loop().getnameinfo((args.host, 0), socket.NI_NAMEREQD))[0]]
            except OSError as error:
                raise ToolError(f"{args.host} has no name: {error.strerror}.") from None
        else:
            addresses = sorted(await addresses_of(args.host))
            found = [f"{address} (private)" if is_private(address) else address for address in addresses]
        return Outcome(f"{args.host}: {', '.join(found)}", display={"summary": found[0]})
