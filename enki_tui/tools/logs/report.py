"""Formats the result of a log search for the model, within its budget."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from enki_tui.core.text import byte_size, counted, head, one_line, without_middle
from enki_tui.core.tool import Findings
from enki_tui.tools.logs.kinds import Kind
from enki_tui.tools.logs.levels import Level
from enki_tui.tools.logs.periods import Period, change
from enki_tui.tools.logs.quoting import WIDEST, context_of, quoted
from enki_tui.tools.logs.scan import Scan
from enki_tui.tools.logs.words import Words
from enki_tui.tools.times import as_local

_NARROW = 120
_FEW_STACK_LINES = 4
_STACK_LINES = 24
_FAMILY_WORDS = 4
_MOST_FINDINGS = 100
_FEW = 3
_WEIGHTS = {Level.ERROR: 1, Level.WARNING: 2, Level.OTHER: 3}  # Three errors are shown for one ordinary kind.
_DETAILS = _SHORTEST, _FIRST_IN_FULL, _WITH_CONTEXT, _WHOLE = range(4)


@dataclass(frozen=True, eq=False)
class Row:
    kind: Kind
    words: Words  # Of its template, and then its codes.
    change: str = ""


def summary_of(scan: Scan) -> str:
    kinds = sum(not is_earlier for template in scan.miner.templates.values() for _, is_earlier in template.kinds)
    return f"{counted(scan.matches, 'line')} of {counted(kinds, 'kind')}"


def report(scan: Scan, remarks: Sequence[str], budget: int) -> str:
    """Every kind gets a short line, if that fits, before any gets more."""
    tables = [without_middle(one.described(), budget // 3) for one in (scan.histogram, scan.values) if one]
    rows, about_the_comparison = _rows(scan)
    rows.sort(key=lambda row: row.kind.first)
    shown: dict[Row, str] = {}

    def text() -> str:
        notes = " ".join(filter(None, [*remarks, about_the_comparison, _left_out(scan, rows, shown)]))
        return "\n".join([*tables, *(shown[row] for row in rows if row in shown), f"[{notes}]"])

    room = budget - byte_size(text())
    wanted = _by_priority(rows)
    for detail in _DETAILS:
        for row in wanted:
            described = _described(row, scan, detail)
            cost = byte_size(described) - (byte_size(shown[row]) if row in shown else -1)
            if cost <= room:
                shown[row] = described
                room -= cost
            elif not shown:
                shown[row] = head(described, max(room - 4, 100)) + "…"
                room = 0
        wanted = list(shown)
    return text()


def findings_of(scan: Scan) -> Findings:
    """The counts by template and by value, which a rotation of the files leaves as they are."""
    findings = Counter({"matching lines": scan.matches})
    for row in _by_priority(_rows(scan)[0])[:_MOST_FINDINGS]:
        words = b" ".join(row.words).decode(errors="replace")
        if row.kind.count <= _FEW:  # Its values are the finding.
            words = row.kind.first.text.decode(errors="replace")
        findings[one_line(f"{row.change.partition(' ')[0]} {words}", WIDEST // 2)] += row.kind.count
    if scan.values and scan.values.name.lower() != "file":
        ranked = sorted(scan.values.counts.items(), key=lambda item: (-item[1], item[0]))[:_MOST_FINDINGS]
        findings.update({f"{scan.values.name}={value}": count for value, count in ranked})
    return dict(findings)


def _rows(scan: Scan) -> tuple[list[Row], str]:
    """With a comparison, only the kinds that have changed, and a remark."""
    earlier_seconds = scan.earlier.seconds_within(scan.covered) if scan.earlier else 0
    # If the logs have fallen silent, the period lasts until now.
    seconds = scan.period.seconds_within(scan.covered) or scan.period.seconds_within(Period(end=time.time()))
    scale = max(seconds, 1) / (earlier_seconds or 1)
    rows = []
    unchanged = 0
    for words, template in scan.miner.templates.items():
        for codes in dict.fromkeys(codes for codes, _ in template.kinds):
            now, then = template.kinds.get((codes, False)), template.kinds.get((codes, True))
            mark = change(now.count if now else 0, then.count if then else 0, scale) if earlier_seconds else ""
            if (kind := now or then) and (mark or (now and not earlier_seconds)):
                rows.append(Row(kind, words + codes, mark))
            elif now:
                unchanged += 1
    if not scan.earlier:
        return rows, ""
    if not earlier_seconds:
        return rows, f"Nothing is compared: the logs have no line {scan.earlier}."
    doubt = " There were too many kinds to be sure of what is NEW." if scan.miner.forgotten else ""
    return (
        rows,
        f"Compared with the time {scan.earlier}, by rate; {unchanged:,} did not change and are left out.{doubt}",
    )


def _by_priority(rows: Sequence[Row]) -> list[Row]:
    """No level and no family of templates can take all the room."""
    ranks: dict[Row, tuple[int, Level]] = {}
    for level in Level:
        seen = Counter[Words]()
        place_in_family = {}
        for row in _rarest_and_commonest([row for row in rows if row.kind.level == level]):
            family = row.words[:_FAMILY_WORDS]
            place_in_family[row] = seen[family]
            seen[family] += 1
        for place, row in enumerate(sorted(place_in_family, key=place_in_family.__getitem__)):
            ranks[row] = (place * _WEIGHTS[level], level)
    return sorted(ranks, key=ranks.__getitem__)


def _rarest_and_commonest(rows: Sequence[Row]) -> Iterator[Row]:
    """By turns. The most common lines show what is happening, and the newest of the rare ones often shows why."""
    rarest = sorted(rows, key=lambda row: (row.kind.count, -row.kind.first.time, -row.kind.first.ordinal))
    return iter(dict.fromkeys(chain.from_iterable(zip(rarest, reversed(rarest), strict=True))))


def _left_out(scan: Scan, rows: Sequence[Row], shown: dict[Row, str]) -> str:
    hidden = [row.kind for row in rows if row not in shown]
    if not (lines := scan.miner.forgotten + sum(kind.count for kind in hidden)):
        return ""
    errors = sum(kind.count for kind in hidden if kind.level == Level.ERROR)
    of_them = f", {errors:,} of them errors" if errors else ""
    return f"{counted(lines, 'line')} of other kinds not shown{of_them}; narrow the pattern or the time."


def _described(row: Row, scan: Scan, detail: int) -> str:
    kind = row.kind
    width, stack_lines = (_NARROW, _FEW_STACK_LINES) if detail == _SHORTEST else (WIDEST, _STACK_LINES)
    opening = " ".join(filter(None, [row.change, f"{kind.count:,}× first" if kind.count > 1 else ""]))
    lines = [f"{opening} {quoted(kind.first, scan.pattern, width, stack_lines)}".lstrip()]
    if detail >= _WITH_CONTEXT:
        lines = [*context_of(kind.first, after=False), *lines, *context_of(kind.first, after=True)]
    if kind.count > 1 and detail == _WHOLE:
        lines.append(f"    last {quoted(kind.last, scan.pattern, WIDEST, 0)}")
    elif kind.count > 1 and detail != _SHORTEST:
        when = f" at {as_local(kind.last.time)}" if kind.last.is_dated else ""
        lines.append(f"    last {kind.last.source}:{kind.last.number}{when}")
    return "\n".join(lines)
