"""The line between a viewer and a session's process: JSON, a message a line, over a Unix socket.

From the viewer: `show` (it wants the screen), `resize`, `signal`, `park` (it looks elsewhere, and may come back),
`leave`, `lost` (its terminal has gone), and `failed` (it could not do what the session asked for).
From the session: `screen` (with the descriptor), `started`, `switch`, `start`, `open_url`, `dismiss`, and `exit`.
"""

import contextlib
import json
import os
import socket
from pathlib import Path
from typing import Any

from enki_tui.sandbox.socket_address import short_address

Message = dict[str, Any]
_CHUNK = 1 << 16
_SENDING_SECONDS = 5


class Channel:
    """Sending to a peer that has gone is no error: the next `receive` finds that out."""

    def __init__(self, connected: socket.socket) -> None:
        self.is_closed = False  # By the peer.
        self._socket = connected
        self._unread = bytearray()
        self._descriptors: list[int] = []
        connected.setblocking(False)

    @classmethod
    def to(cls, path: Path) -> "Channel":
        """Raises OSError."""
        with contextlib.ExitStack() as stack, short_address(path) as address:
            connecting = stack.enter_context(socket.socket(socket.AF_UNIX))
            connecting.settimeout(_SENDING_SECONDS)
            connecting.connect(address)
            stack.pop_all()
        return cls(connecting)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, kind: str, *, descriptor: int | None = None, **fields: Any) -> None:
        line = json.dumps({"type": kind, **fields}).encode() + b"\n"
        with contextlib.suppress(OSError):
            self._socket.settimeout(_SENDING_SECONDS)
            try:
                sent = 0 if descriptor is None else socket.send_fds(self._socket, [line], [descriptor])
                if line[sent:]:
                    self._socket.sendall(line[sent:])
            finally:
                self._socket.setblocking(False)

    def receive(self) -> list[Message]:
        """Those that have arrived, without waiting. One that came with a descriptor has it as `descriptor`."""
        try:
            while not self.is_closed:
                data, descriptors, _, _ = socket.recv_fds(self._socket, _CHUNK, 1)
                self._unread += data
                self._descriptors += descriptors
                self.is_closed = not data
        except BlockingIOError:
            pass
        except OSError:
            self.is_closed = True
        end = self._unread.rfind(b"\n") + 1
        lines = self._unread[:end].splitlines()
        del self._unread[:end]
        try:
            return [self._with_descriptor(json.loads(line)) for line in lines]
        except (ValueError, LookupError, TypeError, RecursionError):
            self.is_closed = True
            return []

    def _with_descriptor(self, message: Message) -> Message:
        if message["type"] == "screen":
            message["descriptor"] = self._descriptors.pop(0)
            os.set_inheritable(message["descriptor"], False)
        return message

    def close(self) -> None:
        self._socket.close()

    def keep_open_until_exit(self) -> None:
        """So that its end tells the peer that this process has gone."""
        self._socket.detach()
