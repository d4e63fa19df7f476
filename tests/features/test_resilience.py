"""Retries, the fallback model and continuation."""

import asyncio
import time
from email.utils import formatdate

import pytest

from enki_tui.core.entries import Reply
from enki_tui.core.events import Discarded, Retrying
from enki_tui.features import retry
from enki_tui.providers.errors import provider_error
from tests.support.server import Say, call, error


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY_SECONDS", 0.04)


def of_kind(desk, kind):
    return [event for event in desk.events if isinstance(event, kind)]


def test_back_off_grows_and_ends(desk):
    desk.configure(provider={"max_retries": 3})
    desk.server.always(error(503, "busy"))
    assert desk.turn().error.kind == "overloaded" and len(desk.server.requests) == 4
    waits = of_kind(desk, Retrying)
    assert [wait.attempt for wait in waits] == [1, 2, 3] and waits[0].seconds < waits[1].seconds < waits[2].seconds


@pytest.mark.parametrize(
    "reply",
    [
        error(401, "who?"),
        error(429, "insufficient_quota"),
        error(413, "tokens per minute"),
        error(500, "context size exceeded"),
        error(503, "no", **{"x-should-retry": "false"}),
        error(429, "later", **{"retry-after": "86400"}),
    ],
)
def test_what_waiting_cannot_cure_is_not_retried(desk, reply):
    desk.configure(provider={"max_retries": 3})
    assert desk.turn(reply).error and len(desk.server.requests) == 1


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "2.5"}, "", 2.5),
        ({"retry-after": "9", "retry-after-ms": "1500"}, "", 1.5),
        ({"retry-after": "soon"}, '{"error": {"message": "x", "details": [{"retryDelay": "7s"}]}}', 7),
        ({}, "Please try again in 250ms.", 0.25),
        ({}, "try again in 1m26.5s", 86.5),
        ({}, "Retry after 60 seconds", 60),
        ({"retry-after": "-1"}, "", None),
    ],
)
def test_how_long_a_provider_asks_us_to_wait(headers, body, seconds):
    assert provider_error(429, body, headers).retry_after == seconds


def test_a_wait_until_a_date():
    assert (
        900
        < provider_error(429, "", {"retry-after": formatdate(time.time() + 1_000, usegmt=True)}).retry_after
        <= 1_000
    )


def test_the_wait_can_be_interrupted(desk):
    desk.configure(provider={"max_retries": 3})
    desk.server.script(error(429, "later", **{"retry-after": "200"}))

    async def run():
        agent = desk.agent()
        turn = asyncio.create_task(
            desk.send("go", lambda event: isinstance(event, Retrying) and event.seconds == 200 and turn.cancel())
        )
        await asyncio.wait([turn], timeout=30)
        await agent.close()
        return turn.cancelled()

    assert asyncio.run(run())


@pytest.mark.parametrize(
    ("api", "then"), [("chat", "drop"), ("chat", "hang"), ("responses", "drop"), ("anthropic", "drop")]
)
def test_a_cut_stream_is_retried_without_doubled_text(desk, api, then):
    desk.configure(provider={"api": api, "max_retries": 1, "idle_timeout": 1})
    desk.turn(Say("the wh", [("write_file", {"path": "a", "content": ""})], "hm", then=then), "the whole")
    assert [reply.text for reply in of_kind(desk, Reply)] == ["the whole"] and len(of_kind(desk, Discarded)) == 1
    assert desk.server.requests[0].raw == desk.server.requests[1].raw and not desk.results


def test_the_first_token_has_a_time_out_of_its_own(desk):
    desk.configure(provider={"idle_timeout": 0.2})
    # The slowness of the reply is what is tested.
    assert desk.turn(lambda request: time.sleep(0.6) or "worth the wait").stop == "done"
    desk.configure(provider={"timeout": 0.2})
    assert "(timeout)" in desk.turn(Say(then="hang")).error.message


def test_the_breaker_opens_probes_and_closes(desk):
    desk.configure(provider={"max_retries": 1, "fallback_model": "spare"})
    now = [0]

    def step(at, depth):
        def answer(request):
            now[0] = at
            return call("list_dir", depth=depth)

        return answer

    down = error(503, "down")
    script = [down, down, step(10, 1), step(61, 2), down, step(170, 3), step(200, 4), step(200, 5), "done"]
    desk.turn(*script, prepare=lambda agent: setattr(agent.features.fallback, "clock", lambda: now[0]))
    assert [request.body["model"] for request in desk.server.requests] == "m m spare spare m spare spare m m".split()  # noqa: SIM905
    assert of_kind(desk, Reply)[0].model == "test/spare" and desk.warnings[-1] == "test/m answers again."


def test_the_fallback_is_not_for_faults_of_the_request_and_does_not_loop(desk):
    desk.configure(provider={"fallback_model": "spare"})
    assert desk.turn(error(400, "nonsense")).error and len(desk.server.requests) == 1
    desk.server.always(error(503, "down"))
    assert desk.turn().error.kind == "overloaded" and len(desk.server.requests) == 3


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_cut_reply_is_continued_and_a_cut_call_never_runs(desk, api):
    desk.configure(provider={"api": api})
    cut_call = Say("two ", [("write_file", '{"path": "a", "content": "par')], "hm", finish="length")
    desk.server.script(Say("one ", finish="length"), cut_call, "three")
    result = desk.result("-c", "count")
    assert (result["text"], result["tool_calls"]) == ("one two three", []) and not (desk.project / "a").exists()


def test_continuing_is_bounded(desk):
    desk.server.always(Say("more", finish="length"))
    assert desk.turn().stop == "length" and len(desk.server.requests) == 4
