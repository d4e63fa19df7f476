"""A goal that a turn must reach, and the summary with which a turn under one ends."""

from dataclasses import dataclass, field
from typing import Any

from enki_tui.core.text import counted, dollars, duration, one_line

GOAL = "goal"  # Owns the note of the goal in force. It is empty once there is none.
GOAL_SUMMARY = "goal_summary"
ENDS_A_GOAL = ("off", "clear")
OWN_FILES_CHANGED = "The check's own files are among them"
_MOST_NAMED = 10
_OUTPUT_LINES = 8


@dataclass(frozen=True)
class Goal:
    """A command that must pass, a condition that a judge must find met, or both."""

    until: str = ""
    text: str = ""

    def __bool__(self) -> bool:
        return bool(self.until or self.text)

    def __str__(self) -> str:
        return " and ".join(filter(None, (self.until and f"`{self.until}` passes", self.text)))

    @property
    def as_prompt(self) -> str:
        """For a goal that comes without a message."""
        return self.text or f"Work until this check passes: {self.until}"


@dataclass(frozen=True)
class GoalSummary:
    """How a goal stood when a turn ended. Its counts run from when the goal was set."""

    until: str = ""
    text: str = ""
    met: bool = False
    reason: str = ""  # Why it is not met.
    rounds: int = 0  # How often the model stopped and was checked.
    check: str = ""  # How the check last ended, such as "exit code 1". Empty if it never ran.
    check_output: str = ""  # The end of its output.
    verdict: str = ""  # The judge's last reason.
    files: list[str] = field(default_factory=list)  # Changed, created or deleted. At most 300 are named.
    file_count: int = 0
    check_files: list[str] = field(default_factory=list)  # Those of them that the check consists of.
    seconds: float = 0
    cost_usd: float | None = None

    def __str__(self) -> str:
        goal = one_line(str(Goal(self.until, self.text)), 200)
        wish = one_line(" and ".join(filter(None, (self.until and f"`{self.until}` should pass", self.text))), 200)
        cost = "cost unknown" if self.cost_usd is None else dollars(self.cost_usd)
        lines = [f"Goal met: {goal}" if self.met else f"Goal NOT met: {wish}", self.reason]
        if self.until:
            shown = 1 if self.met else _OUTPUT_LINES
            lines.append(f"The check's last result: {self.check or 'it has not run to its end'}")
            lines += (f"  {one_line(line, 200)}" for line in self.check_output.splitlines()[-shown:])
        if self.verdict:
            lines.append(f"The judge: {one_line(self.verdict, 500)}")
        lines.append(f"{counted(self.file_count, 'file')} changed{_named(self.files, self.file_count)}")
        if self.check_files:
            lines.append(f"{OWN_FILES_CHANGED}{_named(self.check_files, len(self.check_files))}")
        elif self.until and self.files:
            lines.append("By its name, none of them is a test, a test runner's settings, or a script of the check's.")
        lines.append(f"{counted(self.rounds, 'round')}, {duration(self.seconds)}, {cost}")
        return "\n".join(filter(str.strip, lines))


def _named(names: list[str], count: int) -> str:
    more = f" and {count - _MOST_NAMED:,} more" if count > _MOST_NAMED else ""
    return f": {', '.join(one_line(name, 200) for name in names[:_MOST_NAMED])}{more}" if names else ""


def summary_in(data: dict[str, Any]) -> GoalSummary:
    """From a note's data, in which a later release may have put more."""
    known = GoalSummary.__dataclass_fields__
    return GoalSummary(**{key: value for key, value in data.items() if key in known})
