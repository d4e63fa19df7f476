"""Unified diffs of a file's text, in bounded time."""

import difflib
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from enki_tui.core.events import FileEdited
from enki_tui.core.text import counted, well_formed

_MAX_LINES_DIFFED = 5_000
_MAX_DIFF_LINES = 400
_MAX_LINE_LENGTH = 500
_CONTEXT = 3


def change_display(before: str, after: str, *, whole: bool = False) -> dict[str, Any]:
    """A `summary`, and a `diff` unless the change spans too many lines. Line ends make no difference."""
    start, old, new = _changed_part(_lines(before), _lines(after))
    if old and new and len(old) + len(new) > _MAX_LINES_DIFFED:
        return {"summary": f"changes across {counted(len(new), 'line')}"}
    diff = list(difflib.unified_diff(old, new, n=_CONTEXT, lineterm=""))[2:]
    added, removed = (sum(line.startswith(sign) for line in diff) for sign in "+-")
    shown = diff if whole else [line[:_MAX_LINE_LENGTH] for line in diff[:_MAX_DIFF_LINES]]
    shown = [_renumbered(line, start) for line in shown]
    if len(diff) > len(shown):
        shown.append(f"… {counted(len(diff) - len(shown), 'more line')}")
    return {"summary": f"+{added} -{removed}", "diff": well_formed("\n".join(shown))}


def edit_event(call_id: str, path: Path, before: str, after: str, *, created: bool = False) -> FileEdited:
    start, old, new = _changed_part(*(io.StringIO(text, newline="\n").readlines() for text in (before, after)))
    return FileEdited(call_id, str(path), "".join(old), "".join(new), start + 1, created)


def _changed_part(old: list[str], new: list[str]) -> tuple[int, list[str], list[str]]:
    """How many lines are skipped, and both versions from the first change to the last, with some context."""
    start = common_length(old, new)
    end = common_length(old[start:][::-1], new[start:][::-1])
    start = max(start - _CONTEXT, 0)
    end = max(end - _CONTEXT, 0)
    return start, old[start : len(old) - end], new[start : len(new) - end]


def whole_diff(before: str, after: str) -> str | None:
    return change_display(before, after, whole=True).get("diff")


def common_length(old: Sequence[str], new: Sequence[str]) -> int:
    differing = (index for index, (ours, theirs) in enumerate(zip(old, new, strict=False)) if ours != theirs)
    return next(differing, min(len(old), len(new)))


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _renumbered(line: str, skipped: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + skipped), line) if line.startswith("@@") else line
