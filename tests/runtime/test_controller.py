import asyncio
import json

import pytest

from enki_tui import FileEdited, Question, RequestClosed, SessionRuntime, ToolResult, ToolStarted, TurnEnd, UserMessage
from enki_tui.core.events import Idle
from enki_tui.core.text import to_json
from enki_tui.core.time_limits import time_limit
from enki_tui.runtime.controller import FrontEnd
from tests.support.server import Say, call


def attached(desk, scenario, **options):
    """Runs `scenario(controller, next_event)` with a person at the session."""

    async def run():
        desk.agent(**options)
        events = asyncio.Queue()

        async def next_event(kind):
            while not isinstance(event := await events.get(), kind):
                pass
            return event

        desk.controller.subscribe(desk.events.append)
        desk.controller.attach(FrontEnd(events.put_nowait))
        try:
            async with time_limit(60):
                await scenario(desk.controller, next_event)
        finally:
            await desk.controller.close()

    asyncio.run(run())


def write_outside(desk):
    return call("write_file", path=str(desk.outside / "a"), content="x")


def test_a_request_is_an_event_that_one_answer_closes(desk):
    desk.server.script(write_outside(desk))

    async def scenario(controller, next_event):
        controller.send("go")
        started = await next_event(ToolStarted)
        question = await next_event(Question)
        assert (question.session_id, question.call_id) == (controller.session.id, started.call_id)
        assert json.loads(to_json(question))["request_id"] == question.request_id
        assert controller.status().requests == (question,) and controller.status().busy
        assert not controller.requests.answer("another id", "deny")
        assert controller.requests.answer(question.request_id, "once")
        assert not controller.requests.answer(question.request_id, "deny")
        assert (await next_event(RequestClosed)).request_id == question.request_id
        await next_event(Idle)
        assert not controller.status().requests and not controller.status().busy

    attached(desk, scenario)
    assert (desk.outside / "a").exists()


def test_a_request_outlasts_the_front_end_that_saw_it(desk):
    desk.server.script(write_outside(desk))

    async def run():
        desk.agent()
        controller, asked = desk.controller, asyncio.Event()
        detach = controller.attach(FrontEnd(lambda event: isinstance(event, Question) and asked.set()))
        turn = controller.send("go")
        await asked.wait()
        detach()
        controller.attach(FrontEnd(desk.events.append))
        (question,) = controller.status().requests
        controller.requests.answer(question.request_id, "once")
        await turn.wait()
        await controller.close()

    asyncio.run(run())
    assert [result.status for result in desk.results] == ["ok"]


def test_an_interrupt_closes_the_request_and_keeps_the_queue(desk):
    desk.server.script(write_outside(desk))

    async def scenario(controller, next_event):
        first = controller.send("go")
        question = await next_event(Question)
        assert controller.send("and then") is first and controller.status().queued == ("and then",)
        await controller.interrupt_asker(question.request_id)
        await next_event(RequestClosed)
        assert (await next_event(TurnEnd)).stop == "interrupted" and (await next_event(Idle)).interrupted
        assert not controller.requests.answer(question.request_id, "once")
        assert [message.text for message in controller.take_back()] == ["and then"]

    attached(desk, scenario)
    assert not (desk.outside / "a").exists()


def test_a_message_that_comes_as_the_turn_ends_gets_the_next(desk):
    async def scenario(controller, next_event):
        def send_once(event):
            if isinstance(event, TurnEnd):
                unsubscribe()
                controller.send("second")

        unsubscribe = controller.subscribe(send_once)
        controller.send("first")
        await next_event(Idle)

    attached(desk, scenario)
    kinds = [type(event) for event in desk.events if isinstance(event, UserMessage | TurnEnd | Idle)]
    assert kinds == [UserMessage, TurnEnd, UserMessage, TurnEnd, Idle]


def test_a_subscriber_that_fails_ends_nobodys_turn(desk):
    async def scenario(controller, next_event):
        controller.subscribe(lambda event: 1 / 0)
        controller.send("go")
        assert (await next_event(TurnEnd)).stop == "done"

    attached(desk, scenario)
    (warning,) = desk.warnings
    assert "ZeroDivisionError" in warning


def test_tool_events_carry_what_a_front_end_needs(desk):
    path = desk.write("a.txt", "".join(f"line {number}\n" for number in range(1, 41)))
    edit = {"path": "a.txt", "old_text": "line 20\n", "new_text": "twenty\n"}
    desk.turn(Say(calls=[("grep", {"pattern": "line"}), ("read_file", {"path": "a.txt"}), ("edit", edit)]))
    started = [event for event in desk.events if isinstance(event, ToolStarted)]
    assert [event.kind for event in started] == ["search", "read", "edit"]
    assert started[-1].arguments == edit and started[-1].paths == [str(path)]
    (edited,) = (event for event in desk.events if isinstance(event, FileEdited))
    assert edited.call_id == started[-1].call_id and edited.old_text.startswith(f"line {edited.line}\n")
    assert edited.old_text.replace("line 20", "twenty") == edited.new_text != edited.old_text


def test_sessions_of_a_server_have_their_own_folders_and_say_who_asks(desk):
    questions = []
    folders = [desk.write(desk.home / name / "note", name).parent for name in ("one", "two")]
    desk.server.always(
        lambda request: (
            "ok" if request.results else Say(calls=[("read_file", {"path": "note"}), *write_outside(desk).calls])
        )
    )

    async def run():
        async with SessionRuntime(on_approval=questions.append) as runtime:
            ids = [await runtime.new_session(cwd=folder) for folder in folders]
            await runtime.release(ids[0])
            for session_id, folder in zip(ids, folders, strict=True):
                results = [e async for e in runtime.send_user_text(session_id, "go") if isinstance(e, ToolResult)]
                assert folder.name in results[0].text and questions[-1].session_id == session_id
                assert questions[-1].call_id == results[1].call_id
                assert [record.session_id for record in await runtime.list_sessions(cwd=folder)] == [session_id]
            await runtime.resume_session(ids[0], cwd=folders[0])
            with pytest.raises(ValueError, match="Release it first"):
                await runtime.resume_session(ids[0], mode="plan")
            with pytest.raises(TypeError):
                await runtime.new_session(colour="red")

    asyncio.run(run())
