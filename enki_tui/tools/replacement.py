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
_LOOSE = _STRICT | {quote: f"[{family}]" for family in ("'‘’‚‛", '"“”„‟') for quote in family}
_LINES = re.compile(r"[^\n]*\n|[^\n]+")
_WORDS = re.compile(r"\w+|.", re.DOTALL)
_MOST_PAIRS_COMPARED = 250_000
_NEAREST_LINES = 30


def replaced(content: str, old: str, new: str, *, everywhere: bool) -> tuple[str, int]:
    """The new content and the number of replacements."""
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if old == new:
        raise ToolError("old_text and new_text are the same, so there is nothing to change.")
    for classes in (_STRICT, _LOOSE):
        pattern = re.compile("".join(classes.get(character) or re.escape(character) for character in old))
        if first := pattern.search(content):
            break
    else:
        raise ToolError(f"old_text is not in the file. {_nearest(content, old)}")
    if not everywhere and (second := pattern.search(content, first.start() + 1)):
        starts = sorted({second.start(), *(match.start() for match in islice(pattern.finditer(content), 8))})
        lines = ", ".join(dict.fromkeys(str(content.count("\n", 0, start) + 1) for start in starts))
        raise ToolError(
            f"old_text matches more than once (line {lines}). Add some of the text around it, or set replace_all."
        )
    usual_end = "\r\n" if content.count("\r\n") * 2 > content.count("\n") else "\n"
    merges: dict[str, str] = {}

    def substitute(match: re.Match[str]) -> str:
        if (found := match[0]) not in merges:
            merges[found] = _merged(found, old, new, usual_end)
        return merges[found]

    return pattern.subn(substitute, content, count=0 if everywhere else 1)


def _merged(found: str, old: str, new: str, usual_end: str) -> str:
    line_end = usual_end if "\n" not in found else "\r\n" if "\r\n" in found else "\n"
    if found == old.replace("\n", line_end):
        return new.replace("\n", line_end)
    units = re.findall(r"\r\n|.", found, re.DOTALL)  # One for each character of `old`.
    return "".join(_aligned(units, old, new, line_end, (_LINES, _WORDS)))


def _aligned(
    units: list[str], old: str, new: str, line_end: str, splitters: Sequence[re.Pattern[str]]
) -> Iterator[str]:
    """`new`, with the file's own text wherever it equals `old`: whole lines first, then words within changed ones."""
    old_parts, new_parts = (splitters[0].findall(text) if splitters else [] for text in (old, new))
    if not 0 < len(old_parts) * len(new_parts) <= _MOST_PAIRS_COMPARED and len(splitters) < 2:
        yield new.replace("\n", line_end)
        return
    offsets = [0, *accumulate(map(len, old_parts))]
    matcher = difflib.SequenceMatcher(
        None, old_parts, new_parts, autojunk=len(old_parts) * len(new_parts) > _MOST_PAIRS_COMPARED
    )
    for kind, i1, i2, j1, j2 in matcher.get_opcodes():
        span = slice(offsets[i1], offsets[i2])
        if kind == "equal":
            yield from units[span]
        elif len(splitters) > 1 and i2 - i1 == j2 - j1:
            for i, line in zip(range(i1, i2), new_parts[j1:j2], strict=True):
                yield from _aligned(units[offsets[i] : offsets[i + 1]], old_parts[i], line, line_end, splitters[1:])
        else:
            yield from _aligned(units[span], old[span], "".join(new_parts[j1:j2]), line_end, splitters[1:])


def _nearest(content: str, old: str) -> str:
    lines = content.replace("\r\n", "\n").split("\n")
    wanted = [line.strip()[:200] for line in old.strip("\n").split("\n")][:_NEAREST_LINES]
    places = {text: index for index, text in enumerate(wanted) if len(text) > 3}
    # Each line that is there apart from its indentation votes for where the passage starts.
    votes = Counter(
        number - places[text] for number, line in enumerate(lines) if (text := line.strip()[:200]) in places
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
