"""Gets the user's consent before the first command runs in a sandbox that is weaker than bubblewrap."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from enki_tui.core.approvals import Question
from enki_tui.core.events import Alert
from enki_tui.core.tool import CallContext
from enki_tui.features.permissions.asking import Asker
from enki_tui.sandbox.sandbox import Sandbox


@dataclass
class WeakerBackendConsent:
    """Asks once. To name the back end in the settings is to consent."""

    accepted_before: Callable[[], Collection[str]]
    remember: Callable[[list[str]], None]

    async def refusal(self, sandbox: Sandbox, asker: Asker, context: CallContext) -> str | None:
        backend = sandbox.weaker_backend
        if backend is None or sandbox.is_accepted:
            return None
        async with asker.one_at_a_time:
            probed = await sandbox.probe()
            why = f"Commands cannot run in bubblewrap: {probed.problem}. " if probed.problem else ""
            if sandbox.is_accepted or sandbox.is_broken:  # Another call's question has settled it.
                pass
            elif sandbox.permissions.backend != "auto" or backend.name in self.accepted_before():
                sandbox.accept_weaker_backend()
            elif asker.approver is None:
                sandbox.accept_weaker_backend()
                warning = f"{why}The sandbox is {backend.name}, which is weaker. {backend.weakness} {probed.remedy}"
                context.turn.emit(Alert(warning.strip()))
            else:
                question = Question(
                    tool=f"the {backend.name} sandbox",
                    subject=context.effects.command or "",
                    reasons=(
                        f"{why}{backend.name} can take over, but is weaker.",
                        backend.weakness,
                        f"If you deny this, each command asks to run on the host. {probed.remedy}".strip(),
                    ),
                    always=f"{backend.name} in later runs too, and “once” until you quit",
                    asker=context.turn.name,
                )
                answer = await asker.ask(question, context)
                if answer in ("once", "always"):
                    sandbox.accept_weaker_backend()
                else:
                    sandbox.decline_weaker_backend()
                if answer == "always":
                    self.remember([*self.accepted_before(), backend.name])
        if sandbox.is_broken:
            return (
                f"The user declined the {backend.name} sandbox. Repeat the command, which then asks to run on the host."
            )
        return None
