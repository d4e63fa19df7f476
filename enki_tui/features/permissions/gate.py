"""Runs, refuses or asks about each call."""

import contextlib
import copy
import glob
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from enki_tui.config.rule_syntax import HOST_COMMAND, hide_rules
from enki_tui.core.approvals import Denial, Question
from enki_tui.core.errors import ToolError
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.core.turn import Turn
from enki_tui.features.permissions.asking import Asker
from enki_tui.features.permissions.briefing import briefing, forwarded_ports
from enki_tui.features.permissions.hosts import CommandHosts
from enki_tui.features.permissions.prefixes import command_prefixes
from enki_tui.features.permissions.rules import Access, Rules
from enki_tui.features.permissions.verdicts import Judge, NeedsApproval, Refusal
from enki_tui.features.permissions.weaker_backend import WeakerBackendConsent
from enki_tui.sandbox.network.destinations import CURRENT_JUDGE
from enki_tui.sandbox.sandbox import Sandbox, unavailable


class Gate(Feature):
    def __init__(
        self, sandbox: Sandbox, asker: Asker, rules: Callable[[], Rules], consent: WeakerBackendConsent
    ) -> None:
        self._configured_rules = rules
        self._sandbox = sandbox
        self._asker = asker
        self._consent = consent
        self._judge = Judge(sandbox.permissions)
        self._is_typed_by_user = False

    def with_sandbox(self, sandbox: Sandbox) -> "Gate":
        """For a subagent: one question at a time among all, and an answer holds for all."""
        other = copy.copy(self)
        other._sandbox = sandbox
        other._judge = replace(self._judge, permissions=sandbox.permissions)
        return other

    def for_typed_command(self) -> "Gate":
        """Typing a command is its approval. What the mode or a rule refuses stays refused."""
        other = copy.copy(self)
        other._is_typed_by_user = True
        return other

    def _rules(self) -> Rules:
        hidden = self._sandbox.hidden_files()
        behind_links = hide_rules(glob.escape(str(path)) for path in list(hidden.link_targets)) if hidden else ()
        return self._configured_rules().extended(allow=self._sandbox.permissions.granted_rules, deny=behind_links)

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        if self._sandbox.permissions.sandboxed:
            await self._sandbox.probe()
        facts = {"rights": briefing(self._sandbox, can_ask=self._asker.approver is not None)}
        if ports := forwarded_ports(self._sandbox):
            facts["ports"] = ports
        return facts

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        runs_a_command = context.effects.command is not None
        if runs_a_command and self._sandbox.is_broken and self._asker.approver is None:
            raise unavailable(await self._sandbox.probe())
        if context.effects.reads or context.effects.writes:
            await self._sandbox.find_hidden_links()
        trace = context.trace
        trace.judged = context.call
        access = self._access(context)
        found = self._found(context, access)
        objections = self._objections(context, access, found)
        refusal, by = _first_refusal(objections)
        if not refusal and runs_a_command and not context.effects.on_host:
            refusal = await self._consent.refusal(self._sandbox, self._asker, context)
        if objections and not refusal:
            async with self._asker.one_at_a_time:
                refusal, by = await self._decide_with_user(context)
        elif not (refusal or (found and self._is_typed_by_user)):
            answerer = "rule" if context.advice != "allow" else "the last hop" if context.hop else "hook"
            by = answerer if found else "policy"
        trace.decision = "denied" if refusal else "allowed", by
        if refusal:
            return Outcome.refusal(refusal)
        rules = self._rules()
        context.withheld.append(partial(rules.withholds, context.call.name, approved=rules.asking(access)))
        hosts = CommandHosts(context, self._sandbox.permissions, self._rules, self._asker) if runs_a_command else None
        token = CURRENT_JUDGE.set(hosts)
        try:
            return await proceed(context)
        finally:
            CURRENT_JUDGE.reset(token)

    def _access(self, context: CallContext) -> Access:
        return Access.of(context, self._sandbox.permissions.paths)

    def _found(self, context: CallContext, access: Access) -> list[Refusal | NeedsApproval]:
        found = [*self._judge.objections(access.effects, _identity(context)), *self._of_the_backend(access.effects)]
        prefixes = command_prefixes(access.effects.command or "") if self._sandbox.is_broken else []
        if not prefixes or access.effects.is_typed or not self._runs_in_a_grant(access.effects):
            return found
        rules = tuple(f"{HOST_COMMAND}({prefix} *)" for prefix in prefixes)
        always = f"commands that start with {' or '.join(prefixes)}, until you quit"
        grant = partial(self._sandbox.permissions.granted_rules.update, rules)
        return [
            replace(each, always=always, remember=grant, rules=rules)
            if isinstance(each, NeedsApproval) and each.on_host
            else each
            for each in found
        ]

    def _of_the_backend(self, effects: Effects) -> Iterator[Refusal | NeedsApproval]:
        backend = self._sandbox.weaker_backend
        if backend is None or effects.command is None or effects.on_host:
            return
        if "credentials" in effects.needs:
            yield Refusal(f"{backend.name} cannot lend credentials to one command. It takes privileged=true.")
        if effects.background and not self._sandbox.permissions.read_only:
            yield NeedsApproval(
                f"It runs in the background under {backend.name}, which cannot keep it from changing git's hooks and "
                "settings, and undoes that only a second later.",
                "--allow 'run_command(GLOB)'",
            )

    def _runs_in_a_grant(self, effects: Effects) -> bool:
        return effects.cwd is None or self._sandbox.permissions.paths.access(effects.cwd) in ("read", "write")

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
        if self._is_typed_by_user:
            return [objection for objection in found if isinstance(objection, Refusal)]

        def is_answered(needed: NeedsApproval) -> bool:
            if needed.by_person_only:
                return False
            if needed.on_host:
                is_allowed = (
                    rules.allows_all_on_host if effects.is_typed else rules.allows_on_host(effects.command or "")
                )
                return is_allowed and self._runs_in_a_grant(effects)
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
        if self._asker.approver is None:
            flags = " ".join(needed.flag for needed in approvals_needed if needed.flag)
            remedy = f" The user can allow it with {flags}" if flags else ""
            reasons = " ".join(needed.reason for needed in approvals_needed)
            return f"{reasons} Nobody is here to approve that.{remedy}", "policy"
        question = await self._question(context, approvals_needed)
        answer = await self._asker.ask(question, context)
        if isinstance(answer, Denial):
            return f"The user denied this call, and said: {answer.reason}", "user"
        if answer not in ("once", "always"):
            return "The user denied this call. Do not try to get round that; ask them if you cannot go on.", "user"
        for needed in approvals_needed:
            if needed.remember_once or (answer == "always" and needed.always):
                needed.remember()
        for spelling in self._access(context).spellings:
            self._sandbox.permissions.paths.know_as(spelling)
        if answer == "always" and question.always:
            context.turn.emit(Alert(f"Granted: {question.always}. /grant lists the grants."))
        return _first_refusal(self._objections_now(context))  # The mode may have changed meanwhile.

    async def _question(self, context: CallContext, approvals_needed: Sequence[NeedsApproval]) -> Question:
        effects = self._access(context).effects
        reasons = list(dict.fromkeys(needed.reason for needed in approvals_needed))
        if effects.command is not None and self._sandbox.probed and self._sandbox.is_broken:
            reasons.append(f"There is no sandbox ({self._sandbox.probed.problem}), so each command is asked for.")
        permissions = self._sandbox.permissions
        if effects.on_host and (permissions.hidden_globs() or permissions.denies_hosts()):
            reasons.append("There it can read hidden files, and no network rule binds it.")
        if effects.cwd and effects.cwd != self._sandbox.permissions.paths.workspace:
            reasons.append(f"It runs in {effects.cwd}.")
        grants = [needed.always for needed in approvals_needed if needed.always]
        always = " and ".join(dict.fromkeys(grants)) if len(grants) == len(approvals_needed) else None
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
            path=permissions.paths.label(effects.writes[0]) if diff and effects.writes else "",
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
