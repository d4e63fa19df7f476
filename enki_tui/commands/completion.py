"""What may follow the text before the cursor: a command, one of its arguments, a file after @, or a skill after $."""

import json
import re
import shlex

from enki_tui.commands.file_names import FileNames, paths_beside
from enki_tui.commands.registry import Command, Registry
from enki_tui.commands.skills import skill_hints
from enki_tui.core.completions import Completions
from enki_tui.core.errors import EnkiballError
from enki_tui.runtime.controller import Controller

_LONGEST_WORD = 300
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')
_SKILL = re.compile(r"(?<!\S)\$([\w.-]*)\Z")


class Completer:
    """Call it with the text before the cursor."""

    def __init__(self, controller: Controller, commands: Registry) -> None:
        self._agent = controller.agent
        self._commands = commands
        self._files = FileNames(controller.session.policy)

    async def __call__(self, before: str) -> Completions:
        if mention := _MENTION.search(before, max(len(before) - _LONGEST_WORD, 0)):
            return Completions(mention.start(), await self._mentions(mention[1] or mention[2] or ""), eager=True)
        if not before.startswith("!") and (skill := _SKILL.search(before, max(len(before) - _LONGEST_WORD, 0))):
            # Not eager: Enter after "$5" or "$PATH" must send it.
            fitting = ((name, hint) for name, hint in skill_hints(self._agent) if skill[1].lower() in name.lower())
            ordered = sorted(fitting, key=lambda choice: not choice[0].startswith(skill[1]))
            return Completions(skill.start(), tuple((f"${name}", hint) for name, hint in ordered))
        if re.fullmatch(r"/[\w-]*", before):
            return Completions(0, self._names(before[1:].lower()), eager=True)
        if self._commands.is_command(before) and "\n" not in before and (command := self._commands.named_in(before)):
            return await self._arguments(command, before)
        return Completions()

    async def _mentions(self, typed: str) -> tuple[tuple[str, str], ...]:
        if typed.startswith(("/", "~/", "./", "../")):
            names = [name for name, _ in await paths_beside(self._agent.permissions.paths.workspace, typed)]
        else:
            names = await self._files.matching(typed)
        quoted = (
            json.dumps(name, ensure_ascii=False)[: -1 if name.endswith("/") else None] if " " in name else name
            for name in names
        )
        return tuple((f"@{name}", "") for name in quoted)

    def _names(self, typed: str) -> tuple[tuple[str, str], ...]:
        found = (command for command in self._commands if typed in command.name.lower())
        ordered = sorted(
            found, key=lambda command: (not command.name.startswith(typed), len(command.name) if typed else 0)
        )
        return tuple((f"/{command.name}", command.summary) for command in ordered)

    async def _arguments(self, command: Command, before: str) -> Completions:
        _, *earlier, word = re.split(r"\s+", before)
        if command.suggest:
            try:
                choices = await command.suggest(self._agent, [word.lower() for word in earlier], word)
            except EnkiballError:
                choices = []
        else:  # The usage spells out the words that may come, in lower case.
            choices = [(name, "") for name in re.findall(r"\b[a-z]+\b", command.arguments) if name not in earlier]
        fitting = (choice for choice in choices if word.lower() in choice[0].lower())
        ordered = sorted(fitting, key=lambda choice: not choice[0].lower().startswith(word.lower()))
        offered = tuple((shlex.quote(text) if " " in text else text, hint) for text, hint in ordered)
        return Completions(len(before) - len(word), offered, f"/{command.name} {command.arguments}  {command.summary}")
