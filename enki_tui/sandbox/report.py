"""What the sandbox has to say about one command, apart from its output."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from enki_tui.core.text import one_line

_MOST_NAMED = 8
_LEFT_BY_GIT = "Git could not update"


@dataclass
class Report:
    """Notes for the end of the command's result. Those that the user must see too are shown at once."""

    alert: Callable[[str], None] = lambda text: None
    on_note: Callable[[str], None] = lambda text: None
    notes: list[str] = field(default_factory=list)
    is_incomplete: bool = False  # Part of the command's work was not kept, whatever its exit status says.

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self.on_note(text)

    def warn(self, text: str, advice_for_model: str = "") -> None:
        note = f"{text} {advice_for_model}".rstrip()
        if note not in self.notes:
            self.note(note)
            self.alert(text)

    def fail(self, text: str, advice_for_model: str = "") -> None:
        self.is_incomplete = True
        self.warn(text, advice_for_model)

    def undone(self, text: str) -> None:
        """Shown each time, since it may be the user's own change that is undone again."""
        self.is_incomplete = True
        self.note(text)
        self.alert(text)

    def killed(self, command_lines: Iterable[str]) -> None:
        if names := listed(command_lines):
            self.warn(
                f"Still running when the command ended, and killed with it: {names}.",
                "To keep a server running, start it with background=true, without & or nohup.",
            )

    def left_by_git(self, names: Iterable[str]) -> None:
        if not any(note.startswith(_LEFT_BY_GIT) for note in self.notes):
            self.fail(
                f"{_LEFT_BY_GIT} {listed(names)}, which the sandbox protects. The checkout is only half done.",
                "The old content now looks like a change. Do not commit it: run git restore on it with "
                "privileged=true, or tell the user.",
            )


def listed(names: Iterable[str]) -> str:
    """The first few names on one line, and how many are left out."""
    unique = list(dict.fromkeys(names))
    shown = ", ".join(one_line(name, 200) for name in unique[:_MOST_NAMED])
    return shown if len(unique) <= _MOST_NAMED else f"{shown} and {len(unique) - _MOST_NAMED} more"
