"""Exports a session as one HTML page, without keys and without the turns that were reverted."""

import base64
import html
from collections.abc import Collection, Iterator, Sequence

from enki_tui.config.secrets import Scrub
from enki_tui.core.entries import Entry, History, Image, Note, Reply, ToolCall, ToolResult, TurnEnd, UserMessage
from enki_tui.core.events import CHECK, USER_COMMAND
from enki_tui.core.history import title_in
from enki_tui.core.text import one_line, plain
from enki_tui.core.timeline import what_happened
from enki_tui.sessions import pages
from enki_tui.sessions.observations import Observation, utc_time
from enki_tui.sessions.record import Record
from enki_tui.sessions.replay import whole_line
from enki_tui.sessions.report import KEYS_REMOVED, timeline


def mark_of(session_id: str) -> str:
    return f"Enkiball export of {html.escape(session_id)}"


def as_html(record: Record, scrub: Scrub) -> str:
    entries = whole_line(record)
    shown = {entry.id for entry in entries if isinstance(entry, ToolResult)}
    steps = pages.timeline_table(timeline(entries, shown, scrub, len(entries) + 2))
    sections = [f"<details><summary>Timeline</summary>{steps}</details>", *_sections(record, entries, shown, scrub)]
    about = (
        f"Session {record.id} in {record.folder()}, begun {utc_time(record.header().get('time', ''))}. {KEYS_REMOVED}"
    )
    return pages.page(
        one_line(scrub(title_in(entries[::-1]) or record.id), 200), plain(about), mark_of(record.id), sections
    )


def _sections(record: Record, entries: Sequence[Entry], shown: Collection[int], scrub: Scrub) -> Iterator[str]:
    def cleaned(text: object) -> str:
        return scrub(plain(str(text)))

    def folded(title: str, content: str) -> str:
        return f"<details><summary>{html.escape(title)}</summary>{content}</details>"

    calls: dict[str, ToolCall] = {}
    for entry in entries:
        match entry:
            case UserMessage():
                yield f'<h2>User</h2><p class="about">{utc_time(entry.time)}</p>'
                yield pages.block(cleaned(entry.text), "user")
                yield from _pictures(record, entry.images)
            case Reply():
                calls = {call.id: call for call in entry.calls}
                if entry.thinking.strip():
                    yield folded("Thinking", pages.block(cleaned(entry.thinking)))
                yield pages.prose(cleaned(entry.text), shown)
            case ToolResult():
                one = Observation.of(record, calls.get(entry.call_id, ToolCall("", entry.name, "{}")), entry, scrub)
                content = pages.details_of(one, one.text) + "".join(_pictures(record, entry.images))
                if diff := entry.display.get("diff"):
                    content += pages.block(cleaned(diff))
                # A link to what is inside opens the fold.
                yield folded(f"[E{one.id}] {one.title}  {one.outcome}", f'<div id="E{one.id}">{content}</div>')
            case Note() if entry.owner in (USER_COMMAND, CHECK) and "command" in entry.data:
                yield pages.block(cleaned(f"{entry.data.get('label', '!')} {entry.data['command']}"), "command")
            case Note() if entry.owner in (USER_COMMAND, CHECK):
                yield folded("Its output", pages.block(cleaned(entry.data.get("text"))))
            case History():
                yield folded(what_happened(entry), pages.block(cleaned(entry.data.get("summary", ""))))
            case TurnEnd() if entry.stop != "done":
                why = cleaned(entry.error.message if entry.error else entry.stop)
                yield f'<p class="warning">The turn ended: {html.escape(why)}</p>'


def _pictures(record: Record, images: Sequence[Image]) -> Iterator[str]:
    for image in images:
        if file := record.blobs.open(image.blob):
            with file:
                source = f"data:{image.media_type};base64,{base64.b64encode(file.read()).decode()}"
            yield f'<img alt="{html.escape(one_line(image.name, 200))}" src="{html.escape(source)}">'
