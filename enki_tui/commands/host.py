"""What a program that embeds a front end has put around it. The callbacks block, and are the program's own code."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enki_tui.agent.agent import Agent
from enki_tui.commands.custom import CustomCommands
from enki_tui.core.entries import TurnEnd
from enki_tui.core.events import Emit

if TYPE_CHECKING:
    from enki_tui.api.enkiball import Enkiball

InputTransform = Callable[[str, list[str]], str | tuple[str, str | None]]


@dataclass
class Host:
    enkiball: "Enkiball | None" = None
    commands: CustomCommands = field(default_factory=CustomCommands)
    debug_scope: dict[str, Any] = field(default_factory=dict)
    btw_context: Callable[[], str | None] | None = None
    banner: str | None = None
    history_path: Path | None = None
    input_transform: InputTransform | None = None
    turn_lock: AbstractContextManager[Any] | None = None
    on_session_change: Callable[[str], object] | None = None
    run_turn: Callable[[Emit], Awaitable[TurnEnd]] | None = None  # The app calls it in place of `Agent.run`.

    def transformed(self, text: str, agent: Agent) -> tuple[str, str]:
        """The message, and its system context. Neither is ever read as a command."""
        if self.input_transform is None:
            return text, ""
        match self.input_transform(text, [image.path or image.name for image in agent.attachments]):
            case str(message):
                return message, ""
            case (str(message), str() | None as context):
                return message, context or ""
        raise TypeError("input_transform must return the text, or the text and a system context.")

    def context_for_btw(self) -> str:
        return str((self.btw_context and self.btw_context()) or "")

    def history_file(self, agent: Agent) -> Path:
        return self.history_path or agent.setup.app_paths.history
