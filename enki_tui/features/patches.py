"""Carries out a patch as one edit or write_file call for each file, so that rules and hooks see every file.

Each of those calls, once it is allowed, makes the next from within its tool. The innermost writes all the files. So
every guard has spoken before anything is written, and the hooks that follow a call find the whole patch applied.
"""

import asyncio
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from enki_tui.config.tool_names import PATCH
from enki_tui.core.errors import ToolError
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.text import counted
from enki_tui.core.tool import CallContext, Effects, Outcome, Trace, tool_named
from enki_tui.sandbox.backends.box import Identity, identity_of
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.changes import WITH_A_SYNTAX_ERROR, Change
from enki_tui.tools.diffs import whole_diff
from enki_tui.tools.edit import Edit
from enki_tui.tools.patch.applying import PatchedFile, patched_files, write_all
from enki_tui.tools.patch.tool import ApplyPatch, Patch
from enki_tui.tools.walk import shown_name
from enki_tui.tools.write_file import WriteFile


class Patches(Feature):
    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        tool = tool_named(context.turn.tools, PATCH) if context.call.name == PATCH else None
        if not isinstance(tool, ApplyPatch):
            return await proceed(context)
        try:
            patch = context.args.patch
        except ToolError:  # It fails again further in, where it is audited.
            return await proceed(context)
        return await _PatchRun(patch, tool.policy, context, proceed).run()


@dataclass
class _PatchRun:
    patch: Patch
    policy: PathPolicy
    context: CallContext
    proceed: CallTool
    _identities: dict[Path, Identity] = field(default_factory=dict)  # Of the files whose calls have been allowed.
    _written: dict[Path, Outcome] = field(default_factory=dict)
    _outcomes: dict[Path, Outcome] = field(default_factory=dict)  # As the guards returned them, innermost first.
    _shown: list[tuple[PatchedFile, Change]] = field(default_factory=list)  # A moved file is shown at its new place.
    _failure: Outcome | None = None

    async def run(self) -> Outcome:
        await self._call_next()
        halt = next((outcome.halt for outcome in self._outcomes.values() if outcome.halt), None)
        if self._failure:
            return replace(self._failure, halt=halt)
        outcomes = {path: self._outcomes[path] for path in self.patch.names}
        worst = max(outcomes.values(), key=lambda outcome: outcome.status != "ok")
        text = "\n".join(dict.fromkeys(outcome.text for outcome in outcomes.values()))
        return Outcome(text, worst.status, self._display(outcomes), halt=halt)

    def label(self, path: Path) -> str:
        return shown_name(self.policy.label(path))

    async def _call_next(self) -> None:
        # Always in the same order, as each call holds its file's lock until the innermost is done.
        path = min(self.patch.names.keys() - self._identities.keys())
        kind, arguments = self._call_for(path)
        turn = self.context.turn
        if kind.name not in turn.tools:
            outcome = Outcome.refusal(f"That takes the tool {kind.name}, which is not available.")
        else:
            call = replace(self.context.call, name=kind.name, arguments=json.dumps(arguments, ensure_ascii=False))
            turn = replace(turn, tools={**turn.tools, kind.name: kind(self, path, arguments)})
            outcome = await self.proceed(replace(self.context, turn=turn, call=call, trace=Trace(), withheld=[]))
        self._outcomes[path] = outcome
        if not (self._written or self._failure):
            text = f"No file of the patch was changed, because of {self.label(path)}. {outcome.text}"
            self._failure = replace(outcome, text=text, status="failed" if outcome.status == "ok" else outcome.status)

    def _call_for(self, path: Path) -> tuple[type["_StagedEdit | _StagedWrite"], dict[str, Any]]:
        """Made from the patch alone, since the file may be read only once that is allowed."""
        steps = [step for step in self.patch.steps if path in (step.source, step.target)]
        hunks = [hunk for step in steps for hunk in step.operation.hunks]
        old = "".join(f"{line}\n" for hunk in hunks for line in hunk.old)
        new = "".join(f"{line}\n" for hunk in hunks for line in hunk.new)
        name = self.patch.names[path]
        if steps[0].operation.kind == "update" and steps[0].source == path:
            return _StagedEdit, {"path": name, "old_text": old, "new_text": new}
        return _StagedWrite, {"path": name, "content": new}

    async def preview(self, path: Path) -> str | None:
        def diff() -> str | None:
            file = patched_files(self.patch, self.label)[path]
            return "\n".join(filter(None, (_heading(file), whole_diff(*file.texts()))))

        return await asyncio.to_thread(diff)

    async def allowed(self, path: Path, context: CallContext) -> Outcome:
        self._identities[path] = identity_of(path)
        if len(self._identities) < len(self.patch.names):
            # A task starts with an empty stack, which many files would otherwise overflow.
            await asyncio.create_task(self._call_next())
        else:
            try:
                await self._write()
            except ToolError as error:
                self._failure = Outcome(str(error), "failed")
        context.trace.started = bool(self._written)  # No hook is to format a file that was not changed.
        return self._written.get(path) or Outcome("The patch was not applied.", "failed")

    async def _write(self) -> None:
        def prepare() -> list[tuple[PatchedFile, Change]]:
            files = patched_files(self.patch, self.label).values()
            call_id = self.context.call.id
            return [(file, Change.of(call_id, file.path, *file.texts(), created=file.before is None)) for file in files]

        try:
            changes = await asyncio.to_thread(prepare)
        except ToolError as error:
            raise ToolError(f"No file of the patch was changed. {error}") from None
        for path, identity in self._identities.items():
            if identity_of(path) != identity:
                raise ToolError(
                    f"No file of the patch was changed: {self.label(path)} changed meanwhile. Read it again."
                )
        self.context.trace.started = True
        write_all([file for file, _ in changes])  # Not in a thread, so that no interrupt comes half way.
        for file, change in changes:
            self.context.turn.emit(change.event)
            if not (file.moved_to and file.after is None):
                self._shown.append((file, change))
            remarks = "".join(dict.fromkeys(file.remarks))
            self._written[file.path] = Outcome(
                f"{_heading(file)}.{remarks}{change.syntax_remark}", display=change.display
            )

    def _display(self, outcomes: dict[Path, Outcome]) -> dict[str, Any]:
        if len(outcomes) == 1:
            return next(iter(outcomes.values())).display
        parts = ((_heading(file), change.display.get("diff") if file.after else "") for file, change in self._shown)
        is_broken = any(change.syntax_remark for _, change in self._shown)
        return {
            "summary": counted(len(self._shown), "file") + (WITH_A_SYNTAX_ERROR if is_broken else ""),
            "diff": "\n".join(filter(None, (text for part in parts for text in part))),
            "written": [name for outcome in outcomes.values() for name in outcome.display.get("written", ())],
        }


def _heading(file: PatchedFile) -> str:
    if file.after is None and file.moved_to and file.moved_to.after is not None:
        return _heading(file.moved_to)
    if file.after is None:
        return f"Deleted {file.label}"
    if file.moved_from:
        return f"Moved {file.moved_from.label} to {file.label}"
    return f"{'Created' if file.before is None else 'Updated'} {file.label}"


class _Staged:
    """Stands in for a file tool. Features that know the tool by its class treat the call as any other."""

    def __init__(self, run: _PatchRun, path: Path, arguments: dict[str, Any]) -> None:
        self.policy = run.policy
        self._run = run
        self._path = path
        self._arguments = arguments
        self.moved_from = next((step.source for step in run.patch.steps if step.target == path != step.source), None)

    def _staged(self, effects: Effects) -> Effects:
        # It waits for the other files' calls, and they would never start if it held one of the slots for tools.
        return replace(effects, waits=True, also_called=(*effects.also_called, PATCH))

    async def preview(self, args: Any) -> str | None:
        return await self._run.preview(self._path)

    async def run(self, args: Any, context: CallContext) -> Outcome:
        if context.call.parsed() != self._arguments or args.path != self._path:
            context.trace.started = False
            raise ToolError("A hook changed the call for it, which a patch cannot follow. Use edit or write_file.")
        return await self._run.allowed(self._path, context)


class _StagedEdit(_Staged, Edit):
    def effects(self, args: Any) -> Effects:
        return self._staged(super().effects(args))


class _StagedWrite(_Staged, WriteFile):
    def effects(self, args: Any) -> Effects:
        return self._staged(super().effects(args))
