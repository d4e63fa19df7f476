"""How a reply refers to a stored result: [E12], [E12, E15] or [E12, line 4], for the entries of those ids."""

import re
from collections.abc import Iterator

_LEAD_IN = r"(?i:see|also|cf|evidence|sources?|ref|from|per)[.:]? "
_JOINER = r"(?:[-–,;&/+，；、和]|\b(?:and|or|to|vs\.?|then|with) )"
_REMARK = r"(?:[^\[\]【】\n]|\[[^\[\]\n]{0,100}\]){0,300}"
_ID = r"E\d{1,9}(?![0-9A-Za-z_]|\.\d)"
# It has no groups and no flags, so that it can be part of another pattern.
CITATION = re.compile(rf"[\[【] ?(?:{_LEAD_IN}){{0,2}}{_ID}{_REMARK}[\]】]|(?<!\w)\[(?:E |e\d)\d{{1,5}}\]")
UNFOUNDED = "unfounded_citations"  # Owns the note of those that name nothing.
_ONLY_IDS = rf".[Ee] ?\d{{1,9}}(?:(?:\s*{_JOINER}){{1,2}}\s*E?\d{{1,9}})*."
# In a remark, a number is no id, and nor is a code that it quotes, as in [E12: E11000 duplicate key].
_ID_AMONG_WORDS = rf"(?:[\[【]|{_JOINER}|{_LEAD_IN}|(?<=\d) ) ?(?P<id>{_ID})"


def ids_in(text: str) -> Iterator[tuple[int, int, int]]:
    """Each cited id, with where it starts and ends in the text."""
    for citation in CITATION.finditer(text):
        pattern = r"(?P<id>(?:[Ee] ?)?\d+)" if re.fullmatch(_ONLY_IDS, citation[0]) else _ID_AMONG_WORDS
        for found in re.compile(pattern).finditer(text, *citation.span()):
            yield int(found["id"].lstrip("Ee")), *found.span("id")


def cited_in(text: str) -> list[int]:
    return [number for number, _, _ in ids_in(text)]


def cited_at(line: str, place: int) -> int | None:
    """The id nearest to that character, if it is in a citation."""
    for citation in CITATION.finditer(line):
        if citation.start() <= place < citation.end():
            at = place - citation.start()
            distances = {number: max(start - at, at - end) for number, start, end in ids_in(citation[0])}
            return min(distances, key=distances.__getitem__, default=None)
    return None
