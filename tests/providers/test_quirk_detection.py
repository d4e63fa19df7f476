"""A refused request is repaired once, and the workaround is cached."""

import pytest

from tests.support.server import Say, call, error


def refusing(desk, objects_to, message, status=400):
    desk.server.always(lambda request: error(status, message) if objects_to(request) else "fine")


@pytest.mark.parametrize(
    ("api", "model", "field", "message", "instead"),
    [
        ("chat", {}, "stream_options", "body.stream_options: Extra inputs are not permitted", None),
        ("chat", {"temperature": 0.2}, "temperature", "invalid temperature: only 1 is allowed", None),
        ("chat", {"reasoning_effort": "low"}, "reasoning_effort", '"m" does not support thinking', None),
        ("chat", {"extra_body": {"top_k": 3}}, "top_k", "Unknown parameter: 'top_k'", None),
        (
            "chat",
            {"max_tokens": 9},
            "max_tokens",
            "No max_tokens. Use 'max_completion_tokens' instead",
            "max_completion_tokens",
        ),
        ("responses", {"thinking": True}, "summary", "You must be verified to get a reasoning.summary", "effort"),
        (
            "anthropic",
            {"thinking": True},
            "adaptive",
            "adaptive thinking is not supported on this model",
            "budget_tokens",
        ),
        ("anthropic", {}, "cache_control", "system.0.cache_control: Extra inputs are not permitted", None),
        ("anthropic", {}, "32000", "max_tokens: 32000 > 8192, which is the maximum allowed", "8192"),
    ],
)
def test_a_rejected_field_is_repaired_once_and_remembered_by_the_next_run(desk, api, model, field, message, instead):
    desk.configure(provider={"api": api}, model=model)
    refusing(desk, lambda request: field.encode() in request.raw, message)
    assert desk.turn().stop == desk.turn().stop == "done" and len(desk.server.requests) == 3
    assert (instead or "").encode() in desk.server.requests[-1].raw


def test_the_user_hears_of_a_dropped_setting_and_another_value_is_tried(desk):
    refusing(desk, lambda request: request.body.get("reasoning_effort") == "max", "reasoning_effort cannot be max")
    desk.turn(effort="max")
    assert desk.warnings == ["test/m rejects this reasoning_effort, so it is left out."]
    desk.turn(effort="max")
    assert len(desk.warnings) == 1 and len(desk.server.requests) == 3
    desk.turn(effort="low")
    assert desk.server.requests[-1].body["reasoning_effort"] == "low"


def test_a_cure_that_did_not_help_is_forgotten(desk):
    desk.configure(model={"temperature": 1})
    desk.server.always(error(400, "something about temperature"))
    assert desk.turn().error.kind == "bad_request" and len(desk.server.requests) == 2
    desk.turn("fine")
    assert desk.server.requests[-1].body["temperature"] == 1


@pytest.mark.parametrize("status", [400, 404, 405, 501])
def test_auto_falls_back_to_chat_and_remembers(desk, status):
    desk.configure(provider={"api": "auto"})
    refusing(desk, lambda request: request.protocol == "responses", "no such route", status)
    desk.turn()
    desk.turn()
    assert [request.protocol for request in desk.server.requests] == ["responses", "completions", "completions"]


@pytest.mark.parametrize("status", [401, 404, 429, 500])
def test_auto_stays_with_responses_when_the_trouble_is_another(desk, status):
    desk.configure(provider={"api": "auto"})
    desk.server.always(error(status, "not now"))
    desk.turn()
    desk.turn("fine")
    assert desk.server.requests[-1].protocol == "responses"


def test_an_unexplained_refusal_pins_nothing_and_is_not_hidden(desk):
    desk.configure(provider={"api": "auto"})
    assert desk.turn(error(400, "hm"), "through chat").stop == "done"
    assert "the real cause" in desk.turn(error(400, "the real cause"), error(400, "go back")).error.message
    assert [request.protocol for request in desk.server.requests] == ["responses", "completions"] * 2


def test_a_refusal_that_blames_the_history_is_not_remembered(desk):
    desk.configure(provider={"api": "anthropic"}, model={"thinking": True})
    desk.turn(error(400, "messages.1.content.0.type: Expected `thinking`"))
    desk.turn()
    assert ["thinking" in request.body for request in desk.server.requests] == [True, False, True]


def test_a_template_that_wants_alternating_roles_gets_them(desk):
    desk.turn(error(401, "no"))

    def repeats_a_role(request):
        return [message["role"] for message in request.messages[-2:]] == ["user", "user"]

    refusing(desk, repeats_a_role, "Conversation roles must alternate user/assistant", 500)
    assert desk.turn(continue_newest=True).stop == "done"


@pytest.mark.parametrize(
    ("api", "message"),
    [
        ("anthropic", "This block is bound to a different conversation"),
        ("responses", "The encrypted content could not be verified"),
    ],
)
def test_reasoning_that_no_longer_verifies_is_dropped_and_new_reasoning_kept(desk, api, message):
    desk.configure(provider={"api": api})
    step = Say(thinking="hm", calls=call("list_dir").calls)
    assert desk.turn(step, error(400, message), step).stop == "done"
    last = desk.server.requests[-1].raw
    assert b"sealed-1" not in last and b"sealed-3" in last


def test_a_damaged_quirk_cache_costs_one_request(desk):
    refusing(desk, lambda request: "stream_options" in request.body, "stream_options?")
    desk.turn()
    (cache_file,) = desk.home.glob(".cache/enkiball/providers/*")
    for damage in ("{", "[]", '{"omitted": 3}'):
        cache_file.write_text(damage)
        assert desk.turn().stop == "done"
