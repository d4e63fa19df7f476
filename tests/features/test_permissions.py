import asyncio
from pathlib import Path

import pytest

from enki_tui.core.errors import ConfigError
from enki_tui.core.feature import Feature
from enki_tui.core.time_limits import in_time
from enki_tui.core.tool import Effects
from enki_tui.features.permissions import needs_allowed_by
from enki_tui.features.permissions.verdicts import Judge, Refusal
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.policy import PathPolicy
from tests.support.server import Say, call

INSIDE = (Path("/srv/project/a"),)
OUTSIDE = (Path("/srv/other/a"),)
# In plan mode or strict, in auto, and in danger.
TABLE = {
    Effects(reads=INSIDE): "runs runs runs",
    Effects("workspace", writes=INSIDE): "refused runs runs",
    Effects("workspace", command="ls"): "runs runs runs",
    Effects("workspace", command="ls", needs=frozenset({"git"})): "refused asks asks",
    Effects(hosts=("example.com",)): "asks asks asks",
    Effects(reads=OUTSIDE): "asks asks asks",
    Effects("workspace", writes=OUTSIDE): "refused asks asks",
    Effects("workspace", command="ls", on_host=True): "refused asks asks",
    Effects("L1"): "refused asks asks",
    Effects("L2"): "refused refused asks",
    Effects("external"): "refused runs runs",
    Effects("workspace", writes=(Path("/srv/project/sub/.GIT/config"),)): "refused refused refused",
    Effects("workspace", writes=(Path("/srv/project/.enkiball/enki.json"),)): "refused refused refused",
    Effects(reads=(Path("/srv/keys/enki.json"),)): "refused refused refused",
}


def verdict(effects, **permissions):
    policy = PathPolicy(Path("/srv/project"), Path("/srv/home"), private=(Path("/srv/keys"),))
    objections = list(Judge(Permissions(policy, **permissions)).objections(effects, "call"))
    return "refused" if any(isinstance(o, Refusal) for o in objections) else "asks" if objections else "runs"


@pytest.mark.parametrize("effects", TABLE)
def test_the_table(effects):
    assert [verdict(effects, risk=risk) for risk in ("strict", "auto", "danger")] == TABLE[effects].split()
    assert verdict(effects, mode="plan", risk="danger") == TABLE[effects].split()[0]


def test_an_allow_rule_answers_a_question_but_lifts_no_refusal():
    effects = Effects("workspace", command="ls", needs=frozenset({"git"}))
    assert verdict(effects, needs=needs_allowed_by([" Sandbox(*) "])) == "runs"
    assert verdict(effects, needs=needs_allowed_by(["sandbox(network)"])) == "asks"
    assert verdict(effects, needs={"git"}, mode="plan") == "refused"
    with pytest.raises(ConfigError):
        needs_allowed_by(["sandbox(gti)"])


def test_once_is_once_and_always_grants_no_more_than_it_says(desk):
    a, b = (str(desk.write(desk.outside / name)) for name in "ab")
    steps = [call("read_file", path=a), call("read_file", path=a), call("read_file", path=b)]
    desk.turn(*steps, call("write_file", path=b, content="y"), answers=["once", "always", "deny"])
    assert [result.status for result in desk.results] == ["ok", "ok", "ok", "denied"]
    assert desk.questions[1].always == f"reading {desk.outside}" and "-x\n+y" in desk.questions[2].subject
    assert f"Read-only: {desk.outside}" in desk.server.requests[2].messages[-1]["content"]
    assert desk.use("read_file", {"continue_newest": True}, path=a).status == "denied"


def test_always_settles_the_calls_that_wait_behind_it(desk):
    calls = [("read_file", {"path": str(desk.write(desk.outside / name))}) for name in "abc"]
    desk.turn(Say(calls=calls), answers=["always"])
    assert all(result.ok for result in desk.results) and len(desk.questions) == 1


def test_a_refusal_does_not_wait_behind_an_open_question(desk):
    asked = asyncio.Event()
    refused = asyncio.Event()

    class Order(Feature):
        async def wrap_tool(self, context, proceed):
            if context.call.main_argument != "a.env":
                return await proceed(context)
            await asked.wait()
            outcome = await proceed(context)
            refused.set()
            return outcome

    async def approver(question):
        asked.set()
        await in_time(refused.wait(), 30)
        return "once"

    calls = [("read_file", {"path": path}) for path in (str(desk.write(desk.outside / "a")), "a.env")]
    desk.turn(Say(calls=calls), approver=approver, deny=["read_file(*.env)"], features=[Order()])
    assert [result.status for result in desk.results] == ["ok", "denied"]


@pytest.mark.parametrize("options", [{}, {"answers": [], "approval": False}])
def test_with_nobody_to_ask_the_flag_is_named(desk, options):
    (desk.project / "link").symlink_to(desk.write(desk.outside / "a", "hunter2"))
    assert desk.use("read_file", options, path="link").text.endswith(f"--ro-permission {desk.outside}")
    assert "Nobody can approve" in desk.server.requests[0].text


def test_a_link_made_earlier_in_the_step_is_judged_by_where_it_leads(desk):
    secret = desk.write(desk.outside / "a", "hunter2")
    desk.turn(
        Say(calls=[("run_command", {"command": f"ln -s {secret} a"}), ("read_file", {"path": "a"})]), sandbox=False
    )
    assert [result.status for result in desk.results] == ["ok", "denied"]


def test_a_host_command_is_asked_for_every_time(desk):
    steps = [call("run_command", command=f"touch {desk.outside}/{name}", privilleged=True) for name in "ab"]
    desk.turn(*steps, answers=["always", "deny"], allow=["sandbox(*)"], risk="danger")
    assert [path.name for path in desk.outside.iterdir()] == ["a"]
    assert (desk.questions[0].subject, desk.questions[0].always) == (f"touch {desk.outside}/a", None)


def test_no_sandbox_lifts_the_command_sandbox_alone(desk):
    target = str(desk.outside / "a")
    assert desk.sh(f"touch {target}", {"sandbox": False}).ok
    assert desk.use("read_file", {"sandbox": False}, path=target).status == "denied"
    assert desk.use("write_file", {"privileged": True}, path=target, content="x").ok
    assert desk.sh("true", {"sandbox": False, "mode": "plan"}).status == "denied"


@pytest.mark.needs("bwrap")
def test_a_working_folder_outside_is_asked_for_and_lent_to_that_command(desk):
    steps = [
        call("run_command", command="touch a", cwd=str(desk.outside)),
        call("run_command", command="ls ../outside/a"),
    ]
    desk.turn(*steps, answers=["once"])
    assert [result.ok for result in desk.results] == [True, False] and (desk.outside / "a").exists()
