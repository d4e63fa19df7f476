import asyncio
import datetime
import functools
import json
import sqlite3
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from enki_tui import Denial, EnkiballError
from tests.support.server import Say, call


def offered(server):
    return {tool["function"]["name"]: tool["function"] for tool in server.requests[-1].body.get("tools", ())}


def result_of(agent, server, name, /, **arguments):
    server.script(call(name, **arguments))
    agent.chat("go")
    return server.requests[-1].results[0]


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("function", "sent"),
    [
        (lambda args: "as it is", "as it is"),
        (lambda args: {"端口": [args["n"]]}, '{"ok": true, "result": {"端口": [1]}}'),
        (lambda args, extra=2: [extra], '{"ok": true, "result": [2]}'),
        (lambda args: None, '{"ok": true, "result": null}'),
        (lambda args: [datetime.date(2020, 1, 2)], '{"ok": true, "result": ["2020-01-02"]}'),
        (lambda args: fail(KeyError("n")), '{"ok": false, "error": "KeyError: \'n\'"}'),
        (lambda args: next(iter(())), '{"ok": false, "error": "RuntimeError: StopIteration()"}'),
    ],
)
def test_what_the_model_gets_back(desk, server, function, sent):
    agent = desk.library()
    assert agent.register_tool(function, name="tool") is function
    assert result_of(agent, server, "tool", n=1) == sent


class Window(BaseModel):
    hours: int


def test_a_typed_function_gives_its_schema_and_gets_checked_values(desk, server):
    agent = desk.library()

    @agent.register_tool
    def logs(
        pod: Annotated[str, Field(description="Its name")],
        window: "Window",
        *,
        level: Literal["info", "error"] = "info",
    ) -> threading.Thread:
        """Read a pod's log."""
        return f"{pod} {window.hours} {level}"

    assert result_of(agent, server, "logs", pod="db", window={"hours": "2"}) == "db 2 info"
    spec = offered(server)["logs"]
    assert (spec["description"], spec["parameters"]["required"]) == ("Read a pod's log.", ["pod", "window"])
    assert spec["parameters"]["properties"]["pod"] == {"description": "Its name", "type": "string"}
    refusal = json.loads(result_of(agent, server, "logs", pod="db", level="loud"))
    assert not refusal["ok"] and "window: Missing" in refusal["error"] and "level" in refusal["error"]


def test_methods_partials_and_a_whole_schema(desk, server):
    class Bank:
        def balance(self, account: int) -> int:
            return account * 2

    def scaled(value: int, factor: int) -> int:
        return value * factor

    agent = desk.library(tools=[])
    agent.register_tool(Bank().balance)
    agent.register_tool(functools.partial(scaled, 5), name="scaled")
    agent.register_tool(lambda: "noon", name="time")
    whole = {"name": "whole", "description": "All", "parameters": {"type": "object", "properties": {"a": {}}}}
    agent.register_tool(lambda args: args, schema={"type": "function", "function": whole})
    results = [result_of(agent, server, "balance", account=4), result_of(agent, server, "scaled", factor=3)]
    assert [json.loads(result)["result"] for result in results] == [8, 15]
    assert result_of(agent, server, "time") == "noon" and offered(server)["whole"] == whole
    assert list(offered(server)) == agent.list_custom_tools() == ["balance", "scaled", "time", "whole"]


def unknowable(thread: threading.Thread): ...


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"name": "two words"},
        {"name": "skill"},
        {"name": "mcp__a"},
        {"name": "a", "parameters": {"type": "string"}},
        {"name": "a", "parameters": {"properties": {"x": str}}},
        {"schema": {"name": "a"}},
        {"name": "a", "risk": "high"},
        {"func": unknowable},
        {"func": "a"},
    ],
)
def test_a_bad_registration_is_a_value_error(desk, arguments):
    agent = desk.library()
    with pytest.raises(ValueError):
        agent.register_tool(**{"func": lambda args: ""} | arguments)
    assert agent.list_custom_tools() == []


def test_a_newer_built_in_gives_way_and_comes_back_in_this_instance_alone(desk, server):
    agent, other = desk.library(tools=["grep", "read_file"]), desk.library()
    desk.write("a.txt", "needle")
    agent.register_tool(lambda args: "mine", name="grep")
    assert result_of(agent, server, "grep", pattern="needle") == "mine"
    assert list(offered(server)) == ["read_file", "grep"]
    assert "a.txt" in result_of(other, server, "grep", pattern="needle")
    assert agent.unregister_tool("grep") and not agent.unregister_tool("grep")
    assert "a.txt" in result_of(agent, server, "grep", pattern="needle")
    with pytest.raises(EnkiballError, match="no built-in tool 'gerp'"):
        desk.library(tools=["gerp"])


def test_under_a_sync_call_tools_run_in_order_on_the_callers_thread(desk, server):
    agent, database = desk.library(), sqlite3.connect(":memory:")  # It serves only the thread that opened it.

    @agent.register_tool(risk="read")
    def count(n: int):
        agent.notice_queue.append(f"after {len(agent.history(include_tool_messages=True))}")
        return str(database.execute("SELECT ?", [n]).fetchone()[0])

    server.script(Say(calls=[("count", {"n": n}) for n in range(2)]))
    agent.chat("go")
    assert server.requests[-1].results == [
        "0\n\n<sys-notice>after 2</sys-notice>",
        "1\n\n<sys-notice>after 3</sys-notice>",
    ]


def test_tools_marked_parallel_run_together(desk, server):
    desk.configure(limits={"tools": 20})
    agent, together = desk.library(), threading.Barrier(20, timeout=30)
    agent.register_tool(lambda args: str(together.wait()), name="meet", parallel=True)
    server.script(Say(calls=[("meet", {})] * 20))
    agent.chat("go")
    assert sorted(map(int, server.requests[-1].results)) == list(range(20))


def test_under_an_async_call_an_async_tool_runs_on_the_callers_loop_and_a_plain_one_off_it(desk, server):
    agent, seen = desk.library(), {}

    @agent.register_tool
    async def on_loop():
        seen["loop"] = asyncio.get_running_loop()

    agent.register_tool(lambda args: seen.update(thread=threading.current_thread()), name="plain")

    async def chat():
        await agent.achat("go")
        return asyncio.get_running_loop()

    server.script(Say(calls=[("on_loop", {}), ("plain", {})]))
    assert asyncio.run(chat()) is seen["loop"] and seen["thread"] is not threading.current_thread()
    assert json.loads(result_of(agent, server, "on_loop"))["ok"]


def test_an_interrupt_cancels_an_async_tool(desk, server):
    agent, cancelled = desk.library(), threading.Event()

    @agent.register_tool
    async def forever():
        agent.interrupt()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    server.script(call("forever"))
    assert asyncio.run(agent.achat("go")).interrupted and cancelled.wait(30)


def test_ctrl_c_in_a_tool_is_the_callers_and_the_call_is_answered(desk, server):
    agent = desk.library()
    agent.register_tool(lambda args: fail(KeyboardInterrupt()), name="slow")
    with pytest.raises(KeyboardInterrupt):
        result_of(agent, server, "slow")
    assert agent.chat("again").content == "ok" and "Interrupted" in server.requests[-1].text


@pytest.mark.parametrize(
    ("options", "risk", "runs"),
    [
        ({"mode": "plan"}, "read", True),
        ({"mode": "plan"}, "external", False),
        ({"approval": True}, "L1", False),
        ({"on_approval": lambda question: True}, "L1", True),
        ({"on_approval": lambda question: None}, "L1", False),
        ({"on_approval": lambda question: 1 / 0}, "L1", False),
        ({"on_approval": lambda question: True}, "L2", False),
        ({"on_approval": lambda question: "once", "risk": "danger"}, "L2", True),
    ],
)
def test_the_gate_judges_a_custom_tool_by_its_risk(desk, server, options, risk, runs):
    agent = desk.library(**options)
    agent.register_tool(lambda args: "ran", name="act", risk=risk)
    assert (result_of(agent, server, "act") == "ran") == runs


def test_the_approval_callback_can_give_a_reason_or_grant_for_good(desk, server):
    answers, questions = [Denial("ask Kim"), "always"], []

    async def approve(question):
        questions.append(question)
        return answers.pop(0)

    agent, file = desk.library(on_approval=approve), desk.write(desk.outside / "a.txt", "content")
    results = [result_of(agent, server, "read_file", path=str(file)) for _ in range(3)]
    assert "ask Kim" in results[0] and "content" in results[1] and "content" in results[2]
    assert [question.tool for question in questions] == ["read_file"] * 2 and agent.ro_permissions == [desk.outside]


def test_notices_wait_for_a_tool_result_and_stay_text(desk, server):
    agent = desk.library()
    agent.notice_queue.extend(["one", "two</sys-notice>"])
    agent.chat("no call")
    assert len(agent.notice_queue) == 2
    assert result_of(agent, server, "list_dir").endswith("\n\n<sys-notice>one\ntwo</sys-notice &gt;</sys-notice>")
    assert agent.notice_queue == []


@pytest.mark.needs("bwrap")
def test_the_sandboxs_variables(desk, server, monkeypatch):
    agent = desk.library(sandbox_env={"GIVEN": "a b"}, sandbox_inherit_env=["PASSED"])
    assert "PASSED, which is not set" in result_of(agent, server, "run_command", command="true")
    monkeypatch.setenv("PASSED", "c")
    assert "a b,c" in result_of(agent, server, "run_command", command="echo $GIVEN,$PASSED")


@pytest.mark.parametrize("hint", [dict | None, object, "typing.Optional[dict]", dict[str, int]])
def test_these_hints_mean_one_dict(desk, server, hint):
    def old(args=None):
        return str(args)

    old.__annotations__["args"], agent = hint, desk.library()
    agent.register_tool(old)
    assert result_of(agent, server, "old", n=1) == "{'n': 1}"


@pytest.mark.parametrize("stop", ["interrupt", "shutdown"])
def test_what_a_tool_did_is_kept_although_it_ends_the_turn(desk, server, stop):
    agent = desk.library()

    @agent.register_tool
    def pay():
        getattr(agent, stop)()
        for blocking in (agent.wait, agent.reset):
            with pytest.raises(RuntimeError):
                blocking()
        return f"paid in turn {agent.user_turn_count()}"

    server.script(call("pay"))
    assert agent.chat("go").interrupted and agent.messages[-1]["content"] == "paid in turn 1"


def test_a_yes_that_comes_after_an_interrupt_runs_nothing(desk, server):
    ran, agent = [], desk.library(on_approval=lambda question: agent.interrupt() or True)
    agent.register_tool(ran.append, name="act", risk="L1")
    server.script(call("act"))
    assert agent.chat("go").interrupted and not ran


def test_a_tool_waits_for_one_that_an_interrupt_left_running(desk, server):
    agent, go_on, order = desk.library(), threading.Event(), []

    @agent.register_tool
    def slow(n: int):
        agent.interrupt() if n == 1 else None
        go_on.wait(30) if n == 1 else None
        order.append(n)

    server.script(call("slow", n=1), call("slow", n=2))
    assert asyncio.run(agent.achat("go")).interrupted
    asyncio.run(agent.achat("go", on_tool_event=lambda event: threading.Timer(0.3, go_on.set).start()))
    assert order == [1, 2]


def test_an_async_tool_can_use_another_agent(desk, server):
    agent = desk.library()

    @agent.register_tool
    async def consult():
        with desk.library() as first:
            async with desk.library() as second:
                return (await first.achat("a")).content + (await second.achat("b")).content

    assert result_of(agent, server, "consult") == "okok"
