"""How a reply refers to a stored result: [E12], or [E12, E15], for the entries of those ids."""

import re

CITATION = re.compile(r"\[E\d{1,9}(?:\s*[-–,;，]\s*E?\d{1,9})*\]")
UNFOUNDED = "unfounded_citations"  # Owns the note of those that name nothing.


def cited_in(text: str) -> list[int]:
    return [int(number) for citation in CITATION.findall(text) for number in re.findall(r"\d+", citation)]


def cited_at(line: str, place: int) -> int | None:
    """The id nearest to that character, if it is in a citation."""
    for citation in CITATION.finditer(line):
        if citation.start() <= place < citation.end():
            numbers = re.compile(r"\d+").finditer(line, citation.start(), citation.end())
            return int(min(numbers, key=lambda number: max(number.start() - 1 - place, place - number.end()))[0])
    return None
