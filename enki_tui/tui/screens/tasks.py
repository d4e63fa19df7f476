"""The tasks above, and the chosen one's transcript or output below, as they go on."""

import asyncio
from functools import partial

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import OptionList, Static

from enki_tui.core.errors import ConfigError
from enki_tui.core.events import Event
from enki_tui.core.subscribers import Unsubscribe
from enki_tui.core.text import one_line, plain
from enki_tui.core.views import Said
from enki_tui.runtime.tasks import TaskActions, TaskStatus
from enki_tui.tui.screens.picker import TextQuestion
from enki_tui.tui.widgets import Choice, ChoiceList, KeyHints, Transcript
from enki_tui.tui.widgets.working import start

_REDRAW_SECONDS = 0.2
_OUTPUT_BYTES = 20_000
_LABEL_CELLS = 40
_MARKS = {"queued": "○", "running": "●", "done": "✓", "failed": "✗", "stopped": "■"}


class TasksScreen(Screen[None], inherit_bindings=False):
    """Opened by /tasks and /agents."""

    CSS_PATH = "tasks.tcss"
    AUTO_FOCUS = "ChoiceList"
    BINDINGS = [
        Binding("escape,ctrl+c", "dismiss", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("ctrl+o", "expand"),
        Binding("s", "stop"),
        Binding("m", "message"),
    ]

    def __init__(self, tasks: TaskActions, kind: str | None) -> None:
        super().__init__()
        self._tasks = tasks
        self._kind = kind
        self._list = ChoiceList()
        self._transcript = Transcript()
        self._keys = KeyHints()
        self._shown_id: str | None = None
        self._output_shown: tuple[str, str] | None = None
        self._new_events: list[Event] = []
        self._unsubscribe: Unsubscribe | None = None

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
        listed = {task.id: task for task in reversed(self._tasks.listed(self._kind))}
        self._list.choices = [Choice(task.id, _label(task), task.description) for task in listed.values()]
        choice = self._list.chosen
        task = listed.get(choice.value) if choice else None
        if (task and task.id) != self._shown_id:
            self._follow(task)
        for event in self._new_events:
            self._transcript.show(event)
        self._new_events.clear()
        if task and task.kind == "command" and self._output_shown != (task.state, task.recent_output):
            self._output_shown = (task.state, task.recent_output)
            start(self, partial(self._show_output, task), "output")
        hints = [("PgUp", "scroll")]
        if task and task.is_live:
            hints.insert(0, ("s", "stop"))
        if task and task.is_live and task.kind == "agent":
            hints.insert(0, ("m", "message"))
        if task and task.kind == "agent":
            hints.append(("Ctrl+O", "expand"))
        self._keys.hints = (*hints, ("Esc", "back"))

    def _follow(self, task: TaskStatus | None) -> None:
        if self._unsubscribe:
            self._unsubscribe()
            self._unsubscribe = None
        self._shown_id = task.id if task else None
        self._output_shown = None
        self._new_events.clear()
        if task and task.kind == "agent":
            self._transcript.start_over(self._tasks.transcript(task.id))
            self._unsubscribe = self._tasks.subscribe(task.id, self._new_events.append)

    async def _show_output(self, task: TaskStatus) -> None:
        output = await asyncio.to_thread(self._tasks.output, task.id, _OUTPUT_BYTES)
        if task.id == self._shown_id:
            self._transcript.start_over((), Said(plain(f"$ {task.title}\n{output}").rstrip()))

    def action_page(self, direction: int) -> None:
        self._transcript.scroll_lines(direction * (self._transcript.size.height - 1))

    def action_expand(self) -> None:
        self._transcript.expanded = not self._transcript.expanded

    def action_message(self) -> None:
        task = next((task for task in self._tasks.listed("agent") if task.id == self._shown_id and task.is_live), None)

        def send(text: str | None) -> None:
            try:
                if task and text:
                    self._tasks.send(task.id, text)
                    self._transcript.present(Said(f"Queued for its next step: {text}"))
            except ConfigError as error:
                self._transcript.present(Said(f"{error} Not sent: {text}", failed=True))

        if task:
            self.app.push_screen(TextQuestion(f"Message to {task.label}"), send)

    def action_stop(self) -> None:
        if self._shown_id:
            start(self, partial(self._tasks.stop, self._shown_id), "stop", alone=False)


def _label(task: TaskStatus) -> str:
    label = Text(one_line(f"{_MARKS[task.state]} {task.label} {task.title}", 200))
    label.truncate(_LABEL_CELLS, overflow="ellipsis")
    return label.plain
