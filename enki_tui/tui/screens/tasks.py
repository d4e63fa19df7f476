"""The tasks above, and the chosen one's transcript or output below, as they go on."""

import asyncio
from functools import partial

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import OptionList, Static

from enki_tui.agent.agent import Agent
from enki_tui.core.events import Event
from enki_tui.core.text import one_line, plain
from enki_tui.core.timeline import on_the_line
from enki_tui.core.views import Said
from enki_tui.features.tasks import Task, Tasks
from enki_tui.sessions.family import child_log
from enki_tui.sessions.record import Record
from enki_tui.tui.widgets import Choice, ChoiceList, KeyHints, Transcript
from enki_tui.tui.widgets.working import start

_REDRAW_SECONDS = 0.2
_OUTPUT_BYTES = 20_000
_LABEL_CELLS = 32
_MARKS = {"queued": "○", "running": "●", "done": "✓", "failed": "✗", "stopped": "■"}


class TasksScreen(Screen[None], inherit_bindings=False):
    CSS_PATH = "tasks.tcss"
    AUTO_FOCUS = "ChoiceList"
    BINDINGS = [
        Binding("escape,ctrl+c", "dismiss", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("ctrl+o", "expand"),
        Binding("s", "stop"),
    ]

    def __init__(self, agent: Agent, kind: str | None) -> None:
        super().__init__()
        self._agent, self._tasks, self._kind = agent, agent.feature(Tasks), kind
        self._list, self._transcript, self._keys = ChoiceList(), Transcript(), KeyHints()
        self._shown: Task | None = None
        self._output_shown: tuple[str, str] | None = None
        self._heard: list[Event] = []

    def compose(self) -> ComposeResult:
        yield Static("Subagents" if self._kind else "Tasks", id="heading")
        yield from (self._list, self._transcript, self._keys)

    def on_mount(self) -> None:
        self._draw()
        self.set_interval(_REDRAW_SECONDS, self._draw)

    def on_unmount(self) -> None:
        self._follow(None)

    @on(OptionList.OptionHighlighted)
    def _draw(self) -> None:
        listed = [task for task in reversed(self._tasks.all.values()) if self._kind in (None, task.kind)]
        self._list.choices = [Choice(task.id, _label(task), task.standing) for task in listed]
        task = self._tasks.all.get(choice.value) if (choice := self._list.chosen) else None
        if task is not self._shown:
            self._follow(task)
        heard, self._heard[:] = self._heard.copy(), []
        for event in heard:
            self._transcript.show(event)
        if task and task.kind == "command" and self._output_shown != (task.state, task.output):
            self._output_shown = task.state, task.output
            start(self, partial(self._show_output, task), "output")
        stop = [("s", "stop")] * bool(task and task.is_live)
        self._keys.hints = (*stop, ("PgUp", "scroll"), *[("Ctrl+O", "expand")] * self._shows_agent, ("Esc", "back"))

    @property
    def _shows_agent(self) -> bool:
        return self._shown is not None and self._shown.kind == "agent"

    def _follow(self, task: Task | None) -> None:
        if self._shown and self._heard.append in self._shown.watchers:
            self._shown.watchers.remove(self._heard.append)
        self._shown, self._output_shown, self._heard[:] = task, None, []
        if task and self._shows_agent:
            task.watchers.append(self._heard.append)
            log = Record(child_log(self._agent.session.path, task.id))
            self._transcript.start_over(on_the_line(log.backwards(log.path.stat().st_size if log.path.exists() else 0)))
            for event in task.streaming():
                self._transcript.show(event)

    async def _show_output(self, task: Task) -> None:
        output = await asyncio.to_thread(self._tasks.output_of, task, _OUTPUT_BYTES)
        if task is self._shown:
            self._transcript.start_over((), Said(plain(f"$ {task.title}\n{output}").rstrip()))

    def action_page(self, direction: int) -> None:
        self._transcript.scroll_lines(direction * (self._transcript.size.height - 1))

    def action_expand(self) -> None:
        self._transcript.expanded = not self._transcript.expanded

    def action_stop(self) -> None:
        if self._shown:
            start(self, self._shown.stop, "stop", alone=False)


def _label(task: Task) -> str:
    label = Text(one_line(f"{_MARKS[task.state]} {task.label} {task.title}", 200))
    label.truncate(_LABEL_CELLS, overflow="ellipsis")
    return label.plain
