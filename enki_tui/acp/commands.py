"""The slash commands in an editor, and what they show, as Markdown."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from enki_tui.commands.builtin import builtin_commands
from enki_tui.commands.registry import Command, Registry, opening
from enki_tui.core.errors import ConfigError
from enki_tui.core.markdown import escaped, fenced
from enki_tui.core.text import plain
from enki_tui.core.views import Checkup, Gauge, Listing, Offer, Patch, Printed, Said, Shown, View
from enki_tui.runtime.controller import Controller

# A thread is one session for good, and the editor has its own ways to do these.
_LEFT_TO_THE_EDITOR = ("new", "resume", "sessions", "exit", "quit", "thinking")
_SWITCHING = ("new", "use", "fork")


def editor_commands(controller: Controller) -> Registry:
    commands = builtin_commands(controller)
    commands.remove(*_LEFT_TO_THE_EDITOR)
    commands.add(_staying(commands["session"]))
    commands.add(opening("login", "", "How to set up a provider"))
    return commands


def _staying(command: Command) -> Command:
    async def run(agent: Any, given: list[str]) -> View:
        if "".join(given).lower().split()[:1] in ([word] for word in _SWITCHING):
            raise ConfigError("A thread stays with its session. Open or start another in the editor.")
        return await command.run(agent, given)

    return replace(command, run=run, arguments="[current|list|rename|export|delete]")


def as_markdown(view: Shown | Offer) -> str:
    match view:
        case Said():
            return _text(view.text)
        case Printed():
            return fenced(plain(view.text))
        case Patch():
            return _blocks(view.title, fenced(plain(view.text), "diff"))
        case Listing():
            return _blocks(view.title, _rows(view.rows))
        case Gauge():
            return _blocks(view.title, _rows([*((name, f"{size:,}") for name, size in view.parts), *view.rows]))
        case Checkup():
            return _rows((f"{'✓' if c.ok else '✗'} {c.name}", f"{c.finding}\n{c.remedy}") for c in view.checks)
        case Offer():
            keys = ", ".join(f"`{option.key}` to {escaped(option.label)}" for option in view.options if option.command)
            diff = fenced(plain(view.diff), "diff") if view.diff else ""
            remark = "" if view.is_typed else _text(view.remark)
            return _blocks(view.title, _rows(view.rows), diff, remark, f"Reply {keys}. Anything else leaves it.")


def _blocks(title: str, *blocks: str) -> str:
    return "\n\n".join(filter(None, [title and f"**{_text(title)}**", *blocks]))


def _rows(rows: Iterable[tuple[str, str]]) -> str:
    lines = (f"**{_text(name)}** {_text(text)}" if name.strip() else _text(text) for name, text in rows)
    return "\n".join("- " + line.replace("\n", "\n  ") for line in lines)


def _text(text: str) -> str:
    return escaped(plain(text).strip()).replace("\n", "  \n")
