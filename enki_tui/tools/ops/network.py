"""network_connectivity and network_dns_resolve."""

import asyncio
import os
import re
import socket
import time
from typing import Annotated

import httpx2
from pydantic import AfterValidator, Field

from enki_tui.core.errors import ToolError
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.tools.typed import Arguments, TypedTool
from enki_tui.tools.web.hosts import Reaching, addresses_of, effects_of, is_an_address, is_private, vetted

_CONNECT_SECONDS = 5


def _as_host(name: str) -> str:
    name = name.strip().strip("[]").lower().rstrip(".")
    try:
        if is_an_address(name) or re.fullmatch(r"[\w.-]{1,253}", name := httpx2.URL(host=name).raw_host.decode()):
            return name
    except httpx2.InvalidURL:
        pass
    raise ValueError("it must be a name or an address alone, without a scheme or a port")


Host = Annotated[str, AfterValidator(_as_host)]
Port = Annotated[int, Field(ge=1, le=65_535)]


async def trouble_connecting(address: str, port: int) -> str:
    """Empty if it works."""
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            (await asyncio.open_connection(address, port))[1].close()
    except TimeoutError:
        return f"no answer within {_CONNECT_SECONDS} s, so it is filtered or down"
    except OSError as error:
        return (os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)).lower()
    return ""


class ConnectionArguments(Reaching):
    host: Host
    port: Port = 443


class Connectivity(TypedTool[ConnectionArguments]):
    name = "network_connectivity"
    description = "Try a TCP connection from the host."
    arguments = ConnectionArguments

    def effects(self, args: ConnectionArguments) -> Effects:
        return effects_of(args, args.host)

    async def run(self, args: ConnectionArguments, context: CallContext) -> Outcome:
        if isinstance(address := await vetted(args, args.host, context), Outcome):
            return address
        began, trouble = time.monotonic(), await trouble_connecting(address, args.port)
        where = f"{args.host}{f' ({address})' * (address != args.host)} port {args.port}"
        summary = trouble or f"open, {(time.monotonic() - began) * 1000:.0f} ms"
        return Outcome(f"{where}: {trouble or 'open'}.", "failed" if trouble else "ok", {"summary": summary})


class NameArguments(Arguments):
    host: Host


class ResolveName(TypedTool[NameArguments]):
    name = "network_dns_resolve"
    description = "Look up a name's addresses, or an address's name, as the host's programs do."
    arguments = NameArguments

    def effects(self, args: NameArguments) -> Effects:
        return Effects(hosts=(args.host,))  # A name can carry data out, too.

    async def run(self, args: NameArguments, context: CallContext) -> Outcome:
        if is_an_address(args.host):
            try:
                found = [(await asyncio.get_running_loop().getnameinfo((args.host, 0), socket.NI_NAMEREQD))[0]]
            except OSError as error:
                raise ToolError(f"{args.host} has no name: {error.strerror}.") from None
        else:
            found = [address + " (private)" * is_private(address) for address in sorted(await addresses_of(args.host))]
        return Outcome(f"{args.host}: {', '.join(found)}", display={"summary": found[0]})
