"""How deeply a model can be asked to reason."""

from collections.abc import Collection

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def nearest_effort(wanted: str, refused: Collection[str]) -> str:
    """The closest level that is not refused; of two, the one nearer to "high". Reasoning stays on if it can."""
    if wanted not in refused or wanted not in EFFORTS:
        return wanted

    def distance(effort: str) -> tuple[bool, int, int]:
        level = EFFORTS.index(effort)
        return effort == "none", abs(level - EFFORTS.index(wanted)), abs(level - EFFORTS.index("high"))

    return min((effort for effort in EFFORTS if effort not in refused), key=distance, default=wanted)
