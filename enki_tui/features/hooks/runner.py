"""Runs one hook, and reads its answer."""

import asyncio
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from enki_tui.config.hook_settings import Hook, matcher_pattern
from enki_tui.core.events import Alert
from enki_tui.core.ports import Log
from enki_tui.core.text import one_line, to_json, without_middle
from enki_tui.core.tool import MAX_STORED_BYTES
from enki_tui.core.turn import Turn
from enki_tui.core.waiting import in_time
from enki_tui.sandbox.host import kill_group
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.process import owned

_BLOCKS = 2
_LONGEST_TEXT = 20_000
_TAKE_PLAIN_OUTPUT = ("SessionStart", "UserPromptSubmit")
_DECISIONS = {"": "", "allow": "allow", "approve": "allow", "ask": "ask", "deny": "deny", "block": "deny"}
_NO_REASON = "No reason was given."


@dataclass
class Verdict:
    blocked: str | None = None  # The reason.
    halts: bool = False  # It ends the whole turn.
    decision: str = ""  # "allow" or "ask".
    reason: str = ""  # For the decision.
    new_input: dict[str, Any] | None = None
    context: str = ""  # For the model.
    warnings: list[str] = field(default_factory=list)


class HookRunner:
    def __init__(
        self, configured: Callable[[], Sequence[Hook]], changed_scripts: Callable[[], list[str]], policy: PathPolicy
    ) -> None:
        self.added: list[Hook] = []  # By a program.
        self._configured, self._changed_scripts, self._policy = configured, changed_scripts, policy

    @property
    def all(self) -> list[Hook]:
        return [*self._configured(), *self.added]

    def hooks(self, event: str, names: Iterable[str] | None = None) -> list[Hook]:
        """Those of the event whose matcher fits one of the names, if it has any to match."""
        hooks = (hook for hook in self.all if hook.event == event)
        return [hook for hook in hooks if names is None or any(map(matcher_pattern(hook.matcher).fullmatch, names))]

    async def run(self, hook: Hook, log: Log, details: dict[str, Any]) -> Verdict:
        payload = {"session_id": log.path.stem, "transcript_path": str(log.path), "cwd": str(self._policy.workspace)}
        payload |= {"hook_event_name": hook.event, **details}
        if not isinstance(hook.action, str):
            try:
                return _verdict_of(await hook.action(json.loads(to_json(payload))))
            except Exception as error:
                return _failed(hook, f"A {hook.event} hook failed: {error!r}")
        if hook.of_project and (changed := await asyncio.to_thread(self._changed_scripts)):
            why = f"{', '.join(changed)} changed since the project was trusted"
            return _failed(hook, f"The project's {hook.event} hook did not run: {why}. /trust shows it again.")
        name = f"The {hook.event} hook `{one_line(hook.action, 60)}`"
        try:
            status, output, complaint = await self._execute(hook.action, to_json(payload), hook.seconds)
        except TimeoutError:
            return Verdict(warnings=[f"{name} was stopped after {hook.seconds:g} s."])
        except OSError as error:
            return Verdict(warnings=[f"{name} could not start: {error.strerror}."])
        if status == _BLOCKS:
            return Verdict(_bounded(complaint or output) or _NO_REASON)
        if status:
            return Verdict(warnings=[f"{name} failed with status {status}. {one_line(complaint, 300)}".strip()])
        if output.startswith("{"):
            try:
                return _verdict_of(json.loads(output))
            except (ValueError, TypeError, RecursionError) as error:
                return Verdict(warnings=[f"{name} printed JSON that cannot be used: {error}."])
        return Verdict(context=_bounded(output) * (hook.event in _TAKE_PLAIN_OUTPUT))

    async def _execute(self, command: str, payload: bytes, seconds: float) -> tuple[int, str, str]:
        workspace = str(self._policy.workspace)
        # Files and not pipes: a hook need not read its input, and may leave a job in the background.
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            os.pwrite(stdin.fileno(), payload + b"\n", 0)
            starting = asyncio.create_subprocess_exec(
                self._policy.find_program("bash") or "/bin/sh",
                *("-c", command),
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=workspace,
                env=os.environ | {"ENKIBALL_PROJECT_DIR": workspace, "CLAUDE_PROJECT_DIR": workspace},
                start_new_session=True,
            )
            async with owned(starting, kill_group) as process:
                status = await in_time(process.wait(), seconds)
            output, complaint = (os.pread(file.fileno(), MAX_STORED_BYTES, 0) for file in (stdout, stderr))
        return status, output.decode("utf-8-sig", "replace").strip(), complaint.decode("utf-8-sig", "replace").strip()


async def heard(runner: HookRunner, hook: Hook, turn: Turn, details: dict[str, Any]) -> Verdict:
    """Run it within a turn, which shows its warnings."""
    verdict = await runner.run(hook, turn.log, details)
    for warning in verdict.warnings:
        turn.emit(Alert(warning))
    return verdict


def _failed(hook: Hook, why: str) -> Verdict:
    """A guard that cannot judge lets nothing past."""
    if hook.event == "UserPromptSubmit":
        return Verdict(why)
    return Verdict(why if hook.event == "PreToolUse" else None, warnings=[why])


def _bounded(text: object) -> str:
    return without_middle(str(text or "").strip(), _LONGEST_TEXT)


def _verdict_of(answer: Any) -> Verdict:
    if answer is None or isinstance(answer, bool):
        return Verdict(_NO_REASON if answer is False else None)
    if not isinstance(answer, dict) or not isinstance(specific := answer.get("hookSpecificOutput") or {}, dict):
        raise TypeError("it must be an object, as must its hookSpecificOutput")
    fields = answer | specific
    if not isinstance(fields.get("updatedInput"), dict | None):
        raise TypeError("updatedInput must be an object")
    decisions = [_DECISIONS.get(str(fields.get(key) or "").lower()) for key in ("permissionDecision", "decision")]
    if None in decisions:
        raise ValueError("the decision must be allow, ask, deny or block")
    reason = _bounded(fields.get("permissionDecisionReason") or fields.get("reason") or fields.get("stopReason"))
    halts = fields.get("continue") is False
    return Verdict(
        blocked=(reason or _NO_REASON) if halts or "deny" in decisions else None,
        halts=halts,
        decision=next((decision for decision in ("ask", "allow") if decision in decisions), ""),
        reason=reason,
        new_input=fields.get("updatedInput"),
        context=_bounded(fields.get("additionalContext")),
        warnings=[_bounded(message)] if (message := fields.get("systemMessage")) else [],
    )
