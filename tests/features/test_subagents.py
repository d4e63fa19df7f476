import asyncio
import json
import threading

import pytest

from enki_tui.core.approvals import Question
from enki_tui.core.entries import SideRequest
from tests.support.family import Family, Latch, agents
from tests.support.server import Say, call, error
from tests.support.terminal import eventually

HANG = Say("thinking it over", then="hang")


def role(desk, name, keys="", prompt="Be brief."):
    (folder := desk.config.parent / "agents").mkdir(exist_ok=True)
    (folder / f"{name}.md").write_text(f"---\ndescription: About {name}\n{keys}\n---\n{prompt}\n")


def tools_of(request):
    return [tool["function"]["name"] for tool in request.body["tools"]]


def test_a_child_has_its_own_context_and_log_and_its_cost_is_the_parents(desk, server):
    desk.configure(model={"price": {"input": 1, "output": 0}})
    desk.write("big.txt", "bulky detail")
    family = Family(server, agents("study"), study=[call("read_file", path="big.txt"), Say("the gist", thinking="hm")])
    result = desk.result("-c", "go, with a secret wish")
    assert "secret wish" not in family.last("study").text and "agent" not in tools_of(family.last("study"))
    assert family.last().results[0].startswith("the gist\n[Task t1 (worker) is done. 2 steps, 1 call, 2,100 tokens")
    assert (result["usage"]["input_tokens"], result["cost_usd"], result["thinking"]) == (4000, 0.004, "hm")
    assert result["steps"] == 2 and len(desk.run("--list-sessions").stdout.splitlines()) == 1
    child = desk.logs[0].with_suffix(".agents") / "t1.jsonl"
    assert json.loads(child.read_text().splitlines()[0])["parent_session"] == result["session_id"]
    assert "bulky" not in desk.logs[0].read_text()
    assert desk.command("/tasks t1").text.startswith(
        "❯ study\n· read_file big.txt\n  ✓ 1 line\nthe gist\nt1 (worker): done"
    )


def test_recall_finds_a_childs_work_in_a_fork_of_the_session_and_not_once_deleted(desk, server):
    desk.write("big.txt", "the walrus weighs 1234")
    Family(server, agents("study"), study=[call("read_file", path="big.txt")])
    desk.turn()
    desk.command("/session fork 1")
    newest = {"continue_newest": True}
    found = desk.use("recall", newest, query="walrus").text
    assert "[id t1/" in found and "1234" in desk.use("recall", newest, id=found.split()[1].rstrip(",:")).text
    agent = desk.agent()
    with agent.resources:
        for log in desk.logs:
            agent.sessions.delete(agent.sessions.find(log.stem))
    files = [file for file in desk.config.parent.rglob("*") if file.is_file()]
    assert not any(b"walrus" in file.read_bytes() for file in files)


def test_a_saved_library_session_takes_its_children_along(desk, server):
    Family(server, agents("study"), study=["a walrus"])
    agent = desk.library()
    agent.chat("go")
    assert agent.token_usage.total_tokens == 3 * 1050
    agent.save_session()
    assert "a walrus" in (desk.logs[0].with_suffix(".agents") / "t1.jsonl").read_text()


def test_calls_of_one_step_run_side_by_side(desk, server):
    together = threading.Barrier(4, timeout=30)
    Family(server, agents(*["part"] * 4), part=[lambda request: f"came {together.wait()}"] * 4)
    desk.turn()
    assert sorted(result.text[:6] for result in desk.results) == [f"came {number}" for number in range(4)]


def test_edits_of_one_file_at_once_are_all_kept(desk, server):
    names = [f"part{number}" for number in range(6)]
    together = threading.Barrier(6, timeout=30)
    file = desk.write("a", "\n".join([*names, "x" * 500_000]))

    def edit(name):
        return lambda request: [together.wait()] and call("edit", path="a", old_text=name, new_text=name.upper())

    Family(server, agents(*names), **{name: [edit(name)] for name in names})
    desk.turn()
    assert file.read_text().count("PART") == 6


def test_a_custom_tool_that_is_not_parallel_runs_alone_among_children(desk, server):
    agent = desk.library()
    order = []
    together = threading.Barrier(3, timeout=30)

    @agent.register_tool
    async def book():
        order.append("in")
        await asyncio.sleep(0.05)  # The time in which another call would start, if it could.
        order.append("out")

    names = ["one", "two", "three"]
    Family(server, agents(*names), **{name: [lambda _: [together.wait()] and call("book")] for name in names})
    asyncio.run(agent.achat("go"))
    assert order == ["in", "out"] * 3


@pytest.mark.needs("bwrap")
def test_a_childs_server_ends_with_it_and_its_report_stands(desk, server):
    Family(server, agents("serve"), serve=[call("run_command", command="sleep 99", background=True), "it works"])
    desk.turn()
    assert desk.results[0].text.startswith("it works")


def test_a_question_on_the_side_sees_the_tasks_and_cannot_change_them(desk, server):
    agent = desk.library()
    Family(server, agents("dig"), dig=["gold"], how=[call("task", action="output", id="t1")])
    agent.chat("go")
    agent.btw("how is it going?")
    assert "gold" in server.requests[-1].results[0]
    server.script(call("task", action="resume", id="t1"))
    agent.btw("go on with it")
    assert "There is no task" in server.requests[-1].results[0]


def test_a_fork_extends_its_parents_request_can_recall_it_and_cannot_spawn(desk, server):
    family = Family(
        server,
        agents("aside", mode="fork"),
        aside=[call("recall", query="quokka"), agents("deeper"), call("task", action="resume", id="t1")],
    )
    desk.turn(prompt="go, about the quokka")
    first, *later = family.requests["aside"]
    assert first.extends(family.requests["go"][0])
    assert "about the quokka" in later[0].results[0] and "Only the main conversation" in later[1].results[0]
    assert "There is no task" in later[2].results[0]


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("arguments", "options"),
    [({}, {"mode": "plan"}), ({"role": "explorer"}, {}), ({}, {"deny": ["write_file", "Bash"]})],
)
def test_a_child_has_no_more_rights_than_its_parent_and_its_role(desk, server, arguments, options):
    tries = [call("run_command", command="touch a"), call("write_file", path="b", content="x")]
    family = Family(server, agents("try", **arguments), **{"try": tries})
    desk.turn(**options)
    assert len(family.requests["try"]) == 3 and not list(desk.project.iterdir())


def test_a_child_loses_a_right_with_its_parent(desk, server):
    made = []

    def switch_to_plan(request):
        made[0].permissions.mode = "plan"
        return call("write_file", path="b", content="x")

    Family(server, agents("write"), write=[call("write_file", path="a", content="x"), switch_to_plan])
    desk.turn(prepare=made.append)
    assert [path.name for path in desk.project.iterdir()] == ["a"]


def test_a_right_that_goes_while_a_child_is_asking_is_gone_for_that_call(desk, server):
    def answer_in_plan_mode(agent):
        async def approver(question):
            agent.permissions.mode = "plan"
            return "once"

        desk.controller.requests.add_handler(Question, approver)

    Family(server, agents("write"), write=[call("write_file", path=str(desk.outside / "a"), content="x")])
    desk.turn(prepare=answer_in_plan_mode)
    assert not list(desk.outside.iterdir())


def test_a_question_comes_under_the_childs_name_and_always_holds_for_all(desk, server):
    (desk.outside / "a").write_text("x")
    read = call("read_file", path=str(desk.outside / "a"))
    Family(server, agents("look", name="scout"), read, look=[read])
    desk.turn(answers=["always"])
    assert [question.heading for question in desk.questions] == ["Allow this read for t1 (scout)?"]
    assert desk.results[1].ok


def test_headless_names_the_flag_that_a_child_lacked(desk, server):
    Family(server, agents("look"), look=[call("read_file", path=str(desk.outside / "a"))])
    assert "--ro-permission" in desk.run("-c", "go").stderr


class TestRoles:
    def test_a_file_sets_the_prompt_the_tools_the_model_and_the_steps(self, desk, server):
        desk.configure(provider={"models": {"m": {}, "quick": {}}}, roles={"fast": "test/quick"})
        role(desk, "counter", "tools: Read, Glob\nmodel: fast\nmaxTurns: 2", "Count things.")
        family = Family(server, agents("count", role="Counter"), count=[call("list_dir"), call("read_file", path="a")])
        desk.turn()
        request = family.last("count")
        assert "counter: About counter" in family.last().text and "Count things." in request.messages[0]["content"]
        assert (tools_of(request), request.body["model"]) == (["read_file", "list_dir", "recall"], "quick")
        assert "did not finish: it reached its step limit" in desk.results[0].text and not desk.results[0].ok

    def test_a_fork_is_refused_the_tools_that_its_role_lacks(self, desk, server):
        role(desk, "reader", "tools: [read_file]")
        write = call("write_file", path="a", content="x")
        family = Family(server, agents("aside", role="reader", mode="fork"), aside=[write])
        desk.turn()
        assert "has no tool" in family.last("aside").results[0] and not (desk.project / "a").exists()

    def test_a_child_has_a_time_limit(self, desk, server):
        desk.configure(limits={"agent_seconds": 0.5})
        Family(server, agents("slow"), slow=[HANG])
        assert desk.turn().stop == "done" and "time limit" in desk.results[0].text

    def test_a_model_of_another_agent_gives_way_to_the_parents(self, desk, server):
        role(desk, "theirs", "model: sonnet")
        family = Family(server, agents("work", role="theirs"), work=[])
        desk.turn()
        assert family.last("work").body["model"] == "m" and "not sonnet" in desk.warnings[0]

    def test_a_broken_file_is_named_and_a_projects_needs_trust(self, desk):
        role(desk, "explorer", "max_steps: many")
        desk.write(".enkiball/agents/ours.md", "Do it our way.")
        done = desk.run("-c", "go")
        assert "agents/explorer.md is left out: max-steps must be a whole number" in done.stderr
        assert "explorer" not in desk.server.requests[-1].text and "ours:" not in desk.server.requests[-1].text
        desk.turn(trust=True)
        assert "ours: Do it our way." in desk.server.requests[-1].text

    def test_enabled_agents_narrows_them(self, desk, server):
        desk.configure(enabled_agents=["Explorer"])
        assert "The roles are: explorer." in desk.use("agent", prompt="p", role="worker").text
        desk.configure(enabled_agents=[])
        desk.turn()
        assert "agent" not in tools_of(server.requests[-1])


class TestBackground:
    def test_headless_waits_for_its_report(self, desk, server):
        answered = Latch()
        family = Family(
            server,
            agents("dig", mode="background"),
            answered.opened_by("waiting"),
            "all in",
            dig=[answered.then("gold")],
        )
        assert desk.result("-c", "go")["text"] == "all in"
        assert "Background task t1 (worker)" in family.last().text and "gold" in family.last().text

    def test_it_takes_a_message_and_its_output_is_not_reported_twice(self, desk, server):
        sent = Latch()
        family = Family(
            server,
            agents("dig", mode="background", name="digger"),
            call("task", action="send", id="digger", message="dig deeper"),
            sent.opened_by(call("task", action="output", id="t1", wait_sec=30)),
            dig=[sent.then(call("list_dir")), "gold"],
        )
        desk.turn()
        assert "dig deeper" in family.last("dig").text and family.last().text.count("gold") == 1

    def test_it_is_stopped_and_resumed_in_a_later_run_with_what_it_knew(self, desk, server):
        def stop(request):
            server.hanging.wait(30)
            return call("task", action="stop", id="t1")

        Family(server, agents("dig for gold", mode="background"), stop, dig=[HANG])
        desk.turn()
        assert "t1 (worker), agent: stopped" in desk.results[1].text
        family = Family(server, call("task", action="resume", id="t1", message="again", wait_sec=30), again=["found"])
        desk.go_on()
        assert "dig for gold" in family.last("again").text and "found" in desk.results[0].text

    def test_one_that_never_began_is_not_resumed_without_its_prompt(self, desk, server):
        desk.configure(limits={"agents": 1})
        stops = [call("task", action="stop", id=name) for name in ("t2", "t1")]
        Family(
            server, agents("dig", "wait", mode="background"), *stops, call("task", action="resume", id="t2"), dig=[HANG]
        )
        desk.turn()
        assert "Start it again" in desk.results[-1].text
        assert desk.command("/tasks t2").text.startswith("[Stopped.]\nt2 (worker): stopped")

    def test_after_a_kill_the_model_learns_that_it_is_gone(self, desk, server):
        Family(server, agents("dig", mode="background"), dig=[HANG])
        process = desk.start("-c", "go")
        assert server.hanging.wait(30)
        process.kill(), process.wait()
        desk.go_on("fine")
        assert ": stopped, Enkiball ended meanwhile." in server.requests[-1].text
        desk.go_on("fine")
        assert "stopped, Enkiball ended meanwhile" in desk.command("/tasks t1").text
        assert server.requests[-1].text.count("Enkiball ended meanwhile") == 1

    @pytest.mark.parametrize("mode", ["sync", "background"])
    def test_an_interrupt_stops_it(self, desk, server, mode):
        Family(server, agents("dig", mode=mode), dig=[HANG])

        async def interrupted():
            agent = desk.agent()
            turn = asyncio.create_task(desk.send("go"))
            await asyncio.to_thread(server.hanging.wait, 30)
            turn.cancel()
            await asyncio.wait([turn])
            states = [task.state for task in agent.features.tasks.all.values()]
            await agent.close()
            return states

        assert asyncio.run(interrupted()) == ["stopped"]
        last = (desk.logs[0].with_suffix(".agents") / "t1.jsonl").read_text().splitlines()[-1]
        assert json.loads(last)["stop"] == "interrupted"


@pytest.mark.needs("git")
def test_a_revert_takes_back_what_children_wrote(desk, server):
    scripts = {name: [call("write_file", path=name, content="x")] for name in ("one", "two")}
    Family(server, agents("one", "two"), **scripts)
    agent = desk.library(checkpoints=True)
    agent.chat("go")
    assert len(list(desk.project.iterdir())) == 2
    agent.revert(1, files=True)
    assert not list(desk.project.iterdir())


@pytest.mark.needs("git", "bwrap")
def test_a_revert_takes_a_command_that_outlasts_the_turn_and_spares_the_users_later_edit(desk, server):
    command = "touch begun; until [ -e /tmp/go ]; do sleep 0.02; done; touch late"

    def once_begun(request):
        assert eventually((desk.project / "begun").exists)
        return "it runs"

    Family(server, agents("dig", mode="background"), once_begun, dig=[call("run_command", command=command)])

    async def run():
        agent = desk.agent()
        tasks = agent.features.tasks
        desk.attend()
        await desk.send("go")
        (agent.sandbox.scratch.tmp / "go").touch()
        await tasks.named("t1").wait()
        assert (desk.project / "late").exists()
        desk.write("mine")
        await agent.close()

    asyncio.run(run())
    desk.command("/revert 1 files")
    assert [path.name for path in desk.project.iterdir()] == ["mine"]


@pytest.mark.needs("git", "bwrap")
class TestWorktree:
    @pytest.mark.parametrize(("sandbox", "folder"), [(True, "."), (True, "inner"), (False, ".")])
    def test_each_works_on_a_copy_and_its_work_merges(self, desk, server, sandbox, folder):
        desk.repository()
        desk.write(f"{folder}/kept.txt", "old\n"), desk.write(".enkiball/notes", "x")
        desk.git("add", "."), desk.git("commit", "-qm", "files")
        desk.write(f"{folder}/kept.txt", "uncommitted\n"), desk.write(f"{folder}/new.txt", "untracked\n")
        (hook := desk.write(".git/hooks/post-checkout", f"#!/bin/sh\ntouch {desk.outside}/ran\n")).chmod(0o755)
        status = desk.git("status", "--porcelain")

        def apply(request):
            assert desk.git("status", "--porcelain") == status
            return Say("", [("task", {"action": "merge", "id": task}) for task in ("t1", "t2")])

        Family(
            server,
            agents("one", "two", worktree=True),
            apply,
            one=[call("run_command", command="cat new.txt >> kept.txt && git status --short")],
            two=[call("write_file", path="second.txt", content="二\n")],
        )
        desk.turn(sandbox=sandbox, cwd=desk.project / folder)
        assert " uncommitted\n+untracked" in desk.results[0].text and "+二" in desk.results[1].text
        assert (desk.project / folder / "kept.txt").read_text() == "uncommitted\nuntracked\n" and not desk.warnings
        assert (desk.project / folder / "second.txt").exists() and hook.exists() and not (desk.outside / "ran").exists()
        assert len(desk.git("worktree", "list").splitlines()) == 1
        assert not list((desk.home / ".cache/enkiball-worktrees").iterdir())

    def test_it_cannot_write_to_the_workspace(self, desk, server):
        desk.repository()
        tries = [
            call("run_command", command=f"touch {desk.project}/a"),
            call("write_file", path=f"{desk.project}/b", content=""),
        ]
        Family(server, agents("try", worktree=True), **{"try": tries})
        desk.turn()
        assert "changed no file" in desk.results[0].text and not desk.git("status", "--porcelain")

    def test_a_file_that_is_denied_by_its_whole_path_is_denied_in_it(self, desk, server):
        desk.repository(), desk.write("vault/a", "hunter2")
        tries = [call("read_file", path="vault/a"), call("grep", pattern="hunter")]
        family = Family(server, agents("look", worktree=True), look=tries)
        desk.turn(deny=[f"read_file({desk.project}/vault/*)"])
        assert "denies this" in family.last("look").text and "hunter2" not in family.last("look").text

    def test_a_nested_repository_with_no_commit_is_left_out(self, desk, server):
        desk.repository(), desk.git("init", "-q", "inner"), desk.write("inner/x"), desk.write("kept")
        family = Family(server, agents("look", worktree=True), look=[call("list_dir")])
        desk.turn()
        assert desk.results[0].ok and "kept" in family.last("look").results[0]

    def test_one_that_cannot_be_made_leaves_nothing(self, desk):
        desk.repository(), desk.write(".gitignore", "inner"), desk.write("inner/x")
        result = desk.use("agent", {"cwd": desk.project / "inner"}, prompt="p", worktree=True)
        assert "ignores the workspace" in result.text and not list(desk.home.glob(".cache/enkiball-worktrees/*"))

    @pytest.mark.parametrize(("meanwhile", "sees"), [("old\n", "new"), ("new\n", "new"), ("other\n", "other")])
    def test_a_resumed_one_gets_its_changes_back_or_is_told_where_they_are(self, desk, server, meanwhile, sees):
        desk.repository(), desk.write("a", "old\n")
        resume = call("task", action="resume", id="t1", message="again", wait_sec=30)
        family = Family(
            server,
            agents("change", worktree=True),
            lambda request: desk.write("a", meanwhile) and resume,
            change=[call("write_file", path="a", content="new\n")],
            again=[call("read_file", path="a")],
        )
        desk.turn()
        assert sees in family.last("again").results[0]
        told = [
            "lacks them. They are in" in text and "t1-run1/changes.patch" in text
            for text in (family.last("again").text, desk.results[1].text)
        ]
        assert told == [sees == "other"] * 2

    def test_without_a_repository_there_is_none(self, desk):
        assert "not in a git repository" in desk.use("agent", prompt="p", worktree=True).text


def test_a_skill_runs_in_a_subagent_and_narrows_only_that(desk, server):
    keys = "description: d\nexecution: fork\nagent: worker\nallowed-tools: Read\nenforce-tools: true"
    desk.write(".agents/skills/audit/SKILL.md", f"---\n{keys}\n---\nCount twice.")
    write = call("write_file", path="a", content="x")
    family = Family(server, call("skill", name="audit"), write, Follow=[write, "audited"])
    desk.turn(prompt="go $audit the books")
    assert "Count twice." not in family.last().text and "audited" in desk.results[0].text and desk.results[1].ok
    assert "Count twice." in family.last("Follow").text and "the books" in family.last("Follow").text
    assert "allows only" in family.last("Follow").results[0]


@pytest.mark.parametrize("prompt", ["go", "go and $deploy"])
def test_a_child_gets_a_skill_that_is_the_users_only_if_they_asked_for_it(desk, server, prompt):
    desk.write(".agents/skills/deploy/SKILL.md", "---\ndescription: d\ndisable-model-invocation: true\n---\nShip it.")
    family = Family(server, agents("do $deploy"), do=[])
    desk.turn(prompt=prompt)
    assert ("Ship it." in family.last("do").text) == ("$deploy" in prompt)


def test_a_skill_for_another_agents_explorer_only_reads(desk, server):
    desk.write(".agents/skills/audit/SKILL.md", "---\ndescription: d\ncontext: fork\nagent: Explore\n---\nCount twice.")
    family = Family(server, call("skill", name="audit"), Follow=[call("write_file", path="a", content="x")])
    desk.turn()
    assert family.last("Follow").results[0].startswith("Refused")


def test_a_skill_that_forks_is_loaded_in_place_on_the_side(desk, server):
    desk.write_own("skills/audit/SKILL.md", "---\ndescription: d\nexecution: fork\n---\nCount twice.")
    desk.library().btw("$audit this")
    assert "Count twice." in server.requests[-1].text


def test_a_child_is_narrowed_by_its_parents_skill(desk, server):
    desk.write(".agents/skills/look/SKILL.md", "---\ndescription: d\nallowed-tools: agent\nenforce-tools: true\n---\nx")
    Family(server, agents("write"), write=[call("write_file", path="a", content="x")])
    desk.turn(prompt="go $look")
    assert desk.results[0].ok and not (desk.project / "a").exists()


def test_a_child_that_begins_after_the_turn_is_still_narrowed(desk, server):
    desk.configure(limits={"agents": 1})
    desk.write(".agents/skills/look/SKILL.md", "---\ndescription: d\nallowed-tools: agent\nenforce-tools: true\n---\nx")
    write = [call("write_file", path="a", content="x")]
    family = Family(server, agents("dig", "write", mode="background"), dig=[HANG], write=write)

    async def run():
        agent = desk.agent()
        tasks = agent.features.tasks
        desk.attend()
        await desk.send("go $look")
        await tasks.named("t1").stop()
        await tasks.named("t2").wait()
        await agent.close()

    asyncio.run(run())
    assert "allows only" in family.last("write").results[0]


class TestFlow:
    def test_with_one_slot_of_each_kind_all_finish_and_never_overlap(self, desk, server):
        desk.configure(limits={"agents": 1, "requests": 1, "tools": 1})
        names = ["one", "two", "three"]
        Family(server, agents(*names), **{name: [call("list_dir"), f"{name} done"] for name in names})
        desk.turn()
        assert [result.text.split("\n")[0] for result in desk.results] == [f"{name} done" for name in names]
        assert [len(request.results) for request in server.requests[1:-1]] == [0, 1] * 3

    def test_a_question_holds_no_slot(self, desk, server):
        desk.configure(limits={"requests": 1, "tools": 1})
        other_is_done = threading.Event()
        ask = [call("read_file", path=str(desk.outside))]
        Family(server, agents("ask", "work"), ask=ask, work=[call("list_dir"), lambda _: other_is_done.set() or "done"])
        answers = []
        desk.library(on_approval=lambda question: answers.append(other_is_done.wait(30))).chat("go")
        assert answers == [True]

    def test_the_cap_on_requests_is_halved_once_by_a_burst_of_rate_limits_and_recovers(self, desk, server):
        desk.configure(provider={"max_retries": 1}, limits={"requests": 4})
        together = threading.Barrier(4, timeout=30)
        made = []
        caps = []

        def limited(request):
            together.wait()
            return error(429, "Slow down", **{"retry-after": "0.2"})

        def seen(request):
            caps.append(made[0].features.flow.requests.size())
            return call("read_file", path=f"{len(caps)}")

        Family(server, agents(*["part"] * 4), part=[limited] * 4 + [seen] * 12)
        desk.turn(prepare=made.append)
        assert (min(caps), caps[-1]) == (2, 4) and all(result.ok for result in desk.results)

    def test_the_cost_limit_covers_the_children(self, desk, server):
        desk.configure(model={"price": {"input": 1000, "output": 0}})
        Family(server, agents("dig"), dig=[call("read_file", path=str(number)) for number in range(9)])
        assert desk.turn(max_cost=2.5).stop == "max_cost"
        assert sum(isinstance(event, SideRequest) for event in desk.events) == 2
