"""Hiding goes by what a result is worth, and a summary leaves each answer with its question."""

import re

import pytest

from enki_tui.core.entries import Reply, ToolCall, ToolResult, UserMessage
from enki_tui.features.compaction.hiding import Hiding, is_stub
from tests.support.server import Say, call

LARGE = "a line of a file\n" * 1_000


def steps(*made):
    """Each is a tool's name, its arguments, its result, and any more fields of that."""
    messages = [UserMessage("go")]
    for number, (name, arguments, text, *more) in enumerate([*made, ("plan", "{}", "ok")], 1):
        messages.append(Reply((ToolCall(f"c{number}", name, arguments),), "p/m"))
        messages.append(ToolResult(f"c{number}", name, text, id=number, **(more[0] if more else {})))
    return messages


def read(path, text=LARGE):
    return "read_file", f'{{"path": "{path}"}}', text


def stubs(messages, allowance, ceiling=10**6):
    return {
        message.id: message.text for message in Hiding.of(messages, allowance, ceiling).messages if is_stub(message)
    }


def test_the_superseded_go_first_and_say_why():
    medium = LARGE[:4_000]
    edit = ("edit", '{"path": "./b"}', "Edited.")
    messages = steps(
        read("kept"), read("a", medium), read("b", medium), read("a", medium), edit, read("new", LARGE * 2)
    )
    hidden = stubs(messages, 9_000)
    assert hidden.keys() == {2, 3} and "repeated later" not in hidden[3]
    assert "read again later" in hidden[2] and "changed since" in hidden[3]


def test_a_failed_edit_and_another_page_supersede_nothing():
    page = ("read_file", '{"path": "a", "offset": 900}', LARGE[:2_000])
    messages = steps(
        read("a"), page, ("edit", '{"path": "a"}', "No match.", {"status": "failed"}), read("b", LARGE * 2)
    )
    assert not stubs(messages, 9_000)


def test_the_largest_go_before_older_ones_of_middling_size():
    assert stubs(steps(read("old", LARGE[:3_000]), read("large", LARGE * 2), read("last")), 5_000).keys() == {2}


def test_small_results_reports_and_skills_go_last_and_only_for_need():
    messages = steps(
        ("skill", '{"name": "deploy"}', LARGE[:8_000]),
        ("task", '{"id": "t1"}', LARGE[:4_000], {"display": {"kind": "agent"}}),
        ("run_command", '{"command": "pytest"}', "FAILED test_a " * 80, {"status": "failed"}),
        ("run_command", '{"command": "ls"}', "a.py " * 220),
        ("task", '{"id": "t2"}', LARGE, {"display": {"kind": "command"}}),
        read("large"),
    )
    gone = [sorted(stubs(messages, 100, ceiling)) for ceiling in (10**6, 3_900, 3_650, 3_000)]
    assert gone == [[5, 6], [4, 5, 6], [3, 4, 5, 6], [1, 3, 4, 5, 6]]


def test_the_model_is_told_once_what_went_and_batches_stay_rare(desk, server):
    desk.configure(model={"context_window": 40_000})
    server.window = 40_000
    for number in range(30):
        desk.write(f"{number}.txt", f"file {number}\n" + "x" * 70 + ("\n" + "y" * 70) * 110)
    failure = call("run_command", command="echo FAILED test_$((700000+42)); seq 100; false")
    desk.turn(failure, *(call("read_file", path=f"{number}.txt") for number in range(30)), sandbox=False)
    text = server.requests[-1].text
    assert [history.reason for history in desk.histories] == ["hide"] * 2 and "test_700042" in text
    assert len(re.findall(r"To make room, the output of \d+ earlier calls is now hidden: read_file", text)) == 1


def converse(desk, *exchanges):
    for prompt, reply in exchanges:
        desk.go_on(reply, prompt=prompt)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_each_answer_keeps_its_question_over_several_summaries(desk, server, api):
    desk.configure(provider={"api": api})
    long = "An unrelated opening. " + "Some 理由. " * 100 + "Shall I drop the heron table?"
    converse(
        desk, ("tidy up", long), ("yes", "And the otter table?"), ("yes", "Both are gone."), ("go on", "One or two?")
    )
    for _ in range(2):
        desk.command("/compact now")
    converse(desk, ("Only the second", "Fine."), ("thanks", "Bye."))
    desk.command("/compact")
    desk.go_on()
    text = server.requests[-1].text
    assert re.search(r"heron table\?.*yes.*otter table\?.*yes.*One or two\?.*Only the second.*Bye\.", text, re.DOTALL)
    assert "unrelated opening" not in text and text.count("heron") == text.count("One or two") == 1
    assert len(re.search(r"ended: …(.*heron table\?)", text)[1].encode()) <= 400


def test_a_summary_in_the_middle_of_a_turn_keeps_the_last_thing_said(desk, server):
    desk.configure(model={"context_window": 8_000})
    server.window = 8_000
    remark = Say("The cause is the walrus. " + "Well. " * 900 + "Next is the heron.", [("plan", {"steps": ["a"]})])
    desk.turn(remark, *(call("write_file", path=f"{n}", content="x " * 2_000) for n in range(3)))
    assert desk.histories[0].reason == "summary" and "Next is the heron." in server.requests[-1].text


def test_messages_that_are_left_out_are_counted_and_can_be_listed(desk, server):
    desk.configure(model={"context_window": 8_000})
    server.window = 8_000
    converse(desk, *((f"Rule {number} is this: " + "be careful " * 25, "Noted.") for number in range(30)))
    desk.command("/compact")
    desk.go_on()
    text = server.requests[-1].text
    missing = [number for number in range(30) if f"Rule {number} " not in text]
    count, ids = re.search(r"(\d+) more messages of the user's \(id …, ([\d, ]+)\)", text).groups()
    assert int(count) == len(missing) > 12
    assert f"Rule {missing[-1]} " in desk.use("recall", {"continue_newest": True}, id=ids.split(", ")[-1]).text
    assert "Rule 1 " in desk.use("recall", {"continue_newest": True}, kind="user").text


@pytest.mark.parametrize(("status", "is_repeated"), [("doing", True), ("done", False)])
def test_the_summariser_is_told_what_stays_and_a_finished_plan_does_not(desk, server, status, is_repeated):
    desk.turn(call("plan", steps=[{"text": "feed the walrus", "status": status}]), prompt="the rule")
    desk.command("/compact")
    asked = server.side_requests[0].text
    assert ", kept] the rule" in asked and "spend your words on the rest" in asked
    desk.go_on()
    assert ("<ledger>" in asked) == ("feed the walrus" in server.requests[-1].text) == is_repeated


def test_pasted_logs_do_not_push_out_short_decisions_and_the_summariser_hears_of_their_cut(desk, server):
    desk.configure(model={"context_window": 14_000})
    server.window = 14_000
    pastes = ((f"Log {number}: " + "a line of it\n" * 210, "Seen.") for number in range(5))
    converse(desk, ("start", "Heron or otter?"), ("the second", "Done."), *pastes, ("go on", "Done."))
    desk.command("/compact")
    desk.go_on()
    assert re.search(r"Heron or otter\?.*the second", server.requests[-1].text, re.DOTALL)
    assert "do not stay whole" in server.side_requests[0].text


def test_a_yes_keeps_what_it_agreed_to_without_a_question_mark(desk, server):
    converse(desk, ("start", "Say yes to drop the heron table."), ("yes", "Say yes to force-push."), ("yes", "Done."))
    desk.command("/compact")
    desk.go_on()
    assert re.search(r"heron table.*yes.*force-push.*yes", server.requests[-1].text, re.DOTALL)
