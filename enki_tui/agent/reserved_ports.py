"""The ports of this machine that no command's server may be given, since Enkiball would take it for one of its own."""

import re
from collections.abc import Iterable, Mapping

from enki_tui.config.addresses import proxy_for
from enki_tui.config.options import WEB_PORT
from enki_tui.config.presets import PRESETS
from enki_tui.core.text import to_json

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_LOCAL_PORT = re.compile(
    r"""(?:localhost\.?|\b127\.[\d.]+|\b0\.0\.0\.0|\[::1?\]):(\d{1,5})|callback_?port": *"?(\d{1,5})""", re.IGNORECASE
)


def reserved_ports(settings: Iterable[object], variables: Mapping[str, str]) -> set[int]:
    """`settings` is JSON data, in which a server's address may be written with ${VARIABLES}."""
    proxies = [proxy_for(scheme, "example.com") for scheme in ("http", "https")]
    text = to_json([*settings, *proxies]).decode()
    text = _VARIABLE.sub(lambda match: variables.get(match[1]) or match[2] or "", text)
    named = {int(in_address or for_sign_in) for in_address, for_sign_in in _LOCAL_PORT.findall(text)}
    return {WEB_PORT, *named, *(preset.port for preset in PRESETS.values() if preset.port)}
