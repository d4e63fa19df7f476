import re
import shutil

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
