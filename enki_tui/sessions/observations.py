"""A stored result as someone else should see it: with its call and its time, and without keys."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from enki_tui.config.secrets import Scrub
from enki_tui.core.charts import Chart
from enki_tui.core.entries import ToolCall, ToolResult
from enki_tui.core.text import counted, one_line, plain, without_middle
from enki_tui.sessions.record import Record
from enki_tui.sessions.replay import text_of

_READ_BYTES = 300_000
_COMMAND_BYTES = 4_000
_SHOWN_WHOLE = 14
_MOST_MATCHES = 8
_MOST_LINES_OF_A_RECORD = 12
_LONGEST_LINE = 600
_WORD = re.compile(r"[^\W_]{3,}|\d+(?:[.:]\d+)*|[\u2e80-\u9fff]")
_TROUBLE = re.compile(r"(?i)error|fatal|panic|exception|fail|killed|refused|^NEW|^GREW")
_NOTICES = re.compile(r"(\n\n<sys-notice>(?:(?!sys-notice>).)*</sys-notice>)+\Z", re.DOTALL)


def utc_time(stored: str) -> str:
    """A reader may be in another zone than the writer."""
    try:
        return f"{datetime.fromisoformat(stored).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    except ValueError:
        return ""


def command_of(call: ToolCall, scrub: Scrub) -> str:
    arguments = call.parsed_or_none() or {}
    if call.name == "run_command" and isinstance(command := arguments.get("command"), str):
        text = f"$ {scrub(command)}"
    else:
        values = (scrub(value) if isinstance(value, str) else value for value in arguments.values())
        pairs = (
            f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in zip(arguments, values, strict=True)
        )
        text = scrub(" ".join([call.name, *pairs]))
    return plain(without_middle(text, _COMMAND_BYTES))


@dataclass(frozen=True)
class Observation:
    id: int
    title: str
    command: str
    time: str
    outcome: str
    text: str
    chart: Chart | None

    @classmethod
    def of(cls, record: Record, call: ToolCall, result: ToolResult, scrub: Scrub) -> "Observation":
        text = scrub(plain(_NOTICES.sub("", without_middle(text_of(record, result), _READ_BYTES)))).strip("\n")
        chart = None
        if isinstance(data := result.display.get("chart"), dict):
            chart = Chart.of(data | {"series": [one | {"label": scrub(one["label"])} for one in data["series"]]})
        title = one_line(f"{call.name} {scrub(call.main_argument)}", 100)
        return cls(
            result.id, title, command_of(call, scrub), utc_time(result.time), outcome_of(result, scrub), text, chart
        )

    def lines_that_matter(self, claims: str) -> str:
        """Those that share the rarest words with what is said of it, and its first and last line."""
        lines = self.text.split("\n")
        wanted = range(len(lines)) if len(lines) <= _SHOWN_WHOLE else _best(lines, claims)
        return "\n".join(_with_gaps(lines, sorted(wanted)))


def outcome_of(result: ToolResult, scrub: Scrub) -> str:
    parts = ("" if result.ok else result.status, scrub(str(result.display.get("summary", ""))))
    return one_line(", ".join(dict.fromkeys(filter(None, parts))), 100)


def _best(lines: Sequence[str], claims: str) -> set[int]:
    claimed = set(_WORD.findall(claims.lower()))
    shared = [claimed.intersection(_WORD.findall(line.lower())) for line in lines]
    lines_with = Counter(word for words in shared for word in words)
    weights = {word: math.log(len(lines) / count) for word, count in lines_with.items()}
    scores = [sum(map(weights.__getitem__, words)) for words in shared]
    ranked = sorted(range(len(lines)), key=lambda at: (-scores[at], not _TROUBLE.search(lines[at])))
    best = {0, len(lines) - 1}
    for at in ranked[:_MOST_MATCHES]:
        if scores[at] >= scores[ranked[0]] / 3:
            best.update(_record_around(lines, at))
    return best


def _record_around(lines: Sequence[str], at: int) -> Iterator[int]:
    """An indented line comes with the one that it is under, and that with those under it, if they are few."""
    start = next((above for above in range(at, -1, -1) if not lines[above][:1].isspace()), 0)
    end = next((below for below in range(at + 1, len(lines)) if not lines[below][:1].isspace()), len(lines))
    yield from range(start, end) if end - start <= _MOST_LINES_OF_A_RECORD else (start, at)


def _with_gaps(lines: Sequence[str], wanted: Sequence[int]) -> Iterator[str]:
    shown = -1
    for at in wanted:
        if at > shown + 1:
            yield f"⋯ {counted(at - shown - 1, 'line')} left out"
        yield lines[at] if len(lines[at]) <= _LONGEST_LINE else f"{lines[at][:_LONGEST_LINE]}…"
        shown = at
