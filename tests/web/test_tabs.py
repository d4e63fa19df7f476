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
@pytest.mark.parametrize("how", [None, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_closing_the_tab_or_ending_the_server_ends_the_turn_and_saves_it(desk, server, how):
    async def visit():
        async with served.tab() as tab:
            await tab.wait_for("run_command")
            assert await asyncio.to_thread(eventually, (desk.project / "began").exists)
            assert processes_with(mark) and served.apps
            if how:
                served.process.send_signal(how)
            if how not in (None, signal.SIGKILL):
                assert "--resume" in await tab.last_words()
                assert served.process.wait(60) == 128 + how
                assert not served.apps
            elif how:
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


def test_a_malformed_message_ends_only_its_tab(desk):
    async def visit():
        async with served.tab() as tab:
            await tab.websocket.send_str("{")
            await tab.last_words()

    served = Served(desk)
    asyncio.run(visit())
    assert not served.apps
    assert served.ask(served.parts.path)[0] == 200
    assert "Traceback" not in served.stop()
