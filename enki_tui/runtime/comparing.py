"""Tells whether two results of one call show the same thing, and how they differ."""

import difflib
import math
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from enki_tui.core.tool import Findings

_TOLERANCE = 0.1
_LINES_COMPARED = 2_000
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = re.compile(
    rf"""(?:\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ )?
         (?:\b\d{{4}}[-/]\d\d[-/]\d\d[T\ ] | \b{_MONTH}\ +\d\d?\ | \b\d\d?[\ /]{_MONTH}[\ /]\d{{4}}[\ :] | (?<![\w:.]))
         (?P<minute>[0-2]\d:[0-5]\d)(?::[0-6]\d(?:[.,]\d+)?)?(?![\d:])
    """,
    re.VERBOSE,
)
# The closing line of pytest, unittest and cargo. Anywhere else, a duration may be the very thing that was measured.
_END_OF_A_TEST_RUN = re.compile(
    r"""^(?:=+\ )?
        (?P<outcome>(?:\d+\ (?:(?:sub)?tests?\ )?(?:x?passed|x?failed|skipped|deselected|collected
                       |warnings?|errors?|rerun)(?:,\ )?)+
          | no\ tests\ ran | Ran\ \d+\ tests? | test\ result:\ .*;\ finished | \ *Finished\ .*\ target\(s\))
        \ in\ \d+\.\d+s(?:\ \([\d:]+\))?(?:\ =+)?$""",
    re.VERBOSE | re.MULTILINE,
)
_LOG_FILE = re.compile(
    r"""(?:[._-]\d{4}[\d._T-]{0,20}(?=\.log\b))?(?P<name>\.log|\bsyslog|\bmessages)\b
        (?:[._-]\d[\d._T-]*)?(?:\.(?:gz|bz2|xz|zst))?(?::\d+(?=:))?""",
    re.VERBOSE,
)
_FILES_SEARCHED = re.compile(r"(?<=, from )\d+ files?")


@dataclass(frozen=True)
class Comparison:
    differences: tuple[str, ...] = ()  # Lines to show. With none, it is the same.
    but_for: str = ""  # What differs and does not count.


def compare_findings(then: Findings, now: Findings, *, is_the_same_text: bool) -> Comparison:
    differences = tuple(_changed_findings(then, now))
    if differences or is_the_same_text:
        return Comparison(differences)
    return Comparison(but_for="the findings are the same" if then == now else "its measurements are within a tenth")


def _changed_findings(then: Findings, now: Findings) -> Iterator[str]:
    for name in {**then, **now}:
        old, new = then.get(name), now.get(name)
        if old is None or new is None:
            yield f"+{name}: {new:,.10g}" if new is not None else f"-{name}: {old:,.10g}"
        elif not math.isclose(old, new, rel_tol=_TOLERANCE if isinstance(old + new, float) else 0):
            yield f"~{name}: {old:,.10g} → {new:,.10g}"


def compare_texts(then: str, now: str, moments: Sequence[float], *, exactly: bool) -> Comparison:
    """Unless `exactly`, a rotated log's name does not count, nor a clock that shows one of `moments`."""
    if then == now:
        return Comparison()
    old, new = then.split("\n"), now.split("\n")
    old_keys, new_keys = (old, new) if exactly else (_without_accidents(text, moments) for text in (then, now))
    names_logs = not exactly and _LOG_FILE.search(then)  # A rotation changes the order in which they are listed.
    if old_keys == new_keys or (names_logs and Counter(old_keys) == Counter(new_keys)):
        return Comparison(but_for="only clocks or the names of log files differ")
    pairs = enumerate(zip(old_keys, new_keys, strict=False))
    same = next((place for place, (one, other) in pairs if one != other), min(len(old), len(new)))
    # Comparing takes time that grows with the square of the lines.
    window = slice(max(same - 1, 0), same + _LINES_COMPARED)
    return Comparison(tuple(_difference(old[window], new[window], old_keys[window], new_keys[window])))


def _without_accidents(text: str, moments: Sequence[float]) -> list[str]:
    near = (moment + seconds for moment in moments for seconds in (-60, 0, 60))
    minutes = {time.strftime("%H:%M", zone(at)) for at in near for zone in (time.gmtime, time.localtime)}
    text = _END_OF_A_TEST_RUN.sub(r"\g<outcome>", text)
    text = _CLOCK.sub(lambda clock: "" if clock["minute"] in minutes else clock[0], text)
    return _FILES_SEARCHED.sub("", _LOG_FILE.sub(r"\g<name>", text)).split("\n")


def _difference(old: list[str], new: list[str], old_keys: list[str], new_keys: list[str]) -> Iterator[str]:
    for number, group in enumerate(difflib.SequenceMatcher(None, old_keys, new_keys).get_grouped_opcodes(1)):
        if number:
            yield "…"
        for tag, old_start, old_end, new_start, new_end in group:
            if tag != "equal":
                yield from (f"-{line}" for line in old[old_start:old_end])
            yield from (f"{' ' if tag == 'equal' else '+'}{line}" for line in new[new_start:new_end])
