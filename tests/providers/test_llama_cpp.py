"""A real llama.cpp server, with a real model."""

import asyncio
import json
from pathlib import Path

import httpx2
import pytest

from enki_tui.core.entries import History, Reply, Text, ToolCall, ToolResult, TurnEnd, UserMessage
from enki_tui.providers.local.server import LocalServer
from tests.support.terminal import eventually

SHORT = {"max_tokens": 12, "temperature": 0}


def test_one_session_over_each_of_the_three_protocols(desk, gguf):
    history = [
        UserMessage("What is in notes.txt?"),
        Reply((ToolCall("call:0", "read_file", '{"path": "notes.txt"}'),), "another/model"),
        ToolResult("call:0", "read_file", "The code is 4471."),
    ]

    async def turn(api, url, key):
        desk.configure(provider={"api": api, "base_url": url, "api_key": key}, model=SHORT)
        agent = desk.agent(continue_newest=True, max_steps=1)
        events = []
        if not agent.session.started:
            agent.session.append(History(tuple(history), "test"))
        end = await desk.send("Say the code.", events.append)
        await agent.close()
        (reply,) = (event for event in events if isinstance(event, Reply))
        assert not end.error and reply.parts and reply.usage.input_tokens > 900 and not reply.usage.estimated
        assert agent.model.window == 4_096

    async def run():
        server = LocalServer(str(gguf), 4_096)
        url, key = await server.start()
        try:
            assert url.startswith("http://127.0.0.1:")
            assert httpx2.post(f"{url}/chat/completions", json={}, trust_env=False).status_code == 401
            for api in ("chat", "responses", "anthropic"):
                await turn(api, url, key)
        finally:
            await server.stop()

    asyncio.run(run())


def test_a_turn_through_the_local_flag(desk, gguf):
    desk.config.write_text(json.dumps({"providers": {"local": {"local": "x", "models": {gguf.stem: SHORT}}}}))
    result = json.loads(
        desk.run("--local", gguf, "-c", "Say hello.", "--max-steps", 1, "--output-format", "json").stdout
    )
    assert not result["error"] and result["text"] and result["usage"]["input_tokens"] > 900 and result["cost_usd"] == 0
    assert not (desk.config.parent / "state.json").exists()


def test_the_server_dies_with_us(desk, gguf):
    process = desk.start("--local", gguf, "-c", "Write a long story.", "--output-format", "stream-json")
    next(line for line in process.stdout if "_delta" in line or '"assistant"' in line)
    (worker,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    process.kill()
    assert eventually(lambda: not Path(f"/proc/{worker}/exe").exists())


@pytest.mark.parametrize(
    ("source", "content", "said"),
    [
        ("missing.gguf", None, "neither a file nor a hub name"),
        ("a.gguf", "text", "not a GGUF file"),
        ("a.gguf", "GGUF and then nonsense", "a.gguf"),
        ("some/model", None, "not downloaded yet"),
    ],
)
def test_a_model_that_cannot_be_served(desk, source, content, said):
    if content:
        desk.write(source, content)
    assert said in desk.result("--local", source, "-c", "hi", status=2)["error"]["message"]


def test_a_system_without_openmp_is_told_what_to_install(desk, monkeypatch):
    desk.write(desk.outside / "xllamacpp.py", "raise ImportError('libgomp.so.1: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(desk.outside))
    desk.write("a.gguf", "GGUF")
    assert "apt install libgomp1" in desk.result("--local", "a.gguf", "-c", "hi", status=2)["error"]["message"]


@pytest.mark.heavy
def test_a_conversation_far_past_the_real_window_is_compacted_and_answered(desk, gguf):
    # Digits take this tokeniser four times the tokens that the estimate gives them.
    said = [(UserMessage(f"Note {n}."), Reply((Text(f"{n:07} " * 40),), "another/model")) for n in range(30)]

    def prepare(agent):
        for entry in (*(entry for pair in said for entry in pair), TurnEnd("done")):
            agent.session.append(entry)

    desk.configure(provider={"local": str(gguf), "base_url": ""}, model=SHORT | {"context_window": 4_096})
    end = desk.turn(prepare=prepare, max_steps=1)
    assert not end.error and desk.histories[-1].reason == "summary"
    assert next(event for event in desk.events if isinstance(event, Reply)).usage.input_tokens < 4_096
