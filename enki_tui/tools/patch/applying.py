"""Works out in memory what a patch makes of its files, and then writes all of them or none."""

import contextlib
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from enki_tui.core.errors import ToolError
from enki_tui.tools.disk import explained, remove_entry, replace_content, restore_entry
from enki_tui.tools.patch.hunks import patched
from enki_tui.tools.patch.tool import Patch, Step
from enki_tui.tools.text_file import TextFile, bytes_to_edit

_MOST_BYTES = 200_000_000


@dataclass
class PatchedFile:
    path: Path
    label: str
    before: bytes | None = None  # None if it does not exist.
    after: bytes | None = None
    permissions: int | None = None  # Those that it had.
    moved_from: "PatchedFile | None" = None
    moved_to: "PatchedFile | None" = None
    remarks: list[str] = field(default_factory=list)

    def texts(self) -> tuple[str, str]:
        """What it held and what it will hold, for a diff. A binary file counts as empty."""
        before = self.moved_from.before if self.moved_from and self.before is None else self.before
        return self._text_of(before), self._text_of(self.after)

    def _text_of(self, content: bytes | None) -> str:
        with contextlib.suppress(ToolError):
            return TextFile.of(content or b"", self.label, None).text
        return ""


def patched_files(patch: Patch, label_of: Callable[[Path], str]) -> dict[Path, PatchedFile]:
    files = {}
    by_inode: dict[tuple[int, int], PatchedFile] = {}
    room = _MOST_BYTES
    for path in patch.names:
        files[path] = file = PatchedFile(path, label_of(path))
        with explained(file.label), contextlib.suppress(FileNotFoundError):
            file.before = file.after = bytes_to_edit(path, file.label)
            status = os.lstat(path)
            file.permissions = stat.S_IMODE(status.st_mode)
            if (other := by_inode.setdefault((status.st_dev, status.st_ino), file)) is not file:
                raise ToolError(f"{other.label} and {file.label} are the same file. Use one name for it.")
        if (room := room - len(file.before or b"")) < 0:
            raise ToolError(f"The patch's files hold over {_MOST_BYTES:,} bytes. Split it.")
    for step in patch.steps:
        _apply(step, files[step.source], files[step.target])
    return files


def _apply(step: Step, source: PatchedFile, target: PatchedFile) -> None:
    operation = step.operation
    is_move = target is not source
    if (is_move or operation.kind == "add") and target.after:
        raise ToolError(f"{target.label} exists. To replace it, put '*** Delete File:' for it first in the patch.")
    if operation.kind == "add":
        target.after = _new_content(target, "".join(f"{line}\n" for line in operation.hunks[0].new))
        return
    content = source.after
    if content is None:
        raise ToolError(f"{source.label} does not exist.")
    if operation.hunks:
        content = _updated(step, TextFile.of(content, source.label, None), target)
    source.after = None
    if operation.kind == "update":
        target.after = content
    if is_move:
        target.moved_from = source.moved_from or source
        target.moved_from.moved_to = target


def _updated(step: Step, old: TextFile, target: PatchedFile) -> bytes:
    old.refuse_nuls()
    try:
        text, is_indented_otherwise = patched(old.text, step.operation.hunks)
    except ToolError as error:
        raise ToolError(f"In {old.label}, {error}") from None
    old.refuse_new_placeholders(text)
    old.refuse_guesswork(text, in_place_of=old.text)
    target.remarks.append(old.remark)
    if is_indented_otherwise:
        target.remarks.append(" Some context was indented otherwise in the file: check the added lines.")
    return old.edited_to(text)


def _new_content(file: PatchedFile, text: str) -> bytes:
    """A file that is deleted and added again keeps its encoding and its line ends, as with write_file."""
    try:
        old = TextFile.of(file.before or b"", file.label, None)
    except ToolError:
        return text.encode()
    text = old.with_its_line_ends(text)
    old.refuse_new_placeholders(text)
    old.refuse_guesswork(text, in_place_of=old.text)
    return old.encoding.bom + old.encode(text)


def write_all(files: list[PatchedFile]) -> None:
    """Deletions come last, so that a kill half way loses no file's content."""
    changed = sorted((file for file in files if file.after != file.before), key=lambda file: file.after is None)
    new_folders = {folder for file in changed for folder in file.path.parents if not os.path.lexists(folder)}
    for index, file in enumerate(changed):
        try:
            _write(file)
        except OSError as error:
            stuck = [each.label for each in reversed(changed[: index + 1]) if not _put_back(each)]
            for folder in sorted(new_folders, reverse=True):
                with contextlib.suppress(OSError):
                    remove_entry(folder, is_folder=True)
            state = f"These could not be put back: {', '.join(stuck)}" if stuck else "Nothing was changed"
            raise ToolError(f"{file.label}: {error.strerror or error}. {state}.") from None


def _write(file: PatchedFile) -> None:
    if file.after is None:
        remove_entry(file.path, is_folder=False)
    elif file.moved_from and file.moved_from.permissions is not None:
        restore_entry(file.path, file.after, file.moved_from.permissions)
    else:
        replace_content(file.path, file.after)


def _put_back(file: PatchedFile) -> bool:
    try:
        now = bytes_to_edit(file.path, file.label) if os.path.lexists(file.path) else None
        if now == file.before:
            return True
        if file.before is None:
            remove_entry(file.path, is_folder=False)
        elif now is None or file.moved_from:
            restore_entry(file.path, file.before, file.permissions)
        else:
            replace_content(file.path, file.before)
    except (OSError, ToolError):
        return False
    return True
