import io
import os
import signal

import pytest
from rich.console import Console

from enki_tui import CommandHandler
from enki_tui.drawing.blocks import MarkdownBlock
from tests.providers.test_images import picture
from tests.support.desk import ENKIBALL
from tests.support.server import Say, call, error
from tests.support.terminal import eventually, pause_typing

pytestmark = pytest.mark.needs("tmux", "bwrap")
TABLE = "**Found** it:\n\n| port | state |\n|---|---|\n| 22 | open |\n\n[red]text[/red] \x1b]2;title\x07end"


def at_prompt(terminal, text=""):
    assert eventually(lambda: terminal.screen.rstrip().endswith(f"❯ {text}".strip())), terminal.screen


def send(terminal, line):
    at_prompt(terminal)
    terminal.submit(line)


def await_prompt(terminal, method):
    """The app's is always there."""
    if method == "run":
        at_prompt(terminal)


def scrollback(terminal):
    return terminal.tmux("capture-pane", "-p", "-S", "-2000")


def test_a_turn_is_drawn_once_and_redrawn_alike_when_it_is_resumed(desk, server):
    desk.write("a.txt", "the whole result")
    lines = "\n".join(f"line {number}." for number in range(80))
    server.script(call("read_file", path="a.txt"), f"{lines}\n\n{TABLE}")
    terminal = desk.open("--cli", showing="❯")
    send(terminal, "look")
    terminal.wait_for("[red]text[/red] end")
    send(terminal, "/new")
    terminal.wait_for("A new session")
    live = scrollback(terminal).partition("❯ look")[2].partition("❯ /new")[0]
    assert live.count("line 3.") == 1 and "✓ Read a.txt" in live and "22    open" in live and "**" not in live
    send(terminal, "/session use 1")
    terminal.wait_for("Resumed")
    assert scrollback(terminal).count(live.rstrip()) == 2 and "the whole result" not in scrollback(terminal)
    terminal.press("C-d")
    terminal.wait_for("[exit 0]")
    assert f"--resume {desk.logs[0].stem}" in terminal.screen


@pytest.mark.parametrize("key", ["Escape", "C-c"])
def test_an_interrupt_keeps_the_text_and_what_was_typed_meanwhile(desk, server, key):
    server.script(Say("so far", then="hang"))
    terminal = desk.open("--cli", "go", showing="so far")
    terminal.press("-l", "next")
    terminal.wait_until_read()  # The terminal drops unread keys at a Ctrl+C.
    terminal.press(key)
    at_prompt(terminal, "next")
    terminal.press("C-j", "x", "Enter")
    assert eventually(lambda: len(server.requests) == 2)
    assert [message["content"] for message in server.requests[1].messages[-2:]] == ["so far", "next\nx"]


def test_approvals(desk, server):
    file = desk.write(desk.outside / "a.txt", "content")
    reading = call("read_file", path=str(file))
    server.script(reading, reading, reading, "first over", reading)
    terminal = desk.open("--cli", "go", showing="deny with a reason", height=60)
    for asked, key in enumerate("ro", 1):
        assert eventually(lambda asked=asked: terminal.screen.count("o once") == asked)
        terminal.press(key)
        if key == "r":
            terminal.wait_for("Why not?")
            terminal.submit("too private")
    assert eventually(lambda: terminal.screen.count("o once") == 3)
    terminal.press("Escape")
    terminal.wait_for("Interrupted.")
    assert "too private" in server.requests[1].results[0] and "content" in server.requests[2].results[0]
    assert len(server.requests) == 3


def test_typing_in_progress_answers_no_question(desk, server):
    server.script(call("run_command", command="touch made", privilleged=True))
    terminal = desk.open("--cli", showing="❯")
    terminal.press("-l", "go\rno, " + "o" * 50)
    terminal.wait_for("o once")
    terminal.press("Escape")
    at_prompt(terminal, "no, " + "o" * 50)
    assert not (desk.project / "made").exists()


def test_a_paste_answers_no_question_and_runs_none_of_its_lines(desk, server):
    server.script(call("run_command", command="touch made", privilleged=True))
    terminal = desk.open("--cli", "go", showing="o once")
    terminal.press("-l", "ok ")
    terminal.wait_until_read()
    pause_typing()
    terminal.paste("o\n/debug open('made', 'w')\n!touch made\nend")
    terminal.wait_until_read()
    pause_typing()  # Or the Esc alone would keep the paste from counting as an answer.
    terminal.press("Escape")
    terminal.wait_for("❯ ok o\n  /debug")
    assert len(server.requests) == 1 and list(desk.project.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_keeps_the_reply_and_puts_the_terminal_back(desk, server, number):
    server.script(Say("so far", then="hang"))
    terminal = desk.open_program("from enkiball import EnkiballCLI; EnkiballCLI().run('go')", "so far")
    os.kill(terminal.pid, number)
    terminal.wait_for(f"[exit {128 + number}]")
    terminal.press("-l", "echoed")
    terminal.wait_for("echoed")
    assert "so far" in desk.logs[0].read_text() and terminal.value("cursor_flag") == "1"


def test_a_signal_in_the_middle_of_a_key_ends_the_command(desk):
    binding = "session.key_bindings.add('c-t')(lambda event: signal.raise_signal(signal.SIGTERM))"
    finding = "next(o for o in gc.get_objects() if type(o).__name__ == 'Repl')._prompt"
    terminal = desk.open("--cli", showing="❯")
    send(terminal, f"/debug import gc, signal; session = {finding}; {binding}; 6 * 700")
    terminal.wait_for("4200")
    at_prompt(terminal)
    terminal.press("C-t")
    terminal.wait_for("[exit 143]")


def test_a_programs_code_can_use_the_terminal(desk, server):
    program = """
        import argparse
        from enkiball import EnkiballCLI
        cli = EnkiballCLI(banner="Ready")
        cli.agent.register_tool(lambda: input("Colour? "), "ask")
        cli.register_command("name", lambda argv, c: print(c.prompt_session.prompt("Name? ", bottom_toolbar="BAR") * 2))
        cli.register_command("flags", lambda argv, c: argparse.ArgumentParser().parse_args(argv[1:]))
        cli.run()
    """
    server.script(call("ask"))
    terminal = desk.open_program(program, "Ready")
    for line, question, answer in (("go", "Colour?", "green"), ("/name", "Name?", "Jo")):
        send(terminal, line)
        terminal.wait_for(question)
        terminal.submit(answer)
    send(terminal, "/flags --bad")
    terminal.wait_for("/flags failed")
    at_prompt(terminal)
    assert server.requests[-1].results == ["green"] and "JoJo" in terminal.screen


def test_history_completion_and_revert(desk, server):
    (desk.config.parent / "history").write_text("\n# then\n+from before\n")
    desk.write("notes.txt")
    terminal = desk.open("--cli", showing="❯")
    terminal.press("-l", "see @not")
    terminal.wait_for("@notes.txt")
    terminal.press("Tab", "Enter")
    send(terminal, "/revert")
    at_prompt(terminal, "see @notes.txt")
    terminal.press("C-c")
    at_prompt(terminal)
    terminal.press("Up", "Up", "Up")
    at_prompt(terminal, "from before")
    assert "+see @notes.txt" in (desk.config.parent / "history").read_text()


def test_piped_lines_run_but_never_debug(desk, server):
    server.script(error(401, "bad key"), call("list_dir"), "/debug open('by-model', 'w')")
    lines = [
        "\ufeff/DEBUG open('by-file', 'w')",
        "",
        "fails",
        "/notice add 'it is late'",
        "/stream no",
        "go",
        "/exit",
        "never",
    ]
    done = desk.run("--cli", "--no-session", "/debug open('by-flag', 'w')", piped="\r\n".join(lines))
    assert done.returncode == 1 and done.stdout.count("only when it is typed") == 2 and "bad key" in done.stdout
    assert "\x1b" not in done.stdout and list(desk.project.iterdir()) == desk.logs == []
    assert len(server.requests) == 3 and server.requests[-1].body["stream"] is False
    assert server.requests[-1].results[0].endswith("<sys-notice>it is late</sys-notice>")


PROGRAM = """
    import sqlite3, threading
    from enkiball import Enkiball, EnkiballCLI

    def note(*words):
        with open("../outside/notes", "a") as file:
            print(*words, file=file)

    class Lock:
        __enter__ = lambda self: note("locked")
        __exit__ = lambda self, *error: note("unlocked")

    def transform(text, images):
        assert text != "boom", "no boom"
        return f"{text} {[path[-5:] for path in images]}", "It is Tuesday."

    def target(argv, context):
        "Set the target"
        context.agent.load_messages([*context.agent.messages, {"role": "system", "content": f"Target {argv[1]}"}])
        context.console.print("set to", argv[1].upper(), style="green")

    agent = Enkiball(approval=True)
    agent.register_tool(lambda: "pong", "ping", risk="L1")
    agent.chat("from the program")
    cli = EnkiballCLI(
        agent, banner="Mine [v1]", history_path="../outside/history", input_transform=transform, turn_lock=Lock(),
        on_session_change=lambda session: note("changed", agent.user_turn_count()), debug_scope={"answer": 6040},
        btw_context=lambda: "Whisper.",
    )
    cli.register_command("target", target, completions=["db-one"])
    cli.register_command("/bye", lambda argv, context: False)
    cli.METHOD()
    print("after:", agent.chat("unsaved").content, len(agent.list_sessions()))
"""


@pytest.mark.parametrize("method", ["run", "run_app"])
def test_an_embedded_front_end_uses_every_argument(desk, server, method):
    def step(line, shown):
        terminal.submit(line)
        terminal.wait_for(shown)
        if method == "run":
            at_prompt(terminal, "boom" * (line == "boom"))

    picture(desk, "a.png")
    server.script("first", call("ping"), "second")
    terminal = desk.open_program(PROGRAM.replace("METHOD", method), "Mine [v1]")
    terminal.wait_for("from the program")
    await_prompt(terminal, method)
    terminal.press("-l", "/target d")
    terminal.wait_for("db-one")
    terminal.press("C-u")
    step("/target 'db two'", "set to DB TWO")
    step("/target", "IndexError")
    step("/debug print('out' * 2); answer + agent.user_turn_count() + len(cli.list_custom_commands())", "6043")
    assert "outout" in terminal.screen
    step("boom", "no boom")
    terminal.press("C-u")
    step("/image add a.png", "1 image")
    terminal.submit("hello")
    terminal.wait_for("deny with a reason")
    if method == "run":
        pause_typing()
    else:
        terminal.wait_until_armed()
    terminal.press("o")
    terminal.wait_for("second")
    assert all(text in server.requests[-1].text for text in ("Target db two", "hello ['a.png']", "Tuesday", "pong"))
    await_prompt(terminal, method)
    terminal.wait_until_gone("Working")
    step("/new", "A new session")
    terminal.submit("/btw psst")
    assert eventually(lambda: "Whisper." in server.requests[-1].text)
    if method == "run":
        at_prompt(terminal)
    else:
        terminal.wait_for("Esc close")
        terminal.press("Escape")
        terminal.wait_until_gone("Esc close")
    terminal.submit("/bye")
    terminal.wait_for("after: ok 1")
    terminal.wait_for("[exit 0]")
    assert (desk.outside / "notes").read_text().split("\n")[:3] == ["locked", "unlocked", "changed 0"]
    assert "+/bye" in (desk.outside / "history").read_text()


@pytest.mark.parametrize("method", ["run", "run_app"])
def test_the_program_can_follow_and_interrupt_the_users_turn(desk, server, method):
    program = f"""
        import threading, time
        from pathlib import Path
        from enkiball import Enkiball, EnkiballCLI

        def watch():
            while "so far" not in (live := agent.capture()).content:
                time.sleep(0.02)
            agent.interrupt()
            agent.wait()
            seen.extend([live.tool_events, live.in_progress, agent.capture().in_progress, agent.interrupted])
            Path("../outside/watched").touch()

        seen = []
        agent = Enkiball(on_tool_event=lambda call: seen.append((call, len(agent.list_sessions()))))
        threading.Thread(target=watch, daemon=True).start()
        EnkiballCLI(agent).{method}("go")
        print(*seen)
    """
    server.script(call("list_dir"), Say("so far", then="hang"), "once more")
    terminal = desk.open_program(program, "Interrupted.")
    assert eventually((desk.outside / "watched").exists)
    await_prompt(terminal, method)
    terminal.press("C-d")
    terminal.wait_for("('list_dir({})', 1) ['list_dir({})'] True False True")


@pytest.mark.parametrize("method", ["run", "run_app"])
def test_a_command_can_change_the_commands(desk, method):
    program = f"""
        from enkiball import EnkiballCLI

        def arm(argv, context):
            cli.register_command("fire", lambda argv, context: print("Fired."))
            cli.unregister_command("mode")
            print("Armed.")

        cli = EnkiballCLI()
        cli.register_command("mode", arm)
        cli.{method}("/mode")
    """
    terminal = desk.open_program(program, "Armed.")
    for line, shown in (("/fire now", "Fired."), ("/mode plan", "Mode plan")):
        await_prompt(terminal, method)
        terminal.submit(line)
        terminal.wait_for(shown)


def test_the_embedded_app_outlives_a_stuck_tool_and_a_failing_callback(desk, server):
    program = """
        import time
        from enkiball import Enkiball, EnkiballCLI

        agent = Enkiball(on_tool_event=lambda call: 1 / call.count("stuck"))
        agent.register_tool(lambda: time.sleep(600), "stuck")
        EnkiballCLI(agent).run_app("go")
    """
    server.script(call("stuck"), call("run_command", command="sleep 600"), "at last")
    terminal = desk.open_program(program, "● stuck")
    terminal.press("Escape")
    for shown, line in (("■ stuck", "again"), ("ZeroDivisionError", "once more")):
        terminal.wait_for(shown)
        terminal.wait_until_gone("Working")
        terminal.submit(line)
    terminal.wait_for("at last")
    assert "■ Run" in terminal.screen


def test_the_embedded_app_goes_on_with_a_session_that_was_let_go(desk, server):
    program = """
        from enkiball import Enkiball, EnkiballCLI

        with Enkiball(persist=True) as agent:
            agent.chat("one")
        EnkiballCLI(agent).run_app("/pin keep this")
    """
    server.script("first", "second")
    terminal = desk.open_program(program, "Pinned")
    terminal.submit("two")
    terminal.wait_for("second")
    assert "keep this" in server.requests[-1].text


def test_debug_in_the_app_runs_only_what_is_typed(desk):
    with desk.library() as agent:
        agent.load_messages([{"role": "user", "content": "/debug open('by-log', 'w')"}])
        agent.save_session()
    terminal = desk.open("--continue", "/debug open('by-flag', 'w')", showing="only when it is typed")
    terminal.submit("/debug agent.user_turn_count() + 7000")
    terminal.wait_for("7001")
    terminal.submit("/debug import gc; 8000 + gc.isenabled()")
    terminal.wait_for("8001")
    terminal.submit("/revert")
    terminal.wait_for("back in the prompt")
    terminal.press("Enter")
    assert eventually(lambda: desk.server.requests) and list(desk.project.iterdir()) == []


def test_a_command_handler_serves_a_programs_own_loop(desk):
    agent, console = desk.library(), Console(file=io.StringIO())
    handler = CommandHandler(console, agent)
    handler.register_command(
        "Diff", lambda argv, context: context.console.print(*argv, context.prompt_session, sep="|")
    )
    assert handler.handle("/diff 'a b'", "session") and "/diff|a b|session" in console.file.getvalue()
    assert handler.list_custom_commands() == ["diff"] and handler.unregister_command("/diff")
    assert handler.handle("/model other") and agent.model == "other"
    assert handler.handle("hello") and not desk.logs
    assert handler.handle("/session rename kept") and [record.name for record in agent.list_sessions()] == ["kept"]
    assert not handler.handle("/exit")


def test_a_block_that_cannot_be_drawn_does_not_end_the_turn(desk, server, monkeypatch):
    monkeypatch.setattr(MarkdownBlock, "draw", lambda *arguments: 1 / 0)
    server.script(Say("**still here**", [("list_dir", {})]), "the end")
    console = Console(file=io.StringIO())
    CommandHandler(console, desk.library()).handle("go")
    assert all(text in console.file.getvalue() for text in ("**still here**", "✓ List", "the end"))


def test_the_help_can_be_read_at_80_columns(desk):
    assert "  Show or set the risk policy: [strict|auto|danger]" in desk.run("--cli", piped="/help\n").stdout


def test_login_saves_a_server_that_answers_and_copy_reaches_the_terminals_clipboard(desk, server):
    server.script("OK", "Run this:\n```sh\nmake all\n```")
    terminal = desk.open("--cli", showing="❯")
    terminal.tmux("set", "-s", "set-clipboard", "on")
    send(terminal, "/login")
    for sign, answer in {"Provider:": "", "Address:": server.url, "API key:": "the-new-key", "Model:": "other"}.items():
        terminal.wait_for(sign)
        terminal.press(*[answer] * bool(answer), "Enter")
    terminal.wait_for("/other; saved in")
    assert "the-new-key" in desk.config.read_text() and "the-new-key" not in scrollback(terminal)
    send(terminal, "how?")
    terminal.wait_for("make all")
    send(terminal, "/copy code")
    terminal.wait_for("8 characters")
    assert terminal.tmux("show-buffer").strip() == "make all" and server.requests[-1].body["model"] == "other"


def test_what_is_typed_before_the_first_prompt_is_sent_as_one_message(desk, server):
    late = ("sh", "-c", 'echo starting; until [ -e typed ]; do sleep 0.05; done; exec "$0" --cli', ENKIBALL)
    terminal = desk.open(command=late, showing="starting")
    terminal.press("one", "Enter", "two", "Enter")
    terminal.wait_for("two")
    desk.write("typed")
    assert eventually(lambda: server.requests)[0].messages[-1]["content"] == "one\ntwo"


def test_the_embedded_app_shows_the_warnings_of_its_start(desk):
    desk.configure(keys={"nonsense": "ctrl+x"})
    desk.open_program("from enkiball import Enkiball, EnkiballCLI; EnkiballCLI(Enkiball()).run_app()", "nonsense")
