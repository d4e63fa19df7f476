"""Sends the model a subfolder's AGENTS.md or CLAUDE.md when it first works there."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from enki_tui.config.shell_syntax import split
from enki_tui.core.feature import CallTool, Feature, RunTurn
from enki_tui.core.sizes import BYTES_A_TOKEN
from enki_tui.core.text import byte_size, inside_notice, well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.core.turn import Turn
from enki_tui.features.instructions.files import InstructionFiles, main_file
from enki_tui.sandbox.policy import PathPolicy, real, within
from enki_tui.tools.walk import HEAVY_FOLDERS, TOP_LEVEL_VENV

_TOPIC = "instructions for "
_MOST_BYTES = 40_000  # Of all subfolders together, since facts outlast every compaction.
_SHARE_OF_WINDOW = 16
_MOST_WORDS_TRIED = 50


class SubfolderInstructions(Feature):
    """Looks in each folder once a turn, so a file that has changed is sent again."""

    def __init__(self, files: InstructionFiles) -> None:
        self._files = files
        self._visited: set[Path] = set()
        self._new: list[Path] = []

    def beside(self) -> Feature:
        return SubfolderInstructions(self._files)

    def with_policy(self, policy: PathPolicy) -> Feature:
        """For a subagent, which may work in a copy of the workspace."""
        files = self._files

        def is_denied(path: Path) -> bool:
            is_a_copy = within(path, policy.workspace)
            original = files.policy.workspace / path.relative_to(policy.workspace) if is_a_copy else path
            return files.is_denied(path) or files.is_denied(original)

        return SubfolderInstructions(replace(files, policy=policy, is_denied=is_denied))

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        self._visited = set(self._new)
        await proceed()

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        workspace = self._files.policy.workspace
        for path in self._paths_of(context.effects):
            folder = workspace
            for name in path.relative_to(workspace).parts if within(path, workspace) else ():
                folder /= name
                # What a dependency tells its own developers is not the user's word.
                if name in HEAVY_FOLDERS or folder == workspace / TOP_LEVEL_VENV:
                    break
                if folder not in self._visited:
                    self._visited.add(folder)
                    self._new.append(folder)
        return await proceed(context)

    def _paths_of(self, effects: Effects) -> Iterator[Path]:
        policy = self._files.policy
        yield from (policy.workspace / path for path in (*effects.reads, *effects.writes))
        if effects.command is None:
            return
        yield (cwd := policy.workspace / (effects.cwd or ""))
        # Some models read and search only with commands.
        for word in islice((word for words in split(effects.command).words for word in words), _MOST_WORDS_TRIED):
            if os.path.isdir(cwd / word.partition("/")[0]) or word.startswith(f"{policy.workspace}/"):
                yield Path(os.path.normpath(cwd / word))

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if not self._new:
            return {}
        told = {topic: notice.text for topic, notice in turn.log.conversation.told.items() if topic.startswith(_TOPIC)}
        facts: dict[str, str] = {}
        room = min(_MOST_BYTES, turn.model.window * BYTES_A_TOKEN // _SHARE_OF_WINDOW)
        for folder in self._new:
            label = well_formed(self._files.policy.label(folder))
            topic = _TOPIC + label
            taken = sum(byte_size(text) for other, text in (told | facts).items() if other != topic)
            if text := self._text_for(turn, folder, room - taken):
                facts[topic] = inside_notice(text)
            elif topic in told:
                facts[topic] = inside_notice(f"The instructions for {label}/ are gone.")
        self._new = []
        return facts

    def _text_for(self, turn: Turn, folder: Path, room: int) -> str:
        label = self._files.policy.label
        for path in main_file(folder):
            if real(path) in map(real, main_file(self._files.policy.workspace)):
                break
            text = self._files.text_of(turn, path)
            if text and byte_size(text) > room:
                return f"{label(path)} has the user's instructions for work in {label(folder)}/. Read it now."
            if text:
                heading = f"The user's instructions for work in {label(folder)}/. There, they win over the others:"
                return f"{heading}\n{self._files.quoted(path, text)}"
        return ""
