"""/memory."""

import asyncio
from typing import TYPE_CHECKING

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command, number, unquoted
from enki_tui.config.files import load_settings, save_setting
from enki_tui.core.errors import ConfigError
from enki_tui.core.views import Listing, Said, View

if TYPE_CHECKING:
    from enki_tui.features.memory.store import Memory

_USAGE = "[on|off|search TEXT|add [user] TEXT|show ID|edit ID TEXT|delete ID]"
_STATES = {
    True: "Memory is on: finished sessions are learnt from, and fitting memories go with your messages.",
    False: "Memory is off: only the memory tool saves and searches. /memory on switches it on.",
}


async def _memory(agent: Agent, given: list[str]) -> View:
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
                _listing(_STATES[memory.offers()], kept) if kept else Said(f"{_STATES[memory.offers()]} It is empty.")
            )
        case "on" | "off":
            _switch(agent, on=action == "on")
            return Said(_STATES[action == "on"])
        case "search" if rest:
            found = await memory.find(rest, agent.emit)
            return _listing("Memories", found) if found else Said("No memory matches.")
        case "add" if rest:
            for_user = which == "user" and bool(text)
            words = unquoted(text if for_user else rest)
            return Said(f"Saved: {await asyncio.to_thread(store.add, words, 'added by you', for_user=for_user)}")
        case "show" | "edit" | "delete" | "forget":
            chosen = await asyncio.to_thread(store.get, number([which.removeprefix("#")], f"/memory {action} ID"))
            if action == "show":
                return _listing(
                    "It, and what it superseded", [chosen, *await asyncio.to_thread(store.earlier_forms, chosen)]
                )
            if action == "edit":
                source = f"{chosen.source.removesuffix(', edited by you')}, edited by you"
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


def _switch(agent: Agent, *, on: bool) -> None:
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
