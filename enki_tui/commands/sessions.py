"""Commands that list, switch, name, fork, export and delete sessions."""

import asyncio
from collections.abc import Awaitable, Callable

from enki_tui.agent.agent import Agent
from enki_tui.commands.file_names import paths_beside
from enki_tui.commands.registry import Choices, Command, number, unquoted
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, one_line
from enki_tui.core.timeline import local_time
from enki_tui.core.views import Listing, Offer, Option, Redraw, Said, View
from enki_tui.runtime.session_actions import SessionActions

_MOST_LISTED = 40
_USAGES = {"list": "[QUERY]", "current": "", "new": "[NAME]", "use": "ID|NUMBER", "rename": "NAME"}
_USAGES |= {"export": "[PATH]", "fork": "[TURN [ID]]", "delete": "ID|NUMBER"}


async def _list(agent: Agent, query: str) -> View:
    index = agent.sessions.index
    places = {item.id: place for place, item in enumerate(await asyncio.to_thread(index.listing), 1)}
    listed = await asyncio.to_thread(index.listing, query)
    if not listed:
        return Said("No session here holds that." if query else "There is no saved session here yet.")
    rows = []
    for item in listed[:_MOST_LISTED]:
        lines = (item.title, f"{item.id} · {local_time(item.updated)} · {counted(item.turns, 'turn')}", item.match)
        mark = " *" if item.id == agent.session.id else ""
        rows.append((f"{places.get(item.id, '')}{mark}", "\n".join(lines).strip()))
    if len(listed) > _MOST_LISTED:
        rows.append(("…", f"{len(listed) - _MOST_LISTED} more; give words to search for"))
    return Listing("Sessions; /resume NUMBER opens one", tuple(rows))


async def _current(agent: Agent, text: str) -> View:
    session = agent.session
    header = await asyncio.to_thread(agent.record.header)
    rows = [("id", session.id), ("title", session.title or "none yet"), ("turns", str(len(await agent.turns())))]
    rows += [("started", local_time(str(header["time"])))] if "time" in header else []
    rows += (
        [("forked from", await SessionActions(agent).title_of(str(header["forked_from"])))]
        if "forked_from" in header
        else []
    )
    saved = str(session.path) if session.started else "from its first message"
    return Listing("Session", (*rows, ("saved", saved if agent.is_saved else "no (--no-session)")))


async def _new(agent: Agent, name: str) -> View:
    async with agent.between_turns():
        await agent.switch_session(agent.sessions.new())
        if name:
            await SessionActions(agent).rename(agent.session.id, name)
    return Redraw(f"A new session, {agent.session.title}." if name else "A new session.")


async def _use(agent: Agent, name: str) -> View:
    if not name:
        return await _list(agent, "")
    async with agent.between_turns():
        record = await asyncio.to_thread(agent.sessions.resolve, name)
        if record.id == agent.session.id:
            return Said("That is the session you are in.")
        await agent.switch_session(await asyncio.to_thread(agent.sessions.resume, record.id))
    warnings = [*agent.session.warnings, *agent.features.last_mode.restore(agent.session)]
    return Redraw(" ".join([f"Resumed {agent.session.title or record.id}.", *warnings]))


async def _rename(agent: Agent, name: str) -> View:
    if not name:
        raise ConfigError("Use /session rename NAME.")
    await SessionActions(agent).rename(agent.session.id, name)
    return Said(f"This session is now called {agent.session.title}.")


async def _export(agent: Agent, name: str) -> View:
    if not agent.session.started:
        raise ConfigError("There is nothing to export yet.")
    return Said(f"Exported to {await asyncio.to_thread(SessionActions(agent).export, agent.record, name)}.")


async def _fork(agent: Agent, text: str) -> View:
    turn, _, other = text.partition(" ")
    record = await asyncio.to_thread(agent.sessions.resolve, other.strip()) if other else agent.record
    place = await SessionActions(agent).fork(record, number([turn], "/session fork TURN [ID]") if turn else None)
    return Redraw(f"This is a fork, from the end of turn {place}. The files are not changed.")


async def _delete(agent: Agent, text: str) -> View:
    name = text.removesuffix(" --yes")
    if not name:
        raise ConfigError("Use /session delete ID|NUMBER.")
    record = await asyncio.to_thread(agent.sessions.resolve, name)
    if name == text and record.path.suffix == ".jsonl" and record.id != agent.session.id:
        found = [item for item in await asyncio.to_thread(agent.sessions.index.listing) if item.id == record.id]
        rows = [(record.id, f"{item.title} ({counted(item.turns, 'turn')})") for item in found]
        option = Option("d", "delete it", f"/session delete {record.id} --yes")
        return Offer("Delete this session?", tuple(rows), "That cannot be undone.", (option,))
    return Said(await SessionActions(agent).delete(record.id))


async def _history(agent: Agent, arguments: list[str]) -> View:
    rows = []
    for place, turn in enumerate(await agent.turns(), 1):
        how = f"  [{turn.end.stop}]" if turn.end and turn.end.stop != "done" else ""
        rows.append((str(place), f"{local_time(turn.opening.time)}  {one_line(turn.opening.text, 100)}{how}"))
    return Listing("Turns", tuple(rows)) if rows else Said("There is no turn yet.")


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
        raise ConfigError(
            f"Use /session with one of: {', '.join(f'{key} {rest}'.strip() for key, rest in _USAGES.items())}."
        )
    text = "".join(rest)
    return await _SUBCOMMANDS[name.lower()](agent, text if name.lower() == "list" else unquoted(text))


async def _suggest(agent: Agent, earlier: list[str], word: str) -> Choices:
    if earlier in (["use"], ["delete"]):
        return [
            (item.id, item.title) for item in (await asyncio.to_thread(agent.sessions.index.listing))[:_MOST_LISTED]
        ]
    if earlier == ["fork"]:
        return [(str(place), turn.opening.text) for place, turn in enumerate(await agent.turns(), 1)][::-1]
    if earlier == ["export"]:
        return await paths_beside(agent.permissions.paths.workspace, word)
    return [] if earlier else list(_USAGES.items())


def _short_for(name: str, arguments: str, summary: str, subcommand: str) -> Command:
    async def run(agent: Agent, given: list[str]) -> View:
        return await _session(agent, [" ".join([subcommand, *given])])

    async def suggest(agent: Agent, earlier: list[str], word: str) -> Choices:
        return await _suggest(agent, [subcommand, *earlier], word)

    return Command(name, arguments, summary, run, suggest, free_text=True)


SESSION_COMMANDS = (
    _short_for("export", "[PATH]", "Write this session as Markdown or HTML", "export"),
    Command("session", f"[{'|'.join(_USAGES)}]", "Show or change the session", _session, _suggest, free_text=True),
    _short_for("sessions", "[QUERY]", "List or search the sessions", "list"),
    _short_for("new", "[NAME]", "Start a new session", "new"),
    _short_for("resume", "[ID|NUMBER]", "Switch to another session", "use"),
    Command("history", "", "List this session's turns", _history),
)
