"""The session's side of detaching: which viewer has the screen, and whether the app still has a reason to run."""

import asyncio
import base64
import contextlib
import hmac
import os
import secrets
import signal
import socket
import termios
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from textual import events
from textual.geometry import Size

from enki_tui.attach.channel import Channel, Message
from enki_tui.attach.process import OwnTerminal
from enki_tui.attach.viewer import Ending
from enki_tui.sandbox.socket_address import short_address
from enki_tui.tui.screen_file import ScreenFile

if TYPE_CHECKING:
    from enki_tui.runtime.controller import Controller

_FIRST_LOOK_SECONDS = 0.05
_LOOK_SECONDS = 0.5
_CHUNK = 1 << 16


class ShownApp(Protocol):
    """What the viewers need of the app."""

    controller: "Controller | None"
    suspended: bool

    @property
    def is_running(self) -> bool: ...

    @property
    def has_work(self) -> bool: ...

    @property
    def has_focus_on_desktop(self) -> bool: ...

    def exit(self, result: None = None, return_code: int = 0) -> None: ...

    def post_message(self, message: events.Resize) -> bool: ...

    def suspend(self) -> contextlib.AbstractContextManager[None]: ...

    def take_title(self) -> None: ...

    def say(self, text: str, *, failed: bool = False) -> None: ...

    def submit(self, prompt: str) -> None: ...

    def attach_image(self, content: bytes, name: str) -> None: ...


@dataclass(eq=False)
class _Viewer:
    channel: Channel
    is_admitted: bool = False
    is_parent: bool = False  # It started this process, so killing it is meant for the session too.
    holds: bool = False  # It shows this session, or means to come back to it.


class Viewers:
    """One viewer at a time has the screen. A new one takes it over, since the old one may be a dead connection."""

    def __init__(self, terminal: OwnTerminal) -> None:
        first = terminal.messages[0]
        self.screen = ScreenFile()
        self.screen.take_over()
        self.screen.is_muted = bool(first.get("is_hidden"))
        self.in_browser = bool(first["in_browser"])
        self._master = terminal.master
        self._early_messages = terminal.messages[1:]
        self._first = _Viewer(terminal.viewer, is_admitted=True, is_parent=True, holds=True)
        self._all = [self._first]
        self._showing: _Viewer | None = None if self.screen.is_muted else self._first
        self._token = secrets.token_hex(16)
        self._listener: socket.socket | None = None
        self._look: asyncio.TimerHandle | None = None
        self._is_worth_a_record = self.screen.is_muted

    @property
    def is_watched(self) -> bool:
        return self._showing is not None and not self.screen.is_stalled

    @property
    def can_detach(self) -> bool:
        return self._listener is not None

    def serve(self, app: ShownApp) -> None:
        """Before the app runs."""
        self._app = app
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._first.channel, self._on_readable, self._first)
        if self._showing is None:
            self._loop.add_reader(self._master, self._discard_output)
        for message in self._early_messages:
            self._loop.call_soon(self._take, self._first, message)
        self._look_after(_LOOK_SECONDS)

    def listen(self, controller: "Controller") -> None:
        """For other terminals. Sandboxes do not see the folder, or under Landlock cannot read the token in it."""
        presence = controller.presence
        presence.is_in_view = lambda: self.is_watched and self._app.has_focus_on_desktop
        if presence.socket is None:
            return
        listener = socket.socket(socket.AF_UNIX)
        try:
            with short_address(presence.socket) as address:
                listener.bind(address)
            listener.listen()
        except OSError as error:
            listener.close()
            controller.config.warn(f"This session will end with its terminal, as it can have no socket: {error}.")
            return
        listener.setblocking(False)
        self._listener = listener
        self._loop.add_reader(listener, self._accept, listener)
        presence.change(token=self._token, is_watched=self._showing is not None)

    def tell(self, kind: str, **fields: Any) -> None:
        """The viewer that has the screen, or else the one that is waiting for the session to start."""
        (self._showing or self._first).channel.send(kind, **fields)

    def suspend(self) -> None:
        """Only the viewer stops, since the shell knows no other process."""
        if (viewer := self._showing) and not self.in_browser:
            self._release(viewer, holds=True)
            viewer.channel.send("suspend")

    def detach(self, words: str) -> None:
        self._is_worth_a_record = True
        if viewer := self._showing:
            viewer.channel.send("dismiss", words=words)
            self._release(viewer)

    def stop_serving(self) -> None:
        """When the app has ended. Whoever attaches now is refused, and resumes the session."""
        if self._look:
            self._look.cancel()
        if self._listener:
            self._loop.remove_reader(self._listener)
            self._listener.close()
        for viewer in self._all:
            self._loop.remove_reader(viewer.channel)
        if (controller := self._app.controller) and not self._is_worth_a_record:
            controller.presence.change(is_watched=True)

    def say_goodbye(self, ending: Ending) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.close(self._master)  # Or a last write would wait for ever, with no viewer to read it.
        for viewer in self._all:
            if viewer.is_admitted:
                viewer.channel.send("exit", **vars(ending), needs_reset=self.screen.is_stalled)
            viewer.channel.keep_open_until_exit()

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            viewer = _Viewer(Channel(listener.accept()[0]))
            self._all.append(viewer)
            self._loop.add_reader(viewer.channel, self._on_readable, viewer)

    def _on_readable(self, viewer: _Viewer) -> None:
        for message in viewer.channel.receive():
            token = str(message.get("token", "")).encode(errors="replace")
            viewer.is_admitted = viewer.is_admitted or hmac.compare_digest(token, self._token.encode())
            if not viewer.is_admitted:
                viewer.channel.is_closed = True
                break
            self._take(viewer, message)
        if viewer.channel.is_closed:
            self._loop.remove_reader(viewer.channel)
            viewer.channel.close()
            self._all.remove(viewer)
            if viewer.is_parent and viewer.holds:
                self._app.exit(None, 128 + signal.SIGKILL)
            self._release(viewer)

    def _take(self, viewer: _Viewer, message: Message) -> None:
        match message["type"]:
            case "show":
                self._show(viewer, message)
            case "resize" if viewer is self._showing:
                self._resize(*message["size"])
            case "signal":
                self._app.exit(None, 128 + message["number"])
            case "park":
                self._release(viewer, holds=True)
            case "leave":
                self._release(viewer)
            case "lost":
                controller = self._app.controller
                stops = controller and not (self.can_detach and controller.config.settings.on_hangup == "detach")
                if stops and viewer.holds and self._showing in (viewer, None):
                    self._app.exit(None, 128 + signal.SIGHUP)
                self._release(viewer)
            case "image":
                self._app.attach_image(base64.b64decode(message["content"]), message["name"])
            case "failed":
                self._app.say(message["words"], failed=True)

    def _show(self, viewer: _Viewer, message: Message) -> None:
        if self._showing and self._showing is not viewer:
            self._showing.channel.send("dismiss", words="The session is now shown in another terminal or tab.")
            self._showing.holds = False
        self._showing = viewer
        self.in_browser = bool(message["in_browser"])
        viewer.holds = True
        self._loop.remove_reader(self._master)
        for name, value in message["variables"].items():
            os.environ.pop(name, None)
            if value:
                os.environ[name] = value
        self._resize(*message["size"])
        self._draw_anew(viewer)
        self._is_worth_a_record = False
        if controller := self._app.controller:
            controller.presence.change(is_watched=True)
        self._app.submit(message.get("prompt", ""))

    def _draw_anew(self, viewer: _Viewer) -> None:
        """The terminal knows nothing yet of the alternate screen, the mouse or the keyboard's protocol."""
        can_restart = self._app.is_running and not self._app.suspended
        self.screen.is_muted = True
        with self._app.suspend() if can_restart else contextlib.nullcontext():
            if can_restart:
                termios.tcflush(self._master, termios.TCIFLUSH)
            self.screen.is_muted = False
            self.screen.is_stalled = False
            viewer.channel.send("screen", descriptor=self._master)
        if can_restart:
            self._app.take_title()
        else:  # The user's editor has the terminal, and draws itself anew on this.
            os.killpg(0, signal.SIGWINCH)

    def _resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self._master, (rows, columns))
        # Textual ignores the signal for this if an earlier terminal reported its sizes by itself.
        self._app.post_message(events.Resize(Size(columns, rows), Size(columns, rows)))

    def _release(self, viewer: _Viewer, *, holds: bool = False) -> None:
        viewer.holds = holds
        if viewer is self._showing:
            self._showing = None
            self.screen.is_muted = True
            self._loop.add_reader(self._master, self._discard_output)
            if controller := self._app.controller:
                self._is_worth_a_record |= controller.has_work
                controller.presence.change(is_watched=False)
        self._look_after(_FIRST_LOOK_SECONDS)

    def _discard_output(self) -> None:
        with contextlib.suppress(OSError):
            os.read(self._master, _CHUNK)

    def _look_after(self, seconds: float) -> None:
        if self._look:
            self._look.cancel()
        self._look = self._loop.call_later(seconds, self._look_around)

    def _look_around(self) -> None:
        self._look_after(_LOOK_SECONDS)
        if self._showing and self.screen.is_stalled and self.screen.has_room():
            self._draw_anew(self._showing)
        if not (any(viewer.holds for viewer in self._all) or self._app.has_work):
            self._app.exit()
