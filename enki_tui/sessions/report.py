"""An investigation's report: the model's conclusion, the steps that led to it, and each result that it cites."""

import html
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt

from enki_tui.config.secrets import Scrub
from enki_tui.core.citations import cited_in
from enki_tui.core.entries import Entry, Reply, Text, TurnEnd, UserMessage
from enki_tui.core.errors import ConfigError
from enki_tui.core.final_text import FinalText
from enki_tui.core.history import title_in
from enki_tui.core.markdown import escaped, fenced
from enki_tui.core.text import counted, one_line, plain
from enki_tui.sessions import pages
from enki_tui.sessions.export import with_fences_closed
from enki_tui.sessions.observations import Observation, command_of, outcome_of, utc_time
from enki_tui.sessions.record import Record
from enki_tui.sessions.replay import call_of, evidence, steps_of, whole_line

Row = tuple[str, int | None, str, str]
_MOST_UNCITED_ROWS = 60
_CHART_WIDTH = 90
_TITLE = re.compile(r"\A\s*# +(.+)\n")
_ACTIVE = ("html_block", "html_inline", "image")
_TIMELINE = "Timeline of the investigation"
KEYS_REMOVED = "What looked like a key or a password is shown as [key]."


def mark_of(session_id: str) -> str:
    return f"Enkiball report of {html.escape(session_id)}"


@dataclass(frozen=True)
class Report:
    session_id: str
    title: str
    about: str
    conclusion: str
    warning: str
    timeline: list[Row]
    cited: list[tuple[Observation, str]]  # Each with the lines that matter.

    @classmethod
    def of(cls, record: Record, scrub: Scrub) -> "Report":
        entries = whole_line(record)
        answers = list(_answers(entries))
        if not answers:
            raise ConfigError("There is no conclusion to report.")
        conclusion = answers[-1].text
        if not cited_in(conclusion) and (citing := [answer.text for answer in answers if cited_in(answer.text)]):
            conclusion += f"\n\n## The earlier conclusion, with its evidence\n\n{citing[-1]}"
        conclusion = scrub(plain(conclusion))
        results = {number: evidence(record, number) for number in sorted(set(cited_in(conclusion)))}
        observations = [Observation.of(record, call_of(record, one), one, scrub) for one in results.values() if one]
        heading = _TITLE.match(conclusion)
        title = heading[1].strip("#* ") if heading else scrub(title_in(entries[::-1]) or "Report")
        written = f"Written {utc_time(answers[-1].time)} by the model {answers[-1].model} in Enkiball"
        return cls(
            record.id,
            one_line(title, 200),
            one_line(f"{written}, session {record.id}. {KEYS_REMOVED}", 1_000),
            _TITLE.sub("", conclusion),
            _warning([number for number, result in results.items() if not result], len(observations)),
            timeline(entries, {one.id for one in observations}, scrub, _MOST_UNCITED_ROWS),
            [(one, one.lines_that_matter(_claims(conclusion, one.id))) for one in observations],
        )

    def as_html(self) -> str:
        shown = {observation.id for observation, _ in self.cited}
        sections = [f'<p class="warning">{html.escape(self.warning)}</p>'] if self.warning else []
        sections.append(pages.prose(self.conclusion, shown))
        if self.cited:
            sections.append("<h2>Cited observations</h2>")
        for one, lines in self.cited:
            heading = f"<h3>[E{one.id}] {html.escape(one.title)}</h3>"
            sections.append(f'<section id="E{one.id}">{heading}{pages.details_of(one, lines)}</section>')
        sections += (f"<h2>{_TIMELINE}</h2>", pages.timeline_table(self.timeline))
        return pages.page(self.title, self.about, mark_of(self.session_id), sections)

    def as_markdown(self) -> str:
        return "\n\n".join(self._markdown_blocks())

    def _markdown_blocks(self) -> Iterator[str]:
        yield f"<!-- {mark_of(self.session_id)} -->\n# {escaped(self.title)}"
        yield f"*{escaped(self.about)}*"
        if self.warning:
            yield f"> **{escaped(self.warning)}**"
        yield _inert(self.conclusion.strip("\n"))
        if self.cited:
            yield "## Cited observations"
        for one, lines in self.cited:
            yield f"### [E{one.id}] {escaped(one.title)}"
            yield escaped(" · ".join(filter(None, (one.time, one.outcome))))
            yield fenced(one.command)
            if one.chart:
                yield fenced("\n".join("".join(line).rstrip() for line in one.chart.lines(_CHART_WIDTH)))
            yield fenced(lines)
        yield f"## {_TIMELINE}"
        rows = (
            f"| {time} | {f'E{number}' if number else ''} | {escaped(what)} | {escaped(outcome)} |"
            for time, number, what, outcome in self.timeline
        )
        yield "\n".join(["| Time | | Step | Result |", "|---|---|---|---|", *rows])


def _answers(entries: Sequence[Entry]) -> Iterator[Reply]:
    """The finished replies without a call. One that the output limit cut into parts is whole again."""
    final = FinalText()
    for entry in entries:
        if isinstance(entry, TurnEnd):
            final = FinalText()
        elif isinstance(entry, Reply):
            final.add(entry)
            if entry.finish not in ("length", "cut") and final.text.strip() and not entry.calls:
                yield replace(entry, parts=(Text(final.text),))


def _warning(unfounded: Sequence[int], founded: int) -> str:
    if unfounded:
        names = ", ".join(f"E{number}" for number in unfounded)
        return f"No stored result has the id {names}: those claims have no evidence."
    return "" if founded else "This report cites no evidence."


def _claims(conclusion: str, number: int) -> str:
    return "\n".join(line for line in conclusion.splitlines() if number in cited_in(line))


def timeline(entries: Sequence[Entry], shown: Collection[int], scrub: Scrub, most_others: int) -> list[Row]:
    """The user's messages and the calls. Those with a result that is `shown` are never left out."""
    rows: list[Row] = []
    for step in steps_of(entries):
        if isinstance(step.opening, UserMessage):
            rows.append((utc_time(step.opening.time), None, f"Asked: {one_line(scrub(step.opening.text), 200)}", ""))
        for call, result in step.calls:
            number = result.id if result.id in shown else None
            rows.append(
                (utc_time(result.time), number, one_line(command_of(call, scrub), 200), outcome_of(result, scrub))
            )
    others = [place for place, row in enumerate(rows) if row[1] is None]
    left_out = set(others[most_others // 2 : -most_others // 2])
    kept = [row for place, row in enumerate(rows) if place not in left_out]
    return [*kept, ("", None, f"({counted(len(left_out), 'uncited step')} left out)", "")] if left_out else kept


def _inert(markdown: str) -> str:
    """A model's text, so that no viewer runs its HTML or fetches its images."""
    markdown = with_fences_closed(markdown)
    tokens = [*MarkdownIt().parse(markdown), *MarkdownIt().enable("table").parse(markdown)]  # Viewers differ.
    lines = markdown.split("\n")
    for token in tokens:
        if token.map and any(part.type in _ACTIVE for part in (token, *(token.children or ()))):
            for at in range(*token.map):
                lines[at] = lines[at].replace("<", "&lt;").replace("![", "!&#91;")
    changed = "\n".join(lines)
    return markdown if changed == markdown else _inert(changed)  # What HTML has hidden is Markdown now.
