"""The keys and the commands."""

from collections.abc import Iterable, Mapping

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import Static

from enki_tui.commands.registry import Command
from enki_tui.drawing.view_blocks import rows_table
from enki_tui.tui.keys import ACTIONS, label
from enki_tui.tui.screens.picker import Panel
from enki_tui.tui.widgets.look import look_of

_IN_THE_PROMPT = (
    ("@", "Name a file"),
    ("$", "Use a skill"),
    ("! or !!", "Run a command in the sandbox, or on the host; the model sees its output"),
    ("Up, Down", "Earlier messages; during a turn, take back what is queued"),
    ("Ctrl+A E B U K W Y", "Edit as in a shell; also Alt+B, Alt+F and Alt+D"),
    ("Mouse", "Drag or double-click to copy; click a tool line to unfold it"),
)


class HelpScreen(Panel[None]):
    """Lists the keys and the commands."""

    BINDINGS = [Binding("q,f1,enter", "dismiss")]

    def __init__(self, keys: Mapping[str, str], commands: Iterable[Command]) -> None:
        super().__init__()
        keyed = [(label(keys[action]).replace(", Alt+Enter", ""), does) for action, (_, does) in ACTIONS.items()]
        self._sections = {
            "Keys": (*keyed, *_IN_THE_PROMPT),
            "Commands": [command.help_row for command in commands],
        }

    def compose(self) -> ComposeResult:
        with VerticalScroll(id="dialog") as dialog:
            dialog.border_title = "Help"
            dialog.border_subtitle = "↓ for the commands · Esc closes"
            for title, rows in self._sections.items():
                yield Static(title, classes="heading")
                yield Static(rows_table(rows, look_of(self.app)))
