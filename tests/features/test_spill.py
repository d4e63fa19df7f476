import re

import pytest

from enki_tui.features.spill import step_budget
from tests.support.server import Say

HOST = {"sandbox": False}


def test_the_budget_follows_the_window():
    assert [step_budget(window) for window in (16_000, 32_000, 128_000, 10**6)] == [12_000, 16_000, 32_000, 100_000]


@pytest.mark.parametrize(("window", "lines"), [(16_000, 4_500), (400_000, 130_000)])
def test_recall_pages_through_what_was_left_out_also_after_a_resume(desk, window, lines):
    desk.configure(model={"context_window": window})
    whole = "".join(f"行 {number}\n" for number in range(1, lines + 1)) + "[exit code 0]"
    shown = desk.sh(f"seq -f '行 %.0f' {lines}", HOST).text
    mark = re.search(r'\[… .* recall\(id="(\w+)", offset=(\d+)\).*\n', shown)
    assert len(shown.encode()) <= step_budget(window) and whole.endswith(shown[mark.end() :])
    seen = shown[: mark.start()]
    offset = mark[2]
    while offset:
        result = desk.use("recall", {"continue_newest": True}, id=mark[1], offset=int(offset))
        page, _, footer = result.text.rpartition("\n")
        seen = seen + page
        offset = next(iter(re.findall(r"offset=(\d+)", footer)), None)
        assert result.blob is None
    assert seen == whole


def test_the_calls_of_a_step_share_the_budget(desk):
    desk.configure(model={"context_window": 16_000})
    desk.turn(Say(calls=[("run_command", {"command": f"seq {n} 9000"}) for n in range(4)]), **HOST)
    assert sum(len(text.encode()) for text in desk.server.requests[1].results) <= 12_000
    assert all(result.blob for result in desk.results)


@pytest.mark.parametrize("name", ["0123456789ab", "../../enki.json", "*"])
def test_an_unknown_id(desk, name):
    desk.sh("seq 99999", HOST)
    assert "Nothing is stored" in desk.use("recall", {"continue_newest": True}, id=name).text


def test_the_user_can_lower_the_budget(desk):
    desk.configure(limits={"spill_bytes": 1_000})
    result = desk.sh("seq 2000", HOST)
    assert result.blob and len(result.text.encode()) <= 1_000


@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize("large", [("read_file", {"path": "big"}), ("run_command", {"command": "cat big"})])
def test_small_results_leave_their_room_to_a_large_one(desk, large, place):
    desk.configure(model={"context_window": 160_000})
    content = "".join(f"line {number}\n" for number in range(3_800))
    desk.write("big", content)
    desk.write("small")
    calls = [("run_command", {"command": "echo 1"}), ("read_file", {"path": "small"}), ("list_dir", {})]
    calls.insert(place, large)
    desk.turn(Say(calls=calls), **HOST)
    assert len(content) > 36_000 and desk.results[place].text.startswith(content)


def test_large_reads_are_paged_evenly_and_a_flood_leaves_them_their_room(desk):
    desk.configure(model={"context_window": 160_000})
    desk.write("big", "a line\n" * 20_000)
    reads = [("read_file", {"path": "big", "offset": offset}) for offset in (1, 2)]
    desk.turn(Say(calls=[("run_command", {"command": "seq 99999"}), *reads]), **HOST)
    sizes = [len(result.text) for result in desk.results]
    assert min(sizes) > 12_000 and sum(sizes) <= 40_000
    assert [bool(result.blob) for result in desk.results] == [True, False, False]
