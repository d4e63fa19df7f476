"""/skills, and each skill as a command of its own."""

import json
import re
from collections.abc import Iterator
from functools import partial

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Choices, Command, prompt_command, with_lowered_action
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, one_line
from enki_tui.core.views import Listing, Said, Send, View
from enki_tui.features.skills import Shelves, Skill
from enki_tui.features.skills.fetching import fetch, fetched_urls, forget, shown

_USAGE = "[NAME|reload|add URL|update|remove URL]"
_ACTIONS = {
    "reload": "Read the folders again",
    "add": "Fetch the skills of a git repository",
    "update": "Fetch them all again",
    "remove": "Delete a fetched copy",
}


def skill_hints(agent: Agent) -> list[tuple[str, str]]:
    return [(skill.name, one_line(skill.description, 80)) for skill in agent.features.skills.shelves.registry.skills]


def skill_commands(agent: Agent) -> Iterator[Command]:
    for name, summary in skill_hints(agent):
        yield prompt_command(re.sub(r"[^\w-]", "-", name.lower()), "", summary, partial(_use, name))


async def _use(name: str, agent: Agent, given: list[str]) -> View:
    return Send(" ".join([f"${name}", *given]))


async def _skills(agent: Agent, arguments: list[str]) -> View:
    shelves = agent.features.skills.shelves
    match with_lowered_action(arguments):
        case [] | ["reload"] | ["list"]:
            shelves.rescan(keep_last_good=True)
            return _overview(shelves)
        case ["add", url]:
            return Said(await _fetch(shelves, url))
        case ["update"]:
            return await _update(shelves)
        case ["remove", url]:
            forget(shelves, url)
            return Said(f"The skills of {shown(url)} are removed.")
        case [name] if name not in _ACTIONS:
            try:
                return _details(shelves.registry[name])
            except KeyError as error:
                raise ConfigError(f"{error.args[0]} /skills lists them.") from None
    raise ConfigError(f"Use /skills {_USAGE}.")


async def _fetch(shelves: Shelves, url: str) -> str:
    names = [skill.name for skill in await fetch(shelves, url)]
    return f"{shown(url)} gives {counted(len(names), 'skill')}: {', '.join(names) or '/skills says why'}."


async def _update(shelves: Shelves) -> View:
    said = []
    failed = False
    for url in fetched_urls(shelves):
        try:
            said.append(await _fetch(shelves, url))
        except ConfigError as error:
            said.append(str(error))
            failed = True
    return Said("\n".join(said) or "No skills were fetched. /skills add URL does that.", failed)


def _overview(shelves: Shelves) -> View:
    registry = shelves.registry
    enabled = shelves.registry.skills
    rows = []
    for skill in registry.found:
        marks = ", ".join(filter(None, (skill.source, skill.version, "" if skill in enabled else "not enabled")))
        rows.append((f"${skill.name}", f"{one_line(skill.description, 120)} ({marks})"))
    rows += (("fetched", shown(url)) for url in fetched_urls(shelves))
    rows += (("fault", fault) for fault in registry.faults)
    rows += (("hidden", duplicate) for duplicate in registry.hidden)
    return Listing("Skills", tuple(rows)) if rows else Said("There are no skills.")


def _details(skill: Skill) -> View:
    rows = {
        "description": skill.description,
        "file": f"{skill.path} ({skill.source})",
        "version": skill.version,
        "tags": ", ".join(skill.tags),
        "license": skill.license,
        "compatibility": skill.compatibility,
        "triggers": ", ".join(skill.triggers),
        "tools, enforced" if skill.enforce_tools else "tools, not enforced": ", ".join(skill.allowed_tools),
        "model": skill.model_preference,
        "execution": "fork" if skill.forks else "",
        "used by": "the user only" if skill.user_only else "",
        "resources": ", ".join(skill.resources(50)),
    }
    others = [(k, v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for k, v in skill.metadata.items()]
    return Listing(f"${skill.name}", tuple((key, text) for key, text in (*rows.items(), *others) if text))


async def _suggest(agent: Agent, earlier: list[str], word: str) -> Choices:
    if earlier == ["remove"]:
        return [(shown(url), "") for url in fetched_urls(agent.features.skills.shelves)]
    return [] if earlier else [*skill_hints(agent), *_ACTIONS.items()]


SKILLS_COMMAND = Command("skills", _USAGE, "List, show or fetch skills", _skills, _suggest, interruptible=True)
