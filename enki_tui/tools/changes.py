"""What a file tool reports of its change to a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enki_tui.core.events import FileEdited
from enki_tui.tools.diffs import change_display, edit_event
from enki_tui.tools.syntax import syntax_remark

WITH_A_SYNTAX_ERROR = ", syntax error"


@dataclass(frozen=True)
class Change:
    event: FileEdited
    display: dict[str, Any]
    syntax_remark: str  # Empty, or a line for the end of the result.

    @classmethod
    def of(
        cls, call_id: str, path: Path, before: str, after: str, *, created: bool = False, checked: bool = True
    ) -> "Change":
        """Slow for a large file, so call it in a thread."""
        event = edit_event(call_id, path, before, after, created=created)
        display = change_display(before, after)
        remark = syntax_remark(path, before, after) if checked else ""
        if remark:
            display["summary"] += WITH_A_SYNTAX_ERROR
        return cls(event, display, remark)
