"""Rows as aligned text."""

from collections.abc import Iterable, Sequence

from enki_tui.core.text import one_line


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The last column is not padded, so it may be long."""
    lines = [[one_line(str(cell), 400) for cell in row] for row in (heading, *rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(heading) - 1)]
    return "\n".join("  ".join([*map(str.ljust, line, widths), line[-1]]).rstrip() for line in lines)


def size(amount: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if amount < 1_024:
            return f"{amount:.{1 if unit == 'GiB' else 0}f} {unit}"
        amount /= 1_024
    return f"{amount:.1f} TiB"
