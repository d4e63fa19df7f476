"""Replaces what the model sees. Compaction, revert and reset all come through here, and delete nothing."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from enki_tui.core.entries import Carried, Entry, History, Message, Note, Reply
from enki_tui.core.text import one_line
from enki_tui.core.turn import Turn

# A note whose owner starts with this is about the session as a whole, so it outlives a revert and a reset too.
OF_THE_SESSION = "sessions."
TITLE = f"{OF_THE_SESSION}title"
SUMMARY = "summary"
SUMMARY_OPENING = "Earlier messages were compacted."  # What the notice with a summary is known by.
_LONGEST_NAME = 200


def named(name: str) -> Note:
    """The note for a title that the user gave."""
    return Note(TITLE, {"text": one_line(name, _LONGEST_NAME), "final": True})


def title_in(newest_first: Iterable[Entry]) -> str:
    titles = (entry.data.get("text", "") for entry in newest_first if isinstance(entry, Note) and entry.owner == TITLE)
    return str(next(titles, ""))


async def replace_history(
    turn: Turn, messages: Iterable[Message], reason: str, data: dict[str, Any], notes: Iterable[Note] = ()
) -> History:
    """Go on from these messages, with the notes that the features name. `notes` supersede those."""
    surviving = {note.owner: note for note in (*await _survivors(turn), *notes)}
    return _write(turn, [*surviving.values(), *messages], reason, data, None)


async def branch_history(
    turn: Turn, parent: int, entries: Iterable[Message | Note], reason: str, data: dict[str, Any]
) -> History:
    """Go on from the entry `parent`, after which the conversation held `entries`."""
    present = await session_notes(turn)
    return _write(turn, [*present, *(e for e in entries if not is_of_the_session(e))], reason, data, parent)


async def session_notes(turn: Turn) -> list[Note]:
    return [note for note in await _survivors(turn) if is_of_the_session(note)]


async def _survivors(turn: Turn) -> list[Note]:
    conversation = turn.log.conversation
    named = [note for feature in turn.features for note in await feature.survivors(conversation)]
    standing = filter(is_of_the_session, conversation.notes.values())
    return list({note.owner: note for note in (*standing, *named)}.values())


def _write(turn: Turn, entries: list[Carried], reason: str, data: dict[str, Any], parent: int | None) -> History:
    conversation = turn.log.conversation
    # A carried reply's usage was that of another request, and is counted already.
    carried = (replace(entry, usage=None) if isinstance(entry, Reply) else entry for entry in entries)
    history = History((*filter(None, [conversation.prefix]), *carried), reason, data, conversation.turn_open)
    history = turn.record(history, parent)
    turn.log.sync()
    return history


def is_of_the_session(entry: Carried) -> bool:
    return isinstance(entry, Note) and entry.owner.startswith(OF_THE_SESSION)
