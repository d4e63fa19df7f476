import pytest

from enki_tui.commands.lines import as_meant
from tests.support.terminal import eventually


@pytest.mark.parametrize(
    ("line", "returned", "meant"),
    [
        ("fix it./redo", "fix it.", "/redo"),
        ("a\nb /redo ", "a\nb", "/redo"),
        ("fix it. And see /redo", "fix it.", "fix it. And see /redo"),
        ("explain /redo", "explain /redo", "explain /redo"),
        ("fix it./redo", "", "fix it./redo"),
    ],
)
def test_redo_behind_a_returned_message_is_the_command(line, returned, meant):
    assert as_meant(line, returned) == meant


@pytest.mark.needs("tmux")
@pytest.mark.parametrize("front_end", [(), ("--cli",)])
def test_both_front_ends_take_it_so(desk, front_end):
    desk.turn("an answer", prompt="a question")
    terminal = desk.open("--continue", *front_end, "/revert", showing="back in the prompt")
    terminal.wait_for("❯ a question")
    terminal.submit("/redo")
    assert eventually(lambda: b'"reason":"redo"' in desk.logs[0].read_bytes())
    assert len(desk.server.requests) == 1
