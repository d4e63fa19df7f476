import os
from pathlib import Path

import pytest

from enki_tui.features.seen_files.commands import file_use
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
        ("timeout 9 sed -i s/apples/figs/ notes.md", True),
        ("timeout 9 bash -c 'echo figs >> *.md' notes.md", False),
        ("mkdir sub; echo figs > sub/notes.md; echo figs >> *.md", False),
        ("echo figs >> *.md", False),
        ("wc -l notes.md; echo figs >> *.md", False),
    ],
)
def test_a_change_by_a_command_that_names_the_file_is_the_models_own(desk, notes, command, is_own):
    desk.turn(READ, call("run_command", command=command), WRITE)
    assert outcomes(desk) == [True, True, is_own]


@pytest.mark.parametrize(
    ("command", "is_written"),
    [
        ("timeout 60 python3 a.py", False),
        ("uv run pytest a.py 2>&1 | tail", False),
        ("./a.py > out", False),
        ("ruff check a.py; ruff format --check a.py; prettier a.py", False),
        ("cp a.py b.py; git diff a.py; git add a.py; sed -n 1p a.py; perl -Mstrict a.py", False),
        ("cd sub && sed -i s/a/b/ a.py", False),
        ("uv run ruff format a.py", True),
        ("timeout 5s .venv/bin/python -m black -q a.py", True),
        ("npx prettier --write a.py", True),
        ("git checkout HEAD -- a.py", True),
        ("echo x | tee -a a.py", True),
        ("cp sub/a.py .", True),
        ("sort b.py >'a.py'", True),
    ],
)
def test_only_known_writers_are_credited(tmp_path, command, is_written):
    assert (tmp_path / "a.py" in file_use(command, tmp_path).written) == is_written


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("cat sub/a.py", "sub/a.py"),
        ("cd sub && cat a.py", "sub/a.py"),
        ("head sub/*.py", "sub/a.py"),
        ("cat > new.py <<EOF\napples\nEOF", "new.py"),
        ("cat sub/a.py; mv sub/a.py b.py", "b.py"),
        ("cat sub/a.py; mv sub lib", "lib/a.py"),
    ],
)
def test_a_file_that_a_command_shows_makes_or_moves_is_seen(desk, command, name):
    desk.write("sub/a.py", "apples\n")
    write = call("write_file", path=name, content="x")
    desk.turn(call("run_command", command=command), after_saving(Path(name).absolute(), "plums\n", write))
    assert outcomes(desk) == [True, False] and "-apples\n+plums" in desk.results[1].text


@pytest.mark.needs("bwrap")
def test_a_move_does_not_count_as_seeing_the_users_change(desk, notes):
    move = call("run_command", command="mv notes.md moved.md")
    desk.turn(READ, after_saving(notes, "plums\n", move), call("write_file", path="moved.md", content="x"))
    assert outcomes(desk) == [True, True, False] and "+plums" in desk.results[2].text


@pytest.mark.needs("bwrap")
def test_a_file_made_in_the_sessions_own_tmp_is_seen(desk):
    desk.turn(call("run_command", command="echo x > /tmp/made.py"), call("write_file", path="/tmp/made.py", content=""))
    assert outcomes(desk) == [True, True] and "never read" not in desk.results[1].text


def test_instructions_in_the_prompt_are_seen(desk):
    file = desk.write("AGENTS.md", "apples\n")
    write = call("write_file", path="AGENTS.md", content="x")
    desk.turn(after_saving(file, "plums\n", write))
    assert outcomes(desk) == [False] and "-apples\n+plums" in desk.results[0].text
    file.write_text("figs\n")
    desk.go_on(write)
    assert desk.results[0].text == "Wrote 1 byte to AGENTS.md."
