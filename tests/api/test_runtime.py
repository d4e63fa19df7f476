import asyncio
import base64
import json
import threading

import pytest

from enki_tui import SessionBusy, SessionRuntime, TextDelta
from tests.providers.test_images import picture
from tests.support.server import Say, call


def serving(work, **options):
    async def serve():
        async with SessionRuntime(**options) as runtime:
            return await work(runtime)

    return asyncio.run(serve())


async def result_of(events):
    return [event async for event in events][-1]


async def until_text(events):
    while not isinstance(await anext(events), TextDelta):
        pass


def test_a_second_send_is_refused_or_interrupts(desk, server):
    async def work(runtime):
        session = await runtime.new_session()
        await until_text(first := runtime.send_user_text(session, "a"))
        with pytest.raises(SessionBusy, match="session is busy"):
            await result_of(runtime.send_user_text(session, "refused"))
        assert runtime.is_busy(session)
        await until_text(second := runtime.send_user_text(session, "b", busy_behavior="interrupt"))
        assert runtime.abort(session) and not runtime.abort(session) and not runtime.abort("none")
        async for event in runtime.send_user_text(session, "c"):
            if isinstance(event, TextDelta):
                break
        assert (await result_of(runtime.send_user_text(session, "d"))).content == "ok"
        assert (await result_of(first)).interrupted and (await result_of(second)).interrupted
        return [message["content"] for message in (await runtime.get_messages(session))[1:]]

    server.script(*[Say("half", then="hang")] * 3)
    assert serving(work) == ["a", "half", "b", "half", "c", "half", "d", "ok"]


def test_a_released_session_comes_back_with_its_tools_and_other_users_do_not_see_it(desk, server):
    async def work(runtime):
        session = await runtime.new_session("mine")
        await until_text(running := runtime.send_user_text(session, "a"))
        await runtime.release(session)
        assert (await result_of(running)).interrupted
        agents = await asyncio.gather(*(runtime.resume_session(session) for _ in range(3)))
        assert len(set(agents)) == 1
        _, result = await asyncio.gather(runtime.release(session), result_of(runtime.send_user_text(session, "b")))
        assert result.content == "ok" and server.requests[-1].results == ["pong"]
        assert [(record.session_id, record.name) for record in await runtime.list_sessions(20)] == [(session, "mine")]
        return session

    server.script(Say("half", then="hang"), call("ping"))
    session = serving(work, session_dir=desk.outside / "a", prepare=lambda a: a.register_tool(lambda: "pong", "ping"))
    with pytest.raises(FileNotFoundError):
        serving(lambda runtime: runtime.get_messages(session), session_dir=desk.outside / "b")
    with pytest.raises(TypeError):
        SessionRuntime(sesion_dir="a")


def test_listeners_hear_what_a_later_visitor_is_shown(desk, server, caplog):
    async def work(runtime):
        async def broadcast(event, session):
            heard.append(event)

        runtime.on_event(lambda event, session: 1 / 0)
        runtime.on_display_event(lambda event, session: heard.append("removed"))()
        runtime.on_display_event(broadcast, include_thinking=False, include_tool_use=False)
        await result_of(runtime.send_user_text(session := await runtime.new_session(), "look"))
        return (
            await runtime.get_display_messages(session, include_thinking=False, include_tool_use=False),
            await runtime.get_display_messages(session, image_mode="metadata-only"),
            await runtime.get_display_images(session),
        )

    heard, file = [], picture(desk, "a.png", size=(900, 600))
    server.script(Say(calls=[("read_image", {"path": "a.png"})], thinking="hmm"), "Red")
    brief, full, (image,) = serving(work)
    assert [event["type"] for event in heard] == ["message", "message", "text_delta", "message", "turn_end"]
    assert [event["message"] for event in json.loads(json.dumps(heard)) if "message" in event] == brief
    kinds = [[block["type"] for block in message["blocks"]] for message in full]
    assert kinds == [["text"], ["thinking", "tool_use"], ["tool_result", "image"], ["text"]]
    facts = {"label": "a.png", "media_type": "image/png", "width": 900, "height": 600, "bytes": file.stat().st_size}
    assert full[2]["blocks"][1] == {"type": "image", **facts}
    assert image["src"] == f"data:image/png;base64,{base64.b64encode(file.read_bytes()).decode()}"
    assert len(image["thumbnail"]["src"]) < len(image["src"]) and "A listener failed" in caplog.text


def test_sessions_run_at_once_and_each_hears_its_own(desk, server):
    async def work(runtime):
        sessions = await asyncio.gather(*(runtime.new_session() for _ in range(together.parties)))
        results = await asyncio.gather(*(result_of(runtime.send_user_text(session, session)) for session in sessions))
        assert [result.content for result in results] == sessions

    together = threading.Barrier(12, timeout=60)
    server.always(lambda request: (together.wait(), request.messages[-1]["content"])[1])
    serving(work)


@pytest.mark.parametrize("stop", ["abort", "release", "close"])
def test_a_send_counts_while_its_session_is_still_loading(desk, server, stop):
    async def work(runtime):
        await runtime.release(session := await runtime.new_session())
        sending = asyncio.create_task(result_of(runtime.send_user_text(session, "a")))
        await asyncio.sleep(0)
        assert runtime.is_busy(session)
        if stop == "abort":
            assert runtime.abort(session)
        else:
            await (runtime.release(session) if stop == "release" else runtime.close())
            desk.library(persist=True).load_session(session)  # Nobody has it locked.
        assert (await sending).interrupted and not server.requests

    serving(work)
