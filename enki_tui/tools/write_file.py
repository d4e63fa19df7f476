"""write_file and edit."""

import asyncio
import codecs
import contextlib
import difflib
import os
import re
from pathlib import Path
from typing import Any

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator

from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted, well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.tools.disk import append_to, explained, is_binary, open_regular, replace_content
from enki_tui.tools.replacement import replaced
from enki_tui.tools.typed import Arguments, PathTool, RealPath

MAX_EDITED_BYTES = 32_000_000
_MAX_LINES_DIFFED = 5_000
_MAX_DIFF_LINES = 400
_CONTEXT = 3


class WriteArguments(Arguments):
    path: RealPath
    content: str
    append: bool = False

    @field_validator("path", mode="wrap")
    @classmethod
    def _names_a_file(cls, name: Any, resolve: ValidatorFunctionWrapHandler) -> Any:
        if isinstance(name, str) and name.endswith("/"):
            raise ValueError("this names a folder; a file's folders are made along with it")
        return resolve(name)


class WriteFile(PathTool[WriteArguments]):
    name = "write_file"
    description = "Create or overwrite a text file, with its folders. To change part of a file, use edit."
    arguments = WriteArguments

    def effects(self, args: WriteArguments) -> Effects:
        return Effects("workspace", writes=(args.path,))

    async def preview(self, args: WriteArguments) -> str | None:
        before = await asyncio.to_thread(_editable, args.path, "") if os.path.lexists(args.path) else b""
        return await asyncio.to_thread(_whole_diff, before, before * args.append + well_formed(args.content).encode())

    async def run(self, args: WriteArguments, context: CallContext) -> Outcome:
        label, text = self.policy.label(args.path), well_formed(args.content)
        before = ""
        with contextlib.suppress(OSError, ToolError):  # The old content serves only the diff and the line ends.
            before = (await asyncio.to_thread(_editable, args.path, label)).decode(errors="replace")
        # read_file shows neither CRLF nor a BOM, so the model cannot keep them by itself.
        keeps_crlf = "\r" not in text and "\n" in text and 0 < before.count("\n") == before.count("\r\n")
        text = text.replace("\n", "\r\n") if keeps_crlf else text
        if before.startswith("\ufeff") and not args.append and text:
            text = "\ufeff" + text.removeprefix("\ufeff")
        display = await asyncio.to_thread(_change, "" if args.append else before, text)
        with explained(label):
            (append_to if args.append else replace_content)(args.path, content := text.encode())
        said = f"{'Appended' if args.append else 'Wrote'} {counted(len(content), 'byte')} to {label}"
        said += ", keeping its CRLF line ends" * keeps_crlf
        said += f" (the session's own /tmp; for the user it is {args.path})" * self.policy.is_scratch(args.path)
        return Outcome(f"{said}.", display=display)


class EditArguments(Arguments):
    path: RealPath
    old_text: str = Field(min_length=1, max_length=500_000)
    new_text: str
    replace_all: bool = False


class Edit(PathTool[EditArguments]):
    name = "edit"
    description = (
        "Replace old_text, copied exactly from the file, with new_text. It must match once, unless replace_all."
    )
    arguments = EditArguments

    def effects(self, args: EditArguments) -> Effects:
        return Effects("workspace", reads=(args.path,), writes=(args.path,))

    async def preview(self, args: EditArguments) -> str | None:
        return await asyncio.to_thread(lambda: _whole_diff(_editable(args.path, ""), _edited(args, "")[0]))

    async def run(self, args: EditArguments, context: CallContext) -> Outcome:
        label = self.policy.label(args.path)
        with explained(label):
            content, count, display = await asyncio.to_thread(_edited, args, label)
            # Not in the thread: an interrupt then comes either before the write or after its result.
            replace_content(args.path, content)
        return Outcome(f"Made {counted(count, 'replacement')} in {label}.", display=display)


def _editable(path: Path, label: str) -> bytes:
    with open_regular(path) as file:
        if os.fstat(file.fileno()).st_size > MAX_EDITED_BYTES:
            raise ToolError(f"{label} is over {MAX_EDITED_BYTES:,} bytes; change it with a command such as sed.")
        if is_binary(file):
            raise ToolError(f"{label} is binary or UTF-16; change it with a command.")
        return file.read()


def _edited(args: EditArguments, label: str) -> tuple[bytes, int, dict[str, Any]]:
    raw = _editable(args.path, label)
    mark = codecs.BOM_UTF8 if raw.startswith(codecs.BOM_UTF8) else b""
    before = raw[len(mark) :].decode(errors="surrogateescape")
    old, new = (well_formed(text).removeprefix("\ufeff" if mark else "") for text in (args.old_text, args.new_text))
    after, count = replaced(before, old, new, everywhere=args.replace_all)
    return mark + after.encode(errors="surrogateescape"), count, _change(before, after)


def _whole_diff(before: bytes, after: bytes) -> str | None:
    change = _change(before.decode(errors="replace"), after.decode(errors="replace"), whole=True)
    return change.get("diff")


def _change(before: str, after: str, *, whole: bool = False) -> dict[str, Any]:
    """A diff for the user to see."""
    old, new = (text.replace("\r\n", "\n").removesuffix("\n").split("\n") * bool(text) for text in (before, after))
    start = _common_length(old, new)
    end = _common_length(old[start:][::-1], new[start:][::-1])
    start, end = max(start - _CONTEXT, 0), max(end - _CONTEXT, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if old and new and len(old) + len(new) > _MAX_LINES_DIFFED:
        return {"summary": f"changes across {counted(len(new), 'line')}"}
    diff = list(difflib.unified_diff(old, new, n=_CONTEXT, lineterm=""))[2:]
    added, removed = (sum(line.startswith(sign) for line in diff) for sign in "+-")
    shown = [_renumbered(line, start)[: None if whole else 500] for line in diff[: None if whole else _MAX_DIFF_LINES]]
    if len(diff) > len(shown):
        shown.append(f"… {counted(len(diff) - len(shown), 'more line')}")
    return {"summary": f"+{added} -{removed}", "diff": well_formed("\n".join(shown))}


def _common_length(old: list[str], new: list[str]) -> int:
    differing = (index for index, (ours, theirs) in enumerate(zip(old, new, strict=False)) if ours != theirs)
    return next(differing, min(len(old), len(new)))


def _renumbered(line: str, skipped: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + skipped), line) if line.startswith("@@") else line
