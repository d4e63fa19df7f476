"""Each provider is asked for its cache in its own way, and no request costs more than it must."""

import pytest

from enki_tui.providers import cache_watch
from tests.support.server import call, delta, stream_of


def use(desk, provider, model, api=None, **top):
    desk.configure(name=provider, provider={"api": api, "models": {model: {"context_window": 1_000_000}}}, **top)


def step(number, tokens, cached=0):
    made = {"id": f"c{number}", "function": {"name": "list_dir", "arguments": f'{{"depth": {number + 1}}}'}}
    usage = {"prompt_tokens": tokens, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": cached}}
    return stream_of(delta("tool_calls", tool_calls=[made]) | {"usage": usage})


@pytest.mark.parametrize(
    ("provider", "model", "api", "fields"),
    [
        ("openrouter", "anthropic/claude-sonnet-5.6", None, {"cache_control", "prompt_cache_key"}),
        ("openrouter", "openrouter/auto", None, {"cache_control", "prompt_cache_key"}),
        ("openrouter", "qwen/qwen3", None, {"prompt_cache_key"}),
        ("mistral", "mistral-medium-latest", None, {"prompt_cache_key"}),
        ("gateway", "gpt-6.2-sol", None, {"prompt_cache_key"}),
        ("gateway", "m", "responses", {"prompt_cache_key"}),
        ("gateway", "m", None, set()),
        ("groq", "openai/gpt-oss-120b", None, set()),
    ],
)
def test_the_cache_fields_of_a_request(desk, provider, model, api, fields):
    use(desk, provider, model, api)
    desk.turn()
    assert {key for key in desk.server.requests[0].body if "cache" in key} == fields


def test_a_session_and_its_forks_share_a_key_that_no_other_has(desk):
    use(desk, "mistral", "m")
    desk.turn(call("agent", prompt="look", mode="fork"), "the fork's", call("agent", prompt="look"), "the other's")
    desk.command("/compact")
    desk.go_on(system_prompt="Another prefix.")
    desk.turn()
    first, fork, second, subagent, third, resumed, new = (r.body["prompt_cache_key"] for r in desk.server.requests)
    assert first == fork == second == third == resumed and len({first, subagent, new}) == 3


@pytest.mark.parametrize(
    ("provider", "model", "api", "fields"),
    [
        ("anthropic", "claude-sonnet-5-6", "anthropic", {}),
        ("openrouter", "anthropic/claude-sonnet-5.6", None, {}),
        ("gateway", "gpt-5.5", "responses", {}),
        ("gateway", "gpt-6.2-sol", "responses", {"prompt_cache_options": {"mode": "explicit"}}),
    ],
)
def test_a_summary_pays_for_no_cache(desk, provider, model, api, fields):
    use(desk, provider, model, api)
    desk.turn(call("list_dir"))
    desk.command("/compact")
    (summary,) = desk.server.side_requests
    assert b"cache_control" not in summary.raw
    assert {key: value for key, value in summary.body.items() if "cache" in key} == fields


@pytest.mark.parametrize(
    ("model", "tokens", "cached", "pause", "warnings"),
    [
        ("claude-sonnet-5-6", 9_000, 0, 0, 1),
        ("claude-sonnet-5-6", 9_000, 8_000, 0, 0),
        ("claude-sonnet-5-6", 3_000, 0, 0, 0),
        ("claude-sonnet-5-6", 9_000, 0, 600, 0),
        ("m", 9_000, 0, 0, 0),
    ],
)
def test_a_cache_that_should_hit_and_does_not_is_reported_once(
    desk, monkeypatch, model, tokens, cached, pause, warnings
):
    use(desk, "gateway", model)
    monkeypatch.setattr(cache_watch, "monotonic", lambda: 1 + pause * len(desk.server.requests))
    assert desk.turn(*(step(number, tokens, cached) for number in range(7))).stop == "done"
    assert sum("no cache hit" in warning for warning in desk.warnings) == warnings


@pytest.mark.parametrize(
    ("model", "tokens", "settings", "compacts"),
    [
        ("gpt-6.2-sol", 260_000, {}, True),
        ("gpt-6.2-sol", 200_000, {}, False),
        ("gpt-6.2-sol", 260_000, {"price_tiers": False}, False),
        ("gemini-3.1-pro-preview", 190_000, {}, True),
        ("claude-sonnet-5-6", 260_000, {}, False),
    ],
)
def test_compaction_comes_before_a_price_tier(desk, model, tokens, settings, compacts):
    use(desk, "gateway", model, auto_compact=settings)
    desk.server.window = 10**7  # The server then reports each request's real size.
    desk.turn("word " * (tokens * 4 // 5))
    assert desk.go_on().stop == "done" and bool(desk.histories) == compacts
    assert (desk.server.requests[-1].tokens < tokens // 2) == compacts
