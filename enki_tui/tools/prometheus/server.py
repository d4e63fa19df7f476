"""Asks a Prometheus server."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

import httpx2

from enki_tui.config.certificates import httpx_options
from enki_tui.config.endpoints import checked_header_value
from enki_tui.config.secrets import without_secrets
from enki_tui.config.settings import PrometheusSettings
from enki_tui.core.errors import ConfigError, ToolError
from enki_tui.core.text import one_line
from enki_tui.plugins.context import PluginContext
from enki_tui.providers.loose import record, string

_MOST_BYTES = 100_000_000
_LONGEST_GET = 4_000


@dataclass
class Prometheus:
    """The configured server."""

    context: PluginContext

    async def ask(self, path: str, parameters: dict[str, Any]) -> tuple[Any, str]:
        """The data, and the server's warnings."""
        settings = PrometheusSettings.model_validate(self.context.settings)
        try:
            url = self.context.expand(settings.url, "prometheus.url").rstrip("/").removesuffix("/api/v1")
            token = checked_header_value(self.context.expand(settings.token, "prometheus.token"), "prometheus.token")
            if not url:
                raise ConfigError('No server is configured. The user must set "prometheus": {"url": …} in enki.json')
            async with asyncio.timeout(settings.timeout):
                status, content = await _fetched(f"{url}/api/v1/{path}", parameters, token)
        except ConfigError as error:
            raise ToolError(f"{error}.") from None
        except TimeoutError:
            raise ToolError(f"Prometheus did not answer within {settings.timeout:g} s.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            raise ToolError(f"Prometheus cannot be reached: {one_line(str(error) or repr(error), 300)}") from None
        try:
            answer = record(await asyncio.to_thread(json.loads, content))
        except (ValueError, RecursionError):
            answer = {}
        if answer.get("status") != "success":
            why = string(answer.get("error")) or content[:300].decode(errors="replace")
            raise ToolError(without_secrets(f"Prometheus answered HTTP {status}: {one_line(why, 600)}", [token]))
        return answer.get("data"), "".join(f"\n[{one_line(str(text), 300)}]" for text in answer.get("warnings") or ())


async def _fetched(url: str, parameters: dict[str, Any], token: str) -> tuple[int, bytearray]:
    """Redirects are not followed, as they would carry the token."""
    client = await asyncio.to_thread(lambda: httpx2.AsyncClient(timeout=None, **httpx_options(url)))
    headers = {"authorization": f"Bearer {token}"} if token else {}
    content = bytearray()
    given = {key: value for key, value in parameters.items() if value not in (None, "")}
    method, where = ("POST", "data") if len(str(given)) > _LONGEST_GET else ("GET", "params")
    sent: dict[str, Any] = {where: given}
    async with client, client.stream(method, url, headers=headers, **sent) as answer:
        async for chunk in answer.aiter_bytes():
            content += chunk
            if len(content) > _MOST_BYTES:
                raise ToolError(f"The answer is over {_MOST_BYTES:,} bytes. Aggregate, or use a longer step.")
    return answer.status_code, content
