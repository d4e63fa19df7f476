"""web_request."""

import asyncio
from typing import Annotated

import httpx2
from pydantic import Field, field_validator
from pydantic.json_schema import SkipJsonSchema

from enki_tui.core.errors import ToolError
from enki_tui.core.images import BadImage, stored_image
from enki_tui.core.text import one_line, plain
from enki_tui.core.tool import CallContext, Effects, FollowUp, Outcome
from enki_tui.tools.typed import Arguments, TypedTool
from enki_tui.tools.web.download import (
    MOST_BYTES,
    Download,
    addresses_of,
    download,
    goes_by_proxy,
    is_an_address,
    is_private,
)


class PageArguments(Arguments):
    url: str = Field(max_length=8_000)
    address: Annotated[str, SkipJsonSchema()] = ""  # The private one that the name led to, on a later hop.

    @field_validator("url")
    @classmethod
    def _on_the_web(cls, url: str) -> str:
        return _checked(url.strip() if "://" in url else f"https://{url.strip()}")


def _checked(url: str, relative_to: str = "") -> str:
    try:
        parsed = httpx2.URL(relative_to).join(url)
    except httpx2.InvalidURL as error:
        raise ValueError(str(error)) from None
    if parsed.scheme not in ("http", "https") or not parsed.host or not 0 < (parsed.port or 80) < 65_536:
        raise ValueError("it must be an http or https address")
    return str(parsed)


def host_of(url: str) -> str:
    return httpx2.URL(url).raw_host.decode().rstrip(".")


class WebRequest(TypedTool[PageArguments]):
    name = "web_request"
    description = "GET a URL. A page comes as Markdown."
    arguments = PageArguments

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def effects(self, args: PageArguments) -> Effects:
        return Effects(addresses=(args.address,)) if args.address else Effects(hosts=(host_of(args.url),))

    async def run(self, args: PageArguments, context: CallContext) -> Outcome:
        url, host = httpx2.URL(args.url), host_of(args.url)
        if args.address and not context.hop:
            raise ToolError("Call it as web_request(url).")
        address: str | None = args.address or host
        if not is_an_address(args.address or host):
            found = await self._resolved(url, host)
            if private := next(filter(is_private, found), None):
                again = FollowUp({"url": args.url, "address": private})
                return Outcome(f"{host} is the private address {private}.", follow_up=again)
            address = next(iter(found), None)
        by_proxy = address is None or (goes_by_proxy(url) and not is_private(address))
        page = await download(url, None if by_proxy else address, self._seconds)
        return self._redirected(args, page.location) if page.location else await _outcome(page, args.url, context)

    async def _resolved(self, url: httpx2.URL, host: str) -> list[str]:
        try:
            return await addresses_of(host)
        except ToolError:
            if goes_by_proxy(url):  # There only the proxy may know the names.
                return []
            raise

    def _redirected(self, args: PageArguments, location: str) -> Outcome:
        try:
            url = _checked(location, args.url)
        except ValueError:
            raise ToolError(f"It redirects to {one_line(location, 200)}, which is no http or https address.") from None
        stays = host_of(url) == host_of(args.url)
        arguments = {"url": url} | ({"address": args.address} if stays and args.address else {})
        return Outcome(f"It redirects to {url}.", follow_up=FollowUp(arguments, is_answered=stays))


async def _outcome(page: Download, url: str, context: CallContext) -> Outcome:
    from enki_tui.tools.web.pages import as_markdown, as_text

    heading = f"[HTTP {page.status} from {url}{f'; only its first {MOST_BYTES:,} bytes' * page.is_cut}]"
    display, status = {"summary": f"HTTP {page.status}, {len(page.content):,} bytes"}, page.status < 400
    if page.media_type.startswith("image/") and "svg" not in page.media_type and status:
        try:
            image = await asyncio.to_thread(stored_image, page.content, one_line(url, 200), context.turn.log.blobs)
        except BadImage as error:
            raise ToolError(f"{url} {error}.") from None
        return Outcome(heading, display=display, images=(image,))
    if page.media_type == "application/pdf" or (b"\0" in page.content[:2_000] and "16" not in (page.charset or "")):
        raise ToolError(f"{heading} It is {page.media_type}, which is no text. Fetch it with a command.")
    if "html" in page.media_type:
        text = await asyncio.to_thread(as_markdown, page.content, page.charset, url)
    else:
        text = await asyncio.to_thread(as_text, page.content, page.charset)
    return Outcome(f"{heading}\n{plain(text)}", "ok" if status else "failed", display)
