import json

import pytest

from enki_tui.core.entries import Reply, Usage
from enki_tui.providers import encoder
from enki_tui.providers.chat.reply import ChatAssembler
from enki_tui.providers.errors import provider_error
from tests.support.server import Raw, Say, call, delta, error, stream_of


def assembled(*chunks):
    assembler = ChatAssembler("p/m", lambda event: None)
    for chunk in chunks:
        assembler.feed(chunk)
    assembler.complete = True
    return assembler.reply()


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@pytest.mark.parametrize(
    "chunks",
    [
        [
            piece("a", "", index=0, id="1"),
            piece("b", "", index=1, id="2"),
            piece(None, "{}", index=0),
            piece("", "{}", index=1),
        ],
        [piece("a", "{}", id="1"), piece("b", "{", id="2"), piece("", "}", id="")],
        [piece("a", "{}", index=0, id="1"), piece("b", "{}", index=0, id="2")],
        [piece("a", "{", index=0, id="1"), piece("a", "}", index=0, id="1"), piece("b", {}, index=1, id="1")],
        [piece("a", "{}"), piece("b", "{}")],
        [
            piece("a", "{", index=0, id="1"),
            piece("a", "}", index=0, id="x"),
            piece("b<|channel|>x", index=1),
            piece(None, "{}", index=2),
        ],
        [piece("a", "{}", index=0, id="1"), piece("a", "{}", index=0, id="1"), piece("b", "{}", index=1)],
    ],
    ids=[
        "interleaved",
        "no index",
        "one index",
        "repeated name and id",
        "no id",
        "wandering id and index",
        "sent twice",
    ],
)
def test_calls_are_told_apart(chunks):
    calls = assembled(*chunks).calls
    assert [(call.name, call.arguments) for call in calls] == [("a", "{}"), ("b", "{}")]
    assert len({call.id for call in calls} - {""}) == 2


@pytest.mark.parametrize("arguments", ["", '{"path": "a'])
def test_a_call_cut_by_the_output_limit_is_dropped(arguments):
    reply = assembled(piece("a", "{}", index=0), piece("b", arguments, index=1), delta("length"))
    assert [call.name for call in reply.calls] == ["a"] and reply.finish == "length"


@pytest.mark.parametrize("size", range(1, 9))
def test_think_tags_wherever_the_chunks_break(size):
    text = "\n<think>a < b</think>so <think> stays"
    reply = assembled(*(delta(content=text[start : start + size]) for start in range(0, len(text), size)))
    assert (reply.thinking, reply.text) == ("a < b", "so <think> stays")


def test_stand_ins_and_repeats():
    (made,) = assembled(piece("a", "{}", index=0), piece(None, '{"x": ', index=0), piece(None, "{}}", index=0)).calls
    assert made.parsed() == {"x": {}} and assembled(piece("a", "null")).calls[0].parsed() == {}
    assert assembled(delta(content="Hi"), {"choices": [{"delta": {}, "message": {"content": "Hi"}}]}).text == "Hi"


def test_thinking_that_the_template_opened():
    reply = assembled(delta(content="Let me see.\n</think>\nIt is `</think>`"))
    assert (reply.thinking, reply.text) == ("Let me see.\n", "\nIt is `</think>`")


def test_hidden_thinking_tokens_are_counted():
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 50}
    assert assembled({"choices": [], "usage": usage}).usage.output_tokens == 40


def test_odd_shapes_of_text():
    listed = delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}])
    reply = assembled({"choices": []}, listed, delta(content="\ud83d"), delta(content="\ude42"), delta(refusal="no"))
    assert (reply.thinking, reply.text) == ("hm", "🙂no")


def test_the_last_usage_wins_wherever_it_is():
    late = {"choices": [{"usage": {"prompt_tokens": 9, "completion_tokens": 2, "cached_tokens": 4}}]}
    assert assembled({"usage": {"prompt_tokens": 1}}, late).usage == Usage(9, 4, 2)


def test_only_what_was_set_is_sent(desk):
    desk.turn()
    desk.configure(
        model={"temperature": 0, "max_tokens": 9, "extra_body": {"top_k": 3}}, provider={"headers": {"X-A": "b"}}
    )
    desk.turn()
    plain, tuned = desk.server.requests
    assert set(plain.body) == {"model", "stream", "stream_options", "tools", "messages"}
    assert tuned.body.items() >= {"temperature": 0, "max_tokens": 9, "top_k": 3}.items()
    assert (tuned.headers["authorization"], tuned.headers["x-a"]) == ("Bearer secret-test-key", "b")


def test_reasoning_goes_back_only_to_the_model_that_made_it(desk):
    signed = [{"type": "reasoning.text", "index": 0, "text": "a"}, {"type": "reasoning.text", "index": 0, "text": "b"}]
    signed.append({"type": "reasoning.text", "index": 0, "signature": "S"})
    details = stream_of(*(delta(reasoning_details=[detail]) for detail in signed), delta("stop", content="x"))
    desk.turn(Say(thinking="hm", calls=[("list_dir", {})]), details)
    desk.turn(continue_newest=True)
    desk.turn(continue_newest=True, model="other")
    own, foreign = desk.server.requests[2:]
    assert own.messages[2]["reasoning_content"] == "hm"
    assert own.messages[4]["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "S"}
    ]
    assert b'"reasoning' not in foreign.raw


def test_a_whole_response_is_read_like_a_stream(desk):
    desk.configure(model={"stream": False})
    message = {"content": "all at once", "reasoning": "hm"}
    desk.turn(Raw(json.dumps({"choices": [{"message": message}]}), content_type="application/json"))
    (reply,) = (event for event in desk.events if isinstance(event, Reply))
    assert (reply.text, reply.thinking) == ("all at once", "hm") and desk.server.requests[0].body["stream"] is False


def test_steps_share_a_connection_and_encode_only_what_is_new(desk, monkeypatch):
    encoded = []
    encode = encoder.to_json
    monkeypatch.setattr(encoder, "to_json", lambda item: encoded.append(item) or encode(item))
    desk.turn(*(call("list_dir", depth=number + 1) for number in range(10)))
    assert len(encoded) == 21 and len({request.port for request in desk.server.requests[1:]}) == 1


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (401, "who are you", "auth"),
        (400, "That API key is not valid", "auth"),
        (429, "slow down", "rate_limit"),
        (429, "You ran out of quota, see billing", "quota"),
        (413, "over your limit of tokens per minute", "rate_limit"),
        (500, "request exceeds the context size", "context_overflow"),
        (400, "blocked by our content policy", "content_filter"),
        (400, "The model `x` does not exist", "not_found"),
        (503, "back soon", "overloaded"),
        (400, "prompt token count of 9 exceeds the limit of 8", "context_overflow"),
        (403, "Key limit exceeded", "quota"),
        (429, "The engine is overloaded", "overloaded"),
        (400, "x is not a valid model ID", "not_found"),
        (404, "No endpoints found that support tool use", "bad_request"),
        (400, "Invalid schema for billing_report", "bad_request"),
        (422, "what is top_k", "bad_request"),
    ],
)
def test_errors_are_sorted_and_quoted(status, message, kind):
    failure = provider_error(status, json.dumps({"error": {"message": message}}))
    assert failure.kind == kind and message in str(failure)


@pytest.mark.parametrize(
    ("reply", "kind", "said"),
    [
        (error(401, "bad key secret-test-key"), "auth", "bad key [key]"),
        (stream_of({"error": {"message": "Overloaded"}}), "overloaded", "Overloaded"),
        (Raw("<html><title>Bad Gateway</title>" + "x" * 9_000, 502, "text/html"), "overloaded", "'Bad Gateway'"),
        (stream_of(delta("insufficient_system_resource", content="half")), "overloaded", "gave up"),
        (stream_of(delta(content="half"), {"x_groq": {"error": "over_capacity"}}), "overloaded", "over_capacity"),
        (stream_of({"choices": None, "base_resp": {"status_msg": "insufficient balance"}}), "quota", "balance"),
        (Raw("<html>Welcome", 200, "text/html"), "network", "not JSON"),
        (Raw('{"hello": 1}', 200, "application/json"), "network", "base_url"),
        (stream_of(delta(content="half"), done=False), "network", "broke off"),
        (Say("half", then="hang"), "network", "silent for 0.2 s"),
    ],
)
def test_a_failed_request_ends_the_turn_with_a_plain_message(desk, reply, kind, said):
    desk.configure(provider={"idle_timeout": 0.2 if isinstance(reply, Say) else 30, "max_retries": 0})
    failure = desk.turn(reply).error
    assert failure.kind == kind and said in failure.message and len(failure.message) < 1_000
