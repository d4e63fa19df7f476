"""What a search of logs tells the model, within its budget."""

from collections.abc import Iterator, Sequence
from itertools import chain

from enki_tui.core.text import byte_size, counted, head, plain
from enki_tui.tools.ops.log_levels import Level
from enki_tui.tools.ops.log_scan import Group, Line, Scan
from enki_tui.tools.times import as_local


def summary_of(scan: Scan) -> str:
    return f"{counted(scan.matches, 'line')} of {counted(len(scan.groups), 'kind')}"


def report(scan: Scan, remarks: Sequence[str], budget: int) -> str:
    """As many kinds as fit, and then as many of their last lines."""
    groups = sorted(scan.groups.values(), key=lambda group: group.first)
    shown = dict(enumerate(map(_whole, groups)))
    if byte_size(text := _joined(scan, groups, shown, remarks)) <= budget or not groups:
        return text
    room, shown = budget - byte_size(_joined(scan, groups, {}, remarks)), {}
    for place in _by_worth(groups):
        if (cost := byte_size(brief := _brief(groups[place])) + 1) <= room:
            shown[place], room = brief, room - cost
        elif not shown:
            shown[place], room = head(brief, max(room - 4, 100)) + "…", 0
    for place, brief in shown.items():
        if 0 <= (cost := byte_size(whole := _whole(groups[place])) - byte_size(brief)) <= room:
            shown[place], room = whole, room - cost
    return _joined(scan, groups, shown, remarks)


def _by_worth(groups: Sequence[Group]) -> Iterator[int]:
    """In each level by turns: the commonest tell what goes on, and the newest of the rarest often why."""
    for level in Level:
        places = [place for place, group in enumerate(groups) if group.level == level]
        rarest = sorted(places, key=lambda place: (groups[place].count, -place))
        yield from dict.fromkeys(chain.from_iterable(zip(rarest, reversed(rarest), strict=True)))


def _joined(scan: Scan, groups: Sequence[Group], shown: dict[int, str], remarks: Sequence[str]) -> str:
    hidden = [group for place, group in enumerate(groups) if place not in shown]
    notes = list(remarks)
    if left_out := scan.ungrouped + sum(group.count for group in hidden):
        errors = sum(group.count for group in hidden if group.level == Level.ERROR)
        of_them = f", {errors:,} of them errors" * bool(errors)
        notes.append(f"{counted(left_out, 'line')} of other kinds not shown{of_them}; narrow the pattern or the time.")
    return "\n".join([*map(shown.__getitem__, sorted(shown)), f"[{' '.join(notes)}]"])


def _whole(group: Group) -> str:
    first = _quoted(group.first)
    return first if group.count == 1 else f"{group.count:,}× first {first}\n    last {_quoted(group.last)}"


def _brief(group: Group) -> str:
    last, whole = group.last, _whole(group)
    when = f" at {as_local(last.time)}" if last.is_dated else ""
    brief = f"{group.count:,}× first {_quoted(group.first)}\n    last {last.source}:{last.number}{when}"
    return min(whole, brief, key=byte_size)


def _quoted(line: Line) -> str:
    return f"{line.source}:{line.number}: {plain(line.text.decode(errors='replace')).strip()}"
