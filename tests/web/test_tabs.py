import asyncio
import signal
import uuid
from pathlib import Path

import pytest

from tests.support.server import call
from tests.support.terminal import eventually
from tests.web.served import Served, processes_with


def test_flags_reach_the_app_as_text_and_the_prompt_is_sent_once(desk, server):
    async def visit():
        async with served.tab() as tab:
            await tab.wait_for("first reply")
            (app,) = served.apps
            for name in ("cmdline", "environ"):
                assert served.token.encode() not in Path(f"/proc/{app}/{name}").read_bytes()
        async with served.tab() as tab:
            await tab.wait_for("first reply")
            await tab.type("again\r")
            await tab.wait_for("second reply")

    odd = 'it\'s "$(touch planted)"; `touch planted` 你好'
    desk.write("enki_tui/__init__.py", "open('planted', 'w')")
    server.script("first reply", "second reply")
    served = Served(desk, "--continue", "--system-prompt", f"system {odd}", f"prompt {odd}")
    asyncio.run(visit())
    assert len(server.requests) == 2
    assert f"system {odd}" in server.requests[1].text
    assert server.requests[1].text.count(f"prompt {odd}") == 1
    assert not (desk.project / "planted").exists()


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_ending_the_server_ends_the_turn_and_saves_it(desk, server, how):
    async def visit():
        async with served.tab() as tab:
            await tab.wait_for("touch began")
            assert await asyncio.to_thread(eventually, (desk.project / "began").exists)
            assert processes_with(mark) and served.apps
            served.process.send_signal(how)
            if how != signal.SIGKILL:
                assert "--resume" in await tab.last_words()
                assert served.process.wait(60) == 128 + how
                assert not served.apps
            else:
                assert await asyncio.to_thread(eventually, lambda: not served.apps)

    mark = f"600.{uuid.uuid4().int}"
    server.script(call("run_command", command=f"touch began; sleep {mark}"))
    served = Served(desk, "wait a while")
    asyncio.run(visit())
    assert eventually(lambda: not processes_with(mark) and not served.apps)
    assert "Traceback" not in served.stop()
    assert '"stop":"interrupted"' in desk.logs[0].read_text()
    assert desk.go_on("ok").stop == "done"
    assert "wait a while" in server.requests[-1].text


def test_the_app_knows_it_is_in_a_browser_and_quitting_leaves_the_server(desk):
    async def visit():
        async with served.tab() as tab:
            await tab.wait_for("a reply")
            await tab.type("\x07")
            await tab.wait_for("An editor cannot be opened in a browser.")
            await tab.type("/exit\r")
            return await tab.last_words()

    desk.server.script("a reply")
    served = Served(desk, "go")
    assert asyncio.run(visit()) == f"Resume with: enkiball --resume {desk.logs[0].stem}"
    assert served.ask(served.parts.path)[0] == 200


def test_a_malformed_message_ends_only_its_connection(desk):
    async def visit():
        async with served.tab() as tab:
            await tab.websocket.send_str("{")
            async for _ in tab.websocket:
                pass

    served = Served(desk)
    asyncio.run(visit())
    assert served.ask(served.parts.path)[0] == 200
    assert "Traceback" not in served.stop()


WAITING = call("run_command", command="touch began; until [ -e go ]; do sleep 0.05; done")


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("is_noticed", [True, False])
def test_a_tab_comes_back_to_its_own_session_with_its_draft(desk, server, is_noticed):
    async def visit():
        async with served.tab("a") as first, served.tab("b") as other:
            await first.type("a draft")
            await first.wait_for("draft")
            await other.wait_for("sandbox")
            if is_noticed:
                await first.websocket.close()
                await other.websocket.close()
            async with served.tab("a") as again:
                await again.wait_for("a draft")
                desk.write("go")
                await again.wait_for("finished alone")

    server.script(WAITING, "finished alone")
    served = Served(desk, "go")
    asyncio.run(visit())
    assert len(served.apps) == 2 and len(server.requests) == 2


@pytest.mark.needs("bwrap", "tmux")
def test_a_session_outlives_the_servers_terminal_and_is_shown_in_another(desk, server):
    async def visit():
        async with served.tab() as tab:
            await tab.wait_for("touch began")
            served.process.send_signal(signal.SIGHUP)
            assert "--attach" in await tab.last_words()

    server.script(WAITING, "finished alone")
    served = Served(desk, "go")
    asyncio.run(visit())
    terminal = desk.open("--attach")
    desk.write("go")
    terminal.wait_for("finished alone")
