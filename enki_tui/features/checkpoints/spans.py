"""Reads from the log what each span did to each file. docs/undo.md has the format of the notes."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from enki_tui.core.entries import Entry, Note, ToolResult, TurnEnd
from enki_tui.core.text import well_formed
from enki_tui.features.checkpoints.git import CheckpointError
from enki_tui.features.checkpoints.store import ShadowStore
from enki_tui.features.checkpoints.versions import NOT_STORED, Change, Version, from_data, is_folder, unquoted
from enki_tui.sandbox.disk_usage import modified_at

_CLOCK_SLACK_SECONDS = 0.02
CHECKPOINT = "checkpoint"
COPIES = "file_copies"
PARTIAL = "partial"  # Marks the undo of a file or a hunk, which a revert of the turn must trace back through.
# When a file was copied: around a call, or after a change between calls, which a background command may have made.
# "start" is its state when the span began, which for a moved file is known only at the end.
Moment = Literal["start", "before", "after", "user", "background"]
# Why undo can go no further back with a file.
Stop = Literal["both changed", "changed meanwhile", "not stored", "may be the only copy"]


class Copy(NamedTuple):
    """A version of one file, and the moment of the span at which it was copied."""

    moment: Moment
    version: Version | None


@dataclass
class Span:
    """From a turn's first call that may write to its end, or one revert."""

    data: Mapping[str, Any] = field(default_factory=dict)  # From its closing note. Empty if it has only copies.
    copies: dict[str, list[Copy]] = field(default_factory=lambda: defaultdict(list))
    started: str = ""  # The time of its opening note.


@dataclass
class SpanChanges:
    """What one span changed, and which of those changes cannot be undone."""

    changes: dict[str, Change] = field(default_factory=dict)
    stops_before: dict[str, Stop] = field(default_factory=dict)  # The span's change to these cannot be undone.
    stops_after: dict[str, Stop] = field(default_factory=dict)  # The span's change can be undone, but no earlier one.
    lost: list[str] = field(default_factory=list)  # Removed, and never stored.
    moved: dict[str, str] = field(default_factory=dict)  # From the new name to the old, for unstored files.
    earlier: list[tuple[str, Version]] = field(default_factory=list)  # Overwritten, and perhaps the user's.
    repository_moves: dict[str, str] = field(default_factory=dict)  # Set only if the span is a revert.
    is_whole: bool = True


def spans_in(entries: Iterable[Entry]) -> list[Span]:
    spans = []
    current = Span()
    for entry in entries:
        if isinstance(entry, Note) and entry.owner == COPIES:
            for name, version in from_data(entry.data["files"]).items():
                copies = current.copies[name]
                moment = entry.data["moment"]
                if moment == "start":
                    copies.insert(0, Copy(moment, version))
                else:
                    copies.append(Copy(moment, version))
        elif isinstance(entry, Note) and entry.owner == CHECKPOINT:
            if entry.data.get("before") is None:
                spans.append(Span(entry.data))
            elif "after" in entry.data:
                spans.append(Span(entry.data, current.copies, current.started))
                current = Span()
            else:
                current.started = entry.time
        elif isinstance(entry, TurnEnd) and current.copies and not current.started:
            spans.append(current)
            current = Span()
    return [*spans, current] if current.copies else spans


def written_in(entries: Iterable[Entry]) -> list[str]:
    """The files that file tools wrote."""
    return [name for entry in entries if isinstance(entry, ToolResult) for name in entry.display.get("written", ())]


async def changes_in(store: ShadowStore, span: Span) -> SpanChanges:
    if "changes" in span.data:
        return _changes_of_revert(store, span.data["changes"])
    found = SpanChanges(is_whole=not span.data)
    trees: _Trees | None = None
    if store.has(span.data.get("before")) and store.has(span.data.get("after")):
        try:
            trees = _Trees(store, span.data["before"], span.data["after"])
            found = await _between_checkpoints(store, span)
        except CheckpointError:  # The copies of single files may still be usable.
            trees = None
    for name, copies in span.copies.items():
        await _add_copies(found, name, copies, trees)
    for name in unquoted(span.data.get("unstored", ())):
        found.stops_after.setdefault(name, "not stored")
    for name, change in found.changes.items():
        if NOT_STORED in (version.kind for version in change if version):
            found.stops_before[name] = "not stored"
    return found


async def _between_checkpoints(store: ShadowStore, span: Span) -> SpanChanges:
    data = span.data
    changes, unknown = await store.changes(data["before"], data["after"])
    found = SpanChanges(changes)
    for name in unknown:
        if name not in span.copies:
            stops = found.stops_after if is_folder(name) else found.stops_before
            stops[name] = "not stored"
    found.moved = dict(zip(unquoted(data.get("moved", {})), unquoted(data.get("moved", {}).values()), strict=True))
    imported = set(unquoted(data.get("imported", ())))
    spared = set(data.get("spared", ()))
    if "lost" in data:
        found.lost = unquoted(data["lost"])
    else:
        stored = (await store.files(data["after"])).keys()
        found.lost = store.listing(data["before"]).lost_by(store.listing(data["after"]), stored)
        imported = _older_than_the_span(store, span, changes)
    restorable = {change.old.blob for change in changes.values() if change.old}
    for name, change in changes.items():
        is_new = not change.old and change.new and change.new.blob not in restorable and not is_folder(name)
        if well_formed(name) in spared:
            found.stops_before[name] = "both changed"
        elif name in imported or (
            found.lost and is_new and name not in found.moved and not _was_created_by_file_tool(name, span)
        ):
            found.stops_before[name] = "may be the only copy"
    found.lost += unquoted(data.get("removed", ()))
    return found


def _was_created_by_file_tool(name: str, span: Span) -> bool:
    """Such a file is safe to delete, because its text is in the log."""
    return span.copies.get(name, [])[:1] == [Copy("before", None)]


def _older_than_the_span(store: ShadowStore, span: Span, changes: Mapping[str, Change]) -> set[str]:
    """For a span with no record of moves: the files that may have been moved in, since `mv` keeps a file's mtime."""
    if not span.started:
        return set()
    started = datetime.fromisoformat(span.started).timestamp() - _CLOCK_SLACK_SECONDS
    known = {change.old.blob for change in changes.values() if change.old}
    arrived = (name for name, (_, new) in changes.items() if new and new.blob not in known and not is_folder(name))
    return {name for name in arrived if 0 < modified_at(store.policy.workspace / name) < started}


class _Trees:
    """A span's two checkpoints, read only if a copied file needs them."""

    def __init__(self, store: ShadowStore, before: str, after: str) -> None:
        self._store = store
        self._ends = {"before": before, "after": after}
        self._listings = {end: store.listing(checkpoint) for end, checkpoint in self._ends.items()}
        self._entries: dict[str, dict[str, Version]] = {}

    def covers(self, end: str, name: str) -> bool:
        return not self._listings[end].leaves_out(name)

    async def version(self, end: str, name: str) -> Version | None:
        if end not in self._entries:
            self._entries[end] = await self._store.entries(self._ends[end])
        return self._entries[end].get(name)


async def _add_copies(found: SpanChanges, name: str, copies: list[Copy], trees: _Trees | None) -> None:
    """Merge a file's copies into `found`. The checkpoints win where they cover it: they also see commands' changes."""
    if name in found.changes:
        old, new = found.changes[name]
    else:
        old = await trees.version("before", name) if trees and trees.covers("before", name) else copies[0].version
        new = await trees.version("after", name) if trees and trees.covers("after", name) else copies[-1].version
    if copies[-1].moment == "before" and not (trees and trees.covers("after", name)):
        found.stops_before[name] = "not stored"  # Enkiball was killed in that call.
    if by_the_user := [copy.version for copy in copies if copy.moment == "user"]:
        old = by_the_user[-1]
        found.stops_after[name] = "changed meanwhile"
    elif all(copy.moment == "after" for copy in copies) and not (trees and trees.covers("before", name)):
        found.stops_before[name] = "not stored"
    if old != new:
        found.changes[name] = Change(old, new)
    else:
        found.changes.pop(name, None)
    accounted_for = {version.blob for version in (new, *(c.version for c in copies if c.moment == "after")) if version}
    if old and name not in found.stops_before:
        accounted_for.add(old.blob)
    versions = dict.fromkeys(copy.version for copy in copies if not is_folder(name))
    found.earlier += ((name, version) for version in versions if version and version.blob not in accounted_for)


def _changes_of_revert(store: ShadowStore, blob: str) -> SpanChanges:
    if (content := store.content(blob)) is None:
        return SpanChanges(is_whole=False)
    changes, moves = decode_changes(content)
    return SpanChanges(changes, repository_moves=moves)


def encode_changes(changes: Mapping[str, Change], moves: Mapping[str, str]) -> bytes:
    """What a revert did is kept in the store, since it can be too long for a line of the log."""
    return json.dumps({"changes": changes, "moves": moves}).encode()


def decode_changes(content: bytes) -> tuple[dict[str, Change], dict[str, str]]:
    data = json.loads(content)
    pairs = data["changes"].items()
    return {name: Change(*(fields and Version(*fields) for fields in pair)) for name, pair in pairs}, data["moves"]
