"""Stack traces of which a container's runtime or syslog has made one record a line."""

import json

import pytest

from enki_tui.tools.logs.records import records_in
from enki_tui.tools.logs.wrapped_traces import unwrapped

WRAPPERS = {
    "docker": lambda time, line: json.dumps(
        {"log": f"{line}\n", "stream": "stderr", "time": f"2026-01-02T{time}.5Z"}, separators=(",", ":")
    ),
    "containerd": "2026-01-02T{}.123456789Z stderr F {}".format,
    "kubectl": "2026-01-02T{}.123456789Z {}".format,
    "rsyslog": "2026-01-02T{}.123456+00:00 web-1 shop[812]: {}".format,
    "journal": "Jan 02 {} web-1 shop[812]: {}".format,
    "compose": lambda time, line: f"shop-1  | {line}",
}
PYTHON = [
    "Traceback (most recent call last):",
    '  File "/app/cart.py", line 7, in add',
    '    return prices["tea"]',
    "KeyError: 'tea'",
]
JAVA = [
    "java.lang.IllegalStateException: no price",
    "\tat shop.Cart.add(Cart.java:7)",
    "Caused by: java.io.IOException: closed",
    "\t... 12 more",
]


def log_of(desk, wrapper, trace):
    desk.configure(toolsets=["ops"])
    lines = [WRAPPERS[wrapper]("03:00:00", "listening")]
    lines += (WRAPPERS[wrapper]("23:00:00", line) for line in [*trace, "INFO: restarting", *trace])
    desk.write("shop.log", "\n".join(lines) + "\n")


@pytest.mark.parametrize("trace", [PYTHON, JAVA], ids=["python", "java"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_match_in_a_trace_shows_all_of_it(desk, wrapper, trace):
    log_of(desk, wrapper, trace)
    text = desk.use("search_logs", pattern=r"cart\.", path="shop.log").text
    assert text.startswith("2× first shop.log:2: ") and "shop.log:7: " in text and "restarting" not in text
    assert trace[0] in text and all(f"| {line.expandtabs(2)}\n" in text for line in trace[1:])


def test_a_trace_keeps_its_own_time(desk):
    log_of(desk, "docker", PYTHON)
    assert "2 lines of" in desk.use("search_logs", pattern="KeyError", since="2026-01-02T22:00:00Z").text


def test_a_pattern_and_a_count_see_the_wrapping(desk):
    log_of(desk, "journal", PYTHON)
    assert "2 lines of" in desk.use("search_logs", pattern="shop.*KeyError").text
    log_of(desk, "docker", PYTHON)
    assert "without it" not in desk.use("search_logs", count_by="stream").text


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_other_lines_stay_apart(wrapper):
    lines = ["ready", "  INFO padded", "  at capacity: 3 workers", "Error: no frames", "   indented"]
    log = "\n".join(WRAPPERS[wrapper]("03:00:00", line) for line in lines).encode()
    assert records_in(log) == log.splitlines(keepends=True)


@pytest.mark.parametrize(("place", "lengths"), [(1, [1, 1, 1, 1, 1]), (3, [3, 1, 1]), (4, [4, 1])])
def test_another_services_line_ends_a_trace(place, lengths):
    lines = [f"shop-1  | {line}\n" for line in PYTHON]
    lines.insert(place, "shop-2  | FATAL: out of memory\n")
    records = records_in("".join(lines).encode())
    assert [record.count(b"\n") for record in records] == lengths and b"".join(records).decode() == "".join(lines)


def test_a_line_that_was_cut_short_is_shown_as_it_is():
    record = "\n".join(WRAPPERS["docker"]("03:00:00", line) for line in PYTHON[:2]).encode()[:-9]
    assert unwrapped(record) == record
