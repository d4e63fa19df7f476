"""Commands that list, switch, name, fork, export and delete sessions."""

import asyncio
import os
import shlex
from collections.abc import Awaitable, Callable
from pathlib import Path

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command, number
from enki_tui.core.entries import Note
from enki_tui.core.errors import ConfigError
from enki_tui.core.history import TITLE
from enki_tui.core.text import counted, one_line
from enki_tui.core.timeline import local_time
from enki_tui.core.views import Listing, Offer, Option, Redraw, Said, View
from enki_tui.sandbox.small_files import read_small
from enki_tui.sessions.export import as_markdown, is_export_of
from enki_tui.sessions.session import Session
from enki_tui.sessions.storage import open_private

_MOST_LISTED = 40
_LONGEST_NAME = 200
_USAGE = "list [QUERY], current, new [NAME], use ID|NUMBER, rename NAME, export [PATH], fork TURN, delete ID|NUMBER"


async def _list(agent: Agent, query: str) -> View:
    index = agent.sessions.index
    places = {item.id: place for place, item in enumerate(await asyncio.to_thread(index.listing), 1)}
    listed = await asyncio.to_thread(index.listing, query)
    if not listed:
        return Said("No session here holds that." if query else "There is no saved session here yet.")
    rows = []
    for item in listed[:_MOST_LISTED]:
        lines = (item.title, f"{item.id} · {local_time(item.updated)} · {counted(item.turns, 'turn')}", item.match)
        rows.append((f"{places.get(item.id, '')}{' *' * (item.id == agent.session.id)}", "\n".join(lines).strip()))
    rows += [("…", f"{len(listed) - _MOST_LISTED} more; give words to search for")] * (len(listed) > _MOST_LISTED)
    return Listing("Sessions; /resume NUMBER opens one", tuple(rows))


async def _current(agent: Agent, text: str) -> View:
    session, header = agent.session, await asyncio.to_thread(agent.record.header)
    rows = [("id", session.id), ("title", _title(session) or "none yet"), ("turns", str(len(await agent.turns())))]
    rows += [("started", local_time(str(header["time"])))] if "time" in header else []
    rows += [("forked from", str(header["forked_from"]))] if "forked_from" in header else []
    saved = str(session.path) if session.started else "from its first message"
    return Listing("Session", (*rows, ("saved", saved if agent.setup.options.save_session else "no (--no-session)")))


async def _new(agent: Agent, name: str) -> View:
    async with agent.between_turns():
        await agent.switch_session(agent.sessions.new())
        if name:
            _name(agent, name)
    return Redraw(f"A new session{f', {_title(agent.session)}' * bool(name)}.")


async def _use(agent: Agent, name: str) -> View:
    if not name:
        return await _list(agent, "")
    async with agent.between_turns():
        record = await asyncio.to_thread(agent.sessions.resolve, name)
        if record.id == agent.session.id:
            return Said("That is the session you are in.")
        await agent.switch_session(await asyncio.to_thread(agent.sessions.resume, record.id))
    return Redraw(" ".join([f"Resumed {_title(agent.session) or record.id}.", *agent.session.warnings]))


async def _rename(agent: Agent, name: str) -> View:
    if not name:
        raise ConfigError("Use /session rename NAME.")
    _name(agent, name)
    return Said(f"This session is now called {_title(agent.session)}.")


async def _export(agent: Agent, name: str) -> View:
    if not agent.session.started:
        raise ConfigError("There is nothing to export yet.")
    usual = f"{agent.session.id}.md"
    path = agent.rights.paths.workspace / os.path.expanduser(name) if name else agent.setup.places.exports / usual
    path = path / usual if name.endswith("/") or os.path.isdir(path) else path
    await asyncio.to_thread(_write_export, path, await asyncio.to_thread(as_markdown, agent.record), agent.session.id)
    return Said(f"Exported to {path}.")


def _write_export(path: Path, markdown: str, session_id: str) -> None:
    try:
        if path.exists() and not is_export_of(read_small(path), session_id):
            raise ConfigError(f"{path} exists and is not an export of this session. Name another file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8", errors="replace", opener=open_private) as file:
            file.write(markdown + "\n")
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from None


async def _fork(agent: Agent, text: str) -> View:
    async with agent.between_turns():
        turns, title = await agent.turns(), _title(agent.session)
        place = number([text] * bool(text), "/session fork TURN", len(turns) or 1)
        if place > len(turns):
            raise ConfigError(f"This session has {counted(len(turns), 'turn')}; /history lists them.")
        last = turns[place - 1].entries[-1].id
        await agent.switch_session(await asyncio.to_thread(agent.sessions.fork, agent.record, last, place))
        _name(agent, f"{title or one_line(turns[0].opening.text, 60)} (fork)")
    return Redraw(f"This is a fork, from the end of turn {place}. The files are not changed.")


async def _delete(agent: Agent, text: str) -> View:
    name = text.removesuffix(" --yes")
    if not name:
        raise ConfigError("Use /session delete ID|NUMBER.")
    record = await asyncio.to_thread(agent.sessions.resolve, name)
    if record.id == agent.session.id:
        raise ConfigError("That is the session you are in. Leave it with /new first.")
    if name == text and record.path.suffix == ".jsonl":
        found = [item for item in await asyncio.to_thread(agent.sessions.index.listing) if item.id == record.id]
        rows = [(record.id, f"{item.title} ({counted(item.turns, 'turn')})") for item in found]
        option = Option("d", "delete it", f"/session delete {record.id} --yes")
        return Offer("Delete this session?", tuple(rows), "That cannot be undone.", (option,))
    await asyncio.to_thread(agent.sessions.delete, record)
    old = agent.sessions.root / f"{record.id}.json"
    return Said(f"Deleted {record.id}." + f" Its file from 0.1.4 is still there: {old}" * old.exists())


async def _history(agent: Agent, arguments: list[str]) -> View:
    rows = []
    for place, turn in enumerate(await agent.turns(), 1):
        how = f"  [{turn.end.stop}]" if turn.end and turn.end.stop != "done" else ""
        rows.append((str(place), f"{local_time(turn.opening.time)}  {one_line(turn.opening.text, 100)}{how}"))
    return Listing("Turns", tuple(rows)) if rows else Said("There is no turn yet.")


def _name(agent: Agent, name: str) -> None:
    agent.aside().record(Note(TITLE, {"text": one_line(name, _LONGEST_NAME), "final": True}))


def _title(session: Session) -> str:
    return str(note.data.get("text", "")) if (note := session.conversation.notes.get(TITLE)) else ""


_SUBCOMMANDS: dict[str, Callable[[Agent, str], Awaitable[View]]] = {
    "list": _list,
    "current": _current,
    "new": _new,
    "use": _use,
    "rename": _rename,
    "export": _export,
    "fork": _fork,
    "delete": _delete,
}


async def _session(agent: Agent, arguments: list[str]) -> View:
    name, *rest = "".join(arguments).split(maxsplit=1) or ["current"]
    if name.lower() not in _SUBCOMMANDS:
        raise ConfigError(f"Use /session with one of: {_USAGE}.")
    text = "".join(rest)
    return await _SUBCOMMANDS[name.lower()](agent, text if name.lower() == "list" else _unquoted(text))


def _unquoted(text: str) -> str:
    try:
        words = shlex.split(text) if text[:1] in "'\"" else []
    except ValueError:
        return text
    return words[0] if len(words) == 1 else text


def _short_for(name: str, arguments: str, summary: str, subcommand: str) -> Command:
    async def run(agent: Agent, given: list[str]) -> View:
        return await _session(agent, [" ".join([subcommand, *given])])

    return Command(name, arguments, summary, run, free_text=True)


SESSION_COMMANDS = (
    Command("session", "[SUBCOMMAND]", _USAGE, _session, free_text=True),
    _short_for("sessions", "[QUERY]", "List or search the sessions", "list"),
    _short_for("new", "[NAME]", "Start a new session", "new"),
    _short_for("resume", "[ID|NUMBER]", "Switch to another session", "use"),
    Command("history", "", "List this session's turns", _history),
)
