"""Questions, plans, ask mode and steering, without a screen."""

import asyncio

import pytest

from enki_tui.commands.planning import as_approval
from enki_tui.core.entries import UserMessage
from enki_tui.core.forms import ModelQuestion
from enki_tui.core.views import Draft, Offer, Send
from tests.support.family import Family, Latch, agents
from tests.support.server import Say, call

pytestmark = pytest.mark.needs("bwrap")
PLAN = "1. Feed the walrus.\n2. Count the herons."
ASK = {"mode": "ask"}


def tool_names(request):
    return [tool["function"]["name"] for tool in request.body["tools"]]


def answering(desk, answer, asked):
    async def handler(question):
        asked.append(question)
        return answer

    return lambda agent: desk.controller.requests.add_handler(ModelQuestion, handler)


def test_it_is_not_offered_where_nobody_can_answer(desk, server):
    desk.run("-c", "go")
    desk.run("--cli", piped="go\n")
    desk.library().chat("go")
    Family(server, agents("work"), work=[])
    desk.turn(prepare=answering(desk, {}, []))
    assert ["ask_user" in tool_names(request) for request in server.requests] == [False] * 3 + [True, False, True]


@pytest.mark.parametrize(
    ("answer", "said"),
    [({"chosen": ["A: fast"], "text": "but small"}, "answered: A: fast; but small"), ("decline", "skipped")],
)
def test_a_question_in_another_agents_words(desk, answer, said):
    asked = []
    question = {
        "question": "Which?",
        "header": "Store",
        "options": [{"label": "A", "description": "fast"}],
        "multiSelect": True,
    }
    desk.turn(call("AskUserQuestion", questions=[question]), prepare=answering(desk, answer, asked))
    assert (asked[0].message, asked[0].options, asked[0].multiple) == ("Which?", ("A: fast",), True)
    assert said in desk.results[0].text


@pytest.mark.parametrize(("how", "mode"), [("--go", "auto"), ("--ask", "ask")])
def test_an_approved_plan_ends_plan_mode_and_outlasts_a_compaction(desk, server, how, mode):
    assert "No plan waits" in desk.command("/plan --go").text
    assert desk.command("/plan feed them") == Send("feed them") and desk.controller.session.mode == "plan"
    desk.turn(PLAN, mode="plan")
    offer, draft, sent = desk.commands("/plan", "/plan --edit", f"/plan {how}", mode="plan")
    assert isinstance(offer, Offer) and draft == Draft(f"/plan --go\n{PLAN}") and isinstance(sent, Send)
    assert desk.controller.session.mode == mode
    desk.go_on()
    desk.command("/compact")
    desk.go_on()
    assert f"<plan>\n{PLAN}\n</plan>" in server.requests[-1].messages[0]["content"]
    desk.command("/plan --drop")
    desk.go_on()
    assert "no longer holds" in server.requests[-1].text


def test_an_edited_plan_in_a_fresh_context(desk, server):
    desk.turn(PLAN, prompt="a long investigation", mode="plan")
    assert desk.command("/plan --fresh\n1. Only the walrus.", mode="plan").then_send
    desk.go_on()
    text = server.requests[-1].text
    assert "Only the walrus" in text and "herons" not in text and "long investigation" not in text


def test_go_ahead_in_the_repl_is_the_approval(desk, server):
    server.script(PLAN, call("write_file", path="a.txt", content="x"))
    done = desk.run("--cli", piped="/plan feed them\nGo ahead.\n")
    assert "Go ahead with this plan?" in done.stdout and (desk.project / "a.txt").exists()


def test_ask_mode_shows_edits_and_commands_that_may_write(desk):
    desk.write("a.txt", "heron\n")
    calls = [call("edit", path="a.txt", old_text="heron", new_text="otter"), call("run_command", command="touch b")]
    desk.turn(*calls, call("run_command", command="cat a.txt | wc -l"), answers=["deny", "once"], **ASK)
    assert [result.status for result in desk.results] == ["denied", "ok", "ok"]
    assert [(q.is_diff, q.path) for q in desk.questions] == [(True, "a.txt"), (False, "")]
    desk.questions.clear()
    desk.turn(*calls, answers=["always"], **ASK)
    assert [result.text for result in desk.results if not result.ok] == [] and desk.controller.session.mode == "auto"
    assert "--mode auto" in desk.use("write_file", ASK, path="c", content="x").text


def test_a_command_that_only_seems_to_look_cannot_write(desk):
    desk.repository()
    assert not desk.sh("git diff --output=written", ASK).ok and not (desk.project / "written").exists()


def test_a_message_holds_back_the_writes_that_have_not_started(desk, server):
    def reply(request):
        desk.controller.agent.inbox.put(UserMessage("don't touch the README"))
        return Say("", [("list_dir", {}), ("write_file", {"path": "README", "content": "x"})])

    desk.turn(reply)
    assert [result.status for result in desk.results] == ["ok", "interrupted"] and not (
        desk.project / "README"
    ).exists()
    assert server.requests[-1].messages[-1]["content"] == "don't touch the README"


def steered_subagent(desk, server, first_step):
    """The user's message comes just before the subagent's write."""

    def write(request):
        desk.controller.agent.inbox.put(UserMessage("don't touch the README"))
        return call("write_file", path="README", content="x")

    family = Family(server, first_step, work=[write], look=[], **{"The user has just told": ["I left it."]})
    desk.turn()
    return family


def test_a_message_holds_back_the_writes_of_the_subagent_that_is_waited_for(desk, server):
    family = steered_subagent(desk, server, agents("work"))
    (request,) = family.requests["The user has just told"]
    assert not (desk.project / "README").exists() and "Not run" in request.results[0]
    assert request.messages[-1]["content"].endswith("\ndon't touch the README") and "I left it." in family.last().text


def test_a_message_that_a_hook_refuses_does_not_reach_the_subagent(desk, server):
    desk.configure(hooks={"UserPromptSubmit": [{"command": "! grep -q README || exit 2"}]})
    steered_subagent(desk, server, agents("work"))
    assert not any("touch the README" in request.text for request in server.requests)


def test_a_message_does_not_replace_a_subagents_report(desk, server):
    has_heard = Latch()

    def report(request):
        desk.controller.agent.inbox.put(UserMessage("and be brief"))
        return has_heard.then("The bug is in cart.py.")(request)

    family = Family(server, agents("work"), has_heard.opened_by("Waiting."), work=[report])
    desk.turn()
    assert "The bug is in cart.py." in family.last().text


def test_a_subagent_stops_if_its_parent_cannot_take_the_message(desk, server, monkeypatch):
    """The parent waits for replicas, and those for the one slot."""
    monkeypatch.setattr("enki_tui.features.tasks.task._PARENT_SECONDS", 0)
    desk.configure(limits={"agents": 1})
    both = Say(calls=[("agent", {"prompt": "work"}), ("agent", {"prompt": "look", "replicas": 2})])
    family = steered_subagent(desk, server, both)
    assert "Not run" in family.last("work").results[0] and not (desk.project / "README").exists()


def test_a_message_ends_the_wait_for_a_task(desk, server):
    def steer_soon(agent):
        asyncio.get_running_loop().call_later(2, agent.inbox.put, UserMessage("enough"))

    start = call("run_command", command="sleep 600", background=True)
    desk.turn(start, call("task", action="output", id="t1", wait_sec=600), prepare=steer_soon)
    assert "running" in desk.results[1].text and "enough" in server.requests[-1].text


def test_a_project_cannot_name_the_status_command(desk):
    desk.configure_project(status_line={"type": "command", "command": "touch ran"})
    desk.trust()
    assert "status_line is ignored" in desk.run("-c", "go").stderr
    desk.turn()
    assert not desk.controller.config.settings.status_line


def test_a_plan_that_was_continued_and_amended_is_approved_whole(desk):
    desk.turn(Say("1. Never touch prod. " * 10, finish="length"), "2. The rest.", mode="plan")
    desk.go_on("Shall I do the README too?", prompt="and tests", mode="plan")
    plan = desk.command("/plan --edit", mode="plan").text
    assert "prod. 2. The rest.\n\nThe user then said: and tests\n\nShall I" in plan


def test_ask_mode_covers_a_note_and_always_in_a_subagent_is_the_sessions(desk, server):
    assert desk.use("memory", ASK, action="save", text="x").status == "denied"
    Family(server, agents("work"), work=[call("write_file", path="a", content="x")])
    desk.turn(answers=["always"], **ASK)
    assert desk.controller.session.mode == "auto"


def test_a_message_holds_back_keys_for_a_terminal(desk):
    def reply(request):
        desk.controller.agent.inbox.put(UserMessage("stop"))
        return call("task", action="send", id="t1", message="touch README\n")

    desk.turn(call("run_command", command="sh", tty=True), reply)
    assert desk.results[1].status == "interrupted" and not (desk.project / "README").exists()


LONG_PLAN = "1. Add the column owner_id to orders.\n2. Backfill it in batches.\n3. Make it required, and index it."


@pytest.mark.parametrize("times", [1, 9])
def test_the_answer_to_a_question_does_not_replace_the_plan(desk, times):
    desk.turn(LONG_PLAN, mode="plan")
    desk.go_on("Old rows have no owner, so the constraint would fail. " * times, prompt="why a backfill?", mode="plan")
    plan = desk.command("/plan --edit", mode="plan").text
    assert f"{LONG_PLAN}\n\nThe user then said: why a backfill?\n\nOld rows" in plan


def test_a_revised_plan_replaces_its_draft_and_the_questions_about_it(desk):
    revised = LONG_PLAN.replace(", and index it", "")
    desk.turn(LONG_PLAN, mode="plan")
    desk.go_on("For speed.", prompt="why an index?", mode="plan")
    desk.go_on(revised, prompt="no index", mode="plan")
    assert desk.command("/plan --edit", mode="plan") == Draft(f"/plan --go\n{revised}")


def test_a_draft_that_was_turned_down_does_not_pass_for_approved(desk, server):
    desk.turn("Drop the table.", mode="plan")
    desk.go_on(LONG_PLAN, prompt="no, never", mode="plan")
    desk.command("/plan --go", mode="plan")
    desk.go_on()
    assert "what the user turned down there is NOT approved:\n<plan>\nDrop" in server.requests[-1].text


def test_a_yes_to_the_models_question_approves_nothing(desk):
    desk.turn("May I read the billing module too?", mode="plan")
    assert as_approval("yes, go ahead", desk.controller.session) == "yes, go ahead"


def test_the_words_that_approve_a_plan(desk):
    desk.turn(PLAN, mode="plan")
    approving = ["Yes, go ahead", "go ahead please", "Looks good - do it!", "OK. Implement it."]
    others = ["yes", "don't go ahead", "go ahead, but not with step 2", "go ahead?"]
    lines = [as_approval(line, desk.controller.session) for line in approving + others]
    assert lines == ["/plan --go"] * len(approving) + others


@pytest.mark.parametrize("mode", ["plan", "ask"])
def test_a_resumed_session_is_still_in_its_mode(desk, mode):
    desk.turn(mode=mode)
    desk.command("/compact")
    desk.go_on(call("write_file", path="a", content="x"), interactive=True)
    assert desk.controller.session.mode == mode and not (desk.project / "a").exists()
    desk.go_on(interactive=True, mode="auto")
    desk.go_on(call("write_file", path="a", content="x"), interactive=True)
    assert (desk.project / "a").exists()


def test_a_mode_that_was_chosen_after_the_last_turn_holds_in_a_switch_of_sessions(desk):
    async def run():
        agent = desk.agent(interactive=True)
        first = agent.session.id
        await desk.send()
        for line in ("/mode ask", "/new", "/mode auto"):
            await desk.type(line)
        view = await desk.type(f"/resume {first}")
        await agent.close()
        return view

    assert "still in ask mode" in asyncio.run(run()).text and desk.controller.session.mode == "ask"


def test_a_log_never_loosens_the_mode(desk):
    desk.turn(mode="ask")
    desk.configure(mode="plan")
    desk.go_on(interactive=True)
    assert desk.controller.session.mode == "plan"


def test_a_script_plans_in_one_run_and_works_in_the_next(desk, server):
    server.script(PLAN, call("write_file", path="a", content="x"))
    desk.run("-c", "plan it", "--mode", "plan")
    assert "last in plan mode" in desk.run("-c", "do the work", "--continue").stderr
    assert (desk.project / "a").exists()


def test_a_write_that_was_asked_for_with_the_question_waits_for_the_next_step(desk):
    write = ("write_file", {"path": "a", "content": "x"})
    first = Say("", [("ask_user", {"question": "Write it?"}), write, ("list_dir", {})])
    second = Say("", [("list_dir", {}), ("write_file", {"path": "b", "content": "x"})])
    desk.turn(first, second, prepare=answering(desk, {"text": "no, write b"}, []))
    assert [result.status for result in desk.results] == ["ok", "interrupted", "ok", "ok", "ok"]
    assert [path.name for path in desk.project.iterdir()] == ["b"]
