"""The Textual app: themes, the chat screen, and the terminal's title."""

import os
import signal
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from textual import events
from textual.app import App

from enki_tui.config.app_paths import AppPaths
from enki_tui.core.text import one_line
from enki_tui.tui.desktop_notices import notice_sequence
from enki_tui.tui.keys import key_named
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.themes import all_themes, chosen_theme
from enki_tui.tui.widgets.key_hints import ClickableKeys

if TYPE_CHECKING:
    from rich.console import RenderableType

    from enki_tui.api.host import Host
    from enki_tui.runtime.controller import Controller
    from enki_tui.tui.viewers import Viewers
    from enki_tui.tui.widgets import Transcript

_SAVE_TITLE = "\x1b[22;0t"
_RESTORE_TITLE = "\x1b[23;0t"
_SCREENS_WITHOUT_A_DIALOG = 2


class EnkiballApp(App[str], inherit_bindings=False):
    """The full-screen app. It shows the prompt at once, and connects to a session when that is loaded."""

    TITLE = "Enkiball"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False  # The transcript has a selection of its own.

    def __init__(
        self,
        app_paths: AppPaths,
        make_controller: Callable[["EnkiballApp"], Awaitable["Controller | None"]],
        prompt: str = "",
        host: "Host | None" = None,
        viewers: "Viewers | None" = None,
    ) -> None:
        """`make_controller` runs after the first frame. What it raises ends the app, and is kept in `failure`."""
        if not (colourless := bool(os.environ.get("NO_COLOR"))):
            os.environ.pop("NO_COLOR", None)  # An empty one asks for nothing, but Textual would obey it.
        self.viewers = viewers  # None if the app is tied to its terminal.
        super().__init__(ansi_color=colourless or None)
        self.chat = ChatScreen()
        self.suspended = False
        self.failure: Exception | None = None
        self.controller: Controller | None = None
        self._make_controller = make_controller
        self._first_prompt = prompt
        self._host = host
        # The first frame has only these themes. Any warning comes when the session is loaded, with the others.
        themes = all_themes([app_paths.themes], lambda warning: None)
        wanted = chosen_theme(app_paths.config)
        for theme in themes.values():
            self.register_theme(theme)
        self.theme = "terminal" if colourless else wanted if wanted in themes else "dark"
        for name in self.available_themes.keys() - themes.keys():
            self.unregister_theme(name)

    async def on_mount(self) -> None:
        self.take_title()
        self.watch(self, "title", self._write_title, init=False)
        if self.viewers:  # Textual's handlers would stop this process, and no shell knows it to wake it.
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.signal(signal.SIGCONT, signal.SIG_DFL)
        self.app_suspend_signal.subscribe(self, lambda _: setattr(self, "suspended", True), immediate=True)
        self.app_resume_signal.subscribe(self, lambda _: setattr(self, "suspended", False), immediate=True)
        await self.push_screen(self.chat)
        self.chat.call_after_refresh(self.run_worker, self._connect)

    async def _connect(self) -> None:
        try:
            self.controller = await self._make_controller(self)
            if self.controller:
                from enki_tui.tui.chat_controller import ChatController

                config = self.controller.config
                self.chat.bind_keys(config.settings.keys, config.warn)
                self.controller.presence.on_notice = self.notify_desktop
                self.controller.presence.start("app")
                if self.viewers:
                    self.viewers.listen(self.controller)
                warnings = config.held_warnings
                front_end = ChatController(self.controller, self.chat, self._first_prompt, self._host, self.viewers)
                with self.batch_update():  # One frame, with the status line in it.
                    await self.chat.show(front_end.transcript)
                    await self.chat.mount(front_end)
                self.chat.connect(front_end)
                if self.viewers and config.options.detached:
                    from enki_tui.tui.detached_start import report_start

                    await report_start(self.controller, self.viewers, warnings)
        except Exception as error:
            self.failure = error
            self.exit()

    @property
    def is_web(self) -> bool:
        """A browser's tab is one more terminal to the app, and may take turns with a real one."""
        return bool(self.viewers and self.viewers.in_browser)

    @property
    def has_work(self) -> bool:
        """Whether ending the app now would cut anything short."""
        if self.controller is None or self.chat.actions is None:
            return bool(self._first_prompt) and len(self.screen_stack) <= _SCREENS_WITHOUT_A_DIALOG
        return self.suspended or self.controller.has_work

    @property
    def has_focus_on_desktop(self) -> bool:
        return self.app_focus

    def open_url(self, url: str, *, new_tab: bool = True) -> None:
        if self.viewers and self.is_web:
            self.viewers.tell("open_url", url=url)
        else:
            super().open_url(url, new_tab=new_tab)

    def say(self, text: str, *, failed: bool = False) -> None:
        if self.chat.shown:
            from enki_tui.core.views import Said  # The first frame does without it.

            self.chat.shown.present(Said(text, failed))

    def submit(self, prompt: str) -> None:
        if self.chat.actions:
            self.chat.actions.submit(prompt)

    def keep_draft(self) -> None:
        if self.chat.actions:
            self.chat.actions.keep_draft()

    def notify_desktop(self, text: str) -> None:
        if self.controller and self.controller.config.settings.desktop_notices:
            self._write(notice_sequence(text))

    def take_title(self) -> None:
        self._write(_SAVE_TITLE)
        self._write_title(self.title)

    def _write_title(self, title: str) -> None:
        self._write(f"\x1b]2;{one_line(title, 100)}\x07")

    def on_transcript_selected(self, message: "Transcript.Selected") -> None:
        """On whichever screen."""
        self.chat.open("selection", message.text)

    def on_clickable_keys_pressed(self, message: ClickableKeys.Pressed) -> None:
        if message.key.startswith("/"):
            self.submit(message.key)
        else:
            key = key_named(message.key)
            self.post_message(events.Key(key, " " if key == "space" else key if len(key) == 1 else None))

    def exit(self, result: str | None = None, return_code: int = 0, message: "RenderableType | None" = None) -> None:
        """Whoever quits on purpose has emptied the prompt first."""
        self.keep_draft()
        super().exit(result, return_code, message)

    def attach_image(self, content: bytes, name: str) -> None:
        if self.chat.actions:
            self.chat.actions.attach_image(content, name)

    def action_suspend_to_the_shell(self) -> None:
        if self.viewers:
            self.viewers.suspend()
        else:
            self.action_suspend_process()

    def on_unmount(self) -> None:
        self._write(f"\x1b]2;\x07{_RESTORE_TITLE}")

    def _write(self, sequence: str) -> None:
        if self._driver and not (self.is_headless or self.suspended):
            self._driver.write(sequence)
