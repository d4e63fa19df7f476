"""The status line."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from textual.content import Content
from textual.reactive import reactive

from enki_tui.core.text import dollars, one_line
from enki_tui.tui.widgets.key_hints import ClickableKeys, clickable

if TYPE_CHECKING:
    from enki_tui.core.entries import Usage

_GAUGE_CELLS = 8
_SHORTEST_MODEL = 12
_SHORTEST_GOAL = 12
_LONGEST_GOAL = 36


@dataclass(frozen=True)
class Status:
    """The state of a session that a `StatusLine` shows."""

    model: str = ""
    mode: str = "auto"
    risk: str = "auto"
    sandboxed: bool = True
    network: bool = False
    window: int = 0
    used: int = 0  # The tokens of the window that are filled.
    usage: "Usage | None" = None  # The usage of the last request.
    cost_usd: float | None = None  # The session's cost. It is not shown if unknown.
    weaker_sandbox: str = ""  # The name of a back end that is weaker than bubblewrap.
    goal: str = ""  # What the session works towards.


class StatusLine(ClickableKeys):
    """One line with the model, the mode, the sandbox, a context gauge, the cache share and the cost."""

    DEFAULT_CSS = """
    StatusLine {
        height: 1;
        padding: 0 1;
        color: $text-muted;
        text-wrap: nowrap;
        text-overflow: ellipsis;
    }
    """

    status = reactive(Status())
    mode_key = "Shift+Tab"

    def render(self) -> Content:
        status = self.status
        if not status.model:
            return Content()
        parts = [
            clickable(Content.styled(status.mode, "" if status.mode == "auto" else "bold $primary"), self.mode_key)
        ]
        if status.risk != "auto":
            parts.append(Content.styled(f"risk {status.risk}", "$warning"))
        network = " + network" if status.network else ""
        if status.sandboxed and status.weaker_sandbox:
            parts.append(Content.styled(f"weaker sandbox ({status.weaker_sandbox}){network}", "$warning"))
        elif status.sandboxed:
            parts.append(Content(f"sandbox{network}"))
        else:
            parts.append(Content.styled("no sandbox", "$warning"))
        if status.used and status.window:
            share = status.used / status.window
            filled = min(round(share * _GAUGE_CELLS), _GAUGE_CELLS)
            parts.append(Content.assemble(("━" * filled, "$primary"), "─" * (_GAUGE_CELLS - filled), f" {share:.0%}"))
        if status.usage and status.usage.cached_tokens and status.usage.input_tokens:
            parts.append(Content(f"cache {status.usage.cached_tokens / status.usage.input_tokens:.0%}"))
        if status.cost_usd:
            parts.append(Content(dollars(status.cost_usd)))
        if status.goal:
            taken = sum(part.cell_length + len(" · ") for part in parts) + _SHORTEST_MODEL + len(" · ")
            room = min(max(self.size.width - taken, _SHORTEST_GOAL), _LONGEST_GOAL)
            parts.insert(1, Content.styled(one_line(status.goal, room), "$primary"))
        rest = Content("").join(Content(" · ") + part for part in parts)
        # The model's name is shortened first: the mode and the sandbox matter more.
        model = one_line(status.model, max(self.size.width - rest.cell_length, _SHORTEST_MODEL))
        return clickable(Content(model), "/model") + rest
