"""The web_request tool."""

import asyncio

import httpx2

from enki_tui.config.addresses import proxy_for
from enki_tui.core.errors import ToolError
from enki_tui.core.text import one_line, plain
from enki_tui.core.tool import CallContext, Effects, FollowUp, Outcome
from enki_tui.images import BadImage, stored_image
from enki_tui.sandbox.network.addresses import Unresolved
from enki_tui.tools.typed import TypedTool
from enki_tui.tools.web.download import MOST_BYTES, Download, download
from enki_tui.tools.web.hosts import Reaching, Url, checked_url, effects_of, host_of, vetted


class PageArguments(Reaching):
    url: Url


class WebRequest(TypedTool[PageArguments]):
    """Fetches a URL. A redirect becomes a follow-up call, so that each hop is checked."""

    name = "web_request"
    description = "GET a URL. A page comes as Markdown."
    arguments = PageArguments

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def effects(self, args: PageArguments) -> Effects:
        return effects_of(args, host_of(args.url))

    async def run(self, args: PageArguments, context: CallContext) -> Outcome:
        url = httpx2.URL(args.url)
        address = None
        try:
            address = await vetted(args, host_of(args.url), context)
        except Unresolved:
            if not proxy_for(url.scheme, url.host):  # Behind a proxy, only the proxy may be able to resolve names.
                raise
        if isinstance(address, Outcome):
            return address
        page = await download(url, address, self._seconds)
        return self._redirected(args, page.location) if page.location else await _outcome(page, args.url, context)

    def _redirected(self, args: PageArguments, location: str) -> Outcome:
        try:
            url = checked_url(location, args.url)
        except ValueError:
            raise ToolError(
                f"It redirects to {one_line(location, 200)}, which is not an http or https address."
            ) from None
        is_same_host = host_of(url) == host_of(args.url)
        arguments = {"url": url} | ({"address": args.address} if is_same_host and args.address else {})
        return Outcome(f"It redirects to {url}.", follow_up=FollowUp(arguments, is_answered=is_same_host))


async def _outcome(page: Download, url: str, context: CallContext) -> Outcome:
    from enki_tui.tools.web.pages import as_markdown, as_text

    cut_note = f"; only its first {MOST_BYTES:,} bytes" if page.is_cut else ""
    heading = f"[HTTP {page.status} from {url}{cut_note}]"
    display = {"summary": f"HTTP {page.status}, {len(page.content):,} bytes"}
    succeeded = page.status < 400
    if page.media_type.startswith("image/") and "svg" not in page.media_type and succeeded:
        try:
            image = await asyncio.to_thread(stored_image, page.content, one_line(url, 200), context.turn.log.blobs)
        except BadImage as error:
            raise ToolError(f"{url} {error}.") from None
        return Outcome(heading, display=display, images=(image,))
    if page.media_type == "application/pdf" or (b"\0" in page.content[:2_000] and "16" not in (page.charset or "")):
        raise ToolError(f"{heading} It is {page.media_type}, which is not text. Fetch it with a command.")
    if "html" in page.media_type:
        text = await asyncio.to_thread(as_markdown, page.content, page.charset, url)
    else:
        text = await asyncio.to_thread(as_text, page.content, page.charset)
    return Outcome(f"{heading}\n{plain(text)}", "ok" if succeeded else "failed", display)
