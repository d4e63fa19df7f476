import itertools

import pytest

from tests.support.server import Say, call

A = ("list_dir", {})
B = ("read_file", {"path": "missing"})


@pytest.mark.parametrize(
    ("cycle", "steps"),
    [([[A]], 4), ([[A], [B]], 8), ([[A, B]], 4), ([[("nope", {})]], 4), ([[A] * 5], 2)],
    ids=["one call", "two steps", "two at once", "a bad call", "five at once"],
)
def test_repetition_is_nudged_and_then_stopped(desk, cycle, steps):
    replies = itertools.cycle(Say(calls=calls) for calls in cycle)
    desk.server.always(lambda request: next(replies))
    assert desk.turn(max_steps=20).stop == "loop" and len(desk.server.requests) == steps
    assert desk.server.requests[-1].text.count("three times with the same results") == 1


def test_merely_naming_a_wait_is_no_excuse(desk):
    desk.server.always(call("run_command", command="cat sleep.log # wait"))
    assert desk.turn(sandbox=False, max_steps=9).stop == "loop"


def test_a_model_that_takes_the_hint_goes_on(desk):
    same = [Say(calls=[A])] * 3
    assert desk.turn(*same, call("list_dir", depth=1), *same, "done").stop == "done"


@pytest.mark.parametrize("command", ["echo x >> log; wc -l log", "sleep 0; echo not ready"])
def test_changing_results_and_waiting_are_left_alone(desk, command):
    assert desk.turn(*[call("run_command", command=command)] * 6, sandbox=False).stop == "done"
    assert "three times" not in desk.server.requests[-1].text
