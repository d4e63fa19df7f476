"""Writes an audit line for every tool call: the caller, the arguments, the gate's decision and the outcome."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from enki_tui.config.rule_syntax import NETWORK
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
    """Appends each tool call to the session's audit log, whether it ran, was denied or was interrupted."""

    is_on: Callable[[], bool]
    scrub: Scrub
    caller: str = "agent"
    session_log: Path | None = None  # If set, calls are attributed to this log instead of the turn's.
    _has_failed: bool = field(default=False, init=False)

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        started = time.monotonic()
        outcome = Outcome("", "interrupted")
        context.trace.decision = None
        context.trace.judged = None
        context.trace.on_connection = partial(self._write_connection, context)
        try:
            outcome = await proceed(context)
            return outcome
        finally:
            if self.is_on():
                self._write(context, outcome, time.monotonic() - started)

    def _write(self, context: CallContext, outcome: Outcome, seconds: float) -> None:
        call = context.trace.judged or context.call
        decision: str
        if context.trace.decision:
            decision, decided_by = context.trace.decision
        elif outcome.status == "denied":
            decision, decided_by = "denied", "hook or skill"
        else:
            decision, decided_by = "none", "nobody"
        arguments = call.parsed_or_none()
        request = {"tool": call.name, "arguments": call.arguments if arguments is None else arguments}
        summary = outcome.display.get("reason") or outcome.display.get("summary")
        # Scrub before truncating: a secret that is cut in half would no longer be recognised.
        result = {"summary": summary or self.scrub(outcome.text[:2_000])[:200]}
        ending = {"outcome": outcome.status, **scrubbed_data(result, self.scrub), "seconds": round(seconds, 3)}
        self._append(context, request, decision, decided_by, ending)

    def _write_connection(self, context: CallContext, host: str, decision: str, decided_by: str) -> None:
        """At once, since a background command may run for hours. The line has the keys of a call's."""
        if self.is_on():
            ending = {"outcome": "ok" if decision == "allowed" else "denied", "summary": self.scrub(host), "seconds": 0}
            self._append(context, {"tool": NETWORK, "arguments": {"host": host}}, decision, decided_by, ending)

    def _append(
        self, context: CallContext, request: dict[str, Any], decision: str, decided_by: str, ending: dict[str, Any]
    ) -> None:
        session, path = _session_id_and_audit_path(self.session_log or context.turn.log.path)
        line = {"time": now(), "session": session, "caller": context.turn.name or self.caller}
        line |= {
            "call_id": context.call.id,
            **scrubbed_data(request, self.scrub),
            "decision": decision,
            "decided_by": decided_by,
        }
        try:
            make_private_folder(path.parent)
            with open(path, "ab", opener=open_private) as file:
                file.write(to_json(line | ending) + b"\n")
        except OSError as error:
            if not self._has_failed:
                context.turn.emit(Alert(f"The audit log {path} cannot be written: {error.strerror}."))
            self._has_failed = True


@lru_cache(maxsize=64)
def _session_id_and_audit_path(log: Path) -> tuple[str, Path]:
    return main_log(log).stem, audit_log(log)
