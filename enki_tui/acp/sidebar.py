"""What an editor shows beside the conversation: the commands, the menus, the title and the usage."""

from typing import Any

from acp import schema

from enki_tui.acp.choices import Choices
from enki_tui.acp.outbox import Outbox
from enki_tui.commands.registry import Command, Registry
from enki_tui.core.text import well_formed
from enki_tui.runtime.controller import Controller


class Sidebar:
    """Sends each of them when it has changed."""

    def __init__(self, controller: Controller, commands: Registry, outbox: Outbox) -> None:
        self.choices = Choices(controller)
        self._controller = controller
        self._commands = commands
        self._outbox = outbox
        self._cost: schema.Cost | None = None
        self._sent: dict[str, Any] = {}
        for update in self._menus():  # The response that opens the session has these.
            self._sent[update.session_update] = update

    def refresh(self) -> None:
        commands = list(map(_offered, self._commands))
        self._send(
            schema.AvailableCommandsUpdate(session_update="available_commands_update", available_commands=commands)
        )
        self.refresh_menus()
        self.refresh_title()

    def refresh_menus(self) -> None:
        for update in self._menus():
            self._send(update)

    def refresh_title(self) -> None:
        if title := self._controller.session.log.title:
            self._send(schema.SessionInfoUpdate(session_update="session_info_update", title=well_formed(title)))

    def refresh_usage(self) -> None:
        status = self._controller.status()
        self._send(
            schema.UsageUpdate(session_update="usage_update", used=status.used, size=status.window, cost=self._cost)
        )

    async def count_cost(self) -> None:
        if self._controller.session.log.started:
            cost = await self._controller.session.cost_usd()
            self._cost = None if cost is None else schema.Cost(amount=round(cost, 9), currency="USD")
            self.refresh_usage()

    def _menus(self) -> list[Any]:
        mode = self._controller.session.mode
        return [
            schema.CurrentModeUpdate(session_update="current_mode_update", current_mode_id=mode),
            schema.ConfigOptionUpdate(session_update="config_option_update", config_options=self.choices.options),
        ]

    def _send(self, update: Any) -> None:
        if self._sent.get(update.session_update) != update:
            self._sent[update.session_update] = update
            self._outbox.put(update)


def _offered(command: Command) -> schema.AvailableCommand:
    hint = schema.UnstructuredCommandInput(hint=well_formed(command.arguments))
    return schema.AvailableCommand(
        name=well_formed(command.name),
        description=well_formed(command.summary),
        input=schema.AvailableCommandInput(hint) if command.arguments else None,
    )
