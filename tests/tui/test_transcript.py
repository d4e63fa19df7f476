import subprocess
import sys
from pathlib import Path

import pytest

from enki_tui.core.entries import Reply, Text, ToolResult, TurnEnd, UserMessage
from enki_tui.core.events import TextDelta
from enki_tui.drawing.blocks import MarkdownBlock
from enki_tui.tui import widgets
from enki_tui.tui.widgets.transcript import Transcript
from tests.support.pilot import ANSWER, RUN, Alone, drive, until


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


def test_a_call_among_the_entries_gets_its_result_later():
    app = Alone()

    async def scenario(pilot):
        app.transcript.entries = [UserMessage("test it"), Reply((RUN,), "p/m")]
        app.transcript.show(ToolResult(RUN.id, RUN.name, "3 passed"))
        return await app.lines(pilot)

    assert drive(app, scenario)[-1] == "✓ Run pytest -q"


def test_only_what_is_on_screen_is_laid_out(monkeypatch):
    drawn = []
    draw = MarkdownBlock.draw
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
        assert (await app.lines(pilot))[-1] == "✓ Run pytest -q"
        await pilot.click(Transcript, offset=(4, app.transcript.size.height - 1))
        assert (await app.lines(pilot))[-1] == "  3 passed"

    drive(app, scenario)


def test_a_long_log_is_read_only_as_it_is_scrolled_to_and_all_of_it_is_reached():
    app = Alone()
    taken = []
    log = (taken.append(n) or Reply((Text(f"answer {n}"),), "p/m") for n in reversed(range(3_000)))

    async def scenario(pilot):
        app.transcript.start_over(log)
        seen = set(await app.lines(pilot))
        assert len(taken) == 200
        while "answer 0" not in seen and len(seen) < 4_000:
            app.transcript.scroll_lines(-25)
            seen |= {app.transcript.render_line(y).text.rstrip() for y in range(29)}
        assert seen - {""} == {f"answer {n}" for n in range(3_000)}

    drive(app, scenario)


def test_find_goes_through_earlier_pages_and_unfolds_what_it_finds():
    app = Alone()
    hidden = [Reply((RUN,), "p/m"), ToolResult("2", "run_command", "one\nthe [Walrus] 海象\nthree")]
    filler = [UserMessage(f"filler {n}") for n in range(700)]

    async def scenario(pilot):
        app.transcript.entries = [*hidden, *filler, UserMessage("a [walrus] again")]
        app.transcript.highlight = "[WALRUS]"
        await app.lines(pilot)
        assert await app.transcript.find() and "❯ a [walrus] again" in await app.lines(pilot)
        assert await app.transcript.find() and "  the [Walrus] 海象" in await app.lines(pilot)
        assert not await app.transcript.find() and await app.transcript.find(older=False) and app.transcript.following

    drive(app, scenario)


def test_dragging_and_double_clicking_select():
    app = Alone([UserMessage("看中文 src/a.py now"), Reply((Text("second line"),), "p/m")])

    async def scenario(pilot):
        await app.lines(pilot)
        await pilot.mouse_down(Transcript, (6, 28))
        await pilot.hover(Transcript, (6, 26))
        await pilot.mouse_up(Transcript, (6, 26))
        await pilot.double_click(Transcript, (12, 26))

    drive(app, scenario)
    assert app.selected == ["中文 src/a.py now\n\nsecond", "src/a.py"]


def test_a_block_that_cannot_be_drawn_is_shown_as_it_is(monkeypatch):
    monkeypatch.setattr(MarkdownBlock, "draw", lambda *arguments: 1 / 0)
    app = Alone([Reply((Text("**still here**"),), "p/m")])
    assert drive(app, app.lines, (90, 9))[-2] == "**still here**"


def test_every_public_name_is_there_and_the_first_frame_needs_no_agent():
    assert all(getattr(widgets, name).__name__ == name for name in widgets.__all__)
    script = "import sys, enki_tui.main, enki_tui.tui.launch; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "textual" in loaded and not {"pydantic", "openai", "enki_tui.core.entries"} & set(loaded)


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/widgets.md").read_text()
    names = {"__name__": __name__}
    exec(page.split("```python")[1].split("```")[0], names)

    async def scenario(pilot):
        await pilot.press("h", "i", "enter")
        await until(pilot, lambda: "said" in pilot.app.export_screenshot())
        return pilot.app.export_screenshot()

    assert drive(names["Echo"](), scenario).count("You") == 1


def test_a_selection_is_the_text_as_written_and_find_sees_through_marks():
    command = "run --with " + "a-long-flag " * 9 + "x" * 70
    app = Alone([Reply((Text(f"1. **one** more\n\n1. two\n\n```\nif a:\n    b\n{command}\n```"),), "p/m")])

    async def scenario(pilot):
        lines = await app.lines(pilot)
        assert " 2 two" in lines
        await pilot.mouse_down(Transcript, (1, lines.index(" if a:")))
        await pilot.hover(Transcript, (55, 28))
        await pilot.mouse_up(Transcript, (55, 28))
        app.transcript.highlight = "one more"
        assert await app.transcript.find()

    drive(app, scenario)
    assert app.selected == [f"if a:\n    b\n{command}"]
