"""Decides which hosts one command may reach through the sandbox's proxy, and asks about new ones while it waits."""

import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from enki_tui.config.host_names import LOCALHOST
from enki_tui.config.rule_syntax import NETWORK
from enki_tui.core.approvals import Denial, Question
from enki_tui.core.events import Alert
from enki_tui.core.tool import CallContext
from enki_tui.features.permissions.asking import Asker
from enki_tui.features.permissions.rules import Rules
from enki_tui.sandbox.network.destinations import Destination
from enki_tui.sandbox.permissions import Permissions

_MOST_QUESTIONS = 20  # A command that scans a network must not keep the user answering.


@dataclass(frozen=True)
class _Decision:
    by: str
    refusal: str | None = None


@dataclass
class CommandHosts:
    """The `HostJudge` of one call. Rules are read anew for each connection, since a command may run for hours."""

    context: CallContext
    permissions: Permissions
    rules: Callable[[], Rules]
    asker: Asker
    _answers: dict[str, _Decision] = field(default_factory=dict)  # The user's, by subject.
    _allows_public_hosts: bool = False
    _recorded: set[tuple[str, bool]] = field(default_factory=set)

    def local_ports(self) -> Collection[int]:
        return self.rules().local_ports()

    async def refusal(self, destination: Destination) -> str | None:
        decision = self._without_asking(destination)
        if decision is None:
            async with self.asker.one_at_a_time:
                decision = self._without_asking(destination) or await self._ask(destination)
        is_allowed = decision.refusal is None
        is_a_public_names_address = is_allowed and destination.name and not destination.is_private
        if not is_a_public_names_address and (str(destination), is_allowed) not in self._recorded:
            self._recorded.add((str(destination), is_allowed))
            self.context.trace.on_connection(str(destination), "allowed" if is_allowed else "denied", decision.by)
        return decision.refusal

    def _without_asking(self, destination: Destination) -> _Decision | None:
        rules = self.rules()
        subject = destination.subject
        if rule := rules.denying_connection(destination):
            return _Decision(
                "rule", f"The user's rule {rule.text} denies {_named(destination)}. Do not try to get round it."
            )
        if self.permissions.read_only:  # The mode has changed since the command began.
            return _Decision("policy", f"In this mode commands have no network, so {subject} is refused.")
        if subject in self._answers:
            return self._answers[subject]
        if not rules.asking_about_connection(destination):
            if rules.allows_connection(destination):
                return _Decision("rule")
            if self.permissions.host_network or "network" in self.context.effects.needs:
                return _Decision("policy")
            if not destination.is_private and (destination.name or self._allows_public_hosts):
                return _Decision("user")
        if self.asker.approver is None:
            flag = shlex.quote(f"{NETWORK}({subject})")
            remedy = "" if rules.asking_about_connection(destination) else f" The user can allow it with --allow {flag}"
            return _Decision(
                "policy", f"The sandbox refused {_named(destination)}. Nobody is here to approve it.{remedy}"
            )
        if len(self._answers) >= _MOST_QUESTIONS:
            return _Decision("policy", f"The sandbox refused more hosts: the user was asked about {_MOST_QUESTIONS}.")
        return None

    async def _ask(self, destination: Destination) -> _Decision:
        subject = destination.subject
        question = self._question(destination)
        emit = self.context.turn.emit
        try:
            answer = await self.asker.ask(question, self.context)
        except Exception as error:  # From a program's callback. No tool call is around this one to catch it.
            emit(Alert(f"{subject} is denied, since asking about it failed: {error!r}"))
            answer = "deny"
        if answer == "always" and question.always:
            self.permissions.granted_rules.update(question.rules)
            emit(Alert(f"Granted: {question.always}. /grant lists the grants."))
        if answer == "public" and question.offers_public_hosts:
            self._allows_public_hosts = True
        if isinstance(answer, Denial):
            decision = _Decision("user", f"The user denied {_named(destination)}, and said: {answer.reason}")
        elif answer in ("once", "always") or (answer == "public" and question.offers_public_hosts):
            decision = _Decision("user")
        else:
            decision = _Decision("user", f"The user denied {_named(destination)}. Do not try to get round that.")
        self._answers[subject] = decision
        return decision

    def _question(self, destination: Destination) -> Question:
        if destination.name:
            reason = f"The name {destination.name} leads to {destination.subject}, a private address."
        elif destination.host == LOCALHOST:
            reason = f"The command wants to reach {destination}, a service of this machine."
        else:
            reason = (
                f"The command wants to reach {destination}{', a private address' if destination.is_private else ''}."
            )
        question = partial(
            Question, tool=NETWORK, subject=self.context.effects.command or "", asker=self.context.turn.name
        )
        if rule := self.rules().asking_about_connection(destination):
            return question(reasons=(reason, f"The rule {rule.text} asks for approval."), always=None)
        return question(
            reasons=(reason,),
            always=f"reaching {destination.subject} from commands until you quit",
            rules=(f"{NETWORK}({destination.subject})",),
            offers_public_hosts=not destination.is_private,
        )


def _named(destination: Destination) -> str:
    return f"{destination.subject}, the address of {destination.name}" if destination.name else destination.subject
