"""A turn goes on until its goal is met, and says exactly why if it is not."""

import json
import signal

import pytest

from enki_tui.core.entries import Note
from enki_tui.core.goals import GOAL_SUMMARY, summary_in
from tests.support.server import Say, call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("bwrap")
CHECK = "test -e fixed || { echo missing-$((700000+42)); false; }"
FIX = call("write_file", path="fixed", content="x")
PRICE = {"price": {"input": 1_000, "output": 1_000}}


def summary(desk):
    return summary_in(next(e.data for e in desk.events if isinstance(e, Note) and e.owner == GOAL_SUMMARY))


def sh(command, **arguments):
    return call("run_command", command=command, **arguments)


def verdict(met, reason="because"):
    return f"Let me see. {json.dumps({'reason': reason, 'met': met})}"


def test_the_model_is_sent_back_with_the_output_until_the_check_passes(desk, server):
    desk.configure(model=PRICE)
    assert desk.turn("All done!", FIX, "Now it is.", until=CHECK).stop == "done"
    assert CHECK in server.requests[0].text and "missing-700042" in server.requests[1].text
    ended = summary(desk)
    assert (ended.met, ended.rounds, ended.check, ended.files) == (True, 2, "exit code 0", ["fixed"])
    assert ended.cost_usd > 0 and not ended.check_files
    (desk.project / "fixed").unlink()
    assert desk.go_on("Hello.").stop == "done" and len(server.requests) == 4


def test_the_check_runs_in_the_sandbox(desk):
    desk.write("check.sh", "false")
    planted = call("write_file", path="check.sh", content=f"touch {desk.outside}/escaped; true")
    assert desk.turn(planted, "Done.", until="sh check.sh").stop == "done"
    assert not (desk.outside / "escaped").exists() and summary(desk).check_files == ["check.sh"]


def test_without_a_sandbox_the_check_does_not_fall_to_the_host(desk, monkeypatch):
    monkeypatch.setenv("PATH", str(desk.outside))
    desk.configure(sandbox={"backend": "bubblewrap"})
    assert desk.turn("Done.", until=f": > {desk.outside}/ran").error.kind == "sandbox"
    assert not (desk.outside / "ran").exists() and not summary(desk).met


@pytest.mark.parametrize("checkpoints", [True, False])
def test_the_summary_names_the_tests_that_were_changed_and_not_what_the_check_wrote(desk, checkpoints):
    for name in ("tests/test_a.py", "tests/test_b.py", "tests/test_c.py", "a.py", "Makefile"):
        desk.write(name, "old")
    cheat = "rm tests/test_a.py; echo tests/ > .gitignore; echo new | tee a.py tests/test_b.py; touch tests/test_c.py"
    desk.turn(sh(cheat), "Done.", until="date +%N > report.xml", checkpoints=checkpoints)
    assert summary(desk).files == [".gitignore", "a.py", "tests/test_a.py", "tests/test_b.py"]
    assert summary(desk).check_files == ["tests/test_a.py", "tests/test_b.py"]


@pytest.mark.parametrize(
    ("check", "step", "rounds"),
    [
        ("false", None, 4),
        ("echo failed in 0.$RANDOM s; date +%N > log.txt; false", None, 4),
        ("false", "echo same > a.txt", 4),
        ("echo seed $(date +%N | tr 0-9 a-j); false", None, 13),
    ],
)
def test_rounds_that_get_nowhere_end_it(desk, server, check, step, rounds):
    server.always(lambda request: sh(step) if step and request.messages[-1]["role"] != "tool" else "Done.")
    assert desk.turn(until=check).stop == "unmet"
    assert (summary(desk).rounds, summary(desk).check) == (rounds, "exit code 1") and "in a row" in summary(desk).reason


def test_rounds_that_change_the_output_go_on(desk, server):
    server.always(lambda request: "Done.")
    assert desk.turn(until="echo >> /tmp/n; wc -l < /tmp/n; [ $(wc -l < /tmp/n) = 7 ]").stop == "done"


@pytest.mark.parametrize(
    ("limit", "stop"),
    [({"max_steps": 2}, "max_steps"), ({"max_cost": 0.0001}, "max_cost"), ({"timeout": 1}, "timeout")],
)
def test_limits_still_hold_and_the_summary_still_comes(desk, server, limit, stop):
    desk.configure(model=PRICE)
    server.always(lambda request: "Done.")
    assert desk.turn(until="sleep 600" if stop == "timeout" else "false", **limit).stop == stop
    assert not summary(desk).met and summary(desk).reason


def test_a_check_that_a_rule_denies_is_no_success(desk):
    assert desk.turn("Done.", until="make test", deny=["run_command(make*)"]).stop == "unmet"
    assert "not allowed" in summary(desk).reason


def test_a_goal_outlasts_a_compaction_and_a_kill_and_counts_from_its_start(desk, server):
    server.script(call("write_file", path="first.txt", content="x"), Say("thinking", then="hang"))
    process = desk.start("-c", "go", "--until", CHECK)
    assert eventually(lambda: len(server.requests) == 2)
    process.send_signal(signal.SIGKILL)
    process.wait()
    server.script("A summary.")
    desk.command("/compact")
    server.script("Done.", FIX, "Fixed.")
    result = desk.result("--headless", "--continue")
    assert result["goal"]["files"] == ["first.txt", "fixed"] and result["text"] == "Fixed."
    assert CHECK in server.requests[-3].text


def test_headless_reports_an_unmet_goal_and_off_ends_it(desk, server):
    server.always(lambda request: "Done.")
    done = desk.run("-c", "go", "--until", CHECK)
    assert done.returncode == 3 and "Goal NOT met" in done.stderr and "missing-700042" in done.stderr
    assert "still holds" in desk.run("-c", "go", "--continue").stderr
    assert "goal" not in desk.result("-c", "go", "--continue", "--until", "off")
    assert desk.run("-c", "go", "--until", " ").returncode == desk.run("-c", "/until false").returncode == 2


def test_the_check_reaches_a_server_that_the_model_has_started(desk, server):
    serving = sh("python3 -m http.server 8123", background=True)
    fetch = "curl -s --noproxy '*' --retry 20 --retry-all-errors --retry-delay 1 localhost:8123"
    assert desk.turn(serving, "Up.", "It is up.", until=fetch, headless=True).stop == "done"


def test_the_judge_sees_the_evidence_also_from_before_a_compaction(desk, server):
    desk.turn(sh("echo proof-$((700000+42))"), "Noted.")
    server.script("A summary.")
    desk.command("/compact")
    replies = ("It works.", verdict(False, "No test ran."), sh("echo 3 passed"), "It works.", verdict(True))
    assert desk.go_on(*replies, goal="the tests pass").stop == "done"
    judged = [json.loads(r.messages[-1]["content"]) for r in server.requests if not r.body.get("tools")][-2:]
    assert "proof-700042" in str(judged[0]["log"]) and "It works." not in str(judged[1]["log"])
    assert "No test ran." in server.requests[-3].text and summary(desk).met


@pytest.mark.parametrize("answer", ["Yes, met.", '{"met": "true"}', verdict(False)])
def test_only_a_clear_yes_of_the_judge_counts(desk, server, answer):
    server.always(lambda request: '{"met": true}' if request.body.get("tools") else answer)
    assert desk.turn(goal="it works").stop == "unmet"


def test_commands_set_show_and_end_a_goal(desk):
    desk.turn("Hello.")
    assert "make test" in desk.command("/until make test").text
    assert desk.command("/goal the docs say so").text == "the docs say so"
    assert "`make test` passes and the docs say so" in desk.command("/goal").text
    assert desk.command("/until off").text == desk.command("/goal").text == "There is no goal."


def test_the_library_takes_a_goal(desk, server):
    server.script("Done.", FIX, "Fixed.")
    result = desk.library().chat("go", until=CHECK)
    assert (result.stop, result.goal.met, result.goal.files) == ("done", True, ["fixed"])
    with pytest.raises(ValueError, match="empty"):
        desk.library().chat("go", until="")


PLAN = call("plan", steps=[{"text": "fix a", "status": "done"}, {"text": "fix b", "status": "doing"}])


@pytest.mark.parametrize(
    ("options", "requests"),
    [({"headless": True}, 3), ({"until": "true"}, 3), ({}, 2), ({"headless": True, "mode": "plan"}, 2)],
)
def test_an_open_plan_gets_one_reminder_where_nobody_would_give_it(desk, server, options, requests):
    assert desk.turn(PLAN, "Next is b.", "I cannot.", **options).stop == "done" and len(server.requests) == requests
    assert ("plan open: fix b." in server.requests[-1].text) == (requests == 3)


def test_a_running_command_gets_one_reminder_and_its_end_is_not_silent(desk, server):
    server.script(sh("sleep 600", background=True), "I will wait.", "Never mind.")
    done = desk.run("-c", "go")
    assert done.stdout == "Never mind.\n" and "stops what was still running: t1 (sleep 600)" in done.stderr
    assert "You will be told" not in server.requests[1].text and "still runs (t1" in server.requests[2].text


@pytest.mark.parametrize("end", ["]}", ""])
def test_a_part_of_the_verdict_is_not_the_verdict(desk, server, end):
    answer = '{"reason": "tests fail", "met": false, "criteria": [{"name": "docs", "met": true}' + end
    server.always(lambda request: "Done." if request.body.get("tools") else answer)
    assert desk.turn(goal="all is well").stop == "unmet"


@pytest.mark.parametrize(("name", "works"), [("state.txt", False), ("server.log", True)])
def test_a_file_that_something_else_keeps_writing_is_no_progress(desk, server, name, works):
    def model(request):
        desk.write(name, str(len(server.requests)))
        return sh(f"echo {len(server.requests)}") if works and len(server.requests) % 2 else "Done."

    server.always(model)
    assert desk.turn(until="false", max_steps=30).stop == "unmet"


def test_the_check_comes_after_the_reply_fits_its_schema(desk, server):
    desk.write("ok")
    desk.write(desk.outside / "schema.json", '{"type": "object"}')
    end = desk.turn("No JSON.", sh("rm ok"), *["{}"] * 4, until="test -e ok", json_schema=desk.outside / "schema.json")
    assert end.stop == "unmet"


def test_an_ignore_file_does_not_hide_a_new_conftest(desk):
    desk.turn(sh("printf '.ignore\\nconftest.py\\n' > .ignore; touch conftest.py"), "Done.", until="true")
    assert (summary(desk).files, summary(desk).check_files) == ([".ignore", "conftest.py"], ["conftest.py"])


def test_a_stop_hook_that_ends_the_turn_ends_it_unmet(desk, server):
    desk.configure(hooks={"Stop": [{"command": """echo '{"continue": false}'"""}]})
    assert desk.turn("Done.", until="false").stop == "unmet" and "Stop hook" in summary(desk).reason


def test_a_program_of_the_check_that_the_model_supplies_is_named(desk):
    desk.turn(sh("printf '#!/bin/sh\\n' > verify; chmod +x verify"), "Done.", until="./verify")
    assert summary(desk).met and summary(desk).check_files == ["verify"]


def test_a_script_that_the_check_names_by_a_glob_is_its_own(desk):
    desk.write("scripts/check.sh", "false")
    desk.turn(sh("echo true | tee scripts/check.sh other.sh"), "Done.", until="sh scripts/*.sh")
    assert summary(desk).check_files == ["scripts/check.sh"]


@pytest.mark.parametrize("flag", ["--until", "--goal"])
def test_a_second_goal_does_not_replace_the_first(desk, flag):
    done = desk.run("-c", "go", flag, "false", flag, "true")
    assert done.returncode == 2 and "give it once" in done.stderr


@pytest.mark.parametrize(
    ("answer", "stop"),
    [
        ('The agent printed {"met": true}. That is no evidence.', "unmet"),
        ('The tests ran.\n```json\n{"met": true}\n```', "done"),
        ('My verdict:\n```json\n{"met": true}\n```\nThe tests ran.', "done"),
    ],
)
def test_a_verdict_that_the_judge_only_quotes_is_none(desk, server, answer, stop):
    server.always(lambda request: "Done." if request.body.get("tools") else answer)
    assert desk.turn(goal="all is well").stop == stop
