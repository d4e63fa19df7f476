"""The files that belong to a session's log: its blobs, its audit log, and the logs of its subagents."""

import os
import shutil
from pathlib import Path

from enki_tui.sessions.storage import link_or_copy, make_private_folder, new_file

_CHILDREN = ".agents"


def children_folder(log: Path) -> Path:
    return log.with_suffix(_CHILDREN)


def child_log(log: Path, name: str) -> Path:
    return children_folder(log) / f"{name}.jsonl"


def children_of(log: Path) -> list[Path]:
    return sorted(children_folder(log).glob("*.jsonl"))


def parent_of(log: Path) -> Path | None:
    return log.parent.with_suffix(".jsonl") if log.parent.suffix == _CHILDREN else None


def main_log(log: Path) -> Path:
    """The log of the top-level session, given that log or one of its subagents'."""
    return parent_of(log) or log


def blob_folder(log: Path) -> Path:
    return main_log(log).with_suffix(".blobs")


def audit_log(log: Path) -> Path:
    return main_log(log).with_suffix(".audit")


def departure_file(log: Path) -> Path:
    return log.with_suffix(".departure")


def folder_file(log: Path) -> Path:
    """The file that names the workspace of the logs beside it. It overrides the workspace in their headers."""
    return log.with_name("folder")


def write_folder_file(log: Path, folder: Path) -> None:
    with new_file(folder_file(log)) as file:
        file.write(os.fsencode(folder))


def copy_related_files(log: Path, copy: Path) -> None:
    source, target = blob_folder(log), blob_folder(copy)
    for blob in source.glob("[0-9a-f]*"):
        if not (target / blob.name).exists():
            make_private_folder(target)
            link_or_copy(blob, target / blob.name)
    growing = [(child, child_log(copy, child.stem)) for child in children_of(log)]
    for ours, theirs in (*growing, (audit_log(log), audit_log(copy))):
        if ours.is_file() and (not theirs.exists() or theirs.stat().st_size != ours.stat().st_size):
            with ours.open("rb") as original, new_file(theirs) as file:
                shutil.copyfileobj(original, file)


def delete_related_files(log: Path) -> None:
    audit_log(log).unlink(missing_ok=True)
    departure_file(log).unlink(missing_ok=True)
    for folder in (blob_folder(log), children_folder(log)):
        shutil.rmtree(folder, ignore_errors=True)
