"""Records the folder that a session was moved from, so that a move to the wrong folder can be corrected."""

import json
import os
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path

from enki_tui.sessions.family import departure_file
from enki_tui.sessions.storage import new_file


@dataclass(frozen=True)
class Departure:
    """The folder that a session used to belong to. It is stored in a file beside the session's log."""

    folder: str
    is_replaced: bool = False  # Another folder has taken its path.
    id: str = field(default_factory=lambda: secrets.token_hex(8))  # Shared by sessions that moved together.

    def write_beside(self, log: Path) -> None:
        with new_file(departure_file(log)) as file:
            file.write(json.dumps(asdict(self)).encode())


def departure_of(log: Path) -> Departure | None:
    try:
        stored = json.loads(departure_file(log).read_bytes())
        departure = Departure(stored["folder"], bool(stored["is_replaced"]), stored["id"])
        is_valid = os.path.isabs(departure.folder) and "\0" not in departure.folder and departure.id.isalnum()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    return departure if is_valid else None


def mark_replaced(log_dir: Path, folder: Path) -> None:
    """Allow the folder's sessions to be adopted elsewhere, although another folder now exists at its path."""
    departure = Departure(str(folder), is_replaced=True)
    for log in log_dir.glob("*.jsonl"):
        departure.write_beside(log)
