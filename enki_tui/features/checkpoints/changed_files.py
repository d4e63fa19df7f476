"""The files that a conversation has changed, which the model must still know after a compaction."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note
from enki_tui.features.checkpoints.spans import spans_in, written_in
from enki_tui.sandbox.policy import PathPolicy

_OWNER = "changed_files"
_MOST_NAMED = 300


@dataclass
class ChangedFiles:
    """The names of the changed files, which a compaction keeps as notes and repeats as reminders."""

    written: list[str]  # The files that file tools wrote.
    others: list[str]  # Every changed file that the checkpoints show.

    @classmethod
    def of(cls, conversation: Conversation, in_the_running_turn: Iterable[str] = ()) -> "ChangedFiles":
        note = conversation.notes.get(_OWNER)
        earlier = note.data if note else {}
        seen = (name for span in spans_in(conversation.entries) for name in span.data.get("files", ()))
        written = [*earlier.get("written", ()), *written_in(conversation.entries)]
        return cls(latest(written), latest([*earlier.get("others", ()), *seen, *in_the_running_turn]))

    def as_notes(self) -> list[Note]:
        return [Note(_OWNER, {"written": self.written, "others": self.others})] if self.written or self.others else []

    def as_reminders(self, paths: PathPolicy) -> list[str]:
        def marked(name: str) -> str:
            return name if os.path.lexists(paths.workspace / name) or paths.resolve(name).exists() else f"{name} (gone)"

        lists = {
            "Files that you wrote or edited": self.written,
            "Files that your commands changed": [name for name in self.others if name not in self.written],
        }
        return ["\n".join([f"{title}:", *map(marked, names)]) for title, names in lists.items() if names]


def latest(names: Iterable[str]) -> list[str]:
    """The most recent distinct names, oldest first."""
    return list(dict.fromkeys(reversed(list(names))))[:_MOST_NAMED][::-1]
