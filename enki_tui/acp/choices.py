"""The mode, the model and the effort, as the menus of an editor."""

from collections.abc import Mapping
from typing import Any

from acp import schema

from enki_tui.commands.builtin import MODES
from enki_tui.config.efforts import EFFORTS
from enki_tui.core.errors import ConfigError
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.model_choice import ModelChoice

_LISTING_SECONDS = 10


class Choices:
    """Each has the name of the slash command that sets it."""

    def __init__(self, controller: Controller) -> None:
        self._session = controller.session
        self._models = ModelChoice(controller)
        self._served: list[str] = []

    async def ask_the_server(self) -> None:
        provider = self._models.endpoint.provider
        self._served = [f"{provider}/{name}" for name in await self._models.offered_by(provider, _LISTING_SECONDS)]

    @property
    def modes(self) -> schema.SessionModeState:
        modes = [schema.SessionMode(id=mode, name=mode.title(), description=text) for mode, text in MODES.items()]
        return schema.SessionModeState(current_mode_id=self._session.mode, available_modes=modes)

    @property
    def options(self) -> list[Any]:
        model = self._models.endpoint.name
        models = dict.fromkeys((*self._models.configured(), *self._served, model))
        efforts = dict.fromkeys(("default", *EFFORTS))
        return [
            _menu("mode", "mode", self._session.mode, MODES),
            _menu("model", "model", model, models),
            _menu("effort", "thought_level", self._models.effort or "default", efforts),
        ]

    @property
    def current(self) -> dict[str, str]:
        return {menu.id: menu.current_value for menu in self.options}

    def check(self, name: str, value: object) -> None:
        menus = {menu.id: [option.value for option in menu.options] for menu in self.options}
        if name not in menus:
            raise ConfigError(f"There is no option {name[:80]!r}. There are: {', '.join(menus)}.")
        if value not in menus[name]:
            raise ConfigError(f"The {name} must be one of: {', '.join(menus[name])}.")


def _menu(name: str, category: str, current: str, values: Mapping[str, str | None]) -> Any:
    options = [schema.SessionConfigSelectOption(value=key, name=key, description=text) for key, text in values.items()]
    return schema.SessionConfigOptionSelect(
        type="select", id=name, name=name.title(), category=category, current_value=current, options=options
    )
