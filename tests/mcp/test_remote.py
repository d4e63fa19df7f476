"""The newest protocol, HTTP and OAuth."""

import socket
import stat
import sys
import threading
import urllib.request

import pytest

from tests.support.mcp_servers import MODERN, Hosted, offered, serve
from tests.support.server import call
from tests.support.terminal import eventually


def text(result):
    return result["content"][0]["text"]


def browse(url):
    threading.Thread(target=urllib.request.build_opener(urllib.request.ProxyHandler({})).open, args=(url,)).start()


@pytest.fixture(autouse=True)
def patient_probe(monkeypatch):
    monkeypatch.setattr("enki_tui.mcp.client.leniency._PROBE_SECONDS", 60)


@pytest.mark.parametrize("over_http", [False, True])
def test_the_newest_protocol_asks_and_tells_of_changes(desk, server, over_http):
    with Hosted() as hosted:
        serve(desk, m={"url": hosted.url} if over_http else {"command": sys.executable, "args": [str(MODERN)]})
        (agent := desk.library()).mcp.on_elicitation(lambda form: {"name": "Ada"})
        server.script(call("mcp__m__greet"), call("mcp__m__grow"))
        agent.chat("go")
        assert server.requests[1].results == ["Hello Ada"] and "MCP 2026-" in agent.mcp.log("m")[-1]
        assert len(offered(server.requests[0])) == 4 and eventually(lambda: len(agent.mcp.get_tools()) == 5)
        assert not (desk.config.parent / "mcp-auth").exists()


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
def test_headers_are_sent_and_a_restart_of_the_server_goes_unnoticed(desk, monkeypatch, protocol):
    monkeypatch.setenv("A_KEY", "from-the-environment\n")
    with Hosted() as hosted:
        serve(desk, m={"url": hosted.url, "headers": {"X-Key": "${A_KEY}"}, "protocol": protocol})
        mcp = desk.library().mcp
        for _ in range(2):
            assert text(mcp.call_tool("mcp__m__header", {"name": "x-key"})) == "from-the-environment"
            hosted.restart()


def test_an_address_that_fails_says_why(desk):
    with Hosted("guarded") as hosted, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        serve(
            desk,
            closed={"url": f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"},
            missing={"url": f"{hosted.url}/nothing"},
            refused={"url": hosted.url, "headers": {"Authorization": "Bearer wrong"}},
            odd={"url": hosted.url, "headers": {"X": "密"}},
        )
        mcp = desk.library(auto_start_mcp=False).mcp
        reasons = ["cannot be reached", "HTTP 404", "HTTP 401", "not ASCII"]
        assert all(reason in said for reason, said in zip(reasons, mcp.start_enabled(), strict=True))


def test_a_sign_in_is_asked_for_kept_refreshed_and_forgotten(desk):
    with Hosted("guarded") as hosted:
        serve(desk, m={"type": "http", "url": hosted.url})
        mcp = desk.library().mcp
        assert mcp.start("m") == (False, "m did not start. It needs you to sign in. Use /mcp login m")
        assert mcp.sign_in("m", browse) == (True, "m is running, with 4 tools.")
        (file,) = (desk.config.parent / "mcp-auth").iterdir()
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        later = desk.library().mcp
        assert text(later.call_tool("mcp__m__expire")) == "expired"
        assert text(later.call_tool("mcp__m__header", {"name": "authorization"})).startswith("Bearer ")
        assert later.sign_out("m")[0] and "sign in" in later.start("m")[1]


@pytest.mark.needs("tmux", "bwrap")
def test_signing_in_from_the_panel(desk):
    with Hosted("guarded") as hosted:
        serve(desk, m={"type": "http", "url": hosted.url})
        terminal = desk.open("/mcp", showing="needs sign-in", width=80, height=24)
        terminal.press("i")
        terminal.wait_for("Sign in with a browser")
        browse(terminal.screen.partition("on this machine:")[2].split()[0])
        terminal.wait_for("m is running, with 4 tools.")
