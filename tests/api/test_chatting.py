import asyncio
import contextvars
import os
import pickle
import subprocess
import sys
import threading

import pytest
from pydantic import BaseModel, field_validator

import enki_tui
from enki_tui import ChatResult, EnkiballError, Feature, Outcome, Reply, TextDelta, ToolResult, TurnEnd
from tests.providers.test_images import picture
from tests.support.server import Say, call, error
from tests.support.terminal import eventually

LONG = "one two three four five six seven eight nine ten"


def test_every_exported_name_is_there_and_none_loads_the_app_or_mcp():
    code = "import sys; from enkiball import *; print(Enkiball.__name__, {'textual', 'mcp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Enkiball set()\n"
    with pytest.raises(AttributeError):
        enki_tui.Nothing  # noqa: B018


def test_a_type_checker_sees_through_the_alias(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "from enkiball import Enkiball\nx: int = Enkiball().chat('').content\n"
    )
    argv = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--cache-dir", tmp_path, program]
    assert 'has type "str", variable has type "int"' in subprocess.run(argv, capture_output=True, text=True).stdout


def test_the_result_the_callbacks_and_the_snapshot_agree(desk, server):
    desk.configure(provider={"max_retries": 1})
    server.script(Say("Looking. ", [("list_dir", "{ }")], "hmm"), Say("half a rep", then="drop"), "Done.")
    seen, threads = [], set()

    def noting(kind):
        return lambda data: (seen.append((kind, data)), threads.add(threading.current_thread()))

    agent = desk.library(on_tool_event=noting("every tool"))
    callbacks = {f"on_{kind}": noting(kind) for kind in ("token", "thinking", "tool_event", "retry")}
    result = agent.chat("go", **callbacks)
    assert result == ChatResult("Looking. Done.", [{"raw": "list_dir({ })"}], "hmm", False)
    assert (result.final_text, result.stop, agent.last_reply()) == ("Done.", "done", "Done.")
    assert threads == {threading.current_thread()}
    assert list(dict.fromkeys(kind for kind, _ in seen)) == ["thinking", "token", "every tool", "tool_event", "retry"]
    assert (dict(seen)["retry"].attempt, dict(seen)["retry"].delay_seconds) == (1, 1)
    snapshot = agent.capture()
    assert (snapshot.content, snapshot.tool_events, snapshot.in_progress) == (result.content, ["list_dir({ })"], False)
    assert agent.token_usage.to_dict() == {"prompt_tokens": 2000, "completion_tokens": 100, "total_tokens": 2100}


def test_a_failure_is_one_exception_with_its_kind_and_the_agent_goes_on(desk, server):
    server.script(error(401, "bad key"), error(401, "bad key"), "fine")
    agent = desk.library()
    with pytest.raises(EnkiballError, match="bad key") as raised:
        agent.chat("go")
    assert pickle.loads(pickle.dumps(raised.value)).kind == raised.value.kind == "auth"
    with pytest.raises(EnkiballError, match="bad key"):
        list(agent.stream("again"))
    assert agent.chat("once more").content == "fine"


def test_a_limit_is_no_failure(desk, server):
    server.always(call("list_dir"))
    assert desk.library(max_steps=2).chat("go").stop == "max_steps"


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [({"message": None}, TypeError), ({"images": ["no.png"]}, EnkiballError), ({"on_tokn": print}, TypeError)],
)
def test_bad_input_changes_nothing(desk, arguments, kind):
    agent = desk.library()
    with pytest.raises(kind):
        next(agent.stream(**{"message": "go"} | arguments))
    assert agent.history() == []


def leave_a_stream(agent):
    return next(agent.stream("go"))


def leave_an_async_stream(agent):
    async def leave():
        async for token in agent.astream("go"):  # noqa: B007
            break
        assert agent.last_reply() == token
        await agent.abtw("at once")
        return token

    return asyncio.run(leave())


def ask_to_stop(agent):
    tokens = []
    result = agent.chat("go", on_token=tokens.append, should_stop=lambda: bool(tokens))
    assert result.interrupted and agent.interrupted and [result.content] == tokens
    return result.content


def raise_in_a_callback(agent):
    def refuse(token):
        raise KeyboardInterrupt(token)

    with pytest.raises(KeyboardInterrupt) as raised:
        agent.chat("go", on_token=refuse)
    return raised.value.args[0]


@pytest.mark.parametrize("leave", [leave_a_stream, leave_an_async_stream, ask_to_stop, raise_in_a_callback])
def test_a_caller_who_leaves_has_seen_all_that_is_kept_and_no_call_runs(desk, server, leave):
    server.script(Say(LONG, [("write_file", {"path": "a.txt", "content": "x"})]))
    agent = desk.library()
    assert leave(agent) == "one two" == agent.last_reply()
    assert not agent.capture().in_progress
    assert agent.chat("next").content == "ok" and not agent.interrupted
    assert [message["content"] for message in agent.history()] == ["go", "one two", "next", "ok"]
    assert not (desk.project / "a.txt").exists()


def test_cancelling_the_awaiting_task_interrupts_the_turn(desk, server):
    async def cancel():
        task = asyncio.create_task(agent.achat("go"))
        await asyncio.to_thread(eventually, lambda: agent.capture().content == LONG)
        with pytest.raises(RuntimeError, match="busy"):
            await agent.achat("second")
        task.cancel()
        await asyncio.wait([task])
        return await agent.achat("third")

    server.script(Say(LONG, then="hang"))
    agent = desk.library()
    assert asyncio.run(cancel()).content == "ok"
    assert [message["content"] for message in agent.history()] == ["go", LONG, "third", "ok"]


def test_a_stream_that_is_never_read_holds_nothing(desk, server):
    agent = desk.library()
    unread = agent.stream("a"), agent.astream("b")
    assert agent.chat("c").content == "ok" and len(server.requests) == 1 and unread


def test_background_turns_queue_and_each_can_be_stopped(desk, server):
    server.script(Say(LONG, then="hang"), "second")
    agent = desk.library()
    first, dropped, last = (agent.chat_in_background(text) for text in ("a", "b", "c"))
    with pytest.raises(RuntimeError):
        agent.reset()
    assert eventually(lambda: agent.capture().content == LONG) and not agent.wait(0) and dropped.cancel()
    agent.interrupt()
    assert agent.wait(30) and first.result(0).interrupted and last.result(0).content == "second"
    assert [message["content"] for message in agent.history()] == ["a", LONG, "c", "second"]


@pytest.mark.needs("bwrap")
def test_an_interrupt_and_a_shutdown_end_a_running_command(desk, server):
    agent = desk.library()
    for stop in (agent.interrupt, agent.shutdown):
        server.script(call("run_command", command="touch began; sleep 600"))
        future = agent.chat_in_background("go")
        assert eventually((desk.project / "began").exists)
        stop()
        assert future.result(30).interrupted
        (desk.project / "began").unlink()


def test_work_goes_on_after_the_main_thread_and_leaves_nothing(desk, server, tmp_path):
    server.script(call("list_dir"), "late")
    code = "from enkiball import Enkiball; future = Enkiball().chat_in_background('go')\n"
    code += "future.add_done_callback(lambda done: print(done.result().content))"
    (temporary := tmp_path / "temporary").mkdir()
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | {"TMPDIR": str(temporary)}
    )
    assert (done.stdout, done.stderr, list(temporary.iterdir()), desk.logs) == ("late\n", "", [], [])


def test_typed_events_end_with_the_result(desk, server):
    async def gathered():
        return [event async for event in agent.aevents("go")]

    server.script(call("list_dir"), "Done", "Again")
    agent = desk.library()
    kinds = [type(event) for event in asyncio.run(gathered())]
    assert kinds[-5:] == [ToolResult, TextDelta, Reply, TurnEnd, ChatResult]
    assert [event.type for event in agent.events("go")] == ["user", "text_delta", "assistant", "turn_end"]


def test_async_callbacks_are_awaited_in_the_callers_context(desk):
    request, seen = contextvars.ContextVar("request"), []

    async def on_token(token):
        await asyncio.sleep(0)
        seen.append((request.get(), token))

    async def chat():
        request.set(7)
        await desk.library().achat("go", on_token=on_token)

    asyncio.run(chat())
    assert seen == [(7, "ok")]


def test_structured_output_gets_a_second_chance_with_the_validators_words(desk, server):
    class Port(BaseModel):
        number: int

        @field_validator("number")
        @classmethod
        def is_low(cls, number):
            assert number < 1024, "too high"
            return number

    server.script('{"number": 8080}', '```json\n{"number": 22}\n```', "ok", *["no"] * 3)
    agent = desk.library()
    assert agent.chat("which?", output=Port).structured == Port(number=22)
    assert "too high" in server.requests[1].messages[-1]["content"]
    assert agent.chat("thanks").structured is None
    with pytest.raises(EnkiballError) as raised:
        agent.chat("which?", output=list[int])
    assert raised.value.kind == "schema"


def test_btw_has_the_images_the_context_and_the_users_guards_and_leaves_no_trace(desk, server):
    class Guard(Feature):
        async def wrap_tool(self, context, proceed):
            return Outcome("not today", "denied")

    agent = desk.library(features=[Guard()])
    agent.chat("main")
    agent.notice_queue.append("for the main line")
    before = agent.messages
    server.script(call("list_dir"), "aside")
    assert agent.btw("and?", [picture(desk, "a.png")], system_context="It is Tuesday.").content == "aside"
    assert server.requests[-1].results == ["not today"]
    assert b"Tuesday" in server.requests[-1].raw and b"image_url" in server.requests[-1].raw
    assert (agent.messages, agent.notice_queue, agent.token_usage.completion_tokens) == (
        before,
        ["for the main line"],
        150,
    )


def test_compact_takes_a_focus_and_does_not_hide_a_failure(desk, server):
    agent, tokens = desk.library(), []
    assert agent.compact() == ""
    agent.chat("one")
    server.side_reply = error(401, "bad key")
    with pytest.raises(EnkiballError, match="bad key"):
        agent.compact()
    server.side_reply = "the gist"
    assert asyncio.run(agent.acompact(f"{enki_tui.DEFAULT_COMPACT_PROMPT}\nports only", tokens.append)) == "the gist"
    assert tokens == ["the gis", "t"] and server.side_requests[-1].text.endswith("focus on this: ports only")
    assert [message.get("_compact") for message in agent.messages] == [None, None, None, True]


def test_a_summary_streams_and_can_be_stopped_before_it_is_whole(desk, server):
    agent = desk.library()
    agent.chat("one")
    before, seen = agent.messages, []

    def stop(token):
        seen.append(agent.capture().content)
        agent.interrupt()

    for then in ("hang", "end"):
        server.side_reply = Say("the gist of it", thinking="hmm", then=then)
        assert agent.compact(on_token=stop) == "" and agent.messages == before
    assert seen == ["the gis"] * 2
    agent.chat("two")
    assert server.requests[-1].extends(server.requests[-2]) and "the gis" not in server.requests[-1].text


def test_a_summary_that_was_tried_again_or_refused_is_not_what_compact_returns(desk, server):
    desk.configure(provider={"max_retries": 1})
    agent, heard = desk.library(), []
    agent.chat("one")
    replies = iter([Say("lost", then="drop"), " kept\n", Say("no", finish="length")])
    server.side_reply = lambda request: next(replies)
    assert agent.compact(on_token=heard.append, on_retry=lambda retry: heard.append(retry.attempt)) == "kept"
    assert heard == ["lost", 1, " kept\n"]
    agent.chat("two")
    by_code = agent.compact(on_token=heard.append)
    assert heard[3:] == ["no", by_code] and "the user said: two" in by_code and agent.capture().content == by_code


def test_a_blocking_call_from_a_feature_is_refused_and_does_not_hang(desk):
    class Meddler(Feature):
        async def wrap_turn(self, turn, proceed):
            other.chat("inside")

    other = desk.library()
    with pytest.raises(EnkiballError, match="would stop"):
        desk.library(features=[Meddler()]).chat("go")
    assert other.chat("outside").content == "ok"


def test_an_async_callback_that_cannot_be_awaited_is_refused(desk):
    async def callback(*arguments): ...

    for name in ("on_token", "should_stop"):
        with pytest.raises(TypeError):
            desk.library().chat("go", **{name: callback})


def test_a_forked_child_needs_an_agent_of_its_own_and_spoils_nothing(desk):
    code = """if True:
        import os, sys
        from enkiball import Enkiball
        agent = Enkiball()
        agent.chat("one")
        if not os.fork():
            try:
                agent.chat("two")
            except RuntimeError as error:
                print("fork" in str(error), Enkiball().chat("three").content)
            sys.exit()
        os.wait()
        print(len(agent.save_session().messages))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "True ok\n3\n"
