"""Runs, refuses or asks about each call."""

import asyncio
import contextlib
import copy
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from enki_tui.core.approvals import Denial, Question
from enki_tui.core.errors import EnkiballError, ToolError
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.ports import User
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn
from enki_tui.features.permissions.briefing import briefing
from enki_tui.features.permissions.rules import Access, Rules
from enki_tui.features.permissions.verdicts import Judge, NeedsApproval, Refusal
from enki_tui.sandbox.sandbox import Sandbox, unavailable


class Gate(Feature):
    def __init__(
        self,
        sandbox: Sandbox,
        user: User | None,
        rules: Callable[[], Rules],
        save_rules: Callable[[Sequence[str]], None],
    ) -> None:
        self._rules = rules
        self._save_rules = save_rules
        self._sandbox = sandbox
        self._user = user
        self._judge = Judge(sandbox.permissions)
        self._one_question = asyncio.Lock()

    def with_sandbox(self, sandbox: Sandbox) -> "Gate":
        """For a subagent: one question at a time among all, and an answer holds for all."""
        other = copy.copy(self)
        other._sandbox = sandbox
        other._judge = replace(self._judge, permissions=sandbox.permissions)
        return other

    @property
    def _approver(self) -> User | None:
        return self._user if self._user and self._user.can_approve else None

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if self._sandbox.permissions.sandboxed:
            await self._sandbox.probe()
        return {"rights": briefing(self._sandbox, can_ask=self._approver is not None)}

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        if context.effects.command is not None and self._sandbox.is_broken and self._approver is None:
            raise unavailable(await self._sandbox.probe())
        trace = context.trace
        trace.judged = context.call
        access = self._access(context)
        found = self._found(context, access)
        if objections := self._objections(context, access, found):
            refusal, by = _first_refusal(objections)
            if not refusal:
                async with self._one_question:
                    refusal, by = await self._decide_with_user(context)
            trace.decision = "denied" if refusal else "allowed", by
            if refusal:
                return Outcome.refusal(refusal)
        else:
            answerer = "rule" if context.advice != "allow" else "the last hop" if context.hop else "hook"
            trace.decision = "allowed", answerer if found else "policy"
        rules = self._rules()
        context.withheld.append(partial(rules.withholds, context.call.name, approved=rules.asking(access)))
        return await proceed(context)

    def _access(self, context: CallContext) -> Access:
        return Access.of(context, self._sandbox.permissions.paths)

    def _found(self, context: CallContext, access: Access) -> list[Refusal | NeedsApproval]:
        return list(self._judge.objections(access.effects, _identity(context)))

    def _objections_now(self, context: CallContext) -> list[Refusal | NeedsApproval]:
        access = self._access(context)
        return self._objections(context, access, self._found(context, access))

    def _objections(
        self, context: CallContext, access: Access, found: list[Refusal | NeedsApproval]
    ) -> list[Refusal | NeedsApproval]:
        """What is left of the policy's objections, or comes on top, after the rules and the hooks."""
        rules = self._rules()
        tool = access.tool
        effects = access.effects
        if rule := rules.denying(access):
            return [Refusal(f"The user's rule {rule.text} denies this. Do not try to get round it.", "rule")]

        def is_answered(needed: NeedsApproval) -> bool:
            if needed.on_host:
                is_granted = effects.cwd is None or self._sandbox.permissions.paths.access(effects.cwd) in (
                    "read",
                    "write",
                )
                return is_granted and rules.allows_on_host(effects.command or "")
            if needed.by_name_only:
                return context.advice == "allow" or rules.allows_by_name(tool, str(needed.subject))
            return context.advice == "allow" or rules.allows(tool, effects, needed.subject)

        unanswered = [
            objection for objection in found if not (isinstance(objection, NeedsApproval) and is_answered(objection))
        ]
        unanswered += (NeedsApproval(f"The rule {rule.text} asks for approval.") for rule in rules.asking(access))
        if context.advice == "ask":
            unanswered.append(NeedsApproval(context.advice_reason or "A feature asks for approval."))
        return unanswered

    async def _decide_with_user(self, context: CallContext) -> tuple[str | None, str]:
        """Why the call must not run, if it must not, and who says so. An earlier "always" may have settled it."""
        objections = self._objections_now(context)
        approvals_needed = [objection for objection in objections if isinstance(objection, NeedsApproval)]
        if len(approvals_needed) < len(objections) or not approvals_needed:
            return _first_refusal(objections)
        if (approver := self._approver) is None:
            flags = " ".join(needed.flag for needed in approvals_needed if needed.flag)
            remedy = f" The user can allow it with {flags}" if flags else ""
            reasons = " ".join(needed.reason for needed in approvals_needed)
            return f"{reasons} Nobody is here to approve that.{remedy}", "policy"
        question = await self._question(context, approvals_needed)
        answer = await approver.approve(question)
        if isinstance(answer, Denial):
            return f"The user denied this call, and said: {answer.reason}", "user"
        if answer == "save":
            answer = "always"
            if question.rules:
                self._save(context, question.rules)
        if answer not in ("once", "always"):
            return "The user denied this call. Do not try to get round that; ask them if you cannot go on.", "user"
        for needed in approvals_needed:
            if needed.remember_once or (answer == "always" and needed.always):
                needed.remember()
        if answer == "always" and question.always:
            context.turn.emit(Alert(f"Granted: {question.always}. /grant lists the grants."))
        return _first_refusal(self._objections_now(context))  # The mode may have changed meanwhile.

    def _save(self, context: CallContext, rules: Sequence[str]) -> None:
        try:
            self._save_rules(rules)
            context.turn.emit(Alert("Saved in enki.json. /rules lists the rules."))
        except EnkiballError as error:
            context.turn.emit(Alert(f"The rule is not saved: {error}"))

    async def _question(self, context: CallContext, approvals_needed: Sequence[NeedsApproval]) -> Question:
        effects = self._access(context).effects
        reasons = [needed.reason for needed in approvals_needed]
        if effects.command is not None and self._sandbox.probed and self._sandbox.is_broken:
            reasons.append(f"There is no sandbox ({self._sandbox.probed.problem}), so each command is asked for.")
        if effects.cwd and effects.cwd != self._sandbox.permissions.paths.workspace:
            reasons.append(f"It runs in {effects.cwd}.")
        grants = [needed.always for needed in approvals_needed if needed.always]
        always = " and ".join(grants) if len(grants) == len(approvals_needed) else None
        diff = None
        with contextlib.suppress(ToolError, OSError):  # The arguments then say what the call would try.
            diff = await context.tool.preview(context.args)
        return Question(
            tool=context.call.name,
            subject=diff or effects.command or _readable(context),
            reasons=tuple(reasons),
            always=always,
            is_diff=bool(diff),
            rules=_as_rules(approvals_needed, context),
            asker=context.turn.name,
        )


def _as_rules(approvals_needed: Sequence[NeedsApproval], context: CallContext) -> tuple[str, ...]:
    # A rule for a path says nothing of the folder that a command runs in.
    if any(not needed.rules or (needed.subject and context.effects.command is not None) for needed in approvals_needed):
        return ()
    return tuple(re.sub(r"^\{tool\}", context.call.name, rule) for needed in approvals_needed for rule in needed.rules)


def _first_refusal(objections: Sequence[Refusal | NeedsApproval]) -> tuple[str | None, str]:
    return next(((one.reason, one.by) for one in objections if isinstance(one, Refusal)), (None, "user"))


def _identity(context: CallContext) -> str:
    # Only an L1 call is remembered by its arguments, and a file's content can be large.
    arguments = json.dumps(context.call.parsed(), sort_keys=True) if context.effects.level == "L1" else ""
    return f"{context.call.name} {arguments}"


def _readable(context: CallContext) -> str:
    values = {key: v if isinstance(v, str) else json.dumps(v) for key, v in context.call.parsed().items()}
    return "\n".join(f"{key}:{chr(10) if chr(10) in value else ' '}{value}" for key, value in values.items())
