"""The sessions that are running on this machine. Each has a folder, which it keeps locked; there is no daemon."""

import ast
import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import time
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from enki_tui.core.errors import ConfigError
from enki_tui.core.text import dollars

_STATUS = "status.json"
_LOCK = "lock"
_KEPT_SECONDS = 7 * 24 * 3600
_STOPPING_SECONDS = 30
# The log has the goal, and trust was for the files as they were then.
_NOT_RESTORED = ("until", "goal", "trust", "images", "headless", "keep_running")
EDITOR = "editor"
WORKING = "working"
WAITING = "waiting for you"
DONE = "done"
COMMANDS_LEFT = "commands left running"


@dataclass(frozen=True)
class Running:
    """What a session says of itself. The record of one that ended with nobody watching stays until it is resumed."""

    session_id: str = ""
    workspace: str = ""
    title: str = ""
    state: str = WORKING
    cost_usd: float | None = None
    last_line: str = ""
    front_end: str = ""  # "app", "REPL", "headless" or "editor".
    is_watched: bool = True
    token: str = ""  # Lets a terminal attach. Empty if none can.
    flags: dict[str, str] = field(default_factory=dict)  # Those that differ from the defaults.
    config: str = ""  # Its --config.
    pid: int = 0
    host: str = ""
    updated: float = 0
    folder: Path = Path()
    is_live: bool = True

    @property
    def socket(self) -> Path:
        return self.folder / "socket"

    @property
    def standing(self) -> str:
        if self.is_live:
            return self.state
        return "ended" if self.state == DONE else "killed"

    @property
    def is_news(self) -> bool:
        """Of one that has ended. A terminal that seemed to watch one that was killed may have been a dead one."""
        return not self.is_watched or bool(self.token and self.state != DONE)

    @property
    def cost(self) -> str:
        return "" if self.cost_usd is None else dollars(self.cost_usd)

    def flags_to_restore(self) -> dict[str, Any]:
        """For resuming one that has ended, so that a --deny does not hold or lapse by whether it just has."""
        restored = {}
        for name, written in self.flags.items():
            if name not in _NOT_RESTORED:
                with contextlib.suppress(ValueError, SyntaxError):
                    restored[name] = ast.literal_eval(written)
        return restored

    def shares_files_with(self, workspace: Path) -> bool:
        return workspace.is_relative_to(self.workspace) or Path(self.workspace).is_relative_to(workspace)

    def stop(self) -> None:
        """Have it close its turn and exit, and wait for that."""
        if self.host != socket.gethostname():
            raise ConfigError(f"Session {self.session_id} runs on {self.host}. Stop it there.")
        if is_locked(self.folder):
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
        if not self.wait_for_its_end(_STOPPING_SECONDS):
            raise ConfigError(f"Session {self.session_id} has not stopped. Its process is {self.pid}.")
        if ended := _read(self.folder):  # The user knows how it ended.
            _mark_as_seen(ended)

    def wait_for_its_end(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while is_locked(self.folder):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True


class Registration:
    """This process's own folder. The kernel drops its lock however the process ends."""

    def __init__(self, root: Path, status: Running) -> None:
        """Raises OSError."""
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = f"{os.getpid()}-{os.urandom(4).hex()}"
        self.folder = root / f".{name}"  # Others skip it until it is locked.
        self.folder.mkdir(mode=0o700)
        try:
            self._lock = os.open(self.folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            self.write(status)
            self.folder = self.folder.rename(root / name)
        except OSError:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    def write(self, status: Running) -> None:
        stamped = replace(status, pid=os.getpid(), host=socket.gethostname(), updated=time.time())
        stored = {key: value for key, value in asdict(stamped).items() if key not in ("folder", "is_live")}
        new = self.folder / "status.new"
        with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            json.dump(stored, file)
        new.replace(self.folder / _STATUS)

    def close(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        os.close(self._lock)
        sessions_in(self.folder.parent)  # This clears away what is of no more use.


def is_locked(folder: Path) -> bool:
    try:
        with (folder / _LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def folders_in(root: Path) -> list[Path]:
    try:
        return [root / name for name in os.listdir(root) if not name.startswith(".")]
    except OSError:
        return []


def sessions_in(root: Path) -> list[Running]:
    """The live ones, then those that ended with nobody watching; the newest first. Other records are deleted."""
    found = sorted(filter(None, map(_read, folders_in(root))), key=lambda each: (not each.is_live, -each.updated))
    live = [each for each in found if each.is_live]
    listed = list(live)
    for ended in found[len(live) :]:
        with contextlib.suppress(OSError):
            ended.socket.unlink()
        is_resumed = any(other.session_id == ended.session_id and other.state != COMMANDS_LEFT for other in listed)
        if ended.is_news and not is_resumed and ended.updated > time.time() - _KEPT_SECONDS:
            listed.append(ended)
        elif any(
            other.shares_files_with(Path(ended.workspace)) and other.state in (WORKING, WAITING) for other in live
        ):
            # Their undo has yet to read which files this one wrote.
            _mark_as_seen(ended)
        else:
            shutil.rmtree(ended.folder, ignore_errors=True)
    return listed


def _mark_as_seen(ended: Running) -> None:
    with contextlib.suppress(OSError, ValueError):
        if ended.is_news:
            file = ended.folder / _STATUS
            file.write_text(json.dumps(json.loads(file.read_bytes()) | {"is_watched": True, "state": DONE}))


def _read(folder: Path) -> Running | None:
    is_live = is_locked(folder)
    known = {each.name for each in fields(Running)}
    try:
        stored = {key: value for key, value in json.loads((folder / _STATUS).read_bytes()).items() if key in known}
        return Running(**stored, folder=folder, is_live=is_live)
    except (OSError, ValueError, TypeError, AttributeError):
        return None if is_live else Running(folder=folder, is_live=False)  # A power cut may leave the file empty.


def session_named(listed: list[Running], name: str) -> Running | None:
    """By its id, or by a start or an end of that which only one has."""
    exact = [each for each in listed if each.session_id == name]
    fitting = exact or [each for each in listed if each.session_id.startswith(name) or each.session_id.endswith(name)]
    if len({each.session_id for each in fitting}) > 1:
        raise ConfigError(f"{name} fits several sessions: {', '.join(each.session_id for each in fitting)}.")
    return next(iter(fitting), None)
