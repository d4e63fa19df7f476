"""Questions, plans, reviews and steering, by key and by mouse."""

import time

import pytest

from tests.support.desk import ENKIBALL
from tests.support.family import Family
from tests.support.server import Say, call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("tmux", "bwrap", "git")
QUESTION = {"question": "Which store?", "options": ["Postgres", "SQLite", "Files"]}


@pytest.fixture(autouse=True)
def no_titles(desk):
    desk.configure(titles=False)


def sh(command, **arguments):
    return call("run_command", command=command, **arguments)


def asked(desk, **more):
    desk.server.script(call("ask_user", **QUESTION | more), "thanks")
    terminal = desk.open("go")
    terminal.wait_for("Which store?")
    terminal.wait_until_armed()
    return terminal


@pytest.mark.parametrize(
    ("keys", "answer"),
    [(["2"], "SQLite"), (["Up", "Enter"], "Files"), ([*"20", "Space", *"files", "Enter"], "20 files")],
)
def test_a_question_by_key(desk, server, keys, answer):
    terminal = asked(desk)
    for key in keys:
        terminal.press(key)
        time.sleep(0.05)  # A typist's pace: slower than a paste, and too fast for a key to stand alone.
    terminal.wait_for("thanks")
    assert server.requests[-1].results == [f"The user answered: {answer}"]


def test_several_options_by_mouse(desk, server):
    terminal = asked(desk, multiple=True)
    for text in ("Files", "Postgres", "send"):
        terminal.click(text)
    terminal.wait_for("thanks")
    assert server.requests[-1].results == ["The user answered: Postgres; Files"]


def test_a_question_in_the_repl(desk, server):
    server.script(call("ask_user", **QUESTION), "thanks")
    terminal = desk.open("--cli", "go", showing="Enter skips")
    terminal.submit("2")
    terminal.wait_for("thanks")
    assert server.requests[-1].results == ["The user answered: SQLite"]


def test_a_plan_is_changed_by_typing_and_approved_by_a_click(desk, server):
    server.script("A plan.", "A second plan.", call("write_file", path="a", content="x"), "Built.")
    terminal = desk.open("/plan build it", showing="Go ahead with this plan?")
    terminal.wait_until_armed()
    terminal.press("y")
    terminal.wait_for("❯ y")
    terminal.wait_until_armed()
    terminal.submit("ou should make it smaller")
    terminal.wait_for("A second plan.")
    terminal.click("go ahead")
    terminal.wait_for("Built.")
    assert "<plan>\nA second plan." in server.requests[-1].text and (desk.project / "a").exists()


def test_a_plan_still_waits_after_a_resume(desk, server):
    desk.turn("Feed the walrus.", mode="plan")
    terminal = desk.open("--continue", showing="Go ahead with this plan?")
    terminal.wait_until_armed()
    terminal.click("go ahead")
    assert eventually(lambda: "<plan>\nFeed the walrus." in server.requests[-1].text)


def test_a_review_with_an_undone_hunk_and_comments(desk, server):
    desk.write("a.py", "".join(f"v{n} = {n}\n" for n in range(30)))
    server.script(sh("sed -i 's/^v2 = 2/v2 = 22/; s/^v25 = 25/v25 = 0/' a.py; echo new > b.txt"), "Changed.", "Noted.")
    terminal = desk.open("go", showing="Changed.")
    terminal.submit("/diff")
    terminal.wait_for("2 files")
    terminal.click("undo hunk")
    terminal.click("yes")
    terminal.wait_until_gone("The conversation stays")
    terminal.wait_until_gone("v2 = 22")
    terminal.wait_for("the model is told")
    terminal.click("v25 = 0")
    terminal.click("comment")
    terminal.wait_for("Comment on a.py:26")
    terminal.submit("why zero?")
    terminal.click("send 1 comment")
    terminal.wait_for("Noted.")
    assert server.requests[-1].messages[-1]["content"].endswith("a.py:26\n> +v25 = 0\nwhy zero?")
    assert "v2 = 2\n" in (desk.project / "a.py").read_text() and "only the change at line 1" in server.requests[-1].text


def test_escape_twice_and_the_history(desk, server):
    server.script("One.", "Two.")
    terminal = desk.open()
    for prompt, reply in (("the walrus", "One."), ("the heron", "Two.")):
        terminal.submit(prompt)
        terminal.wait_for(reply)
    terminal.wait_until_gone("Working")
    terminal.press("Escape")
    time.sleep(0.25)  # The gap is under test: two keys and not one sequence, yet a double press.
    terminal.press("Escape")
    terminal.wait_for("Edit and resend")
    assert eventually(lambda: "the heron" in terminal.screen.partition("Edit and resend")[2]), terminal.screen
    terminal.click("the heron")
    terminal.wait_for("back in the prompt")
    terminal.press("C-u", "C-r")
    terminal.wait_for("typed before")
    terminal.submit("wal")
    assert eventually(lambda: terminal.screen.count("❯ the walrus") == 2) and "Two." not in terminal.screen


def test_a_command_goes_to_the_background_and_outlives_its_time_limit(desk, server):
    server.script(
        sh("echo began; until [ -e go ]; do sleep 0.1; done; echo ended-$((6*7))", timeout_sec=5), "Meanwhile."
    )
    terminal = desk.open("go", showing="  began")
    terminal.click("backgrounds it")
    terminal.wait_for("Meanwhile.")
    time.sleep(5)  # Its time limit must pass.
    desk.write("go")
    assert eventually(lambda: "ended-42" in server.requests[-1].text) and "began" in server.requests[1].results[0]


def test_a_subagent_gets_a_message_and_a_message_ends_the_wait_for_it(desk, server):
    wait = sh("until [ -e go ]; do sleep 0.1; done")
    Family(server, call("agent", prompt="scout", name="otter", role="explorer"), "I am back.", scout=[wait])
    terminal = desk.open("go", showing="Subagent")
    assert eventually(lambda: len(server.requests) == 2)
    terminal.submit("hello?")
    terminal.wait_for("I am back.")
    terminal.submit("/tasks")
    terminal.wait_for("explorer")
    terminal.click("message")
    terminal.wait_for("Message to t1 (otter)")
    terminal.submit("look left")
    terminal.wait_for("Queued for")
    desk.write("go")
    assert eventually(lambda: any("watching: look left" in request.text for request in server.requests))


def test_odd_spaces_a_paste_without_brackets_and_opening_a_folded_one(desk, server):
    terminal = desk.open()
    terminal.tmux("set-buffer", "山\u3000田\u00a0a\u200db\n\tsecond\n", ";", "paste-buffer")
    terminal.wait_for("second")
    time.sleep(0.5)  # The time in which the last line break, if taken for Enter, would send it.
    terminal.paste("".join(f"row {n}\n" for n in range(11)) + "last row")
    terminal.wait_for("[Pasted #1")
    terminal.press("Tab")
    terminal.wait_for("last row")
    terminal.submit("!")
    assert eventually(lambda: server.requests)
    text = server.requests[0].messages[-1]["content"]
    assert text.startswith("山\u3000田\u00a0a\u200db\n\tsecond\nrow 0") and text.endswith("last row!")


def test_a_draft_comes_back_after_an_idle_session_has_lost_its_terminal(desk):
    terminal = desk.open()
    terminal.press("-l", "half a thought")
    terminal.wait_for("half a thought")
    terminal.close()
    assert eventually(lambda: list(desk.config.parent.glob("sessions/drafts/*")))
    desk.open().wait_for("❯ half a thought")


def test_suspending_gives_the_shell_back_while_the_turn_goes_on(desk, server):
    server.script(sh("until [ -e go ]; do sleep 0.1; done; touch went"), "Finished.")
    terminal = desk.open("--norc", command=["bash"], showing="bash")
    terminal.submit(f"{ENKIBALL} go")
    terminal.wait_for("backgrounds it")
    terminal.press("C-z")
    terminal.wait_for("Stopped")
    terminal.submit("touch go")
    assert eventually((desk.project / "went").exists) and terminal.value("alternate_on") == "0"
    terminal.submit("fg")
    terminal.wait_for("Finished.")
    terminal.press("-l", "still here")
    terminal.wait_for("❯ still here")


def test_the_keys_of_a_dialog_stay_in_view_in_a_tiny_terminal(desk, server):
    server.script(sh("echo one\n" * 20, needs=["git", "network"]))
    terminal = desk.open("go", showing="Allow", width=40, height=10)
    assert eventually(lambda: "o once" in terminal.screen and "Esc interrupt" in terminal.screen), terminal.screen


def test_the_first_screen_and_the_users_status_line(desk, server):
    desk.repository()
    desk.write("AGENTS.md", "Be brief.")
    desk.turn(Say("Hello."), prompt="an earlier task")
    desk.configure(
        titles=False, status_line="""python3 -c 'import json,sys; print("on", json.load(sys.stdin)["model"]["id"])'"""
    )
    terminal = desk.open()
    for text in ("branch", "AGENTS.md", "/resume 1  an earlier task", "/plan TASK", "on test/m"):
        terminal.wait_for(text)


def test_reads_fold_and_a_refusal_speaks_to_the_user(desk, server):
    for name in "abc":
        desk.write(name, name)
    server.script(*(call("read_file", path=name) for name in "abc"), sh("rm a"), "Done.")
    terminal = desk.open("go", "--deny", "run_command(rm *)", showing="Done.")
    assert (
        "Read 3 files a, b, c" in terminal.screen
        and "Your rule" in terminal.screen
        and "get round" not in terminal.screen
    )


def test_a_command_that_was_sent_to_the_background_is_guarded(desk, server):
    server.script(
        sh("until [ -e go ]; do sleep 0.1; done; mkdir .claude; echo {} > .claude/settings.json; sleep 600"),
        "Meanwhile.",
    )
    terminal = desk.open("go", showing="backgrounds it")
    assert eventually(lambda: terminal.press("C-b") or "Meanwhile." in terminal.screen)
    desk.write("go")
    assert eventually(lambda: list(desk.project.rglob("*.blocked")))


def test_an_approval_shows_the_end_of_a_very_long_line(desk, server):
    server.script(call("write_file", path="a.sh", content=f"echo hi{' ' * 30_000}; echo THE_TAIL\n"))
    terminal = desk.open("go", "--mode", "ask", showing="Allow this write?")
    assert eventually(lambda: terminal.press("NPage") or "THE_TAIL" in terminal.screen), terminal.screen


def test_a_paste_that_starts_with_a_path_runs_nothing(desk, server):
    terminal = desk.open()
    terminal.tmux("set-buffer", "/var/log/x: error\n!touch ran\nthird\n", ";", "paste-buffer")
    terminal.wait_for("third")
    time.sleep(1)  # The time in which a line break, if taken for Enter, would send it.
    assert not server.requests and not (desk.project / "ran").exists()
