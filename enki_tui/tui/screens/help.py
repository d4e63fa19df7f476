"""The keys and the commands."""

from collections.abc import Iterable, Mapping

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Static

from enki_tui.commands.registry import Command
from enki_tui.drawing.view_blocks import rows_table
from enki_tui.tui.keys import ACTIONS, NOT_IN_A_BROWSER, label
from enki_tui.tui.screens.picker import Panel
from enki_tui.tui.widgets import KeyHints
from enki_tui.tui.widgets.look import look_of

_IN_THE_PROMPT = (
    ("@", "Name a file"),
    ("$", "Use a skill"),
    ("! or !!", "Run a command in the sandbox, or on the host; the model sees its output"),
    ("↑, ↓", "Earlier messages; during a turn, take back what is queued"),
    ("Mouse", "Drag or double-click to copy; click a tool line to unfold it"),
)


class HelpScreen(Panel[None]):
    """Lists the keys and the commands."""

    BINDINGS = [Binding("q,f1,enter", "dismiss")]

    def __init__(self, keys: Mapping[str, str], commands: Iterable[Command], *, in_browser: bool = False) -> None:
        super().__init__()
        actions = (action for action in ACTIONS if not (in_browser and action in NOT_IN_A_BROWSER))
        keyed = [(label(keys[action]).replace(", Alt+Enter", ""), ACTIONS[action][1]) for action in actions]
        editing = "Ctrl+A, E, U, K, Y" if in_browser else "Ctrl+A, E, U, K, W, Y"
        self._sections = {
            "Keys": (*keyed, *_IN_THE_PROMPT, (editing, "Edit as in a shell; also Alt+B, F and Backspace")),
            "Commands": [command.help_row for command in commands],
        }

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as dialog:
            dialog.border_title = "Help"
            with VerticalScroll(id="help"):
                for title, rows in self._sections.items():
                    yield Static(title, classes="heading")
                    yield Static(rows_table(rows, look_of(self.app)))
            yield KeyHints(("PgDn", "more, and the commands"), ("Esc", "close"), id="keys")
