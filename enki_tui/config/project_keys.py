"""Where a project chooses a provider's address, the requests carry none of the user's keys."""

import contextlib
import re
from collections.abc import Iterator
from functools import partial

from enki_tui.config.endpoints import VARIABLE, Endpoints
from enki_tui.config.files import Warn
from enki_tui.config.presets import PRESETS
from enki_tui.config.settings import ProviderSettings, Settings
from enki_tui.core.errors import ConfigError


def keep_users_keys(joined: Endpoints, users: Endpoints, projects: Settings, warn: Warn) -> None:
    """Changes `joined`, which is the project's settings laid over the user's."""
    for name, provider in joined.settings.providers.items():
        usual = users.settings.providers.get(name, ProviderSettings())
        own = projects.providers.get(name, ProviderSettings())
        address = _address(joined, name, provider)
        if address == _address(users, name, usual) and (address or provider.base_url == usual.base_url):
            if own.api_key and not own.api_key_command:  # Or the user's command would come before the project's key.
                joined.settings.providers[name] = provider.model_copy(update={"api_key_command": ""})
            continue
        keys = list(_keys_of(users))
        withheld = {key for key, _ in keys} - {key for key, meant_for in keys if address and meant_for == address}
        without_keys = partial(VARIABLE.sub, partial(_unless_withheld, name, joined, withheld, warn))
        joined.origins.project_addresses.add(name)
        joined.settings.providers[name] = provider.model_copy(
            update={
                "base_url": without_keys(provider.base_url),
                "api_key": own.api_key and without_keys(own.api_key),
                "api_key_command": own.api_key_command,
                "headers": {header: without_keys(value) for header, value in own.headers.items()},
            }
        )


def _address(endpoints: Endpoints, name: str, provider: ProviderSettings) -> str | None:
    with contextlib.suppress(ConfigError):
        return endpoints.address(name, provider)
    return None


def _keys_of(users: Endpoints) -> Iterator[tuple[str, str | None]]:
    """Each with the address that it is for. They go by value, since two variables may hold the same one."""
    for variable in (variable for preset in PRESETS.values() for variable in preset.key_variables):
        yield users.variables.get(variable, "").strip(), None
    for name, provider in users.settings.providers.items():
        for written in (provider.api_key or "", *provider.headers.values()):
            values = (written, *(users.variables.get(variable, "") for variable, _ in VARIABLE.findall(written)))
            yield from ((value.strip(), _address(users, name, provider)) for value in values)


def _unless_withheld(name: str, joined: Endpoints, withheld: set[str], warn: Warn, reference: re.Match[str]) -> str:
    value = joined.variables.get(reference[1], "").strip()
    if not (value and value in withheld):
        return reference[0]
    warn(f"providers.{name} has the project's address, so it does not get {reference[1]}, your key for another.")
    return ""
