import os

import pytest

from tests.support.server import Say, call

READ = call("read_file", path="notes.md")
WRITING = ("write_file", {"path": "notes.md", "content": "rewritten\n"})
WRITE = Say(calls=[WRITING])
LONG = "".join(f"line {number}\n" for number in range(3_000))


@pytest.fixture
def notes(desk):
    return desk.write("notes.md", "apples\npears\n")


def after_saving(file, text, reply):
    def save(request):
        file.write_text(text)
        return reply

    return save


def outcomes(desk):
    return [result.ok for result in desk.results]


def test_a_write_is_refused_once_and_shows_the_change(desk, notes):
    desk.turn(READ, after_saving(notes, "apples\nplums\n", WRITE))
    assert desk.results[1].text.endswith("@@ -1,2 +1,2 @@\n apples\n-pears\n+plums")
    assert outcomes(desk) == [True, False] and notes.read_text() == "apples\nplums\n"
    desk.go_on(after_saving(notes, "figs\nplums\n", WRITE), WRITE, WRITE)
    assert outcomes(desk) == [False, True, True] and "-apples\n+figs\n plums" in desk.results[0].text
    assert desk.results[1].text == "Wrote 10 bytes to notes.md."


def test_content_counts_and_not_the_time(desk, notes):
    desk.turn(READ)
    os.utime(notes, (1, 1))
    assert desk.go_on(WRITE) and outcomes(desk) == [True]
    status = notes.stat()
    notes.write_text("REWRITTEN\n")
    os.utime(notes, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert desk.go_on(WRITE) and outcomes(desk) == [False]


def test_a_file_that_was_never_read_or_is_gone_is_written_with_a_remark(desk, notes):
    desk.turn(WRITE)
    assert desk.results[0].text.endswith("This replaced a file of 13 bytes that you never read.")
    notes.unlink()
    desk.go_on(WRITE)
    assert "had been deleted" in desk.results[0].text and notes.read_text() == "rewritten\n"


@pytest.mark.parametrize(
    "between",
    [
        call("edit", path="notes.md", old_text="apples", new_text="figs"),
        call("write_file", path="notes.md", content="figs\n", append=True),
        call("read_file", path="notes.md", limit=1),
        pytest.param(call("run_command", command="sed -i s/apples/figs/ notes.md"), marks=pytest.mark.needs("bwrap")),
    ],
)
def test_touching_a_part_does_not_count_as_seeing_the_users_change(desk, notes, between):
    desk.turn(READ, between, WRITE)
    assert outcomes(desk) == [True, True, True]
    notes.write_text("apples\npears\n")
    desk.turn(READ, after_saving(notes, "apples\npears\nplums\n", between), WRITE)
    assert outcomes(desk) == [True, True, False] and "+plums" in desk.results[2].text


@pytest.mark.parametrize("first", [WRITING, ("read_file", {"path": "notes.md"})])
def test_a_result_of_the_same_step_is_not_seen_yet(desk, notes, first):
    desk.turn(READ, after_saving(notes, "plums\n", Say(calls=[first, WRITING])), WRITE)
    assert outcomes(desk)[2:] == [False, True]


def test_a_save_while_the_user_is_asked_is_kept(desk):
    file = desk.write(desk.outside / "notes.md", "apples\n")

    async def approve(question):
        if question.tool == "write_file":
            file.write_text("plums\n")
        return "once"

    desk.turn(call("read_file", path=str(file)), call("write_file", path=str(file), content="x"), approver=approve)
    assert outcomes(desk) == [True, False] and file.read_text() == "plums\n"


@pytest.mark.parametrize("saved", [LONG, LONG * 100], ids=["a long diff", "a large file"])
def test_a_change_too_long_to_show_must_be_read(desk, notes, saved):
    desk.configure(model={"context_window": 32_000})
    desk.turn(READ, after_saving(notes, saved, WRITE), WRITE, READ, WRITE)
    assert outcomes(desk) == [True, False, False, True, True]
    assert "Read the file" in desk.results[1].text and desk.results[1].blob is None


def test_what_was_seen_outlives_a_compaction(desk, notes):
    desk.turn(READ, LONG)
    desk.go_on(LONG)
    desk.server.script("A summary.")
    desk.command("/compact")
    assert [history.reason for history in desk.histories] == ["summary"]
    desk.go_on(after_saving(notes, "apples\nplums\n", WRITE))
    assert "-pears\n+plums" in desk.results[0].text


def test_what_was_seen_goes_back_with_a_revert(desk, notes):
    desk.turn(READ)
    notes.write_text("plums\n")
    desk.go_on(READ)
    desk.command("/revert 1")
    assert desk.go_on(WRITE) and outcomes(desk) == [False]


def test_a_file_that_a_rule_withholds_is_not_shown(desk, notes):
    desk.turn(WRITE, after_saving(notes, "hunter2\n", WRITE), WRITE, deny=["read_file(notes.md)"])
    assert outcomes(desk) == [True, False, False] and "hunter2" not in desk.server.requests[-1].text


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("command", "is_own"),
    [
        ("cat notes.md; echo figs >> notes.md", True),
        ("rm notes.md", True),
        ("echo figs >> *.md", False),
        ("wc -l notes.md; echo figs >> *.md", False),
    ],
)
def test_a_change_by_a_command_that_names_the_file_is_the_models_own(desk, notes, command, is_own):
    desk.turn(READ, call("run_command", command=command), WRITE)
    assert outcomes(desk) == [True, True, is_own]


@pytest.mark.needs("bwrap")
def test_printing_a_file_with_a_command_counts_as_seeing_it(desk, notes):
    desk.turn(call("run_command", command="cat notes.md"), after_saving(notes, "plums\n", WRITE))
    assert outcomes(desk) == [True, False]
