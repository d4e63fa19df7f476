"""What holds in every protocol, and what each demands."""

import json
from itertools import permutations

import pytest

from enki_tui.core.entries import Reply
from enki_tui.core.events import TextDelta
from tests.support.server import Raw, Say, call, delta, error, stream_of

APIS = ["chat", "responses", "anthropic"]
STEP = Say("I look", [("list_dir", {}), ("read_file", {"path": "missing"})], "first I think")


def replies(desk):
    return [event for event in desk.events if isinstance(event, Reply)]


def whole(body):
    return Raw(json.dumps(body), content_type="application/json")


@pytest.mark.parametrize("api", APIS)
def test_the_same_turn_gives_the_same_events(desk, api):
    desk.configure(provider={"api": api})
    assert desk.turn(STEP, "你好, done").stop == "done"
    first = replies(desk)[0]
    assert (first.thinking, first.text, [c.name for c in first.calls]) == (
        "first I think",
        "I look",
        ["list_dir", "read_file"],
    )
    assert (first.usage.input_tokens, first.usage.cached_tokens, first.usage.output_tokens) == (1000, 400, 50)
    assert "".join(event.text for event in desk.events if isinstance(event, TextDelta)) == "I look你好, done"


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (
            "chat",
            {
                "choices": [
                    {
                        "message": {
                            "content": "hi",
                            "tool_calls": [{"function": {"name": "list_dir", "arguments": ""}}] * 2,
                        }
                    }
                ]
            },
        ),
        (
            "responses",
            {
                "output": [
                    {"type": "message", "content": [{"type": "output_text", "text": "hi"}]},
                    *({"type": "function_call", "call_id": n, "name": "list_dir", "arguments": "{}"} for n in "ab"),
                ]
            },
        ),
        (
            "anthropic",
            {
                "type": "message",
                "stop_reason": "tool_use",
                "content": [
                    *({"type": "tool_use", "id": n, "name": "list_dir", "input": {"depth": 1}} for n in "ab"),
                    {"type": "text", "text": "hi"},
                ],
            },
        ),
    ],
)
def test_a_reply_that_is_not_streamed(desk, api, body):
    desk.configure(provider={"api": api}, model={"stream": False})
    desk.turn(whole(body))
    assert replies(desk)[0].text == "hi" and [result.ok for result in desk.results] == [True, True]
    assert replies(desk)[0].usage.estimated and desk.server.requests[0].body["stream"] is False


@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_sealed_reasoning_goes_back_after_a_resume_and_to_no_other_model(desk, api):
    desk.configure(provider={"api": api})
    desk.turn(STEP)
    desk.turn(continue_newest=True)
    desk.turn(continue_newest=True, model="other")
    assert [request.raw.count(b'"sealed-1"') for request in desk.server.requests] == [0, 1, 1, 0]
    assert b"first I think" not in desk.server.requests[-1].raw and b"partial" not in desk.server.requests[1].raw


@pytest.mark.parametrize(("first", "second"), list(permutations(APIS, 2)))
def test_a_session_moves_between_protocols(desk, first, second):
    odd_id = stream_of(delta("tool_calls", tool_calls=[{"id": "functions.x:0", "function": {"name": "list_dir"}}]))
    desk.configure(provider={"api": first})
    odd_calls = [odd_id, odd_id] if first == "chat" else []
    desk.turn(STEP, *odd_calls, "so far")
    desk.configure(provider={"api": second})
    assert desk.turn(STEP, continue_newest=True).stop == "done"
    assert all(text in desk.server.requests[-1].raw for text in (b"I look", b"No such file", b"so far"))


def test_responses_is_stateless_and_keeps_the_phase(desk):
    desk.configure(provider={"api": "responses"})
    desk.turn(STEP)
    body = desk.server.requests[1].body
    assert (body["store"], body["include"], body["tools"][0]["strict"]) == (
        False,
        ["reasoning.encrypted_content"],
        False,
    )
    assert body["input"][2]["phase"] == "commentary" and "reasoning" not in body


def test_reasoning_that_the_provider_did_not_seal_is_left_out(desk):
    desk.configure(provider={"api": "responses"})
    made = {"type": "function_call", "id": "fc", "call_id": "a", "name": "list_dir", "arguments": "{}"}
    desk.turn(whole({"output": [{"type": "reasoning", "id": "rs", "summary": []}, made]}))
    assert [item.get("id") for item in desk.server.requests[1].messages] == [None] * 3


def test_messages_marks_the_cache_and_keeps_thinking_blocks_as_they_came(desk):
    desk.configure(provider={"api": "anthropic"})
    blocks = [
        {"type": "redacted_thinking", "data": "R"},
        {"type": "thinking", "thinking": "", "signature": "S"},
        {"type": "tool_use", "id": "a", "name": "list_dir", "input": {}},
    ]
    desk.turn(whole({"type": "message", "stop_reason": "tool_use", "content": blocks}), call("read_file", path="no"))
    last = desk.server.requests[2]
    assert last.messages[1]["content"] == blocks and last.messages[4]["content"][0]["is_error"]
    assert ["cache_control" in message["content"][-1] for message in last.messages] == [False, False, True, False, True]
    assert "cache_control" in last.body["system"][0]
    assert last.headers["x-api-key"] == "secret-test-key" and "authorization" not in last.headers


def test_a_refusal_is_the_content_filter(desk):
    desk.configure(provider={"api": "anthropic"})
    assert desk.turn(Say("no", finish="refusal")).error.kind == "content_filter"


@pytest.mark.parametrize(
    ("name", "model", "on", "off"),
    [
        ("test", "m", {"reasoning_effort": "high"}, {"chat_template_kwargs": {"enable_thinking": False}}),
        ("ollama", "m", {"reasoning_effort": "high"}, {"reasoning_effort": "none"}),
        ("deepseek", "m", {"reasoning_effort": "high"}, {"thinking": {"type": "disabled"}}),
        ("openrouter", "m", {"reasoning": {"effort": "high"}}, {"reasoning": {"enabled": False}}),
        ("responses", "m", {"reasoning": {"effort": "high", "summary": "auto"}}, {"reasoning": {"effort": "none"}}),
        (
            "anthropic",
            "claude-opus-4-7",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "high"}},
            {"thinking": {"type": "disabled"}},
        ),
        (
            "anthropic",
            "claude-haiku-4-5",
            {"thinking": {"type": "enabled", "budget_tokens": 16_000}},
            {"thinking": {"type": "disabled"}},
        ),
    ],
)
def test_each_provider_is_told_how_to_reason_in_its_own_way(desk, name, model, on, off):
    desk.configure(name=name, provider={"api": name if name in APIS else "chat"})
    desk.turn(model=model)
    desk.turn(model=model, effort="high")
    desk.turn(model=model, prepare=lambda agent: agent.models.tuning.settings.update(thinking=False))
    plain, *tuned = (request.body for request in desk.server.requests)
    assert [{key: value for key, value in body.items() if key not in plain} for body in tuned] == [on, off]


def test_presets_shape_a_history_from_another_model(desk):
    desk.turn(STEP, error(401, "stop here"))
    bodies = {}
    for name in ("mistral", "kimi", "gemini"):
        desk.configure(name=name)
        desk.turn(error(401, "stop here"), continue_newest=True)
        bodies[name] = desk.server.requests[-1].body
    made = {name: body["messages"][2] for name, body in bodies.items()}
    assert [len(c["id"]) for c in made["mistral"]["tool_calls"]] == [9, 9] and "stream_options" not in bodies["mistral"]
    assert [message["role"] for message in bodies["mistral"]["messages"][4:]] == ["tool", "assistant", "user"]
    assert made["kimi"]["reasoning_content"] == " " and "reasoning_content" not in made["gemini"]
    assert ["extra_content" in c for c in made["gemini"]["tool_calls"]] == [True, False]


def test_a_signature_that_comes_alone_goes_back_on_the_first_call(desk):
    calls = [delta(tool_calls=[{"id": "", "function": {"name": "list_dir", "arguments": "{}"}}])] * 2
    signature = {"google": {"thought_signature": "S"}}
    desk.turn(stream_of(*calls, delta("stop", tool_calls=[{"extra_content": signature}])))
    assert [c.get("extra_content") for c in desk.server.requests[1].messages[2]["tool_calls"]] == [signature, None]


def test_a_stream_with_the_wrong_content_type_is_read(desk):
    desk.turn(Raw(stream_of(delta("stop", content="hi")).body, content_type="text/plain"))
    assert replies(desk)[0].text == "hi"


def test_a_redirect_is_not_followed(desk):
    failure = desk.turn(Raw("", 307, "text/plain", {"Location": f"{desk.server.url}/elsewhere"})).error
    assert "elsewhere" in failure.message and len(desk.server.requests) == 1
