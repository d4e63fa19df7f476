"""A tool call that needs a person's approval, and the answers to it."""

from dataclasses import dataclass, field
from typing import Literal

_CALLS = {"run_command": "this command", "read_file": "this read", "edit": "this edit", "write_file": "this write"}


@dataclass(frozen=True, slots=True)
class Question:
    """Asks whether a tool call may run. It is published as an event, and the call waits for the answer."""

    tool: str
    subject: str  # Exactly what would run or be touched.
    reasons: tuple[str, ...]
    always: str | None  # What "always" would grant; None where it is not on offer.
    is_diff: bool = False  # The subject is a unified diff.
    rules: tuple[str, ...] = ()  # What "save" would keep, so that "always" outlasts this run.
    asker: str = ""  # The subagent that makes the call.
    path: str = field(default="", kw_only=True)  # The file that the diff is of.
    offers_public_hosts: bool = field(default=False, kw_only=True)  # "public" allows all such hosts for this command.
    session_id: str = field(default="", compare=False, kw_only=True)
    call_id: str = field(default="", compare=False, kw_only=True)
    request_id: str = field(default="", compare=False, kw_only=True)
    type: Literal["approval_request"] = field(default="approval_request", kw_only=True)

    @property
    def heading(self) -> str:
        what = _CALLS.get(self.tool, self.tool)
        return f"Allow {what} for {self.asker}?" if self.asker else f"Allow {what}?"

    @property
    def about_always(self) -> str:
        text = f"“Always” grants {self.always}."
        if self.rules:
            text += f" “Save” also keeps it for every project, as {' and '.join(self.rules)}."
        return text


@dataclass(frozen=True, slots=True)
class Denial:
    """An answer to a `Question` that refuses the call, and tells the model why."""

    reason: str


Answer = Literal["once", "always", "save", "public", "deny"] | Denial
