"""From no provider to a working agent. Only servers of the test's own are ever tried."""

import asyncio
import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from textual.widgets import OptionList

from enki_tui.config.options import Options
from enki_tui.config.presets import DEFAULT_LOCAL_MODEL, PRESETS
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.onboarding import adopt_running_server
from enki_tui.tui.app import EnkiballApp
from enki_tui.tui.screens.login import LoginScreen
from tests.support.pilot import until
from tests.support.server import error
from tests.support.terminal import eventually


@pytest.fixture
def hub(gguf):
    """The parts of Hugging Face's API that a download uses, with the small model under the default's name."""
    content, name = gguf.read_bytes(), DEFAULT_LOCAL_MODEL.rpartition("/")[2]

    class Hub(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            """Keep the test output clean."""

        def do_HEAD(self):
            files = [{"rfilename": file, "size": len(content)} for file in ("mmproj-Q4_K_M.gguf", "x-Q8_0.gguf", name)]
            body = json.dumps({"id": "x/y", "siblings": files}).encode() if "/api/" in self.path else content
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()
            return body

        def do_GET(self):
            server.downloads += self.path.endswith(name)
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.downloads, server.env = 0, {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_running_server_is_found_on_its_usual_port(desk, monkeypatch):
    for preset in [preset for preset in PRESETS.values() if not preset.hosted]:
        monkeypatch.setitem(PRESETS, preset.name, replace(preset, base_url=desk.server.url))
    desk.config.write_text("{}")
    desk.server.pages["/v1/models"] = {"data": []}
    assert not asyncio.run(adopt_running_server(setup := Configuration(Options())))
    desk.server.pages["/v1/models"] = {"data": [{"id": "nomic-embed"}, {"id": "chatty"}]}
    assert asyncio.run(adopt_running_server(setup)) and setup.endpoint().name == "ollama/chatty"


@pytest.mark.needs("tmux")
def test_login_saves_a_key_only_once_it_has_worked(desk):
    desk.configure(theme="light", note="${KEPT}")
    before = desk.config.read_text()
    desk.server.script(error(401, "wrong [/key]"), "OK", "hello from the new one")
    terminal = desk.open("/login", showing="Built-in local model")
    terminal.press("End", "Up", "Enter")
    terminal.wait_for("Address")
    terminal.press("-l", desk.server.url)
    terminal.wait_for(desk.server.url)
    row = terminal.value("cursor_y")
    terminal.press("BTab")
    assert eventually(lambda: terminal.value("cursor_y") != row)
    terminal.submit("hunter2-hunter2")
    terminal.wait_for("wrong [/key]")
    assert desk.config.read_text() == before and "hunter2" not in terminal.screen
    terminal.press("Enter")
    terminal.wait_for("Now using")
    terminal.submit("hi")
    terminal.wait_for("hello from the new one")
    saved, name = json.loads(desk.config.read_text()), f"127.0.0.1-{desk.server.server_port}"
    assert saved["providers"].pop(name) == {
        "base_url": desk.server.url,
        "api_key": "hunter2-hunter2",
        "models": {"m": {}},
    }
    assert saved == json.loads(before) and desk.config.stat().st_mode & 0o777 == 0o600
    assert desk.server.requests[-1].headers["authorization"] == "Bearer hunter2-hunter2"


@pytest.mark.needs("tmux")
def test_the_last_choice_needs_no_account(desk, hub):
    terminal = desk.open("/login", showing="Built-in local model", env=hub.env)
    terminal.press("End", "Enter")
    terminal.wait_for("(0.1 GB)")
    assert hub.downloads == 0
    terminal.press("Enter")
    terminal.wait_for("Now using local/")
    assert json.loads(desk.config.read_text())["providers"]["local"]["local"] == DEFAULT_LOCAL_MODEL
    assert hub.downloads == 1 and "ok   provider  local/" in desk.run("--doctor").stdout


@pytest.mark.needs("tmux")
def test_the_local_flag_downloads_a_hub_name_only_when_confirmed(desk, hub):
    declined = desk.open("--local", "some/repository", showing="Q4_K_M.gguf", env=hub.env)
    declined.press("Escape")
    declined.wait_for("No model was set up")
    assert hub.downloads == 0
    terminal = desk.open("--local", "some/repository", showing="Q4_K_M.gguf", env=hub.env)
    terminal.press("Enter")
    terminal.wait_for("local/repository")
    desk.open("--local", "some/repository", env=hub.env)
    assert hub.downloads == 1


@pytest.mark.parametrize("page", ["choices", "form"])
def test_the_look_of_the_set_up_screen(desk, snap_compare, page):
    setup = Configuration(Options())

    async def go_there(pilot):
        await until(pilot, lambda: pilot.app.screen.query(OptionList))
        if page == "form":
            pilot.app.screen.query_one(OptionList).action_select()
        await pilot.pause()

    app = EnkiballApp(setup.app_paths, lambda app: app.push_screen_wait(LoginScreen(setup, why="No model is set up.")))
    assert snap_compare(app, run_before=go_there)
