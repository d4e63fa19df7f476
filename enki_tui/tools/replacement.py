"""Replaces text in a file's content and leaves every other byte as it was.

The content is decoded with surrogateescape. The model sees neither the CR of a CRLF nor invalid bytes, and
often straightens quotes, so its text is matched loosely; whatever it did not change is then taken from the file.
"""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

from enki_tui.core.errors import ToolError

_STRICT = {"\n": r"(?:\r\n|(?<!\r)\n)", "\ufffd": "[\ufffd\udc80-\udcff]"}
QUOTE_FAMILIES = ("'‘’‚‛", '"“”„‟')
_LOOSE = _STRICT | {quote: f"[{family}]" for family in QUOTE_FAMILIES for quote in family}
_LINES = re.compile(r"[^\n]*\n|[^\n]+")
_WORDS = re.compile(r"\w+|.", re.DOTALL)
_MOST_PAIRS_COMPARED = 250_000
_NEAREST_LINES = 30


class NoMatch(ToolError):
    """The hint is worked out only if it is shown, as that is slow."""

    def __str__(self) -> str:
        return f"old_text is not in the file. {nearest_text(*self.args)}"


def replaced(content: str, old: str, new: str, *, everywhere: bool) -> tuple[str, int]:
    """Returns the new content and the number of replacements."""
    old = old.replace("\r\n", "\n")
    new = new.replace("\r\n", "\n")
    if old == new:
        raise ToolError("old_text and new_text are the same, so there is nothing to change.")
    for classes in (_STRICT, _LOOSE):
        pattern = re.compile("".join(classes.get(character) or re.escape(character) for character in old))
        if first := pattern.search(content):
            break
    else:
        raise NoMatch(content, old)
    if not everywhere and (second := pattern.search(content, first.start() + 1)):
        starts = sorted({second.start(), *(match.start() for match in islice(pattern.finditer(content), 8))})
        lines = ", ".join(dict.fromkeys(str(content.count("\n", 0, start) + 1) for start in starts))
        raise ToolError(
            f"old_text matches more than once (line {lines}). Add some of the text around it, or set replace_all."
        )
    usual_end = usual_line_end(content)
    merges: dict[str, str] = {}

    def substitute(match: re.Match[str]) -> str:
        found = match[0]
        if found not in merges:
            merges[found] = _merged(found, old, new, usual_end)
        return merges[found]

    return pattern.subn(substitute, content, count=0 if everywhere else 1)


def usual_line_end(content: str) -> str:
    return "\r\n" if content.count("\r\n") * 2 > content.count("\n") else "\n"


def _merged(found: str, old: str, new: str, usual_end: str) -> str:
    """The replacement for one match: `new`, with the file's own line ends, quotes and bytes where nothing changes."""
    if "\r\n" in found:
        line_end = "\r\n"
    elif "\n" in found:
        line_end = "\n"
    else:
        line_end = usual_end
    if found == old.replace("\n", line_end):
        return new.replace("\n", line_end)
    units = re.findall(r"\r\n|.", found, re.DOTALL)  # One for each character of `old`.
    return "".join(_aligned(units, old, new, line_end, (_LINES, _WORDS)))


def _aligned(
    units: list[str], old: str, new: str, line_end: str, splitters: Sequence[re.Pattern[str]]
) -> Iterator[str]:
    """`new`, with the file's own text wherever it equals `old`: whole lines first, then words within changed ones."""
    old_parts = splitters[0].findall(old) if splitters else []
    new_parts = splitters[0].findall(new) if splitters else []
    pairs = len(old_parts) * len(new_parts)
    if len(splitters) < 2 and (pairs == 0 or pairs > _MOST_PAIRS_COMPARED):
        yield new.replace("\n", line_end)
        return
    offsets = [0, *accumulate(map(len, old_parts))]
    matcher = difflib.SequenceMatcher(None, old_parts, new_parts, autojunk=pairs > _MOST_PAIRS_COMPARED)
    for kind, i1, i2, j1, j2 in matcher.get_opcodes():
        span = slice(offsets[i1], offsets[i2])
        if kind == "equal":
            yield from units[span]
        elif len(splitters) > 1 and i2 - i1 == j2 - j1:
            for i, line in zip(range(i1, i2), new_parts[j1:j2], strict=True):
                yield from _aligned(units[offsets[i] : offsets[i + 1]], old_parts[i], line, line_end, splitters[1:])
        else:
            yield from _aligned(units[span], old[span], "".join(new_parts[j1:j2]), line_end, splitters[1:])


def nearest_text(content: str, old: str) -> str:
    """A hint for a failed edit: the passage of the file that is most like `old`."""
    lines = content.replace("\r\n", "\n").split("\n")
    wanted = [line.strip()[:200] for line in old.strip("\n").split("\n")][:_NEAREST_LINES]
    index_in_old = {text: index for index, text in enumerate(wanted) if len(text) > 3}
    # Each line of the file that equals a line of `old`, ignoring indentation, votes for where the passage starts.
    votes = Counter(
        number - index_in_old[text] for number, line in enumerate(lines) if (text := line.strip()[:200]) in index_in_old
    )
    if votes:
        start = votes.most_common(1)[0][0]
    else:
        longest = max(wanted, key=len)
        words = set(re.findall(r"\w+", longest))
        shared = Counter(
            {n: len(words.intersection(re.findall(r"\w+", line[:200]))) for n, line in enumerate(lines[:200_000])}
        )
        stripped = {lines[number].strip()[:200]: number for number, _ in reversed(shared.most_common(200))}
        close = difflib.get_close_matches(longest, stripped, n=1, cutoff=0.4)
        if not close:
            return "Nothing in it is similar; read the file again."
        start = stripped[close[0]] - wanted.index(longest)
    start = max(start, 0)
    passage = "\n".join(line[:300] for line in lines[start : start + len(wanted)])
    return f"The nearest text, from line {start + 1} (mind the whitespace):\n{passage}"
