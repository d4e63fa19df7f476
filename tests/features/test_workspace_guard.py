"""A workspace that vanishes is reported, and never made anew."""

import asyncio
import shutil

import pytest

from enki_tui.agent.beside import run_for_user
from enki_tui.commands.builtin import builtin_commands
from enki_tui.core.errors import EnkiballError
from tests.support.server import call

pytestmark = pytest.mark.needs("git", "bwrap")
WRITE = call("write_file", path="sub/new.txt", content="x")


def rename(desk):
    return desk.project.rename(desk.outside / "renamed")


@pytest.mark.parametrize("vanish", [rename, lambda desk: shutil.rmtree(desk.project)])
@pytest.mark.parametrize(
    "reply", [WRITE, call("run_command", command="mkdir -p $PWD/a"), call("agent", prompt="p", worktree=True)]
)
def test_the_model_and_the_user_are_told_during_a_turn(desk, server, vanish, reply):
    desk.repository()
    end = desk.turn(lambda request: (vanish(desk), reply)[1], "It is gone.")
    command = f"enkiball --resume {desk.logs[0].stem}"
    for text in (server.requests[-1].results[0], end.error.message):
        assert f"The workspace {desk.project} is gone" in text and command in text
    assert end.stop == "error" and not desk.project.exists()


def test_it_may_vanish_while_the_user_is_asked(desk):
    async def approve(question):
        rename(desk)
        return "once"

    desk.turn(call("run_command", command="mkdir -p $PWD/a", needs=["git"]), approver=approve)
    assert desk.results[0].text.startswith("Not run.")
    assert desk.results[0].text.count("is gone") == 1 and not desk.project.exists()


def test_a_link_in_its_place_does_not_pass_for_it(desk):
    end = desk.turn(WRITE, prepare=lambda agent: desk.project.symlink_to(rename(desk)), save_session=False)
    assert "is gone" in end.error.message and "--resume" not in end.error.message and not desk.server.requests


def test_between_turns_only_what_needs_it_is_refused_until_it_is_back(desk):
    desk.write("old.txt")
    desk.turn(call("run_command", command="rm old.txt"))

    async def run():
        agent = desk.agent(continue_newest=True)
        commands, renamed = builtin_commands(agent), rename(desk)
        for line in ("/revert 1 files", "/redo", "/session export notes/a.md"):
            assert "is gone" in (await commands.run(agent, line)).text
        with pytest.raises(EnkiballError, match="is gone"):
            await run_for_user(agent, "touch a")
        assert "Exported" in (await commands.run(agent, "/session export")).text
        assert "A new session" in (await commands.run(agent, "/new")).text
        assert not desk.project.exists()
        renamed.rename(desk.project)
        agent.send("go")
        assert (await agent.run(desk.events.append)).stop == "done"
        await agent.close()

    asyncio.run(run())
