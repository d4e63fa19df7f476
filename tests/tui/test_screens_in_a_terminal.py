import json
import re

import pytest
from PIL import Image

from enki_tui.tui.themes import all_themes
from tests.support.server import Say, call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("tmux", "bwrap", "git")


def answer(terminal, title, key):
    terminal.wait_for(title)
    terminal.wait_until_armed()
    terminal.press(key)


def program(folder, name, script):
    (path := folder / name).write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_what_is_typed_before_the_agent_is_there_is_sent(desk):
    terminal = desk.open(showing="Describe a task")
    terminal.submit("early")
    assert eventually(lambda: desk.server.requests)[0].messages[1]["content"] == "early"
    assert eventually(lambda: "A short summary" in terminal.value("pane_title"))


def test_a_mistake_in_the_settings_is_told_after_the_screen_is_gone(desk):
    desk.config.write_text("{,")
    terminal = desk.open(showing="[exit 2]")
    unwrapped = terminal.tmux("capture-pane", "-p", "-J")
    assert "line 1" in unwrapped and terminal.value("alternate_on") == "0"


def test_the_browser_searches_renames_exports_forks_and_deletes(desk):
    desk.turn("Tusks grow", prompt="walruses")
    desk.go_on("Seals swim", prompt="and seals")
    desk.turn("数据库已经恢复", prompt="restore it")
    terminal = desk.open("--resume", showing="2 sessions")
    terminal.press("-l", "恢复")
    terminal.wait_for("1 session")
    terminal.press("C-r")
    terminal.wait_for("Rename")
    terminal.submit("Night [shift]")
    terminal.wait_until_gone("Rename")
    terminal.wait_for("Night [shift]")
    terminal.press("C-s")
    terminal.wait_for("Exported to")
    for key in "ny":
        assert len(desk.logs) == 2
        terminal.press("C-x")
        terminal.wait_for("cannot be undone")
        terminal.press(key)
        terminal.wait_until_gone("cannot be undone")
    terminal.wait_for("Deleted")
    terminal.press("C-u")
    terminal.wait_for("Seals swim")
    terminal.press("C-t")
    terminal.wait_for("Fork after")
    terminal.press("Up", "Enter")
    terminal.wait_for("This is a fork")
    assert "Tusks grow" in terminal.screen and "Seals" not in terminal.screen and len(desk.logs) == 2
    terminal.submit("/sessions")
    terminal.wait_for("└ walruses (fork)")
    terminal.press("Enter")
    terminal.wait_for("Resumed")
    assert "Seals swim" in terminal.screen


def test_revert_is_not_answered_by_typing_and_returns_the_message_with_its_image(desk):
    Image.new("RGB", (8, 8)).save(desk.project / "a b.png")
    desk.server.script(call("run_command", command="touch made"), "all done")
    terminal = desk.open()
    terminal.paste(f"'{desk.project}/a b.png'")
    terminal.wait_for("Attached to your next message: a b.png")
    terminal.submit("look")
    terminal.wait_for("all done")
    terminal.submit("/revert")
    terminal.wait_for("Take back 1 turn")
    terminal.press("-l", "differently")
    assert (desk.project / "made").exists()
    answer(terminal, "Take back 1 turn", "f")
    terminal.wait_for("Deleted: made")
    assert "❯ look\n" in re.sub(" +\n", "\n", terminal.screen) and "a b.png" in terminal.screen
    terminal.press("C-u", "BSpace", "C-u")
    terminal.submit("/new")
    terminal.wait_for("A new session")
    terminal.submit("again")
    assert b"data:image/png" in eventually(lambda: desk.server.requests[2:])[0].raw


def test_the_tray_adds_by_path_and_from_the_clipboard(desk):
    Image.new("RGB", (8, 8), "red").save(desk.project / "red.png")
    Image.new("RGB", (16, 9), "blue").save(desk.outside / "blue.png")
    program(desk.outside, "xclip", f"cat {desk.outside}/blue.png")
    terminal = desk.open("/image", showing="None yet", env={"PATH": f"{desk.outside}:/usr/bin:/bin", "DISPLAY": ":9"})
    for name, outcome in (("none.png", "Cannot read the image"), ("red.png", "8×8")):
        terminal.press("a")
        terminal.wait_for("Add an image")
        terminal.submit(name)
        terminal.wait_for(outcome)
    terminal.press("v")
    terminal.wait_for("16×9")
    terminal.press("d")
    terminal.wait_for("1 image,")
    terminal.press("Escape")
    terminal.wait_for("Attached to your next message: red.png")
    terminal.tmux("send-keys", "-l", "\x1b[<2;5;5M\x1b[<2;5;5m")  # A right click.
    terminal.wait_for("red.png, clipboard-")


def test_a_denial_with_a_reason_after_the_whole_diff(desk):
    file = desk.write(desk.outside / "conf", "x=1\n")
    desk.server.script(call("edit", path=str(file), old_text="1", new_text="2"), "understood")
    terminal = desk.open("go", showing="+ x=2")
    assert terminal.value("window_bell_flag") == "1" and terminal.value("pane_title").startswith("?")
    answer(terminal, "“Always” grants", "r")
    terminal.wait_for("Tell the model")
    terminal.submit("do not, and ask Ops")
    terminal.wait_for("understood")
    assert desk.server.requests[1].results[0].endswith("do not, and ask Ops") and file.read_text() == "x=1\n"


def test_btw_answers_during_a_turn_and_leaves_no_trace(desk):
    waiting = call("run_command", command="echo waiting-$((1+1)); until [ -e go ]; do sleep 0.1; done")
    desk.server.script(waiting, call("list_dir"), "a marsupial", "main is done")
    terminal = desk.open("the main task", showing="waiting-2")
    terminal.submit("/btw what's a quokka")
    terminal.wait_for("a marsupial")
    desk.write("go")
    terminal.press("Escape")
    terminal.wait_for("main is done")
    main, aside, _, later = desk.server.requests
    assert aside.extends(main) and later.extends(main) and b"quokka" not in later.raw + desk.logs[0].read_bytes()
    assert desk.logs[0].read_text().count('"purpose":"btw"') == 2


def test_a_queued_message_can_be_taken_back(desk):
    desk.server.script(Say("half", then="hang"))
    terminal = desk.open("go", showing="half")
    terminal.submit("on second thought")
    terminal.wait_for("queued: on second thought")
    terminal.press("Up")
    terminal.wait_for("❯ on second thought")
    terminal.wait_until_gone("queued:")
    assert "Esc interrupts" in terminal.screen


def test_the_users_command_runs_in_the_sandbox_and_the_model_hears_of_it(desk):
    terminal = desk.open(f"!touch {desk.outside}/a; echo $((6000+42)); sleep 40", showing="6042")
    terminal.press("Escape")
    terminal.wait_for("Interrupted before it finished")
    terminal.submit("so?")
    assert "6042" in eventually(lambda: desk.server.requests)[0].text and not (desk.outside / "a").exists()
    terminal.press("C-d")
    terminal.wait_for("[exit 0]")
    resumed = desk.open("--continue", showing="6042")
    resumed.wait_for("test/m")  # The transcript shows before the agent and the history are there.
    resumed.press("Up")
    assert eventually(lambda: resumed.screen.count("❯ so?") == 2)


def test_the_editor_but_none_from_the_workspace(desk):
    editor = program(desk.outside, "my editor", 'printf "%s and more\\r\\n" "$(cat "$2")" > "$2"')
    terminal = desk.open(env={"EDITOR": f"'{editor}' --wait"})
    terminal.press("-l", "draft")
    terminal.wait_for("draft")
    terminal.press("C-g", "C-g")
    terminal.wait_for("❯ draft and more")
    planted = desk.open(env={"EDITOR": str(program(desk.project, "ed", "true"))})
    planted.press("C-g")
    planted.wait_for("The editor '")  # The rest wraps where the path's length puts it.


@pytest.mark.parametrize(
    ("script", "said"), [("exit 1", "unconfirmed"), ('case "$*" in *-o) cat c;; *) cat > c;; esac', "Copied 5")]
)
def test_copy_says_what_worked(desk, script, said):
    program(desk.outside, "xclip", f"cd {desk.outside}; {script}")
    desk.server.script("See:\n\n```py\nx = 1\n```")
    terminal = desk.open("go", showing="x = 1", env={"PATH": f"{desk.outside}:/usr/bin:/bin", "DISPLAY": ":9"})
    terminal.tmux("set", "-s", "set-clipboard", "on")
    terminal.wait_until_gone("Working")
    terminal.submit("/copy code")
    terminal.wait_for(said)
    assert terminal.tmux("show-buffer") == "x = 1"


@pytest.mark.parametrize("line", ["/experiments play", "/btw and?"])
def test_a_selection_in_a_panel_is_copied(desk, line):
    desk.configure(titles=False)
    desk.server.script("first", "go")
    terminal = desk.open("go", showing="first")
    terminal.tmux("set", "-s", "set-clipboard", "on")
    terminal.wait_until_gone("Working")
    terminal.submit(line)
    terminal.wait_for("Not part of" if "btw" in line else "later")
    assert eventually(lambda: any("│" in row and " go" in row for row in terminal.screen.split("\n")))
    *above, start = terminal.screen.rpartition(" go")[0].split("\n")
    x, y = len(start) + 2, len(above) + 1
    terminal.press("-l", f"\x1b[<0;{x};{y}M\x1b[<32;{x + 1};{y}M\x1b[<0;{x + 1};{y}m")
    terminal.wait_for("2 characters")
    assert terminal.tmux("show-buffer") == "go"


def test_a_users_theme_is_previewed_and_saved_alone(desk):
    desk.write(desk.config.parent / "themes/Zinc.toml", '\ufeffAccent = "#FF00AA"\r\n')
    before = json.loads(desk.config.read_text())
    terminal = desk.open("/theme", showing="zinc", env={"COLORTERM": "truecolor"})
    terminal.press("Up")
    assert eventually(lambda: "255;0;170" in terminal.tmux("capture-pane", "-p", "-e"))
    terminal.press("Enter")
    terminal.wait_for("The theme is now zinc")
    assert json.loads(desk.config.read_text()) == before | {"theme": "zinc"}


@pytest.mark.parametrize("text", ['accent = "pinkish"', "accent = 3", 'acent = "red"', 'code = "nope"', "= x"])
def test_a_broken_theme_is_a_warning(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    warnings = []
    assert "mine" not in all_themes([tmp_path], warnings.append) and "mine.toml" in warnings[0]


def test_no_color(desk):
    desk.server.script("# Title\n\n```py\ndef f(): pass\n```")
    terminal = desk.open("go", showing="def f", env={"NO_COLOR": "1"})
    codes = {
        code
        for codes in re.findall(r"\x1b\[([\d;]+)m", terminal.tmux("capture-pane", "-p", "-e"))
        for code in codes.split(";")
    }
    assert codes <= {"0", "1", "2", "3", "4", "7", "39", "49"}


def test_remapped_keys(desk):
    desk.configure(keys={"send": "ctrl+s", "newline": "enter", "switch_mode": "f2"})
    terminal = desk.open()
    terminal.press("a", "Enter", "b", "BTab", "F2", "C-s")
    assert eventually(lambda: desk.server.requests)[0].messages[1]["content"] == "a\nb"
    terminal.wait_for("· plan ·")


def test_an_error_in_a_worker_is_shown_and_the_draft_lives_on(desk):
    desk.turn()
    terminal = desk.open("--continue")
    (desk.config.parent / "exports").write_text("in the way")
    terminal.submit("/session export")
    terminal.press("-l", "my draft")
    terminal.wait_for("Cannot write")
    terminal.wait_for("❯ my draft")


def test_ctrl_c_in_a_waiting_editor_ends_only_that(desk):
    terminal = desk.open(env={"EDITOR": str(program(desk.outside, "slow", "echo Editing now; exec sleep 40"))})
    terminal.press("-l", "draft")
    terminal.press("C-g")
    terminal.wait_for("Editing now")
    terminal.press("C-c")
    terminal.wait_for("the message is as it was")
    assert "❯ draft" in terminal.screen


def test_keys_in_one_burst_go_where_they_were_meant_to(desk):
    terminal = desk.open()
    terminal.press("x", "C-c", "y", "z", "C-a", "C-d", "Enter")
    assert eventually(lambda: desk.server.requests)[0].messages[1]["content"] == "z"
    terminal.wait_until_gone("Working")
    terminal.press("C-p", "cost", "Enter")
    terminal.wait_for("Cost of this session")
    terminal.press("draft", "C-a", "C-f", "nowhere", "C-d")
    terminal.wait_for("No match")
    terminal.paste("\x9d2;stolen\x9c")
    terminal.wait_for("\ufffd2;stolen")
    terminal.press("Escape")
    terminal.wait_for("❯ draft")
    terminal.press("C-c", "C-d")
    terminal.wait_for("[exit 0]")
    assert "Warning" not in terminal.screen and len(desk.server.requests) == 1
