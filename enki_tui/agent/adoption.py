"""Moves the sessions, memories and checkpoints of a folder that is gone to its new place. Trust stays behind."""

import contextlib
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from enki_tui.config.places import Places
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.history import title_in
from enki_tui.core.text import counted, one_line, well_formed
from enki_tui.core.timeline import local_time, turns_of
from enki_tui.core.views import Offer, Option
from enki_tui.features.checkpoints.moving import merge_store
from enki_tui.features.memory.store import MemoryStore
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sandbox.repositories import Repository
from enki_tui.sessions.family import children_folder
from enki_tui.sessions.record import Record
from enki_tui.sessions.repository import INDEX, SessionRepository, folder_key, is_gone
from enki_tui.sessions.stranded import MovedFolder, move_of, plausible_moves

if TYPE_CHECKING:
    from enki_tui.agent.sessions import Sessions

_MOST_OFFERED = 3


def adopt(sessions: "Sessions", record: Record) -> tuple[Record, list[str]]:
    """The session in its new place, and what the user should hear. Blocking.

    Its own log moves last, so after a kill the same command finishes the work.
    """
    if is_gone(sessions.cwd):
        raise ConfigError(f"Session {record.id} cannot move to {sessions.cwd}, which is gone too.")
    places, move = Places.find(), move_of(sessions, record)
    old_store, new_store = (places.checkpoints / folder_key(folder) for folder in (move.old, move.new))
    memories = MemoryStore(places.memories, well_formed(str(_project_of(move.new))), list)
    # From a folder further down, the session would be out of scope here.
    home = move.new if move.new in sessions.folders else sessions.cwd
    problems: list[str] = []
    moved: dict[Path, Path] = {}
    with sessions.locked(record):
        with _reported(problems, f"The checkpoints stay in {old_store}"):
            merge_store(old_store, new_store)
        with _reported(problems, f"The memories of {move.old} stay behind"):
            memories.take_over(_former_projects(move))
        for other in move.sessions:
            if other.id != record.id:
                with (
                    _reported(problems, f"Session {other.id} stays behind until you resume it"),
                    sessions.locked(other),
                ):
                    moved[other.path] = sessions.move(other, move.new).path
        adopted = sessions.move(record, home)
    news = [f"Session {record.id} has moved from {move.old} to {home}.{_others(len(moved), move, home)}"]
    moved[record.path] = adopted.path
    with contextlib.suppress(ConfigError):  # Then their last turns are not learnt from.
        memories.follow_logs(moved)
    if not problems:
        shutil.rmtree(old_store, ignore_errors=True)
    sessions.remove_shelf_if_empty(move.old)
    if (sessions.root / INDEX).exists():
        sessions.index.sweep(sessions.shelf(move.old), *map(children_folder, moved))
    return adopted, news + problems


def _others(count: int, move: MovedFolder, home: Path) -> str:
    if move.new != home:
        return f" It began in what is now {move.new}, so /revert cannot undo the files of its earlier turns from here."
    return f" So did {counted(count, 'other session')} of that folder." if count else ""


@contextlib.contextmanager
def _reported(problems: list[str], consequence: str) -> Iterator[None]:
    try:
        yield
    except (EnkiballError, OSError) as error:
        problems.append(f"{consequence}: {error}")


def _project_of(folder: Path) -> Path:
    return Repository(PathPolicy(folder, real(Path.home()))).top or folder


def _former_projects(move: MovedFolder) -> list[str]:
    """The old folder, and the old top of its repository if that has moved too."""
    projects = [move.old]
    depth = len(move.new.parts) - len(_project_of(move.new).parts)
    if 0 < depth < len(move.old.parents):
        top = move.old.parents[depth - 1]
        if is_gone(top) or real(top) == _project_of(move.new):
            projects.append(top)
    return [well_formed(str(project)) for project in projects]


def adoption_offer(sessions: SessionRepository) -> Offer | None:
    """For --continue in a folder with no session. An option's command is the id to resume. Blocking."""
    moves = plausible_moves(sessions)[:_MOST_OFFERED]
    if not moves:
        return None
    rows, options = [], []
    for number, move in enumerate(moves, 1):
        key = str(number) if len(moves) > 1 else "y"
        rows.append((str(number) if len(moves) > 1 else "was in", f"{move.old}\n{_described(move.sessions[0])}"))
        options.append(Option(key, "move here and continue", move.sessions[0].id))
    remark = (
        "This folder has no session, but one that is gone has. If it was moved or renamed to this one, its sessions, "
        "memories and checkpoints can follow. Trust does not."
    )
    return Offer("Has this project moved?", tuple(rows), remark, (*options, Option("n", "new session", "")))


def adoption_hints(sessions: SessionRepository) -> list[str]:
    """In place of the offer, where nobody can be asked. Blocking."""
    return [
        f"{move.old} is gone. If it is now this folder, go on with its last session, {_described(move.sessions[0])}, "
        f"by: enkiball --resume {shlex.quote(move.sessions[0].id)}"
        for move in plausible_moves(sessions)[:_MOST_OFFERED]
    ]


def _described(record: Record) -> str:
    try:
        outline = record.outline()
    except EnkiballError:
        return record.id
    turns = turns_of(outline)
    title = title_in(reversed(outline)) or (turns[0].opening.text if turns else record.id)
    last_used = f", {local_time(outline[-1].time)}" if outline else ""
    return f"“{one_line(title, 60)}” ({counted(len(turns), 'turn')}{last_used})"
