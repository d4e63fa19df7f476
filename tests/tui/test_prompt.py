import asyncio

import pytest
from textual import events
from textual.app import App

from enki_tui.commands.builtin import builtin_commands
from enki_tui.commands.completion import Completer
from enki_tui.config.input_history import add_to_history, load_history
from enki_tui.tui.keys import keymap
from enki_tui.tui.pasting import dropped_images
from enki_tui.tui.widgets import Completions, Prompt
from tests.support.pilot import drive, until


class Alone(App):
    ENABLE_COMMAND_PALETTE = False

    def compose(self):
        self.prompt = Prompt()
        self.sent = []
        yield from (self.prompt.menu, self.prompt)

    def on_prompt_submitted(self, message):
        self.sent.append(message.text)


def typed(*steps, **attributes):
    """What was sent, and what is left. A step is a key, or a list that holds a paste."""

    async def scenario(pilot):
        for name, value in attributes.items():
            setattr(app.prompt, name, value)
        for step in steps:
            if isinstance(step, list):
                app.prompt.post_message(events.Paste(step[0]))
            else:
                await pilot.press(step)
            await pilot.pause()
            await until(pilot, lambda: not app.workers)
        return app.sent, app.prompt.text

    return drive(app := Alone(), scenario)


def test_readline_keys():
    keys = (["one two three"], "ctrl+w", "ctrl+a", "ctrl+y", "space", "alt+f", "ctrl+k", "ctrl+b", "x")
    assert typed(*keys) == ([], "three onxe")


def test_a_long_paste_folds_and_is_sent_whole():
    long = "a\tline \x1b[0m\r\n" * 40
    assert typed("x", [long]) == ([], "x[Pasted #1: 40 lines]")
    assert typed("x", [long], "y", "enter")[0] == ["x" + long.replace("\r", "") + "y"]
    assert typed([long], "left", "y", "enter")[0] == [long.replace("\r", "") + "y"]
    assert typed("x", [long], "left", "left", "delete")[1] == "x"
    assert typed("x", [long], "backspace", ["a\rb\x1b[31m"]) == ([], "xa\nb")


def test_history_keeps_the_draft_and_leaves_the_arrows_to_a_text_of_several_lines():
    earlier = ["first", "two\nlines"]
    assert typed("d", "up", earlier=earlier)[1] == typed("up", "up", earlier=earlier)[1] == "two\nlines"
    assert typed("up", "up", "up", "up", earlier=earlier)[1] == "first"
    assert typed("d", "up", "ctrl+u", "n", "up", "down", earlier=["old"])[1] == "n"
    assert typed("up", "x", "down", "up", earlier=["old"])[1] == "oldx"
    assert typed("d", "up", "down", earlier=earlier)[1] == "d" and typed("n", "enter", "up")[1] == "n"


def test_the_menus_keys():
    async def completer(before):
        names = [name for name in ("/model", "/mode") if name.startswith(before) and before]
        return Completions(0, tuple((name, "") for name in names), eager=True)

    assert (
        typed("/", "m", "tab", completer=completer) == typed("/", "m", "enter", completer=completer) == ([], "/model ")
    )
    assert typed("/", "down", "enter", completer=completer) == ([], "/mode ")
    assert typed(*"/mode", "enter", completer=completer) == (["/mode"], "")


@pytest.mark.parametrize("with_ripgrep", [True, False])
def test_what_is_offered(desk, monkeypatch, with_ripgrep):
    for name in ("src/calc.py", "docs/recalculate.md", "my notes.md", "node_modules/calc.js", "calc.log"):
        desk.write(name)
    desk.write(".gitignore", "*.log")
    if not with_ripgrep:
        monkeypatch.setenv("PATH", str(desk.outside))
    agent = desk.agent()
    wanted = {
        "see @calc": ["@src/calc.py", "@docs/recalculate.md"],
        "@SCP": ["@src/calc.py"],
        "@src/": ["@src/calc.py"],
        "@notes": ['@"my notes.md"'],
        "@./s": ["@./src/"],
        "mail me@calc": [],
        "@[(*\\": [],
        "/mod": ["/mode", "/model"],
        "/mode p": ["plan"],
        "/model ": ["test/m"],
        "/session ex": ["export"],
        "/image add my": ["'my notes.md'"],
        "/tmp/x": [],
    }

    async def offers():
        completer = Completer(desk.controller, builtin_commands(desk.controller))
        return {before: [text for text, _ in (await completer(before)).choices] for before in wanted}

    with agent.resources:
        assert asyncio.run(offers()) == wanted


def test_the_history_file_is_that_of_prompt_toolkit(tmp_path):
    path = tmp_path / "history"
    path.write_bytes("\ufeff\r\n# 2026-01-01 00:00:00\r\n+你好\r\n\r\n# 2026\r\n+two\r\n++lines\r\n".encode())
    for text in ("你好", "x" * 200_000, "a\n\nb"):
        add_to_history(path, text)
    assert load_history(path) == ["two\n+lines", "你好", "a\n\nb"] and load_history(tmp_path / "none") == []


def test_a_drop_is_known_however_the_terminal_writes_it(desk):
    path = desk.write("it's 图 1.PNG")
    escaped = str(path).replace(" ", "\\ ").replace("'", "\\'")
    assert all(dropped_images(text) == [str(path)] for text in (str(path), f'"{path}" ', escaped, path.as_uri()))
    assert not any(map(dropped_images, ("", f"see {path}", "/gone.png", str(desk.write("a.txt")), "file://[")))


def test_keys_as_people_write_them():
    warnings = []
    keys = keymap(
        {"Find": "Shift + Ctrl + T, F3", "quit": "q", "fly": "f2", "help": "ctrl+o", "send": "x+y"}, warnings.append
    )
    assert (keys["find"], keys["quit"], keys["send"]) == ("ctrl+shift+t,f3", "ctrl+d", "enter")
    assert [text.split()[0] for text in warnings] == ["keys.quit:", "keys.fly:", "keys.send:", "keys:"]
