"""Moves the sessions, memories and checkpoints of a folder that is gone to its new place. Trust stays behind."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from enki_tui.config.app_paths import AppPaths
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.core.history import title_in
from enki_tui.core.text import counted, one_line, well_formed
from enki_tui.core.timeline import local_time, turns_of
from enki_tui.core.views import Offer, Option
from enki_tui.features.checkpoints.moving import MovingStores
from enki_tui.features.memory.store import MemoryStore
from enki_tui.sandbox.git.repositories import Repository
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sessions.departure import Departure, departure_of
from enki_tui.sessions.family import children_folder
from enki_tui.sessions.record import Record
from enki_tui.sessions.repository import INDEX, SessionRepository, folder_key, is_gone
from enki_tui.sessions.stranded import MovedFolder, belongs_further_down, move_of, plausible_moves

if TYPE_CHECKING:
    from enki_tui.agent.sessions import Sessions

_MOST_OFFERED = 3


def adopt(sessions: "Sessions", record: Record) -> tuple[Record, list[str]]:
    """The session in its new place, and warnings for the user. Blocking.

    One that was adopted before moves again with what came along then, and with nothing of the folder that had it.
    Its own log moves last, so after a kill the same command finishes the work.
    """
    departure = _departure_for(sessions, record)
    holder = Path(record.folder())
    is_in_scope = record.path.parent in map(sessions.shelf, sessions.folders)
    if is_in_scope and not belongs_further_down(sessions, record, departure):
        return record, []
    if is_gone(sessions.cwd):
        raise ConfigError(f"Session {record.id} cannot move to {sessions.cwd}, which is gone too.")
    move = move_of(sessions, record, departure)
    if move.new == move.old:  # So that this can be taken back too.
        departure = replace(departure, is_replaced=True)
    app_paths = AppPaths.find()
    stores = MovingStores(
        lost=app_paths.checkpoints / folder_key(move.old),
        spare=app_paths.checkpoints / f"moved-{departure.id}",
        holder=app_paths.checkpoints / folder_key(holder),
        new=app_paths.checkpoints / folder_key(move.new),
    )
    memories = MemoryStore(app_paths.memories, well_formed(str(_project_of(move.new))), list)
    # From a folder further down, the session would be out of scope here.
    home = move.new if move.new in sessions.folders else sessions.cwd
    problems: list[str] = []
    moved: dict[Path, Path] = {}

    def move_session(session: Record, folder: Path) -> None:
        departure.write_beside(sessions.path_for(session.id, str(folder)))
        moved[session.path] = sessions.move(session, folder).path

    with sessions.locked(record):
        for session in move.sessions:  # First, so that those which stay behind are known to belong with the rest.
            if session.path.suffix == ".jsonl":
                with contextlib.suppress(EnkiballError):
                    departure.write_beside(session.path)
        with _reported(problems, f"The checkpoints stay in {stores.source}"):
            stores.merge()
        with _reported(problems, f"The memories of {move.old} stay behind"):
            memories.take_over(_former_projects(move, holder), departure.id)
        for other in move.sessions:
            if other.id != record.id and other.path.parent != sessions.shelf(move.new):
                with (
                    _reported(problems, f"Session {other.id} stays behind until you resume it"),
                    sessions.locked(other),
                ):
                    move_session(other, move.new)
        news = [f"Session {record.id} has moved from {holder} to {home}.{_others(len(moved), move, home)}"]
        move_session(record, home)
    news.append(_way_back(record, move))
    with contextlib.suppress(ConfigError):  # Then their last turns are not learnt from.
        memories.follow_logs(moved)
    if not problems:
        stores.finish(keep_lost_store=departure.is_replaced)
    sessions.remove_shelf_if_empty(holder)
    if (sessions.root / INDEX).exists():
        sessions.index.sweep(*{log.parent for log in moved} - {sessions.root}, *map(children_folder, moved))
    return Record(moved[record.path]), news + problems


def _departure_for(sessions: SessionRepository, record: Record) -> Departure:
    """The recorded one, unless the session has since lost another folder."""
    recorded = departure_of(record.path)
    if recorded and (recorded.folder == record.folder() or not sessions.is_stranded(record)):
        return recorded
    return Departure(record.folder())


def _way_back(record: Record, move: MovedFolder) -> str:
    doubt = "None of the files that it used is here. " if move.files_named and not move.files_found else ""
    command = f"enkiball --resume {shlex.quote(record.id)}"
    return f"{doubt}If this is the wrong folder, run this in the right one, and all that came along follows: {command}"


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


def _former_projects(move: MovedFolder, holder: Path) -> list[str]:
    """The old folder, and the old top of its repository if that has moved too."""
    projects = [move.old] if holder == move.old else []  # Else its memories have left it already.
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
    rows = []
    options = []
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
