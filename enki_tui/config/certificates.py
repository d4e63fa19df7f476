"""The certificates that TLS connections trust."""

import os
import ssl
import sys
from typing import Any, Literal
from urllib.parse import urlsplit

from enki_tui.config.addresses import is_loopback, proxy_for
from enki_tui.core.errors import ConfigError

_REPLACING = ("SSL_CERT_FILE", "SSL_CERT_DIR")
# These are usually set for other programs, so they must not take away what the system trusts.
_ADDING = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def trusted_certificates() -> ssl.SSLContext | Literal[True]:
    """Load the certificates to trust (blocking). True means that OpenSSL's default file is all there is to it."""
    named = {variable: path for variable in (*_REPLACING, *_ADDING) if (path := os.environ.get(variable))}
    if not os.path.exists(named.get("CURL_CA_BUNDLE", "/")):  # Often left over from a removed environment.
        del named["CURL_CA_BUNDLE"]
    # A Python that was built elsewhere may have no such file, and macOS has its keychain.
    has_default_file = sys.platform == "linux" and ssl.get_default_verify_paths().cafile
    if has_default_file and not named:
        return True
    if named.keys() & _REPLACING:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It verifies, and trusts nothing yet.
    elif has_default_file:
        context = ssl.create_default_context()
    else:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Several variables often name the same large file.
    for path, variable in {path: variable for variable, path in reversed(named.items())}.items():
        is_folder = variable == "SSL_CERT_DIR" or os.path.isdir(path)
        try:
            context.load_verify_locations(None if is_folder else path, path if is_folder else None)
        except OSError as error:
            raise ConfigError(f"The certificates of {variable} cannot be used: {error}") from None
    return context


def httpx_options(url: str) -> dict[str, Any]:
    """The certificates and the proxy for an httpx client that is to reach this address (blocking)."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    # httpx does not take spaces in NO_PROXY for separators.
    direct = {} if proxy_for(parts.scheme, host) or ":" in host else {f"all://{host}": None}
    verify = trusted_certificates() if parts.scheme == "https" else True
    return {"verify": verify, "trust_env": not is_loopback(url), "mounts": direct}
