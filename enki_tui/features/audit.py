"""One line for every call: who made it, with what, what the gate said and how it ended."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from enki_tui.config.secrets import Scrub, scrubbed_data
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.text import to_json
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.sessions.family import audit_log, main_log
from enki_tui.sessions.session import now
from enki_tui.sessions.storage import make_private_folder, open_private


@dataclass
class Audit(Feature):
    """Outside the hooks and the gate, so that it hears of what they refuse."""

    is_on: Callable[[], bool]
    scrub: Scrub
    caller: str = "agent"
    session_log: Path | None = None  # In place of the turn's.
    _has_failed: bool = field(default=False, init=False)

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        began, outcome = time.monotonic(), Outcome("", "interrupted")
        context.trace.decision, context.trace.judged = None, None
        try:
            outcome = await proceed(context)
            return outcome
        finally:
            if self.is_on():
                self._write(context, outcome, time.monotonic() - began)

    def _write(self, context: CallContext, outcome: Outcome, seconds: float) -> None:
        call, log, is_denied = (
            context.trace.judged or context.call,
            self.session_log or context.turn.log.path,
            outcome.status == "denied",
        )
        decision, by = context.trace.decision or (("denied", "hook or skill") if is_denied else ("none", "nobody"))
        arguments = call.parsed_or_none()
        given = {"tool": call.name, "arguments": call.arguments if arguments is None else arguments}
        summary = outcome.display.get("reason") or outcome.display.get("summary")
        # A key that is cut first is no longer known for one.
        told = {"summary": summary or self.scrub(outcome.text[:2_000])[:200]}
        session, path = _whose_and_where(log)
        line = {"time": now(), "session": session, "caller": context.turn.name or self.caller}
        line |= {"call_id": call.id, **scrubbed_data(given, self.scrub), "decision": decision, "decided_by": by}
        ending = {"outcome": outcome.status, **scrubbed_data(told, self.scrub), "seconds": round(seconds, 3)}
        try:
            make_private_folder(path.parent)
            with open(path, "ab", opener=open_private) as file:
                file.write(to_json(line | ending) + b"\n")
        except OSError as error:
            if not self._has_failed:
                context.turn.emit(Alert(f"The audit log {path} cannot be written: {error.strerror}."))
            self._has_failed = True


@lru_cache(maxsize=64)
def _whose_and_where(log: Path) -> tuple[str, Path]:
    return main_log(log).stem, audit_log(log)
