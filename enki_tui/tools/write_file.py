"""The write_file tool."""

import asyncio
import os
from pathlib import Path
from typing import Any

from pydantic import ValidatorFunctionWrapHandler, field_validator

from enki_tui.config.encodings import UTF_8
from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted, well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.tools.changes import Change
from enki_tui.tools.diffs import whole_diff
from enki_tui.tools.disk import append_to, explained, open_regular, replace_content
from enki_tui.tools.text_file import MAX_EDITED_BYTES, TextFile
from enki_tui.tools.text_stream import NotText, TextStream
from enki_tui.tools.typed import Arguments, NamedEncoding, PathTool, RealPath
from enki_tui.tools.walk import shown_name


class WriteArguments(Arguments):
    path: RealPath
    content: str
    append: bool = False
    encoding: NamedEncoding = None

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
    moved_from: Path | None = None  # Set where it stands for the target of a patch's move.

    def effects(self, args: WriteArguments) -> Effects:
        return Effects("workspace", writes=(args.path,))

    async def preview(self, args: WriteArguments) -> str | None:
        def diff() -> str | None:
            before = TextFile.read(args.path, "", args.encoding).text if os.path.lexists(args.path) else ""
            return whole_diff(before, before + args.content if args.append else args.content)

        return await asyncio.to_thread(diff)

    async def run(self, args: WriteArguments, context: CallContext) -> Outcome:
        label = shown_name(self.policy.label(args.path))
        old = await asyncio.to_thread(_written_over, args, label)
        text = old.with_its_line_ends(well_formed(args.content))
        keeps_crlf = len(text) > len(args.content)
        if old.encoding.bom:
            text = text.removeprefix("\ufeff")
        content = old.encode(text)
        if text and not args.append:
            old.refuse_new_placeholders(text)
            content = old.encoding.bom + content
        old.refuse_guesswork(text, in_place_of="" if args.append else old.text)
        new_text = old.text + text if args.append else text
        is_new = not os.path.lexists(args.path)
        # What is appended cannot be checked alone, and the remark would quote a file that the model may not read.
        is_unread = args.append and (
            (not is_new and not old.body) or any(hides(args.path) for hides in context.withheld)
        )
        change = await asyncio.to_thread(
            Change.of, context.call.id, args.path, old.text, new_text, created=is_new, checked=not is_unread
        )
        with explained(label):
            (append_to if args.append else replace_content)(args.path, content)
        context.turn.emit(change.event)
        said = f"{'Appended' if args.append else 'Wrote'} {counted(len(content), 'byte')} to {label}"
        if keeps_crlf:
            said += ", keeping its CRLF line ends"
        if self.policy.is_scratch(args.path):
            said += f" (the session's own /tmp; for the user it is {args.path})"
        return Outcome(f"{said}.{old.remark}{change.syntax_remark}", display=change.display)


def _written_over(args: WriteArguments, label: str) -> TextFile:
    """What is there now. Of a very large file, only its encoding."""
    try:
        with open_regular(args.path) as file:
            stream = TextStream(file, args.encoding)
            if os.fstat(file.fileno()).st_size > MAX_EDITED_BYTES:
                return TextFile(label, stream.final_encoding())
        return TextFile.read(args.path, label, args.encoding)
    except NotText:
        if args.append:
            raise ToolError(
                f"{label} is binary, or in an encoding that is not recognised; append with a command."
            ) from None
    except OSError:  # The file is new, or the write will fail too and say why.
        pass
    return TextFile(label, args.encoding or UTF_8)
