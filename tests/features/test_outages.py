"""Work that is under way waits for its provider."""

import asyncio
import json

import pytest

from enki_tui.core.events import Retrying
from enki_tui.features import retry
from tests.support.server import call, error

DOWN = error(529, "Overloaded")
STEP = call("list_dir")


@pytest.fixture(autouse=True)
def waits(desk, monkeypatch):
    """The seconds of each wait, none of which is made."""
    made = []

    async def sleep(seconds):
        made.append(seconds)

    monkeypatch.setattr(retry, "_sleep_by_the_wall_clock", sleep)
    monkeypatch.setattr(retry, "FIRST_DELAY_SECONDS", 0.01)
    configure(desk)
    return made


def configure(desk, **provider):
    provider = {"base_url": desk.server.url, "models": {"m": {}}, **provider}
    desk.config.write_text(json.dumps({"providers": {"test": provider}}))


def test_an_outage_is_waited_out_with_a_countdown(desk):
    assert desk.turn(STEP, *[DOWN] * 40, "back").stop == "done"
    retries = [event for event in desk.events if isinstance(event, Retrying)]
    assert [event.attempt for event in retries] == list(range(1, 41))
    assert 3_600 >= retries[0].seconds_left > retries[-1].seconds_left > 0


@pytest.mark.parametrize(("provider", "seconds"), [({}, 3_600), ({"max_wait": 90, "max_retries": 1}, 90)])
def test_it_ends_after_max_wait(desk, server, waits, provider, seconds):
    configure(desk, **provider)
    server.always(lambda request: DOWN if len(server.requests) > 1 else STEP)
    failure = desk.turn().error
    assert failure.kind == "overloaded" and "max_wait" in failure.message and seconds - 30 < sum(waits) < seconds + 1


@pytest.mark.parametrize("message", ["Rate limit reached", "You have hit your usage limit"])
def test_a_rate_limit_is_waited_out_however_long_it_says(desk, waits, message):
    limited = error(429, f"{message}. Try again in 5h.")
    assert desk.turn(STEP, limited, limited, DOWN, "back").stop == "done" and waits[:2] == [18_000, 18_000]


def test_but_only_within_the_timeout(desk, monkeypatch):
    monkeypatch.setattr(retry, "_sleep_by_the_wall_clock", asyncio.sleep)
    assert desk.turn(STEP, error(429, "Try again in 5h."), timeout=2).stop == "timeout"


@pytest.mark.parametrize(
    ("provider", "replies", "requests"),
    [({}, [], 6), ({"max_retries": 2}, [STEP], 4), ({"max_wait": 0}, [STEP], 7)],
)
def test_a_first_request_and_counted_retries_fail_fast(desk, server, provider, replies, requests):
    configure(desk, **provider)
    assert desk.turn(*replies, *[DOWN] * 20).error.kind == "overloaded" and len(server.requests) == requests


def test_another_variable_does_not_count_as_setting_max_retries(desk, monkeypatch):
    monkeypatch.setenv("MODEL_TIMEOUT_MS", "90000")
    assert desk.turn(STEP, *[DOWN] * 10, "back").stop == "done"


def test_what_waiting_cannot_cure_ends_it_at_once(desk, waits):
    assert desk.turn(STEP, DOWN, error(401, "Invalid key")).error.kind == "auth" and len(waits) == 1


def test_a_resumed_session_waits_for_an_overload_but_not_for_a_server_that_is_not_there(desk, waits):
    desk.turn("Hello.")
    assert desk.go_on(*[DOWN] * 10, "back").stop == "done"
    waits.clear()
    configure(desk, base_url="http://127.0.0.1:9/v1")
    assert desk.go_on().error.kind == "network" and not waits


def test_a_fallback_takes_over_early_and_an_outage_of_both_is_waited_out(desk, server, waits):
    configure(desk, fallback_model="spare")
    assert desk.turn(STEP, *[DOWN] * 6, STEP, *[DOWN] * 10, "back").stop == "done"
    assert [request.body["model"] for request in server.requests[:8]] == ["m"] * 7 + ["spare"] and waits


def test_the_judge_of_a_goal_waits_too(desk):
    assert desk.turn("Done.", *[DOWN] * 10, '{"met": true}', goal="it works").stop == "done"


def test_the_library_waits_only_if_asked_to(desk, server):
    server.script(STEP, *[DOWN] * 6)
    with pytest.raises(Exception, match="Overloaded"):
        desk.library().chat("go")
    configure(desk, max_wait=600)
    server.script(STEP, *[DOWN] * 10, "back")
    assert desk.library().chat("go").final_text == "back"


def test_a_wait_counts_the_time_that_the_machine_has_slept(monkeypatch):
    monkeypatch.undo()
    clock = [0]

    async def sleep(seconds):
        clock[0] += seconds + 7_200

    monkeypatch.setattr(retry.time, "time", lambda: clock[0])
    monkeypatch.setattr(retry.asyncio, "sleep", sleep)
    asyncio.run(retry._sleep_by_the_wall_clock(3_600))
    assert clock[0] < 7_300


def test_a_redirect_is_waited_out_only_once_the_provider_has_answered(desk):
    portal = error(302, "Log in to the hotel's network")
    assert desk.turn(STEP, portal, portal, "back").stop == "done"
    assert desk.go_on(portal).stop == desk.turn(portal).stop == "error"


def test_a_renewal_of_the_key_that_fails_is_tried_again(desk, waits):
    counter = desk.outside / "runs"
    configure(desk, api_key_command=f"echo >> {counter}; n=$(wc -l < {counter}); [ $n != 2 ] && echo a-long-key-$n")
    assert desk.turn(STEP, error(401, "Expired"), "back").stop == "done" and len(waits) == 1
    (retry,) = (event for event in desk.events if isinstance(event, Retrying))
    assert "could not be renewed. Check what" in retry.message
