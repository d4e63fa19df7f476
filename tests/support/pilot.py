"""Drives a Textual app in this process, and has a sample turn to show in it."""

import asyncio
import time

from textual.app import App

from enki_tui.config.app_paths import AppPaths
from enki_tui.tui.app import EnkiballApp
from enki_tui.tui.screens.dialog import KeyDialog
from enki_tui.tui.widgets import Reply, Text, Thinking, ToolCall, ToolOutput, ToolResult, ToolStarted, UserMessage
from enki_tui.tui.widgets.paged_view import PagedView
from enki_tui.tui.widgets.status import StatusLine
from enki_tui.tui.widgets.transcript import Transcript

ANSWER = """## Fixed

`add` took List<T> for **numbers**. 中文也可以。

1. one

   more of one
2. two

````python
def add(a, b):

    return a + b
```
````
| 名称 | value |
|---|---|
| 加法 | 1 |
"""
EDIT, RUN = ToolCall("1", "edit", '{"path": "calc.py"}'), ToolCall("2", "run_command", '{"command": "pytest -q"}')
TURN = [
    UserMessage("add is broken"),
    Reply((Thinking("The sign is wrong."), Text(ANSWER), EDIT, RUN), "p/m"),
    ToolResult("1", "edit", "Done.", display={"summary": "+1 -1", "diff": "@@ -2 +2 @@\n-return a - b\n+return a + b"}),
    ToolStarted("2", "run_command", "pytest -q"),
    ToolOutput("2", "collected 3 items\n"),
]


class Alone(App):
    def __init__(self, events=()):
        super().__init__()
        self.transcript = Transcript()
        self.events = events
        self.selected = []

    def compose(self):
        yield from (self.transcript, StatusLine())

    def on_transcript_selected(self, message):
        self.selected.append(message.text)

    def on_mount(self):
        for event in self.events:
            self.transcript.show(event)

    async def lines(self, pilot):
        await pilot.pause()
        self.transcript.on_resize()
        return [self.transcript.render_line(y).text.rstrip() for y in range(self.transcript.size.height)]


def drive(app, scenario, size=(60, 30)):
    async def run():
        async with app.run_test(size=size) as pilot:
            return await scenario(pilot)

    return asyncio.run(run())


async def until(pilot, condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        await pilot.pause(0.02)
    await pilot.pause()


async def settled(pilot):
    """Until a dialog is armed, no view waits to be laid out, and the picture has stopped changing."""
    pictures = [None]

    def is_still():
        screens = pilot.app.screen_stack
        if isinstance(screens[-1], KeyDialog) and not screens[-1].has_class("armed"):
            return False
        if any(view._layout_due for screen in screens for view in screen.query(PagedView)):
            return False
        pictures.append(pilot.app.export_screenshot())
        return pictures[-1] == pictures[-2]

    await until(pilot, is_still)


def app_for(controller):
    async def give(app):
        controller.loop = asyncio.get_running_loop()
        return controller

    return EnkiballApp(AppPaths.find(), give)


async def ready(pilot):
    await until(pilot, lambda: pilot.app.chat.actions)
    return pilot.app.chat.actions
