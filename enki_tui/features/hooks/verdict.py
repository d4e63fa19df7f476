"""Parses a hook's answer."""

from dataclasses import dataclass, field
from typing import Any

from enki_tui.core.text import without_middle

NO_REASON = "No reason was given."
_LONGEST_TEXT = 20_000
_DECISIONS = {"": "", "allow": "allow", "approve": "allow", "ask": "ask", "deny": "deny", "block": "deny"}


@dataclass
class Verdict:
    """What a hook decided. The default has no effect."""

    blocked: str | None = None  # The reason, if the hook blocks.
    halts: bool = False  # Whether it ends the whole turn.
    decision: str = ""  # "allow" or "ask".
    reason: str = ""  # The reason for the decision.
    new_input: dict[str, Any] | None = None
    context: str = ""  # Text to pass on to the model.
    warnings: list[str] = field(default_factory=list)


def bounded(text: object) -> str:
    return without_middle(str(text or "").strip(), _LONGEST_TEXT)


def verdict_of(answer: Any) -> Verdict:
    if answer is None or isinstance(answer, bool):
        return Verdict(NO_REASON if answer is False else None)
    specific = (answer.get("hookSpecificOutput") or {}) if isinstance(answer, dict) else None
    if not isinstance(specific, dict):
        raise TypeError("it must be an object, as must its hookSpecificOutput")
    fields = answer | specific
    if not isinstance(fields.get("updatedInput"), dict | None):
        raise TypeError("updatedInput must be an object")
    decisions = [_DECISIONS.get(str(fields.get(key) or "").lower()) for key in ("permissionDecision", "decision")]
    if None in decisions:
        raise ValueError("the decision must be allow, ask, deny or block")
    reason = bounded(fields.get("permissionDecisionReason") or fields.get("reason") or fields.get("stopReason"))
    halts = fields.get("continue") is False
    system_message = fields.get("systemMessage")
    return Verdict(
        blocked=(reason or NO_REASON) if halts or "deny" in decisions else None,
        halts=halts,
        decision=next((decision for decision in ("ask", "allow") if decision in decisions), ""),
        reason=reason,
        new_input=fields.get("updatedInput"),
        context=bounded(fields.get("additionalContext")),
        warnings=[bounded(system_message)] if system_message else [],
    )
