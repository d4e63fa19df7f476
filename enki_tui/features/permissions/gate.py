"""Runs, refuses or asks about each call."""

import asyncio
import contextlib
import json
from collections.abc import Mapping, Sequence

from enki_tui.core.errors import ToolError
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.ports import Approver, Denial, Question
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn
from enki_tui.features.permissions.briefing import briefing
from enki_tui.features.permissions.verdicts import Doubt, Judge, Refusal
from enki_tui.sandbox.sandbox import Sandbox, unavailable


class Gate(Feature):
    def __init__(self, sandbox: Sandbox, approver: Approver | None) -> None:
        self._sandbox = sandbox
        self.approver = approver
        self._judge = Judge(sandbox.rights)
        self._one_question = asyncio.Lock()

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if self._sandbox.rights.sandboxed:
            await self._sandbox.probe()
        return {"rights": briefing(self._sandbox, can_ask=self.approver is not None)}

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        if context.effects.command is not None and self._sandbox.is_broken and self.approver is None:
            raise unavailable(await self._sandbox.probe())
        if self._objections(context):
            async with self._one_question:
                if refusal := await self._settle(context):
                    return Outcome(f"Refused: {refusal}", "denied", {"summary": "refused", "reason": refusal})
        return await proceed(context)

    def _objections(self, context: CallContext) -> list[Refusal | Doubt]:
        return list(self._judge.objections(context.effects, f"{context.call.name} {_arguments(context)}"))

    async def _settle(self, context: CallContext) -> str | None:
        """Why the call must not run, if it must not. An earlier question's "always" may have settled it already."""
        objections = self._objections(context)
        doubts = [objection for objection in objections if isinstance(objection, Doubt)]
        if len(doubts) < len(objections) or not doubts:
            return _first_refusal(objections)
        if self.approver is None:
            flags = " ".join(doubt.flag for doubt in doubts if doubt.flag)
            remedy = f" The user can allow it with {flags}" if flags else ""
            return f"{' '.join(doubt.reason for doubt in doubts)} Nobody is here to approve that.{remedy}"
        answer = await self.approver(question := await self._question(context, doubts))
        if isinstance(answer, Denial):
            return f"The user denied this call, and said: {answer.reason}"
        if answer not in ("once", "always"):
            return "The user denied this call. Do not try to get round that; ask them if you cannot go on."
        for doubt in doubts:
            if doubt.remember_once or (answer == "always" and doubt.always):
                doubt.remember()
        if answer == "always" and question.always:
            context.turn.emit(Alert(f"Granted: {question.always}. /grant lists the grants."))
        return _first_refusal(self._objections(context))  # The mode may have changed meanwhile.

    async def _question(self, context: CallContext, doubts: Sequence[Doubt]) -> Question:
        effects, reasons = context.effects, [doubt.reason for doubt in doubts]
        if effects.command is not None and self._sandbox.probed and self._sandbox.is_broken:
            reasons.append(f"There is no sandbox ({self._sandbox.probed.problem}), so each command is asked for.")
        if effects.cwd and effects.cwd != self._sandbox.rights.paths.workspace:
            reasons.append(f"It runs in {effects.cwd}.")
        grants = [doubt.always for doubt in doubts if doubt.always]
        always = " and ".join(grants) if len(grants) == len(doubts) else None
        with contextlib.suppress(ToolError, OSError):  # The arguments then say what the call would try.
            if diff := await context.tool.preview(context.args):
                return Question(context.call.name, diff, tuple(reasons), always, is_diff=True)
        return Question(context.call.name, effects.command or _readable(context), tuple(reasons), always)


def _first_refusal(objections: Sequence[Refusal | Doubt]) -> str | None:
    return next((objection.reason for objection in objections if isinstance(objection, Refusal)), None)


def _arguments(context: CallContext) -> str:
    # Only an L1 call is remembered by its arguments, and a file's content can be large.
    return json.dumps(context.call.parsed(), sort_keys=True) if context.effects.level == "L1" else ""


def _readable(context: CallContext) -> str:
    values = {key: v if isinstance(v, str) else json.dumps(v) for key, v in context.call.parsed().items()}
    return "\n".join(f"{key}:{chr(10) if chr(10) in value else ' '}{value}" for key, value in values.items())
