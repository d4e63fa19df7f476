"""What goes wherever a session goes: its blobs, its audit log, and its subagents' logs, which share those two."""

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
    """The session's own, also for a subagent's."""
    return parent_of(log) or log


def blob_folder(log: Path) -> Path:
    return main_log(log).with_suffix(".blobs")


def audit_log(log: Path) -> Path:
    return main_log(log).with_suffix(".audit")


def departure_file(log: Path) -> Path:
    return log.with_suffix(".departure")


def folder_file(log: Path) -> Path:
    """Names the workspace of the logs beside it, where their headers do not."""
    return log.with_name("folder")


def write_folder_file(log: Path, folder: Path) -> None:
    with new_file(folder_file(log)) as file:
        file.write(os.fsencode(folder))


def copy_belongings(log: Path, copy: Path) -> None:
    source, target = blob_folder(log), blob_folder(copy)
    for blob in (blob for blob in source.glob("[0-9a-f]*") if not (target / blob.name).exists()):
        make_private_folder(target)
        link_or_copy(blob, target / blob.name)
    growing = [(child, child_log(copy, child.stem)) for child in children_of(log)]
    for ours, theirs in (*growing, (audit_log(log), audit_log(copy))):
        if ours.is_file() and (not theirs.exists() or theirs.stat().st_size != ours.stat().st_size):
            with ours.open("rb") as original, new_file(theirs) as file:
                shutil.copyfileobj(original, file)


def delete_belongings(log: Path) -> None:
    audit_log(log).unlink(missing_ok=True)
    departure_file(log).unlink(missing_ok=True)
    for folder in (blob_folder(log), children_folder(log)):
        shutil.rmtree(folder, ignore_errors=True)
