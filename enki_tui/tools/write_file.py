"""write_file and edit."""

import asyncio
import os
from typing import Any

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator

from enki_tui.config.encodings import UTF_8
from enki_tui.core.errors import ToolError
from enki_tui.core.events import FileEdited
from enki_tui.core.text import counted, well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.tools.diffs import change_display, edit_event, whole_diff
from enki_tui.tools.disk import append_to, explained, open_regular, replace_content
from enki_tui.tools.replacement import replaced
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
        text = well_formed(args.content)
        # read_file shows neither CRLF nor a BOM, so the model cannot keep them by itself.
        keeps_crlf = "\r" not in text and "\n" in text and 0 < old.text.count("\n") == old.text.count("\r\n")
        if keeps_crlf:
            text = text.replace("\n", "\r\n")
        if old.encoding.bom:
            text = text.removeprefix("\ufeff")
        content = old.encode(text)
        if text and not args.append:
            old.refuse_new_placeholders(text)
            content = old.encoding.bom + content
        old.refuse_guesswork(text, in_place_of="" if args.append else old.text)
        display = await asyncio.to_thread(change_display, "" if args.append else old.text, text)
        new_text = old.text + text if args.append else text
        is_new = not os.path.lexists(args.path)
        edited = await asyncio.to_thread(edit_event, context.call.id, args.path, old.text, new_text, created=is_new)
        with explained(label):
            (append_to if args.append else replace_content)(args.path, content)
        context.turn.emit(edited)
        said = f"{'Appended' if args.append else 'Wrote'} {counted(len(content), 'byte')} to {label}"
        if keeps_crlf:
            said += ", keeping its CRLF line ends"
        if self.policy.is_scratch(args.path):
            said += f" (the session's own /tmp; for the user it is {args.path})"
        return Outcome(f"{said}.{old.remark}", display=display)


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


class EditArguments(Arguments):
    path: RealPath
    old_text: str = Field(min_length=1, max_length=500_000)
    new_text: str
    replace_all: bool = False
    encoding: NamedEncoding = None


class Edit(PathTool[EditArguments]):
    name = "edit"
    description = (
        "Replace old_text, copied exactly from the file, with new_text. It must match once, unless replace_all."
    )
    arguments = EditArguments

    def effects(self, args: EditArguments) -> Effects:
        return Effects("workspace", reads=(args.path,), writes=(args.path,))

    async def preview(self, args: EditArguments) -> str | None:
        def diff() -> str | None:
            old = TextFile.read(args.path, "", args.encoding)
            return whole_diff(old.text, _edited(old, args)[0])

        return await asyncio.to_thread(diff)

    async def run(self, args: EditArguments, context: CallContext) -> Outcome:
        label = shown_name(self.policy.label(args.path))

        def prepare() -> tuple[bytes, FileEdited, Outcome]:
            old = TextFile.read(args.path, label, args.encoding)
            text, count = _edited(old, args)
            said = f"Made {counted(count, 'replacement')} in {label}.{old.remark}"
            edited = edit_event(context.call.id, args.path, old.text, text)
            return old.edited_to(text), edited, Outcome(said, display=change_display(old.text, text))

        with explained(label):
            content, edited, outcome = await asyncio.to_thread(prepare)
            # Not in the thread: an interrupt then comes either before the write or after its result.
            replace_content(args.path, content)
        context.turn.emit(edited)
        return outcome


def _edited(file: TextFile, args: EditArguments) -> tuple[str, int]:
    """The new text and the number of replacements."""
    file.refuse_nuls()
    bom = "\ufeff" if file.encoding.bom else ""
    old, new = (well_formed(text).removeprefix(bom) for text in (args.old_text, args.new_text))
    try:
        text, count = replaced(file.text, old, new, everywhere=args.replace_all)
    except ToolError as error:
        if not file.encoding.is_guess:
            raise
        raise ToolError(f"{error}\n[The file's encoding is assumed to be {file.encoding.name}.]") from None
    file.refuse_new_placeholders(text)
    file.refuse_guesswork(text, in_place_of=file.text)
    return text, count
