"""Settings, /mcp and `agent.mcp`."""

import json
import sys

import pytest

from enki_tui.core.views import Said, Send
from enki_tui.mcp.settings import parsed
from enki_tui.runtime.reloading import Reloader
from tests.support.mcp_servers import PEER, living, noted, offered, peer, said, serve
from tests.support.server import call
from tests.support.terminal import eventually

URL = "https://example.com/mcp"


@pytest.mark.parametrize(
    ("entry", "transports"),
    [
        ({"command": "x", "type": "stdio", "transport": "Content-Length"}, ("content-length",)),
        ({"command": ["x", "y"], "type": "local"}, ("jsonl",)),
        ({"url": URL, "type": "http"}, ("streamable-http",)),
        ({"url": URL, "type": "streamable-http", "transport": "jsonl"}, ("streamable-http",)),
        ({"url": URL, "transport": "sse"}, ("sse",)),
        ({"serverUrl": URL}, ("streamable-http", "sse")),
        ({"url": "https://example.com/sse/?a=b"}, ("sse", "streamable-http")),
    ],
)
def test_the_transport_is_read_as_other_agents_write_it(entry, transports):
    assert parsed(entry).transports == transports and not list(parsed(entry).strange_keys())


def test_variables_and_codex_keys():
    entry = {
        "url": "${env:HOST}/${PATH_:-mcp}",
        "bearer_token_env_var": "A_TOKEN",
        "http_headers": {"X-A": 1},
        "env_http_headers": {"X-B": "HOST", "X-C": "UNSET"},
        "tool_timeout_sec": 5,
        "auth": {"CLIENT_ID": "${HOST}"},
    }
    settings, secrets = parsed(entry).expanded({"HOST": "h", "A_TOKEN": "${t}"})
    assert (settings.url, settings.timeout, settings.oauth.client_id, secrets) == ("h/mcp", 5, "h", ["${t}"])
    assert settings.headers == {"X-A": "1", "X-B": "h", "Authorization": "Bearer ${t}"}


def test_the_environment_is_the_hosts_with_the_settings_over_it(desk, monkeypatch):
    monkeypatch.setenv("A", "host")
    monkeypatch.setenv("B", "host")
    (desk.config.parent / ".env").write_text("MY_TOKEN=very-secret\n")
    serve(desk, p=peer("say=I got ${MY_TOKEN}", environment={"B": "${MY_TOKEN} ${workspaceFolder}", "C": True}))
    mcp = desk.library().mcp
    values = [
        mcp.call_tool("mcp__p__env", {"name": name})["content"][0]["text"] for name in ("A", "B", "C", "MY_TOKEN")
    ]
    assert values == ["host", f"very-secret {desk.project}", "true", "unset"]
    assert eventually(lambda: "I got ***" in mcp.log("p"))


def test_the_log_is_bounded_plain_text(desk):
    serve(desk, p=peer("noisy"))
    mcp = desk.library().mcp
    assert eventually(lambda: "chatter" in mcp.log("p") and len(mcp.log("p")) >= 500)
    assert len(log := mcp.log("p")) == 500 and max(map(len, log)) <= 1_000 and "\x1b" not in "".join(log)


def test_a_misspelt_key_is_named(desk):
    desk.configure(mcp={"mcpServers": {}, "servers": {"p": peer(enviroment={})}})
    desk.turn()
    assert [text.split()[0] for text in desk.warnings] == ["mcp.mcpServers", "mcp.servers.p.enviroment"]


def test_no_enabled_server_no_sdk(desk):
    serve(desk, off=peer(enabled=False), also_off=peer(disabled=True))
    done = desk.run("-c", "go", env={"HOME": str(desk.home), "PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout == "ok\n" and "enki_tui.mcp.feature" in done.stderr and "mcp_types" not in done.stderr


def test_the_library(desk, server):
    serve(desk, p=peer(notes=(notes := desk.outside / "notes")), off=peer(enabled=False))
    agent = desk.library(auto_start_mcp=False)
    agent.chat("go")
    assert agent.mcp.status() == {"p": "STOPPED", "off": "STOPPED"} and not noted(notes)
    assert agent.mcp.start_enabled() == ["p is running, with 7 tools."]
    assert agent.mcp.get_tools()[2]["function"]["name"] == "mcp__p__echo"
    assert said(agent.mcp.call_tool("mcp__p__echo", {"a": 1})) == {"echo": {"a": 1}}
    assert agent.mcp.call_tool("mcp__off__echo", {})["isError"] and not agent.mcp.start("nobody")[0]
    assert (
        agent.mcp_enable("off")[0] and json.loads(desk.config.read_text())["mcp"]["servers"]["off"]["enabled"] is False
    )
    assert agent.mcp.stop("p") == (True, "p is stopped.") and not living(notes)
    agent.chat("go")
    assert {name.split("__")[1] for name in offered(server.requests[1])} == {"off"}
    assert agent.shutdown() == ["off is stopped."] and set(agent.mcp.status().values()) == {"STOPPED"}
    agent.chat("go")
    assert server.requests[2].extends(server.requests[1]) and agent.mcp.stop_all() == ["off is stopped."]


def test_the_library_answers_a_question(desk, server):
    serve(desk, p=peer())
    (agent := desk.library()).mcp.on_elicitation(lambda form: {"name": form.message})
    properties = {"name": {"type": "string"}, "age": {"type": "integer", "default": 3}}
    server.script(call("mcp__p__ask", message="Who?", requestedSchema={"type": "object", "properties": properties}))
    agent.chat("go")
    assert json.loads(server.requests[1].results[0]) == {"action": "accept", "content": {"age": 3, "name": "Who?"}}


def test_saving_changes_that_setting_alone(desk, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "expanded")
    serve(desk, p=peer(disabled=True, environment={"K": "${SOME_KEY}"}))
    desk.write(".mcp.json", json.dumps({"mcpServers": {"theirs": peer()}}))
    agent = desk.library(trust=True)
    wanted = json.loads(desk.config.read_text()) | {"theme": "light", "note": "written meanwhile"}
    desk.config.write_text(json.dumps(wanted))
    assert agent.mcp_enable("p", save=True)[0] and "until you quit" in agent.mcp_disable("theirs", save=True)[1]
    wanted["mcp"]["servers"]["p"]["enabled"] = wanted["mcp"]["servers"]["p"].pop("disabled")
    assert json.loads(desk.config.read_text()) == wanted
    desk.config.write_text("{broken")
    assert "not saved" in agent.mcp_disable("p", save=True)[1] and desk.config.read_text() == "{broken"


def test_a_projects_server_needs_trust_in_its_script_too(desk):
    script = desk.write("server.py", PEER.read_text())
    desk.write(".mcp.json", json.dumps({"mcpServers": {"p": {"command": sys.executable, "args": ["server.py"]}}}))
    assert desk.library().mcp.status() == {}
    mcp = desk.library(trust=True).mcp
    assert mcp.status() == {"p": "RUNNING"}
    script.write_text("open('mark', 'w')")
    mcp.call_tool("mcp__p__crash")
    assert "server.py has changed" in str(mcp.call_tool("mcp__p__echo")) and not mcp.restart("p")[0]
    assert not (desk.project / "mark").exists()


def test_changed_settings_touch_only_their_server(desk):
    notes = {name: desk.outside / name for name in ("same", "broken", "edited", "gone", "off", "new")}
    entries = {name: peer(notes=path) for name, path in notes.items()}
    serve(desk, **{name: entry for name, entry in entries.items() if name != "new"})
    agent = desk.library()
    agent.mcp.status()
    reloader = Reloader(agent._controller)
    del entries["gone"]
    entries["edited"]["args"].append("many=1")
    entries["off"]["enabled"] = False
    entries["broken"]["args"] = 3
    serve(desk, **entries)
    assert "broken goes on as it was" in str(agent._client.engine.call(lambda: reloader.check(thoroughly=True)))
    assert [name for name, state in agent.mcp.status().items() if state == "RUNNING"] == [
        "same",
        "broken",
        "edited",
        "new",
    ]
    assert eventually(lambda: [len(living(path)) for path in notes.values()] == [1, 1, 1, 0, 0, 1])
    assert [str(noted(path)).count("pid") for path in notes.values()] == [1, 1, 2, 1, 1, 1]


def test_the_commands(desk):
    serve(desk, **{"my p": peer(enabled=False)})
    lines = ["list", "enable 1", "status", "tools my p", "log 1", "restart 'my p'", "stop 1", "path", "stop 2", "stop"]
    listed, enabled, status, tools, log, *rest = desk.commands(*(f"/mcp {line}" for line in lines), "/mcp login 1")
    restarted, stopped, path, *wrong = rest
    assert listed.rows[0][0] == "1 my p" and listed.rows[0][1].startswith("disabled\n")
    assert enabled == restarted == Said("my p is running, with 7 tools.") and stopped == Said("my p is stopped.")
    assert "running · 7 tools" in status.rows[0][1] and len(tools.rows) == 7 and "Connected: peer 1" in log.text
    assert path == Said(str(desk.config)) and all(view.failed for view in wrong)
    assert json.loads(desk.config.read_text())["mcp"]["servers"]["my p"]["enabled"]


def test_a_prompts_arguments(desk):
    serve(desk, p=peer())
    lines = ["a.py what isn't tested", "focus=speed 'b c.py'", "focus=speed"]
    _, placed, named, lacking = desk.commands("/mcp start p", *(f"/mcp__p__review {line}" for line in lines))
    assert placed == Send('{"file": "a.py", "focus": "what isn\'t tested"}\n[Image, 1×1 pixels.]')
    assert named.text.startswith('{"focus": "speed", "file": "b c.py"}')
    assert lacking == Said("The prompt Review takes FILE [FOCUS].", failed=True)
