"""The MCP panel: the servers above, and the chosen one's tools or log below."""

import shlex
from collections.abc import Callable

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import Screen
from textual.widgets import OptionList, Static

from enki_tui.core.text import counted, one_line, plain
from enki_tui.core.views import Said
from enki_tui.runtime.mcp_servers import McpServers, ServerStatus, ToolStatus
from enki_tui.tui.widgets import Choice, ChoiceList, KeyHints

_REDRAW_SECONDS = 0.25
_WIDEST_NAME = 32
_MARKS = {"running": "●", "starting": "◌", "stopped": "○", "failed": "✗", "needs sign-in": "?"}


class McpScreen(Screen[None], inherit_bindings=False):
    """Opened by /mcp. Its keys run /mcp commands."""

    CSS_PATH = "mcp.tcss"
    AUTO_FOCUS = "ChoiceList"
    BINDINGS = [
        Binding("escape,ctrl+c", "dismiss", priority=True),
        Binding("tab,l", "turn_over", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        *(Binding(key, f"press('{key}')") for key in "esrio"),
    ]

    def __init__(self, servers: McpServers, run: Callable[[str], None]) -> None:
        """`run` starts a slash command, which goes on if the panel is closed."""
        super().__init__()
        self._servers = servers
        self._run = run
        self._list = ChoiceList()
        self._about = Static(id="about")
        self._remark = Static(id="remark")
        self._details = Static()
        self._keys = KeyHints()
        self._pane = VerticalScroll(self._details, id="pane", can_focus=False)
        self._shows_log = False
        self._message = Said("")
        self._drawn: tuple[object, ...] = ()  # What is on screen, so that an unchanged panel is not drawn again.
        self._drawn_name = ""

    def compose(self) -> ComposeResult:
        yield Static("MCP servers", id="heading")
        yield from (self._list, self._about, self._pane, self._remark, self._keys)

    def on_mount(self) -> None:
        self._servers.start_in_background()
        self._draw()
        self.set_interval(_REDRAW_SECONDS, self._draw)

    def tell(self, message: Said) -> None:
        self._message = message
        self._draw()

    @property
    def _chosen(self) -> ServerStatus | None:
        choice = self._list.chosen
        return next((server for server in self._servers.listed() if choice and server.name == choice.value), None)

    def _draw(self) -> None:
        servers = self._servers
        self._list.choices = [Choice(s.name, f"{_MARKS[s.state]} {s.name}", s.summary) for s in servers.listed()]
        server = self._chosen
        message = self._message if self._message.text else Said(servers.describe_cost())
        about = self._describe(server) if server else Content(plain(servers.how_to_add_one()))
        log = servers.log(server.name) if server and self._shows_log else []
        tools = servers.tools(server.name) if server and not self._shows_log else []
        state = (server, log, tools, self._shows_log, about, message)
        if state == self._drawn:
            return
        self._drawn = state
        self._drawn_name = server.name if server else ""
        self._about.update(about)
        self._remark.update(Content.styled(one_line(message.text, 400), "$error" if message.failed else ""))
        self._pane.display = self._list.display = server is not None
        hints = []
        if server:
            hints += [(key, _LABELS.get(action, action)) for key, action in _actions(server).items()]
            hints.append(("Tab", "tools" if self._shows_log else "log"))
            self._pane.border_title = "Log" if self._shows_log else "Tools and their tokens"
            self._details.set_class(not self._shows_log, "rows")
            if self._shows_log and self._pane.is_vertical_scroll_end:
                self._pane.scroll_end(animate=False)
            self._details.update(Content("\n".join(log)) if self._shows_log else _tool_table(tools))
        self._keys.hints = (*hints, ("Esc", "back"))

    def _describe(self, server: ServerStatus) -> Content:
        width = max(self.app.size.width - 2, 20)
        lines = [(one_line(server.target, width), "$text-muted")]
        prompts = f" · {counted(server.prompts, 'prompt')}" if server.prompts else ""
        if server.about or prompts:
            lines.append((one_line(server.about + prompts, width), "$text-muted"))
        if server.sign_in_url:
            lines.append((f"Sign in with a browser on this machine:\n{server.sign_in_url}", "$primary"))
        elif server.error:
            lines.append((one_line(server.error, 300), "$error"))
        return Content("\n").join(Content.styled(text, style) for text, style in lines)

    @on(OptionList.OptionHighlighted)
    def _highlighted(self) -> None:
        choice = self._list.chosen
        if choice and choice.value != self._drawn_name:
            self._start_over()

    def action_turn_over(self) -> None:
        self._shows_log = not self._shows_log
        self._start_over()

    def _start_over(self) -> None:
        self.tell(Said(""))
        (self._pane.scroll_end if self._shows_log else self._pane.scroll_home)(animate=False)

    def action_page(self, direction: int) -> None:
        self._pane.scroll_relative(y=direction * (self._pane.size.height - 1), animate=False)

    def action_press(self, key: str) -> None:
        if (server := self._chosen) and (action := _actions(server).get(key)):
            self.tell(Said(""))
            self._run(f"/mcp {action} {shlex.quote(server.name)}")


_LABELS = {"login": "sign in", "logout": "sign out"}


def _actions(server: ServerStatus) -> dict[str, str]:
    actions = {"e": "disable" if server.enabled else "enable", "s": "stop" if server.is_up else "start", "r": "restart"}
    if server.is_remote and not server.sign_in_url:
        actions |= {"i": "login", "o": "logout"}
    return actions


def _tool_table(tools: list[ToolStatus]) -> Content:
    names = [Content(one_line(tool.name, _WIDEST_NAME)) for tool in tools]
    width = max((name.cell_length for name in names), default=0)
    return Content("\n").join(
        Content.assemble(
            name.extend_right(width - name.cell_length),
            f" {tool.tokens:>6,}  ",
            (("read-only · " if tool.only_reads else "") + one_line(tool.spec.description, 200), "$text-muted"),
        )
        for name, tool in zip(names, tools, strict=True)
    )
