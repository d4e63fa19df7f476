"""Asks a Prometheus server, or its Alertmanager."""

import asyncio
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import httpx2

from enki_tui.config.certificates import httpx_options
from enki_tui.config.endpoints import checked_header_value
from enki_tui.config.secrets import without_secrets
from enki_tui.config.settings import PrometheusSettings
from enki_tui.core.errors import ConfigError, ToolError
from enki_tui.core.text import one_line
from enki_tui.core.time_limits import time_limit
from enki_tui.plugins.context import PluginContext
from enki_tui.providers.loose import objects, record, string

_MOST_BYTES = 100_000_000
_LONGEST_GET = 4_000


@dataclass
class Prometheus:
    """The configured server."""

    context: PluginContext

    @property
    def settings(self) -> PrometheusSettings:
        return PrometheusSettings.model_validate(self.context.settings)

    async def ask(self, path: str, parameters: dict[str, Any]) -> tuple[Any, str]:
        """The data, and the server's warnings."""
        answer = await self._get("Prometheus", "", f"/api/v1/{path}", parameters, _is_a_success)
        return answer.get("data"), "".join(f"\n[{one_line(str(text), 300)}]" for text in answer.get("warnings") or ())

    async def ask_alertmanager(self) -> list[dict[str, Any]]:
        """Its alerts, the silenced and the inhibited too."""
        answer = await self._get(
            "Alertmanager", "alertmanager_", "/api/v2/alerts", {}, lambda got: isinstance(got, list)
        )
        return objects(answer)

    async def _get(
        self, server: str, prefix: str, path: str, parameters: dict[str, Any], is_good: Callable[[Any], bool]
    ) -> Any:
        """`prefix` is that of the server's two settings."""
        settings = self.settings

        def setting(name: str) -> str:
            return self.context.expand(getattr(settings, prefix + name), f"prometheus.{prefix}{name}")

        try:
            url = re.sub(r"/api/v\d$", "", setting("url").rstrip("/"))
            token = checked_header_value(setting("token"), f"prometheus.{prefix}token")
            if not url:
                raise ConfigError('No server is configured. The user must set "prometheus": {"url": …} in enki.json')
            async with time_limit(settings.timeout):
                status, content = await _fetched(url + path, parameters, token)
        except ConfigError as error:
            raise ToolError(f"{error}.") from None
        except TimeoutError:
            raise ToolError(f"{server} did not answer within {settings.timeout:g} s.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            raise ToolError(f"{server} cannot be reached: {one_line(str(error) or repr(error), 300)}") from None
        try:
            answer = await asyncio.to_thread(json.loads, content)
        except (ValueError, RecursionError):
            answer = None
        if status >= 300 or not is_good(answer):
            why = string(record(answer).get("error")) or content[:300].decode(errors="replace")
            raise ToolError(without_secrets(f"{server} answered HTTP {status}: {one_line(why, 600)}", [token]))
        return answer


def _is_a_success(answer: Any) -> bool:
    return record(answer).get("status") == "success"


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
