"""Formats the result of a log search for the model, within its budget."""

from collections.abc import Iterator, Sequence
from itertools import chain

from enki_tui.core.text import byte_size, counted, head, plain
from enki_tui.tools.ops.log_levels import Level
from enki_tui.tools.ops.log_scan import Group, Line, Scan
from enki_tui.tools.times import as_local


def summary_of(scan: Scan) -> str:
    return f"{counted(scan.matches, 'line')} of {counted(len(scan.groups), 'kind')}"


def report(scan: Scan, remarks: Sequence[str], budget: int) -> str:
    """Show as many kinds of line as fit. Any room that is left goes to the last line of each kind."""
    groups = sorted(scan.groups.values(), key=lambda group: group.first)
    shown = dict(enumerate(map(_whole, groups)))
    text = _joined(scan, groups, shown, remarks)
    if byte_size(text) <= budget or not groups:
        return text
    room = budget - byte_size(_joined(scan, groups, {}, remarks))
    shown = {}
    for index in _by_priority(groups):
        brief = _brief(groups[index])
        cost = byte_size(brief) + 1
        if cost <= room:
            shown[index] = brief
            room -= cost
        elif not shown:
            shown[index] = head(brief, max(room - 4, 100)) + "…"
            room = 0
    for index, brief in shown.items():
        whole = _whole(groups[index])
        cost = byte_size(whole) - byte_size(brief)
        if 0 <= cost <= room:
            shown[index] = whole
            room -= cost
    return _joined(scan, groups, shown, remarks)


def _by_priority(groups: Sequence[Group]) -> Iterator[int]:
    """The groups' indexes by severity, alternating between the rarest and the most common within a level.

    The most common lines show what is happening, and the newest of the rare ones often shows why.
    """
    for level in Level:
        indexes = [index for index, group in enumerate(groups) if group.level == level]
        rarest = sorted(indexes, key=lambda index: (groups[index].count, -index))
        yield from dict.fromkeys(chain.from_iterable(zip(rarest, reversed(rarest), strict=True)))


def _joined(scan: Scan, groups: Sequence[Group], shown: dict[int, str], remarks: Sequence[str]) -> str:
    hidden = [group for index, group in enumerate(groups) if index not in shown]
    notes = list(remarks)
    if left_out := scan.ungrouped + sum(group.count for group in hidden):
        errors = sum(group.count for group in hidden if group.level == Level.ERROR)
        of_them = f", {errors:,} of them errors" if errors else ""
        notes.append(f"{counted(left_out, 'line')} of other kinds not shown{of_them}; narrow the pattern or the time.")
    return "\n".join([*map(shown.__getitem__, sorted(shown)), f"[{' '.join(notes)}]"])


def _whole(group: Group) -> str:
    first = _quoted(group.first)
    return first if group.count == 1 else f"{group.count:,}× first {first}\n    last {_quoted(group.last)}"


def _brief(group: Group) -> str:
    last = group.last
    whole = _whole(group)
    when = f" at {as_local(last.time)}" if last.is_dated else ""
    brief = f"{group.count:,}× first {_quoted(group.first)}\n    last {last.source}:{last.number}{when}"
    return min(whole, brief, key=byte_size)


def _quoted(line: Line) -> str:
    return f"{line.source}:{line.number}: {plain(line.text.decode(errors='replace')).strip()}"
