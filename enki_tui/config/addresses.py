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
    return address.is_loopback or address.is_unspecified if address else urlsplit(url).hostname == "localhost"


@lru_cache(maxsize=64)
def is_nearby(url: str) -> bool:
    """On this machine or its own network."""
    address, host = _address(url), urlsplit(url).hostname or ""
    return not address.is_global if address else "." not in host or host.endswith((".local", ".lan", ".internal"))


def proxy_for(scheme: str, host: str) -> str | None:
    """The one that the environment names, if any."""
    from urllib.request import getproxies, proxy_bypass  # Slow to import.

    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _address(url: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(urlsplit(url).hostname or "")
    except ValueError:
        return None
