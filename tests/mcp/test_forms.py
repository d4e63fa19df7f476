"""A server's question, in the app and in the REPL."""

import json

import pytest

from enki_tui.core.forms import FormField
from tests.support.mcp_servers import FORM, peer, serve
from tests.support.pilot import app_for, drive, ready, until
from tests.support.server import call
from tests.support.terminal import eventually

ANSWER = {"name": "Ada", "copies": 3, "region": "us", "extras": ["logs"], "notify": True}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "number"}, "1e3", 1000),
        ({"type": "boolean"}, "N", False),
        ({"type": "string", "enum": ["2", "1"]}, "1", "1"),
        ({"type": "string", "enum": ["a", "b"], "enumNames": ["Ant", "Bee"]}, "be", "b"),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, "2, a", ["b", "a"]),
        ({"type": "string"}, " ", None),
        ({"type": "string", "minLength": "3", "format": []}, "a", "a"),
        ({"type": "number"}, "nan", ValueError),
        ({"type": "integer"}, "1.5", ValueError),
        ({"type": "string", "format": "date"}, "2026-02-30", ValueError),
        ({"type": "string", "enum": ["ab", "ac"]}, "a", ValueError),
        ({"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 1}, "a,b", ValueError),
    ],
)
def test_what_is_typed_is_read_and_checked(schema, text, value):
    field = FormField.of("x", schema, False)
    if value is ValueError:
        with pytest.raises(ValueError):
            field.read(text)
    else:
        assert field.read(text) == value


def in_the_app(desk, scene, **settings):
    """What the server got."""
    serve(desk, top={"titles": False}, p=peer(**settings))
    desk.server.script(call("mcp__p__ask", **FORM))
    agent = desk.agent()

    async def scenario(pilot):
        try:
            (chat := await ready(pilot)).typed("go")
            await until(pilot, lambda: pilot.app.screen.has_class("armed"))
            await scene(pilot, agent)
            await until(pilot, lambda: not chat.controller.has_turn and pilot.app.screen is pilot.app.chat)
        finally:
            await agent.close()

    drive(app_for(desk.controller), scenario, (80, 24))
    return desk.server.requests[-1].results


def test_the_dialog_checks_the_answer_and_sends_it(desk):
    async def scene(pilot, agent):
        await pilot.press("y")
        await until(pilot, lambda: pilot.app.screen.has_class("filling"))
        await pilot.press("tab", "9", "9", "ctrl+s")
        assert len(pilot.app.screen.query(".wrong")) == 2
        await pilot.press(*"Ada", "enter", "3", "tab", "space", "escape", "space", "down", "enter", "tab", "down", "up")
        await pilot.press("home", "space", "ctrl+s")

    assert json.loads(*in_the_app(desk, scene)) == {"action": "accept", "content": ANSWER}


@pytest.mark.parametrize(("key", "action"), [("n", "decline"), ("escape", "cancel")])
def test_the_dialog_declines_and_cancels(desk, key, action):
    assert json.loads(*in_the_app(desk, lambda pilot, agent: pilot.press(key))) == {"action": action}


def test_the_dialog_goes_with_its_turn(desk):
    async def scene(pilot, agent):
        pilot.app.chat.actions.interrupt()

    assert in_the_app(desk, scene) == []


@pytest.mark.needs("tmux", "bwrap")
def test_the_repl_asks_for_each_field(desk, server):
    serve(desk, top={"titles": False}, p=peer())
    server.script(call("mcp__p__ask", **FORM), "thanks")
    terminal = desk.open("--cli", "go", showing="n decline")
    terminal.press("y")
    steps = [("Name *:", "Ada"), ("copies:", "99"), ("maximum of 5", "3"), ("region:", "2"), ("extras:", "logs")]
    for prompt, text in (*steps, ("notify:", "")):
        assert eventually(lambda prompt=prompt: prompt in terminal.screen and terminal.screen.rstrip().endswith(":"))
        terminal.submit(text)
    terminal.wait_for("thanks")
    assert json.loads(*server.requests[1].results) == {"action": "accept", "content": ANSWER}
