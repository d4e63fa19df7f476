"""Has the model investigate by the scientific method, gives its evidence ids, and checks what it cites."""

import asyncio
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from itertools import count, takewhile
from pathlib import Path

from enki_tui.config.secrets import Scrub
from enki_tui.core.citations import UNFOUNDED, cited_in
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Notice, Reply, ToolResult, TurnEnd, UserMessage
from enki_tui.core.errors import EnkiballError
from enki_tui.core.events import Alert, Event
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.history import OF_THE_SESSION
from enki_tui.core.text import inside_notice, one_line
from enki_tui.core.turn import Turn
from enki_tui.sandbox.small_files import read_small
from enki_tui.sessions.export import HTML_SUFFIXES
from enki_tui.sessions.record import Record
from enki_tui.sessions.replay import evidence
from enki_tui.tools.disk import replace_content

_OWNER = f"{OF_THE_SESSION}method"
_TOPIC = "method"
_LABELS = "Ids of evidence:"  # A frozen format marker: it identifies the label notices in stored logs.
_MOST_LABELLED = 100
_MOST_CORRECTIONS = 2
_CORRECT_IT = (
    "Your answer cites an id that no result has. Give the whole answer again. For each such claim, cite the right id, "
    "or make the observation now, or say that it is only inferred."
)


def switch(turn: Turn, *, on: bool) -> None:
    turn.record(Note(_OWNER, {"on": on}))


@dataclass
class Method(Feature):
    """The investigation mode of /method: adds its prompt, labels results, checks citations and writes reports."""

    by_default: Callable[[], bool]
    own_prompt: Callable[[], str]
    scrub: Scrub
    wanted_reports: dict[str, Path] = field(default_factory=dict)  # By the message that asks for each.
    _report_path: Path | None = None  # Of this turn.

    def beside(self) -> None:
        """Disabled in subagents and side turns: only the main log has ids that the user can look up."""

    def is_on(self, conversation: Conversation) -> bool:
        note = conversation.notes.get(_OWNER)
        return bool(note.data.get("on")) if note else self.by_default()

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        conversation = turn.log.conversation
        if not self.is_on(conversation):
            return {_TOPIC: "The method is off now: answer as usual."} if _TOPIC in conversation.told else {}
        if labels := _new_labels(conversation):
            turn.record(Notice(inside_notice("\n".join([_LABELS, *labels]))))
        default_prompt = resources.files(__package__).joinpath("method_prompt.md")
        facts = {_TOPIC: self.own_prompt() or default_prompt.read_text("utf-8").strip()}
        if note := conversation.notes.get(UNFOUNDED):
            facts[UNFOUNDED] = str(note.data.get("text"))
        return facts

    async def received(self, turn: Turn, message: UserMessage) -> None:
        if prompt := next(filter(message.text.startswith, self.wanted_reports), None):  # Piped input may follow it.
            self._report_path = self.wanted_reports.pop(prompt)

    def observe(self, event: Event) -> None:
        if isinstance(event, TurnEnd):
            self._report_path = None

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        checked = max((message.id for message in turn.log.conversation.messages[-1:]), default=0)
        await proceed()
        if not self.is_on(turn.log.conversation):
            return
        for corrections in count():
            unfounded = await _unfounded_citations(turn, after=checked)
            if not unfounded:
                break
            names = ", ".join(f"[E{number}]" for number in unfounded)
            text = f"No stored result has the id {names}. Claims that cite it have no evidence."
            # For when the session is shown again.
            checked = turn.log.append(Note(UNFOUNDED, {"ids": unfounded, "text": text})).id
            turn.emit(Alert(text))
            if corrections == _MOST_CORRECTIONS:
                break
            turn.inbox.put(Notice(_CORRECT_IT))
            await proceed()
        if not (path := self._report_path):
            return
        if _ends_with_an_answer(turn.log.conversation):
            await asyncio.to_thread(self._write_report, Record(turn.log.path), path)
            turn.emit(Alert(f"The report is in {path}."))
        else:
            turn.emit(Alert(f"The model gave no conclusion, so nothing is written to {path}."))

    def _write_report(self, record: Record, path: Path) -> None:
        from enki_tui.sessions.report import Report

        report = Report.of(record, self.scrub)
        text = report.as_html() if path.suffix.lower() in HTML_SUFFIXES else report.as_markdown()
        check_report_path(path, record.id)  # The turn may have made a file there.
        try:
            replace_content(path, f"{text}\n".encode(errors="replace"))
        except OSError as error:
            raise EnkiballError("storage", f"The report cannot be written to {path}: {error.strerror}.") from None


def check_report_path(path: Path, session_id: str) -> None:
    from enki_tui.sessions.report import mark_of

    if os.path.lexists(path) and f"<!-- {mark_of(session_id)} -->" not in read_small(path)[:200]:
        raise EnkiballError("storage", f"{path} exists and is not a report of this session. Name another file.")


def _ends_with_an_answer(conversation: Conversation) -> bool:
    last = next((message for message in reversed(conversation.messages) if isinstance(message, Reply)), None)
    return last is not None and bool(last.text.strip()) and not last.calls


async def _unfounded_citations(turn: Turn, *, after: int) -> list[int]:
    latest = takewhile(lambda message: message.id > after, reversed(turn.log.conversation.messages))
    cited = sorted({number for reply in latest if isinstance(reply, Reply) for number in cited_in(reply.text)})
    record = Record(turn.log.path)
    return await asyncio.to_thread(lambda: [number for number in cited if not evidence(record, number)])


def _new_labels(conversation: Conversation) -> list[str]:
    """A label for each tool result since the last label notice, oldest first."""

    def is_new(message: object) -> bool:
        return not (isinstance(message, Notice) and message.text.startswith(_LABELS))

    labels: list[str] = []
    results: dict[str, ToolResult] = {}
    for message in takewhile(is_new, reversed(conversation.messages)):
        if isinstance(message, ToolResult) and message.id and message.status in ("ok", "failed"):
            results[message.call_id] = message
        elif isinstance(message, Reply):
            for call in reversed(message.calls):
                if result := results.pop(call.id, None):
                    title = one_line(f"{call.name} {call.main_argument}", 80)
                    labels.append(f"[E{result.id}] {title}")
            if len(labels) >= _MOST_LABELLED:
                break
    return labels[::-1]
