"""Sends the model a subfolder's instructions when it first works there, and a rule when it works on its files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from enki_tui.config.shell_syntax import split
from enki_tui.core.feature import CallTool, Feature, RunTurn
from enki_tui.core.sizes import BYTES_A_TOKEN
from enki_tui.core.text import byte_size, inside_notice, well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.core.turn import Turn
from enki_tui.features.instructions.files import InstructionFile, InstructionFiles
from enki_tui.sandbox.policy import PathPolicy, within
from enki_tui.tools.walk import HEAVY_FOLDERS, TOP_LEVEL_VENV, Globs

_TOPIC = "instructions for "
_MOST_BYTES = 40_000  # Of all subfolders together, since facts outlast every compaction.
_SHARE_OF_WINDOW = 16
_MOST_WORDS_TRIED = 50


class SubfolderInstructions(Feature):
    """Looks in each folder once a turn, so a file that has changed is sent again."""

    def __init__(self, files: InstructionFiles, original: Path | None = None) -> None:
        """`original` is the workspace that this one is a copy of."""
        self._files = files
        self._original = original or files.policy.workspace
        self._rules: dict[Path, InstructionFile] = {}  # The subfolders' own.
        self._rules_sent: set[Path] = set()
        self._touched: set[Path] = set()
        self._visited: set[Path] = set()
        self._new: list[Path] = []

    def beside(self) -> Feature:
        return SubfolderInstructions(self._files, self._original)

    def with_policy(self, policy: PathPolicy) -> Feature:
        """For a subagent, which may work in a copy of the workspace."""
        files = self._files

        def is_denied(path: Path) -> bool:
            is_a_copy = within(path, policy.workspace)
            original = files.policy.workspace / path.relative_to(policy.workspace) if is_a_copy else path
            return files.is_denied(path) or files.is_denied(original)

        return SubfolderInstructions(replace(files, policy=policy, is_denied=is_denied), self._original)

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        self._visited = set(self._new)
        self._rules_sent = set()
        await proceed()

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        workspace = self._files.policy.workspace
        for path in self._paths_of(context.effects):
            self._touched.add(path)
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
        parts = split(effects.command)
        for word in islice(chain(parts.outputs, parts.inputs, *parts.words), _MOST_WORDS_TRIED):
            if os.path.lexists(cwd / word.partition("/")[0]) or word.startswith(f"{policy.workspace}/"):
                yield Path(os.path.normpath(cwd / word))

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if not self._touched:
            return {}
        files = self._files
        told = {topic: notice.text for topic, notice in turn.log.conversation.told.items() if topic.startswith(_TOPIC)}
        facts: dict[str, str] = {}
        room = min(_MOST_BYTES, turn.model.window * BYTES_A_TOKEN // _SHARE_OF_WINDOW)

        def tell(about: Path, where: str, found: Sequence[InstructionFile]) -> None:
            topic = _TOPIC + well_formed(files.policy.label(about))
            taken = sum(byte_size(text) for other, text in (told | facts).items() if other != topic)
            if found:
                facts[topic] = inside_notice(self._text_for(where, found, room - taken))
            elif topic in told:
                facts[topic] = inside_notice(f"The instructions for {where.removeprefix('in ')} are gone.")

        for folder in self._new:
            found = list(files.usable(turn, files.of_subfolder(folder)))
            self._rules |= {file.path: file for file in found if file.globs}
            tell(folder, f"in {files.policy.label(folder)}/", [file for file in found if not file.globs])
        for rule in (*files.latest, *self._rules.values()):
            if rule.globs and rule.text and rule.path not in self._rules_sent and self._is_touched(rule):
                self._rules_sent.add(rule.path)
                tell(rule.path, f"on {', '.join(rule.globs)}", [rule])
        self._new = []
        self._touched = set()
        return facts

    def _is_touched(self, rule: InstructionFile) -> bool:
        workspace = self._files.policy.workspace
        root = workspace if rule.path in self._rules else self._original
        paths = (root / path.relative_to(workspace) for path in self._touched if within(path, workspace))
        names = [str(path.relative_to(rule.base)) for path in paths if within(path, rule.base) and path != rule.base]
        unwanted = tuple(glob[1:] for glob in rule.globs if glob.startswith("!"))
        matchers = (Globs(glob, unwanted).matcher() for glob in rule.globs if not glob.startswith("!"))
        return any(any(map(matches, names)) for matches in matchers)

    def _text_for(self, where: str, found: Sequence[InstructionFile], room: int) -> str:
        if sum(byte_size(file.text) for file in found) > room:
            names = " and ".join(self._files.policy.label(file.path) for file in found)
            has, it = ("has", "it") if len(found) == 1 else ("have", "them")
            return f"{names} {has} the user's instructions for work {where}. Read {it} now."
        quoted = (self._files.quoted(file.path, file.text) for file in found)
        return "\n".join([f"The user's instructions for work {where}. There, they win over the others:", *quoted])
