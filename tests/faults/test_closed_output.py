"""Output that cannot be written: its reader has gone, its disk is full, or it was never open."""

import os

import pytest

from tests.support.server import call

WAYS = {
    "text": ["-c", "go"],
    "json": ["-c", "go", "--output-format", "json"],
    "cli": ["--cli", "go"],
    "export": ["--export", "ID"],
    "tools": ["--list-tools"],
    "models": ["--list-models"],
    "doctor": ["--doctor"],
}


@pytest.fixture(params=["full", *(pytest.param(how, marks=pytest.mark.heavy) for how in ("reader gone", "closed"))])
def broken(request):
    """Gives the arguments of Popen that break a stream."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe, open("/dev/full", "wb") as full:
        yield (
            lambda name, number: (
                {"preexec_fn": lambda: os.close(number)}
                if request.param == "closed"
                else {name: full if request.param == "full" else pipe}
            )
        )


@pytest.mark.parametrize("way", [pytest.param(way, marks=[pytest.mark.heavy] * (way != "text")) for way in WAYS])
def test_lost_output_is_a_failure_and_no_crash(desk, broken, way):
    desk.turn()
    arguments = [desk.logs[0].stem if word == "ID" else word for word in WAYS[way]]
    done = desk.run(*arguments, **(how := broken("stdout", 1)))
    assert "Exception" not in done.stderr and "Error" not in done.stderr, done.stderr
    # Who closes it beforehand wants none.
    assert done.returncode == ("stdout" in how)
    assert all(log.read_text().count('"type":"user"') == log.read_text().count('"turn_end"') for log in desk.logs)


def test_a_lost_stderr_costs_nothing(desk, broken):
    desk.server.script(call("run_command", command="echo out; echo err >&2"))
    process = desk.start("-c", "go", "--no-sandbox", **broken("stderr", 2))
    assert (process.communicate(timeout=60)[0], process.returncode) == ("ok\n", 0)
    assert "out\nerr" in desk.server.requests[1].results[0]
