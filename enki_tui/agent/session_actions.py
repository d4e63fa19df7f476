"""What can be done to a session, the present one or another."""

import asyncio
import contextlib
import os
import shutil
from pathlib import Path

from enki_tui.agent.agent import Agent
from enki_tui.core.errors import ConfigError
from enki_tui.core.history import named, title_in
from enki_tui.core.text import counted, one_line
from enki_tui.core.timeline import turns_of
from enki_tui.sandbox.small_files import read_small
from enki_tui.sessions.export import is_export_of, write_export
from enki_tui.sessions.record import Record


async def rename(agent: Agent, session_id: str, name: str) -> None:
    title = named(name)
    if session_id == agent.session.id:
        agent.aside().record(title)
    else:
        with contextlib.closing(await asyncio.to_thread(agent.sessions.resume, session_id)) as session:
            session.append(title)


async def fork(agent: Agent, record: Record, turn: int | None) -> int:
    """Go on in a copy that ends with that turn, or with the last. Returns the turn's number."""
    async with agent.between_turns():
        turns = turns_of(outline := await asyncio.to_thread(record.outline))
        if not 1 <= (turn := turn or len(turns)) <= len(turns):
            raise ConfigError(f"The session has {counted(len(turns), 'turn')}; /history lists them.")
        title = title_in(reversed(outline)) or one_line(turns[0].opening.text, 60)
        last = turns[turn - 1].entries[-1].id
        await agent.switch_session(await asyncio.to_thread(agent.sessions.fork, record, last, turn))
        await rename(agent, agent.session.id, f"{title} (fork)")
    return turn


def export(agent: Agent, record: Record, name: str = "") -> Path:
    """Blocking."""
    usual = f"{record.id}.md"
    path = (
        agent.permissions.paths.workspace / os.path.expanduser(name) if name else agent.setup.app_paths.exports / usual
    )
    path = path / usual if name.endswith("/") or os.path.isdir(path) else path
    if path.is_relative_to(agent.permissions.paths.workspace):
        agent.check_workspace()
    if os.path.exists(path) and not is_export_of(read_small(path), record.id):
        raise ConfigError(f"{path} exists and is not an export of this session. Name another file.")
    write_export(record, path)
    return path


async def delete(agent: Agent, session_id: str) -> str:
    """Says what was done."""
    if session_id == agent.session.id:
        raise ConfigError("That is the session you are in. Leave it with /new first.")
    await asyncio.to_thread(lambda: agent.sessions.delete(agent.sessions.find(session_id)))
    await asyncio.to_thread(shutil.rmtree, agent.setup.app_paths.worktree_results_of(session_id), ignore_errors=True)
    old = agent.sessions.root / f"{session_id}.json"
    return f"Deleted {session_id}." + f" Its file from 0.1.4 is still there: {old}" * old.exists()
