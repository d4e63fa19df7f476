import contextlib
import os
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.server import Say, call
from tests.support.terminal import eventually
from tests.web.served import Served, text_of

pytestmark = [pytest.mark.heavy, pytest.mark.needs("chromium")]


class Visitor:
    """The terminal is drawn on a canvas, so its text is read off the socket."""

    def __init__(self, page):
        self.page, self.frames, self.requested, self.errors = page, [], [], []
        page.on("request", lambda request: self.requested.append(request.url))
        page.on("pageerror", self.errors.append)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("websocket", lambda websocket: websocket.on("framereceived", self._receive))

    def _receive(self, frame):
        if isinstance(frame, bytes):
            self.frames.append(frame)

    def wait_for(self, text):
        # Playwright hands over events only while it is called.
        assert eventually(lambda: self.page.wait_for_timeout(20) or text in text_of(self.frames)), text

    def submit(self, text):
        self.page.keyboard.type(text)
        self.page.keyboard.press("Enter")


@pytest.fixture
def visitor():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
        yield Visitor(browser.new_page(permissions=["clipboard-read", "clipboard-write"]))
        browser.close()


def test_a_turn_in_the_browser(desk, server, visitor):
    server.script(call("write_file", path="note.txt", content="hello\n"), "I wrote **the note**. 你好")
    served, page = Served(desk), visitor.page
    page.goto(served.url)
    visitor.wait_for("sandbox")
    page.evaluate("navigator.clipboard.writeText('pasted words')")
    page.keyboard.press("Control+v")
    visitor.wait_for("pasted words")
    page.keyboard.press("Shift+Enter")
    visitor.submit("write a note")
    visitor.wait_for("I wrote the note.")
    assert "pasted words\nwrite a note" in server.requests[0].text
    assert (desk.project / "note.txt").read_text() == "hello\n"
    expect(page).to_have_title("A short summary · Enkiball", timeout=30_000)

    visitor.submit("/copy")
    visitor.wait_for("to the browser's clipboard")
    assert eventually(lambda: page.evaluate("navigator.clipboard.readText()") == "I wrote **the note**. 你好")

    visitor.submit("/exit")
    expect(page.get_by_role("dialog")).to_contain_text(f"--resume {desk.logs[0].stem}", timeout=30_000)
    expect(page).to_have_title("Enkiball has ended")
    expect(page.locator("#terminal")).to_have_css("filter", "grayscale(1)")
    assert f"{served.url}font.ttf" in visitor.requested
    assert all(url.startswith(served.url) for url in visitor.requested)
    assert not visitor.errors


def test_a_reload_and_a_lost_connection_return_to_the_turn_and_the_draft(desk, server, visitor):
    server.script(Say("half a reply", then="hang"))
    served, page = Served(desk), visitor.page
    page.goto(served.url)
    visitor.wait_for("sandbox")
    visitor.submit("go")
    visitor.wait_for("half a reply")
    page.keyboard.type("a draft")
    visitor.wait_for("a draft")
    for leave in (page.reload, lambda: page.evaluate("socket.close(4000)")):
        with page.expect_event("websocket"):
            leave()
            visitor.frames.clear()
        visitor.wait_for("a draft")
        visitor.wait_for("half a reply")
        expect(page).to_have_title(re.compile("^● "), timeout=30_000)
    assert len(served.apps) == 1


def test_a_visitor_without_the_token_gets_nothing(desk, visitor):
    served, page = Served(desk), visitor.page
    for path in ("/", "/textual.js", "/wrong/"):
        assert page.goto(served.origin + path).status == 403
        assert page.inner_text("body") == "403: Forbidden"

    # From a page of another local server, even the token opens no socket.
    page.goto(f"{desk.server.url}/models")
    opens = "url => new Promise(r => Object.assign(new WebSocket(url), {onopen: () => r(1), onerror: () => r(0)}))"
    for path in ("/ws", f"/{served.token}/ws"):
        assert not page.evaluate(opens, f"ws://{served.parts.netloc}{path}")
    assert not served.apps
    page.goto(f"{served.url}page.css")
    assert page.evaluate(opens, f"ws://{served.parts.netloc}/{served.token}/ws")


def test_images_are_pasted_and_dropped(desk, server, visitor):
    served, page = Served(desk), visitor.page
    page.goto(served.url)
    visitor.wait_for("sandbox")
    page.evaluate(
        """async () => {
            const picture = (colour) => {
                const canvas = new OffscreenCanvas(8, 8);
                Object.assign(canvas.getContext("2d"), { fillStyle: colour }).fillRect(0, 0, 8, 8);
                return canvas.convertToBlob();
            };
            await navigator.clipboard.write([new ClipboardItem({ "image/png": await picture("red") })]);
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([await picture("blue")], "blue.png", { type: "image/png" }));
            terminal.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
        }"""
    )
    visitor.wait_for("blue.png")
    page.keyboard.press("Control+v")
    visitor.wait_for("blue.png, image.png")
    visitor.submit("look")
    assert eventually(lambda: server.requests)[0].raw.count(b"data:image/png") == 2


def test_a_swipe_scrolls_and_ctrl_c_with_a_selection_only_copies(desk, server, visitor):
    server.script(Say("".join(f"row-{number}-end\n\n" for number in range(100)), then="hang"))
    served, page = Served(desk), visitor.page
    page.goto(served.url)
    visitor.wait_for("sandbox")
    visitor.submit("go")
    visitor.wait_for("row-98-end")
    visitor.frames.clear()
    touch = page.context.new_cdp_session(page)
    for kind, y in (("touchStart", 50), *(("touchMove", y) for y in range(100, 600, 50))):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    visitor.wait_for("row-75-end")
    for modifiers in ([], ["Shift"]):  # The app's own selection, and then the emulator's.
        page.evaluate("navigator.clipboard.writeText('')")
        for key in modifiers:
            page.keyboard.down(key)
        page.mouse.move(5, 100)
        page.mouse.down()
        page.mouse.move(300, 200, steps=5)
        page.mouse.up()
        for key in modifiers:
            page.keyboard.up(key)
        page.keyboard.press("Control+c")
        assert eventually(lambda: "row-" in page.evaluate("navigator.clipboard.readText()"))
    page.wait_for_timeout(1_000)
    assert "Interrupted" not in text_of(visitor.frames)


@pytest.mark.needs("Xvfb", "xdotool")
def test_real_keys_reach_every_action(desk, server):
    """Playwright's own keys skip the browser's shortcuts."""
    desk.turn(prompt="an earlier session")
    served = Served(desk)
    with contextlib.ExitStack() as stack:
        display = stack.enter_context(subprocess.Popen(["Xvfb", "-displayfd", "1"], stdout=subprocess.PIPE, text=True))
        stack.callback(display.terminate)
        env = os.environ | {"DISPLAY": f":{display.stdout.readline().strip()}"}
        playwright = stack.enter_context(sync_playwright())
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), headless=False, env=env)
        stack.callback(browser.close)
        visitor = Visitor(browser.new_page())
        visitor.page.goto(served.url)
        visitor.wait_for("sandbox")

        def press(key, showing):
            visitor.frames.clear()
            subprocess.run(["xdotool", "mousemove", "400", "300", "key", key], env=env, check=True)
            visitor.wait_for(showing)

        subprocess.run(["xdotool", "mousemove", "400", "300", "click", "1"], env=env, check=True)
        for key, showing in (("ctrl+r", "typed before"), ("ctrl+p", "Commands"), ("ctrl+f", "Find"), ("F1", "Keys")):
            press(key, showing)
            assert "$EDITOR" not in text_of(visitor.frames)
            press("Escape", "")
            visitor.page.wait_for_timeout(500)
        visitor.submit("/sessions")
        visitor.wait_for("Ctrl+F fork")
        visitor.wait_for("1 turn")
        for key, showing in (("ctrl+f", "Fork after"), ("ctrl+r", "Rename"), ("ctrl+x", "Delete")):
            press(key, showing)
            press("Escape", "")
            visitor.page.wait_for_timeout(500)
        press("ctrl+s", "Exported")
        assert len(visitor.page.context.pages) == 1
