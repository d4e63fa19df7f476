"""The apply_patch tool, as the model sees it. features/patches.py carries its calls out."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from enki_tui.config.tool_names import MODELS_THAT_PATCH, PATCH
from enki_tui.core.errors import ToolError
from enki_tui.core.text import well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.tools.patch.parsing import Operation, parse_patch
from enki_tui.tools.typed import Arguments, PathTool, resolved_path

_MOST_FILES = 100


@dataclass(frozen=True)
class Step:
    """An operation, with the real paths of its file."""

    operation: Operation
    source: Path
    target: Path  # Differs from the source if the file is moved.


@dataclass(frozen=True)
class Patch:
    steps: list[Step]
    names: dict[Path, str]  # Each file as the model spelt it, which a rule may name.


class PatchArguments(Arguments):
    input: str = Field(max_length=20_000_000)
    cwd: str = ""

    _patch: Patch | None = None

    @property
    def patch(self) -> Patch:
        assert self._patch
        return self._patch


class ApplyPatch(PathTool[PatchArguments]):
    name = PATCH
    description = (
        "Change files, all or none. input: *** Begin Patch, then *** Add File:, *** Delete File: or "
        "*** Update File: sections, then *** End Patch."
    )
    arguments = PatchArguments
    unlisted = ("cwd",)

    def suits_model(self, model: str) -> bool:
        return bool(re.search(MODELS_THAT_PATCH, model, re.IGNORECASE))

    def parse(self, arguments: dict[str, Any]) -> PatchArguments:
        args = super().parse(arguments)
        operations = parse_patch(well_formed(args.input))
        if len(operations) > _MOST_FILES:
            raise ToolError(f"Nothing was changed: a patch may have {_MOST_FILES} files. Split it.")
        if args.cwd and not os.path.isdir(self._real_path(os.path.join(args.cwd, "."), {})):
            raise ToolError(f"Nothing was changed: {args.cwd[:200]} is not a folder.")
        names: dict[Path, str] = {}
        steps = []
        for operation in operations:
            name = os.path.join(args.cwd, operation.name)
            source = self._real_path(name, names)
            target = (
                self._real_path(os.path.join(args.cwd, operation.new_name), names) if operation.new_name else source
            )
            is_link = os.path.islink(self.policy.resolve(os.path.dirname(name)) / os.path.basename(name))
            if is_link and (operation.kind == "delete" or target != source):
                raise ToolError(f"Nothing was changed: {name} is a symbolic link. Delete or move it with a command.")
            steps.append(Step(operation, source, target))
        args._patch = Patch(steps, names)
        return args

    def _real_path(self, name: str, names: dict[Path, str]) -> Path:
        try:
            path = resolved_path(name, self.policy)
        except ValueError as error:
            raise ToolError(f"Nothing was changed: {name[:200]!r}: {error}.") from None
        if name.endswith("/"):
            raise ToolError(f"Nothing was changed: {name} names a folder, and a patch has only files.")
        first = names.setdefault(path, name)
        if os.path.normpath(self.policy.workspace / first) != os.path.normpath(self.policy.workspace / name):
            raise ToolError(f"Nothing was changed: {first} and {name} are the same file. Use one name for it.")
        return path

    def effects(self, args: PatchArguments) -> Effects:
        return Effects("workspace", writes=tuple(args.patch.names))

    async def run(self, args: PatchArguments, context: CallContext) -> Outcome:
        raise ToolError("Nothing was changed: a hook or a feature cannot write a patch. Send it again, or use edit.")
