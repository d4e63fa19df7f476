"""Providers' addresses, and the proxy for an address."""

import contextlib
import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit


def valid_address(url: str) -> str | None:
    """The base address, with /v1 if it has no path and without an endpoint that was pasted along."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            path = re.sub(r"/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
            return parts._replace(path=path or "/v1", fragment="").geturl()
    return None


def is_loopback(url: str) -> bool:
    address = _address(url)
    if address:
        return address.is_loopback or address.is_unspecified
    return urlsplit(url).hostname == "localhost"


@lru_cache(maxsize=64)
def is_nearby(url: str) -> bool:
    """Whether the host is this machine or is on its local network."""
    if address := _address(url):
        return not address.is_global
    host = urlsplit(url).hostname or ""
    return "." not in host or host.endswith((".local", ".lan", ".internal"))


def proxy_for(scheme: str, host: str) -> str | None:
    """The proxy that the environment sets for this host, if any."""
    import urllib.request  # Slow to import.

    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    # As curl does, take spaces for separators too. urllib knows only commas.
    exceptions = [name.removeprefix("*.") for name in proxies.get("no", "").replace(",", " ").split()]
    if not proxy or "*" in exceptions or urllib.request.proxy_bypass(host):
        return None
    if urllib.request.proxy_bypass_environment(host, {"no": ",".join(exceptions)}):  # type: ignore[attr-defined]
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _address(url: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(urlsplit(url).hostname or "")
    except ValueError:
        return None
