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
        ("responses", {"thinking": True}, '"summary":', "You must be verified to get a reasoning.summary", "effort"),
        (
            "anthropic",
            {"thinking": True},
            "adaptive",
            "adaptive thinking is not supported on this model",
            "budget_tokens",
        ),
        ("responses", {}, "prompt_cache_key", "Unknown parameter: 'prompt_cache_key'", None),
        ("anthropic", {}, "32000", "max_tokens: 32000 > 8192, which is the maximum allowed", "8192"),
    ],
)
def test_a_rejected_field_is_repaired_once_and_remembered_by_the_next_run(desk, api, model, field, message, instead):
    desk.configure(provider={"api": api}, model=model)
    refusing(desk, lambda request: field.encode() in request.raw, message)
    assert desk.turn().stop == desk.turn().stop == "done" and len(desk.server.requests) == 3
    assert (instead or "").encode() in desk.server.requests[-1].raw


def test_the_user_hears_of_a_dropped_setting_and_another_value_is_tried(desk):
    refusing(desk, lambda request: request.body.get("temperature") == 2, "temperature cannot be 2")
    desk.configure(model={"temperature": 2})
    desk.turn()
    assert desk.warnings == ["test/m rejects this temperature, so it is left out."]
    desk.turn()
    assert len(desk.warnings) == 1 and len(desk.server.requests) == 3
    desk.configure(model={"temperature": 1})
    desk.turn()
    assert desk.server.requests[-1].body["temperature"] == 1


def effort_in(request):
    body = request.body
    return body.get("reasoning_effort") or body.get("reasoning", body.get("output_config", {})).get("effort")


@pytest.mark.parametrize(
    ("api", "wanted", "status", "message", "sent"),
    [
        ("chat", "max", 400, "reasoning_effort cannot be max", ["max", "xhigh"]),
        ("chat", "max", 400, "Invalid reasoning_effort", ["max", "xhigh"]),
        ("chat", "low", 400, "reasoning_effort must be one of ['none', 'high']. Fallbacks=None", ["low", "high"]),
        ("chat", "medium", 400, 'level "medium" not supported, valid levels: low, high, max', ["medium", "high"]),
        ("chat", "max", 500, "Unexpected reasoning effort max. Use medium or low.", ["max", "medium"]),
        ("responses", "none", 400, "reasoning.effort: 'none' is not supported. Use 'low', 'high'.", ["none", "low"]),
        ("anthropic", "xhigh", 400, "No effort level 'xhigh'. Supported levels: high, low, max.", ["xhigh", "high"]),
    ],
)
def test_a_refused_effort_moves_to_the_nearest_level(desk, api, wanted, status, message, sent):
    desk.configure(provider={"api": api})
    refusing(desk, lambda request: effort_in(request) != sent[-1], message, status)
    for _ in range(2):
        assert desk.turn(effort=wanted).stop == "done"
        assert desk.warnings == [f"test/m does not take the effort {wanted}, so {sent[-1]} is used."]
    assert [*map(effort_in, desk.server.requests)] == [*sent, sent[-1]]


def test_an_effort_is_dropped_if_no_level_is_taken(desk):
    desk.server.always(lambda r: error(400, f"Bad reasoning_effort {effort_in(r)}") if effort_in(r) else "fine")
    assert desk.turn(effort="high").stop == "done"
    assert desk.warnings == ["test/m rejects this reasoning_effort, so it is left out."]


NO_TOOLS_IN_CHAT = (
    "Function tools with reasoning_effort are not supported for m. Use /v1/responses, or set it to 'none'."
)


@pytest.mark.parametrize("api", [None, "chat"])
@pytest.mark.parametrize(
    ("status", "message"),
    [(400, NO_TOOLS_IN_CHAT), (404, "This model is only supported in v1/responses and not in v1/chat/completions.")],
)
def test_responses_is_used_where_chat_refuses_and_the_effort_stays(desk, api, status, message):
    desk.configure(provider={"api": api})
    refusing(desk, lambda request: request.protocol == "completions", message, status)
    assert desk.turn(effort="high").stop == desk.turn(effort="high").stop == "done" and not desk.warnings
    assert [request.protocol for request in desk.server.requests] == ["completions", "responses", "responses"]
    assert effort_in(desk.server.requests[-1]) == "high"


def test_without_responses_such_a_model_works_without_reasoning_and_the_user_is_told(desk):
    def gateway(request):
        if request.protocol == "responses":
            return error(404, "Not Found")
        return "fine" if effort_in(request) == "none" else error(400, NO_TOOLS_IN_CHAT)

    desk.server.always(gateway)
    assert desk.turn().stop == desk.turn().stop == "done" and len(desk.server.requests) == 4
    assert "Reasoning is off" in desk.warnings[0]


def limits(desk):
    return [r.body.get("max_tokens") or r.body.get("max_completion_tokens") for r in desk.server.requests]


def short_of_credit(tokens):
    return error(402, f"This request requires more credits, or fewer max_tokens. You can only afford {tokens}.")


def test_a_reply_is_limited_to_what_the_credit_allows_but_not_for_good(desk):
    step = call("list_dir")
    replies = (short_of_credit(900), step, short_of_credit(800), Say("half", finish="length"), "the rest")
    assert desk.turn(*replies).stop == desk.turn("fine").stop == "done"
    assert limits(desk) == [None, 900, 900, 800, None, None]
    assert desk.turn(short_of_credit(500), "fine").stop == "done" and "only 500 tokens" in desk.warnings[0]
    assert desk.turn(short_of_credit(3), "fine").error.kind == "quota"


@pytest.mark.parametrize(
    ("status", "message", "limit"),
    [
        (400, "`max_completion_tokens` must be less than or equal to `8192`", 8_192),
        (413, "Request too large on tokens per minute (TPM): Limit 8000, Requested 18384, please reduce it", 6_000),
    ],
)
def test_groq_gets_an_output_limit_that_it_can_lower(desk, status, message, limit):
    desk.configure(name="groq")
    assert desk.turn(error(status, message)).stop == "done" and limits(desk) == [16_384, limit]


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

    refusals = len(desk.server.requests)
    desk.server.always(lambda request: error(400, message) if b"sealed-1" in request.raw else "fine")
    assert desk.go_on().stop == "done" and len(desk.server.requests) == refusals + 1
    assert desk.server.requests[-1].extends(desk.server.requests[-2])


def test_stale_reasoning_in_one_conversation_leaves_the_others_theirs(desk):
    desk.configure(provider={"api": "anthropic"})
    step = Say(thinking="hm", calls=call("list_dir").calls)
    stale = error(400, "This block is bound to a different conversation")
    desk.turn(step, step, stale, call("agent", prompt="look"), step, "the subagent's answer")
    *_, of_subagent, of_parent = desk.server.requests
    assert b"sealed-5" in of_subagent.raw and b"sealed" not in of_parent.raw


def test_a_damaged_quirk_cache_costs_one_request(desk):
    refusing(desk, lambda request: "stream_options" in request.body, "stream_options?")
    desk.turn()
    (cache_file,) = desk.home.glob(".cache/enkiball/providers/*")
    for damage in ("{", "[]", '{"omitted": 3}'):
        cache_file.write_text(damage)
        assert desk.turn().stop == "done"


def test_an_unexplained_refusal_on_responses_does_not_cost_the_reasoning(desk):
    desk.configure(provider={"api": "auto"})
    desk.server.always(lambda r: error(400, "the real cause" if r.protocol == "responses" else NO_TOOLS_IN_CHAT))
    assert "the real cause" in desk.turn().error.message and not any(map(effort_in, desk.server.requests))


def test_a_passing_cure_is_not_remembered_with_a_lasting_one_after_it(desk):
    desk.turn(short_of_credit(900), error(400, "stream_options?"))
    desk.turn()
    assert limits(desk) == [None, 900, 900, None] and "stream_options" not in desk.server.requests[-1].body


def test_caching_is_given_up_aloud_and_only_for_this_run(desk):
    desk.configure(provider={"api": "anthropic"})
    assert desk.turn(error(400, "system.0.cache_control: Extra inputs are not permitted"), "fine").stop == "done"
    assert "rejects cache_control" in desk.warnings[0]
    desk.turn("fine")
    assert [b"cache_control" in request.raw for request in desk.server.requests] == [True, False, True]


def test_a_level_that_an_error_does_not_mention_stays_usable(desk):
    refusing(desk, lambda request: effort_in(request) == "max", "reasoning_effort max is not supported, try high")
    assert desk.turn(effort="max").stop == desk.turn(effort="low").stop == "done"
    assert [*map(effort_in, desk.server.requests)] == ["max", "high", "low"]
