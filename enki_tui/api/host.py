"""What a program that embeds a front end has put around it. The callbacks block, and are the program's own code."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enki_tui.api.custom_commands import CustomCommands
from enki_tui.core.feature import Feature
from enki_tui.runtime.controller import Controller

if TYPE_CHECKING:
    from enki_tui.api.enkiball import Enkiball

InputTransform = Callable[[str, list[str]], str | tuple[str, str | None]]


@dataclass
class Host:
    """The settings and callbacks of an `EnkiballCLI`. The `enkiball` command uses the defaults."""

    enkiball: "Enkiball | None" = None
    commands: CustomCommands = field(default_factory=CustomCommands)
    debug_scope: dict[str, Any] = field(default_factory=dict)
    btw_context: Callable[[], str | None] | None = None
    banner: str | None = None
    history_path: Path | None = None
    input_transform: InputTransform | None = None
    turn_lock: AbstractContextManager[Any] | None = None
    on_session_change: Callable[[str], object] | None = None
    turn_features: Sequence[Feature] = ()  # They wrap each turn of the app.

    def transformed(self, text: str, controller: Controller) -> tuple[str, str]:
        """The message, and its system context. Neither is ever read as a command."""
        if self.input_transform is None:
            return text, ""
        images = [image.path or image.name for image in controller.session.attachments]
        match self.input_transform(text, images):
            case str(message):
                return message, ""
            case (str(message), str() | None as context):
                return message, context or ""
        raise TypeError("input_transform must return the text, or the text and a system context.")

    def context_for_btw(self) -> str:
        return str((self.btw_context and self.btw_context()) or "")

    def history_file(self, controller: Controller) -> Path:
        return self.history_path or controller.config.app_paths.history
