"""One GET request, bounded in size and time, to an address that has already been checked."""

import asyncio
from dataclasses import dataclass
from email.message import Message

import httpx2

from enki_tui import __version__
from enki_tui.config.addresses import proxy_for
from enki_tui.config.certificates import trusted_certificates
from enki_tui.core.errors import ToolError
from enki_tui.core.text import one_line
from enki_tui.core.time_limits import time_limit
from enki_tui.sandbox.network.addresses import is_private

MOST_BYTES = 3_000_000
_HEADERS = {"user-agent": f"Enkiball/{__version__}", "accept": "text/markdown, text/html;q=0.9, */*;q=0.5"}


@dataclass(frozen=True)
class Download:
    """An HTTP response, with its body cut at the size limit."""

    status: int
    media_type: str
    charset: str | None
    location: str
    content: bytes
    is_cut: bool


async def download(url: httpx2.URL, address: str | None, seconds: float) -> Download:
    """Connect to `address` if given, since a second DNS lookup could differ. A public name may go through a proxy."""
    if address and proxy_for(url.scheme, url.host) and not is_private(address):
        address = None
    headers = _HEADERS | {"host": url.netloc.decode()}
    target = url.copy_with(host=address) if address else url
    try:
        async with (
            time_limit(seconds),
            await asyncio.to_thread(_client, by_proxy=address is None) as client,
            client.stream("GET", target, headers=headers, extensions={"sni_hostname": url.raw_host.decode()}) as answer,
        ):
            content = bytearray()
            if not answer.has_redirect_location:
                async for chunk in answer.aiter_bytes():
                    content += chunk[: MOST_BYTES + 1 - len(content)]
                    if len(content) > MOST_BYTES:
                        break
    except TimeoutError:
        raise ToolError(f"{url.host} did not finish its answer within {seconds:g} s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
        raise ToolError(f"The request to {url.host} failed: {one_line(str(error) or repr(error), 300)}") from None
    kind = Message()
    kind["content-type"] = answer.headers.get("content-type", "")
    location = answer.headers["location"] if answer.has_redirect_location else ""
    media_type = kind.get_content_type()
    charset = kind.get_content_charset()
    is_cut = len(content) > MOST_BYTES
    return Download(answer.status_code, media_type, charset, location, bytes(content[:MOST_BYTES]), is_cut)


def _client(*, by_proxy: bool) -> httpx2.AsyncClient:
    # Certificates that the environment names are used with or without a proxy.
    return httpx2.AsyncClient(verify=trusted_certificates(), trust_env=by_proxy, timeout=None)
