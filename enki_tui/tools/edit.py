"""The edit tool."""

import asyncio
from typing import Any, Literal

from pydantic import Field, model_validator

from enki_tui.config.tool_names import NOTEBOOK_EDIT
from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted, well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.changes import Change
from enki_tui.tools.diffs import whole_diff
from enki_tui.tools.disk import explained, replace_content
from enki_tui.tools.notebooks import Notebook, is_notebook
from enki_tui.tools.patch.tool import ApplyPatch
from enki_tui.tools.replacement import NoMatch, replaced
from enki_tui.tools.text_file import TextFile
from enki_tui.tools.typed import Arguments, NamedEncoding, PathTool, RealPath
from enki_tui.tools.walk import shown_name

_LONGEST_OLD_TEXT = 500_000


class Replacement(Arguments):
    old_text: str = Field(max_length=_LONGEST_OLD_TEXT)
    new_text: str
    replace_all: bool = False


class EditArguments(Arguments):
    path: RealPath
    old_text: str = Field(max_length=_LONGEST_OLD_TEXT)
    new_text: str
    replace_all: bool = False
    encoding: NamedEncoding = None
    edits: list[Replacement] = Field([], max_length=200)  # Made in order, and all or none.
    cell: str | None = Field(None, min_length=1)
    cell_action: Literal["replace", "insert", "delete"] | None = None
    cell_type: Literal["code", "markdown", "raw"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_unused_texts(cls, data: Any) -> Any:
        given = {key: value for key, value in data.items() if value is not None}
        if given.get("edits"):
            if given.get("old_text") or given.get("new_text"):
                raise ValueError("give either edits, or old_text and new_text")
            return {"old_text": "", "new_text": ""} | given
        if given.get("cell_action") == "delete":
            given.setdefault("new_text", "")
        return {"old_text": ""} | given if "cell" in given or "cell_action" in given else given

    @property
    def replacements(self) -> list[Replacement]:
        return self.edits or [Replacement(old_text=self.old_text, new_text=self.new_text, replace_all=self.replace_all)]


class Edit(PathTool[EditArguments]):
    name = "edit"
    description = (
        "Replace old_text, copied exactly from the file, with new_text. It must match once, unless replace_all."
    )
    arguments = EditArguments
    unlisted = ("edits", "cell", "cell_action", "cell_type")

    def __init__(self, policy: PathPolicy) -> None:
        super().__init__(policy)
        self.companion_tools = (ApplyPatch(policy),)

    def effects(self, args: EditArguments) -> Effects:
        other_names = (NOTEBOOK_EDIT,) if is_notebook(args.path) else ()
        return Effects("workspace", reads=(args.path,), writes=(args.path,), also_called=other_names)

    async def preview(self, args: EditArguments) -> str | None:
        def diff() -> str | None:
            old = TextFile.read(args.path, "", args.encoding)
            return whole_diff(old.text, _edited(old, args)[0])

        return await asyncio.to_thread(diff)

    async def run(self, args: EditArguments, context: CallContext) -> Outcome:
        label = shown_name(self.policy.label(args.path))

        def prepare() -> tuple[bytes, Change, str]:
            old = TextFile.read(args.path, label, args.encoding)
            text, done = _edited(old, args)
            change = Change.of(context.call.id, args.path, old.text, text)
            return old.edited_to(text), change, f"{done} in {label}.{old.remark}{change.syntax_remark}"

        with explained(label):
            content, change, said = await asyncio.to_thread(prepare)
            # Not in the thread: an interrupt then comes either before the write or after its result.
            replace_content(args.path, content)
        context.turn.emit(change.event)
        return Outcome(said, display=change.display)


def _edited(file: TextFile, args: EditArguments) -> tuple[str, str]:
    """The new text, and what was done."""
    file.refuse_nuls()
    if args.cell_action or args.cell_type or (args.cell and not args.replacements[0].old_text):
        text, done = _with_cell_changed(file.text, args)
    else:
        text = file.text
        total = 0
        for number, replacement in enumerate(args.replacements, 1):
            try:
                text, count = _replaced_in(text, replacement, file, args)
            except ToolError as error:
                which = f"Nothing was changed. In edit {number}: " if args.edits else ""
                guess = f"\n[The file's encoding is assumed to be {file.encoding.name}.]"
                raise ToolError(f"{which}{error}{guess if file.encoding.is_guess else ''}") from None
            total += count
        done = f"Made {counted(total, 'replacement')}"
    file.refuse_new_placeholders(text)
    file.refuse_guesswork(text, in_place_of=file.text)
    return text, done


def _replaced_in(text: str, replacement: Replacement, file: TextFile, args: EditArguments) -> tuple[str, int]:
    bom = "\ufeff" if file.encoding.bom else ""
    old, new = (well_formed(part).removeprefix(bom) for part in (replacement.old_text, replacement.new_text))
    if not old:
        if text:
            raise ToolError("old_text is empty, but the file is not. Give the text to replace, or use write_file.")
        return new, 1
    notebook = _notebook_in(text, args) if args.cell else is_notebook(args.path) and Notebook.parse(text)
    if not notebook:
        return replaced(text, old, new, everywhere=replacement.replace_all)
    if count := notebook.replace_text(old, new, everywhere=replacement.replace_all, cell=args.cell):
        return notebook.as_json(), count
    try:
        return replaced(text, old, new, everywhere=replacement.replace_all)  # It may be in the metadata.
    except NoMatch:
        raise NoMatch(notebook.as_text(), old) from None


def _with_cell_changed(text: str, args: EditArguments) -> tuple[str, str]:
    if args.old_text or args.edits:
        raise ToolError("cell_action and cell_type are for a whole cell: leave out old_text.")
    notebook = _notebook_in(text, args)
    done = notebook.change_cell(args.cell_action or "replace", args.cell, well_formed(args.new_text), args.cell_type)
    return notebook.as_json(), done


def _notebook_in(text: str, args: EditArguments) -> Notebook:
    if notebook := is_notebook(args.path) and Notebook.parse(text):
        return notebook
    raise ToolError("The file is no valid notebook, so it has no cells. Give only old_text and new_text.")
