"""A workspace that vanishes is reported, and never made anew."""

import asyncio
import shutil

import pytest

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
        commands = builtin_commands(desk.controller)
        renamed = rename(desk)
        for line in ("/revert 1 files", "/redo", "/session export notes/a.md"):
            assert "is gone" in (await commands.run(line)).text
        with pytest.raises(EnkiballError, match="is gone"):
            await desk.controller.run_user_command("touch a")
        assert "Exported" in (await commands.run("/session export")).text
        assert "A new session" in (await commands.run("/new")).text
        assert not desk.project.exists()
        renamed.rename(desk.project)
        assert (await desk.send("go")).stop == "done"
        await agent.close()

    asyncio.run(run())


def replace_it(desk):
    renamed = rename(desk)
    desk.project.mkdir()
    return renamed


def test_another_folder_of_its_name_does_not_pass_for_it(desk, server):
    end = desk.turn(lambda request: (replace_it(desk), WRITE)[1], WRITE, "It is gone.")
    assert [result.text[:8] for result in desk.results] == ["Not run."] * 2 and not list(desk.project.iterdir())
    assert "another folder has its name" in end.error.message and desk.logs[0].stem in end.error.message


def test_a_subagent_does_not_accept_the_other_folder_for_the_user(desk, server):
    end = desk.turn(call("agent", prompt="p"), lambda request: replace_it(desk) and "done", WRITE, "It is gone.")
    assert "another folder has its name" in end.error.message and not list(desk.project.iterdir())


def test_once_told_the_user_may_go_on_in_the_other_folder(desk, server):
    async def run():
        agent = desk.agent(interactive=True)
        ends = []
        for name in ("first", "refused", "last"):
            if name == "refused":
                replace_it(desk)
            else:
                server.script(call("run_command", command=f"touch {name}"), "done")
            ends.append((await desk.send("go")).stop)
            agent.warm_up()
        await agent.close()
        return ends

    desk.configure(titles=False)
    assert asyncio.run(run()) == ["done", "error", "done"]
    assert [path.name for path in desk.project.iterdir()] == ["last"]
    assert any("The work goes on in" in warning for warning in desk.warnings)


def test_a_replacement_that_no_turn_has_met_is_noticed_on_exit(desk):
    desk.turn()
    agent = desk.agent(continue_newest=True)
    renamed = replace_it(desk)
    asyncio.run(agent.close())
    assert desk.turn(resume=desk.logs[0].stem, cwd=renamed).stop == "done"
