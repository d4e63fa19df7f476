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

from enki_tui.agent.agent import Agent
from enki_tui.commands.mcp import none_configured, standing, total_cost
from enki_tui.core.text import counted, one_line, plain
from enki_tui.core.views import Said
from enki_tui.mcp.feature import Mcp
from enki_tui.mcp.server import Server
from enki_tui.tui.widgets import Choice, ChoiceList, KeyHints

_REDRAW_SECONDS = 0.25
_WIDEST_NAME = 32
_MARKS = {"running": "●", "starting": "◌", "stopped": "○", "failed": "✗", "needs sign-in": "?"}


class McpScreen(Screen[None], inherit_bindings=False):
    CSS_PATH = "mcp.tcss"
    AUTO_FOCUS = "ChoiceList"
    BINDINGS = [
        Binding("escape,ctrl+c", "dismiss", priority=True),
        Binding("tab,l", "turn_over", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        *(Binding(key, f"press('{key}')") for key in "esrio"),
    ]

    def __init__(self, agent: Agent, run: Callable[[str], None]) -> None:
        """`run` starts a slash command, which goes on if the panel is closed."""
        super().__init__()
        self._agent, self._mcp, self._run = agent, agent.feature(Mcp), run
        self._list, self._about, self._remark = ChoiceList(), Static(id="about"), Static(id="remark")
        self._details, self._keys = Static(), KeyHints()
        self._pane = VerticalScroll(self._details, id="pane", can_focus=False)
        self._shows_log = False
        self._said = Said("")
        self._drawn: tuple[object, ...] = ()

    def compose(self) -> ComposeResult:
        yield Static("MCP servers", id="heading")
        yield from (self._list, self._about, self._pane, self._remark, self._keys)

    def on_mount(self) -> None:
        self._mcp.servers.warm_up()
        self._draw()
        self.set_interval(_REDRAW_SECONDS, self._draw)

    def tell(self, said: Said) -> None:
        self._said = said
        self._draw()

    @property
    def _chosen(self) -> Server | None:
        choice = self._list.chosen
        return next((server for server in self._mcp.servers if choice and server.name == choice.value), None)

    def _draw(self) -> None:
        mcp = self._mcp
        self._list.choices = [Choice(s.name, f"{_MARKS[s.state]} {s.name}", standing(mcp, s)) for s in mcp.servers]
        server, said = self._chosen, self._said if self._said.text else Said(total_cost(self._agent))
        contents = server and (list(server.log.lines) if self._shows_log else server.offer)
        about = self._described(server) if server else Content(plain(none_configured(self._agent)))
        actions = [(key, _LABELS.get(action, action)) for key, action in _actions(server).items()] if server else []
        turning = [("Tab", "tools" if self._shows_log else "log")] * bool(server)
        if self._drawn == (drawn := (server, contents, self._shows_log, about, said, actions)):
            return
        self._drawn = drawn
        self._about.update(about)
        self._remark.update(Content.styled(one_line(said.text, 400), "$error" * said.failed))
        self._keys.hints = (*actions, *turning, ("Esc", "back"))
        self._pane.display = self._list.display = server is not None
        if server:
            self._pane.border_title = "Log" if self._shows_log else "Tools and their tokens"
            self._details.set_class(not self._shows_log, "rows")
            if self._shows_log and self._pane.is_vertical_scroll_end:
                self._pane.scroll_end(animate=False)
            self._details.update(Content("\n".join(server.log.lines)) if self._shows_log else self._tools(server))

    def _described(self, server: Server) -> Content:
        offer = server.offer
        prompts = f" · {counted(len(offer.prompts), 'prompt')}" if offer and offer.prompts else ""
        width = max(self.app.size.width - 2, 20)
        lines = [(one_line(server.target, width), "$text-muted")]
        lines += [(one_line(offer.about + prompts, width), "$text-muted")] if offer else []
        if server.sign_in_url:
            lines.append((f"Sign in with a browser on this machine:\n{server.sign_in_url}", "$primary"))
        elif server.trouble:
            lines.append((one_line(server.trouble, 300), "$error"))
        return Content("\n").join(Content.styled(text, style) for text, style in lines)

    def _tools(self, server: Server) -> Content:
        tools = self._mcp.tools_of(server)
        names = [Content(one_line(tool.own_name, _WIDEST_NAME)) for tool in tools]
        width = max((name.cell_length for name in names), default=0)
        return Content("\n").join(
            Content.assemble(
                name.extend_right(width - name.cell_length),
                f" {tool.tokens:>6,}  ",
                (f"{'read-only · ' * tool.only_reads}{one_line(tool.spec.description, 200)}", "$text-muted"),
            )
            for name, tool in zip(names, tools, strict=True)
        )

    @on(OptionList.OptionHighlighted)
    def _highlighted(self) -> None:
        if self._drawn[:1] != (self._chosen,):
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


def _actions(server: Server) -> dict[str, str]:
    actions = {"e": "disable" if server.enabled else "enable", "s": "stop" if server.is_up else "start", "r": "restart"}
    if server.settings and server.settings.is_remote and not server.sign_in_url:
        actions |= {"i": "login", "o": "logout"}
    return actions
