"""Exports a session as Markdown, including what was compacted or cleared, but not the turns that were reverted."""

import html
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from enki_tui.core.entries import Entry, History, Image, Notice, Reply, ToolResult, TurnEnd, UserMessage
from enki_tui.core.errors import ConfigError
from enki_tui.core.history import title_in
from enki_tui.core.markdown import escaped, fenced
from enki_tui.core.text import one_line
from enki_tui.core.timeline import local_time, on_the_line, what_happened
from enki_tui.sessions.record import Record
from enki_tui.sessions.storage import open_private

HTML_SUFFIXES = (".html", ".htm")
_MARKUP = re.compile(r"[<>&`*_\[\]\\|~#]|^[ \t]*[-+=\d]|^[ \t]", re.MULTILINE)
_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})(.*)$", re.MULTILINE)


def as_markdown(record: Record) -> str:
    header = record.header()
    entries = list(record.backwards())
    blocks = [
        f"# {_escaped(title_in(entries) or record.id)}",
        f"Session {_escaped(record.id)} in {_escaped(record.folder())}, {local_time(header.get('time', ''))}",
    ]
    speaker = ""
    for entry in reversed(list(on_the_line(entries, across_resets=True))):
        heading = {UserMessage: "User", Reply: "Assistant"}.get(type(entry))
        if heading and heading != speaker:
            speaker = heading
            blocks.append(f"## {heading}")
        blocks += _blocks(entry)
    return "\n\n".join(filter(None, blocks))


def write_export(text: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8", errors="replace", opener=open_private) as file:
            file.write(text + "\n")
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from None


def is_export_of(text: str, session_id: str) -> bool:
    return bool(re.match(rf"# .*\n\nSession {re.escape(_escaped(session_id))} in ", text))


def _blocks(entry: Entry) -> Iterator[str]:
    match entry:
        case UserMessage():
            yield fenced(entry.text) if _MARKUP.search(entry.text) else entry.text
            yield from _image_captions(entry.images)
        case Reply():
            if entry.thinking.strip():
                yield _folded("Thinking", entry.thinking)
            yield with_fences_closed(entry.text.strip("\n"))
            for call in entry.calls:
                parsed = call.parsed_or_none()
                arguments = call.arguments if parsed is None else json.dumps(parsed, ensure_ascii=False, indent=2)
                yield f"**{_escaped(call.name)}**\n\n{fenced(arguments, 'json')}"
        case ToolResult():
            title = f"Result E{entry.id} of {html.escape(one_line(entry.name, 64))}"  # As a reply would cite it.
            yield _folded(title if entry.ok else f"{title}: {_escaped(entry.status)}", entry.text)
            yield from _image_captions(entry.images)
        case Notice(topic=None):
            yield _folded("Notice", entry.text)
        case History():
            yield f"*{what_happened(entry)}.*"
            if summary := entry.data.get("summary"):
                yield _folded("Summary", str(summary))
        case TurnEnd() if entry.stop != "done":
            yield f"*The turn ended: {_escaped(entry.error.message if entry.error else entry.stop)}*"


def _image_captions(images: Sequence[Image]) -> Iterator[str]:
    return (f"*Image: {_escaped(image.name)}, {image.width}×{image.height}*" for image in images)


def _escaped(text: str) -> str:
    return escaped(one_line(text, 1_000))


def _folded(title: str, text: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{fenced(text)}\n\n</details>"


def with_fences_closed(markdown: str) -> str:
    """Close a code block that a truncated reply left open, or it would swallow the rest of the page."""
    opened = ""
    for fence, rest in _FENCE.findall(markdown):
        if opened:
            if fence.startswith(opened) and not rest.strip():
                opened = ""
        elif "`" not in rest:
            opened = fence
    return f"{markdown}\n{opened}" if opened else markdown
