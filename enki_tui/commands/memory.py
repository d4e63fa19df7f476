"""/memory."""

import asyncio
from typing import TYPE_CHECKING

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command, number, unquoted
from enki_tui.config.files import load_settings, save_setting
from enki_tui.core.errors import ConfigError
from enki_tui.core.views import Listing, Said, View
from enki_tui.features.memory.tool import NOT_OFFERED

if TYPE_CHECKING:
    from enki_tui.features.memory.store import Memory

_USAGE = "[on|saved|off|search TEXT|add [user] TEXT|show ID|approve ID|edit ID TEXT|delete ID]"
_STATES = {
    True: "Memory is on: saved notes reach every session, and finished sessions are learnt from.",
    None: "Saved notes reach every session. /memory on also learns from finished ones.",
    False: "Memory is off: no note is offered to the model. /memory saved or /memory on changes that.",
}
_SWITCHES = {"on": True, "saved": None, "off": False}


async def _memory(agent: Agent, given: list[str]) -> View:
    from enki_tui.features.memory.store import ADDED, APPROVED, EDITED

    memory = agent.features.memory
    if memory is None:
        raise ConfigError("This program keeps no memories.")
    store = memory.store
    (action, rest) = _first_word("".join(given))
    which, text = _first_word(rest)
    match action:
        case "" | "list":
            kept = await asyncio.to_thread(store.all)
            return (
                _listing(_STATES[memory.switch()], kept) if kept else Said(f"{_STATES[memory.switch()]} It is empty.")
            )
        case "on" | "saved" | "off":
            _switch(agent, on=_SWITCHES[action])
            return Said(_STATES[_SWITCHES[action]])
        case "search" if rest:
            found = await memory.find(rest, agent.emit)
            return _listing("Memories", found) if found else Said("No memory matches.")
        case "add" if rest:
            for_user = which == "user" and bool(text)
            words = unquoted(text if for_user else rest)
            added = await asyncio.to_thread(store.add, words, ADDED, for_user=for_user)
            return Said(f"Saved: {added}" + (f"\n{NOT_OFFERED}" if memory.switch() is False else ""))
        case "show" | "approve" | "edit" | "delete" | "forget":
            chosen = await asyncio.to_thread(store.get, number([which.removeprefix("#")], f"/memory {action} ID"))
            if action == "show":
                return _listing(
                    "It, and what it superseded", [chosen, *await asyncio.to_thread(store.earlier_forms, chosen)]
                )
            if action == "approve":
                if chosen in await asyncio.to_thread(store.unapproved):
                    await asyncio.to_thread(store.keep, chosen, chosen.text, chosen.source + APPROVED)
                return Said(f"Approved: {chosen.text}")
            if action == "edit":
                source = chosen.source.removesuffix(EDITED) + EDITED
                await asyncio.to_thread(store.keep, chosen, unquoted(text), source)
                return Said(f"Saved: {await asyncio.to_thread(store.get, chosen.id)}")
            await asyncio.to_thread(store.delete, chosen)
            return Said(f"Deleted: {chosen}")
    raise ConfigError(f"Use /memory {_USAGE}.")


def _first_word(text: str) -> tuple[str, str]:
    first, *rest = text.split(maxsplit=1) or [""]
    return first.lower(), "".join(rest)


def _listing(title: str, memories: list["Memory"]) -> Listing:
    return Listing(title, tuple((f"#{memory.id}", f"{memory.text} ({memory.origin})") for memory in memories))


def _switch(agent: Agent, *, on: bool | None) -> None:
    config = agent.setup.app_paths.config
    saved = load_settings(config, lambda _: None, create=True).memory.model_dump(exclude_unset=True)
    save_setting(config, "memory", saved | {"enabled": on})
    agent.setup.settings.memory.enabled = on


MEMORY_COMMAND = Command(
    "memory",
    _USAGE,
    "Show, change or switch on what is kept across sessions",
    _memory,
    free_text=True,
    interruptible=True,
)
