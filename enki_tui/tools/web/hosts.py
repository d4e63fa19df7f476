"""Shared by the tools that reach a host: approval for its name, and then for any private address it resolves to."""

import re
from typing import Annotated

import httpx2
from pydantic import AfterValidator, Field
from pydantic.json_schema import SkipJsonSchema

from enki_tui.core.errors import ToolError
from enki_tui.core.tool import CallContext, Effects, FollowUp, Outcome
from enki_tui.sandbox.network.addresses import addresses_of, is_ip_address, is_private
from enki_tui.tools.typed import Arguments


def checked_url(url: str, relative_to: str = "") -> str:
    try:
        parsed = httpx2.URL(relative_to).join(url)
    except httpx2.InvalidURL as error:
        raise ValueError(str(error)) from None
    if parsed.scheme not in ("http", "https") or not parsed.host or not 0 < (parsed.port or 80) < 65_536:
        raise ValueError("it must be an http or https address")
    return str(parsed)


def _as_url(given: str) -> str:
    return checked_url(given.strip() if re.match(r"\s*[\w+.-]+://", given) else f"https://{given.strip()}")


Url = Annotated[str, Field(max_length=8_000), AfterValidator(_as_url)]


class Reaching(Arguments):
    address: SkipJsonSchema[str] = ""  # Set on a follow-up call: the private address that the name resolved to.


def host_of(url: str) -> str:
    return httpx2.URL(url).raw_host.decode().rstrip(".")


def effects_of(args: Reaching, host: str) -> Effects:
    return Effects(addresses=(args.address,)) if args.address else Effects(hosts=(host,))


async def vetted(args: Reaching, host: str, context: CallContext) -> str | Outcome:
    """The address to connect to. For a private address, an outcome that repeats the call so the gate can check it."""
    if args.address and not context.hop:
        raise ToolError("Leave out address.")
    if args.address or is_ip_address(host):
        return args.address or host
    found = await addresses_of(host)
    if private := next(filter(is_private, found), None):
        follow_up = FollowUp(context.call.parsed() | {"address": private})
        return Outcome(f"{host} is the private address {private}.", follow_up=follow_up)
    return found[0]
