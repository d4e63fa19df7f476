"""The image tray: what goes with the next message."""

from collections.abc import Awaitable

from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widgets import OptionList, Static

from enki_tui.commands.images import attach
from enki_tui.core.errors import ConfigError, failure_of
from enki_tui.core.text import counted, plain
from enki_tui.runtime.session_actions import SessionActions
from enki_tui.tui.pasting import dropped_images, paste_from_clipboard
from enki_tui.tui.screens.picker import Panel, TextQuestion
from enki_tui.tui.widgets import Choice, ChoiceList, KeyHints, Thumbnail
from enki_tui.tui.widgets.working import is_at_work


class ImageTray(Panel[None]):
    """Lists, previews, adds and removes the attached images."""

    DEFAULT_CLASSES = "dialog armed half"
    AUTO_FOCUS = "ChoiceList"
    BINDINGS = [
        Binding("a", "add"),
        Binding("v,ctrl+v", "paste"),
        Binding("d,delete,backspace", "remove"),
        Binding("c", "clear"),
        Binding("enter", "dismiss", priority=True),
    ]

    def __init__(self, session: SessionActions) -> None:
        super().__init__()
        self._session = session
        self._list = ChoiceList()
        self._thumbnail = Thumbnail()
        self._remark = Static(id="remark")

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as dialog:
            dialog.border_title = "Images for the next message"
            with Horizontal(id="tray"):
                yield from (self._list, self._thumbnail)
            yield self._remark
            paste = () if self.app.is_web else (("v", "paste"),)
            yield KeyHints(("a", "add by path"), *paste, ("d", "remove"), ("c", "clear"), ("Esc", "close"))

    def on_mount(self) -> None:
        self._show()

    def _show(self, error_text: str = "") -> None:
        attached = self._session.attachments
        self._list.choices = [Choice(str(n), f"{n + 1} {i.name}", below=i.facts) for n, i in enumerate(attached)]
        self._highlighted()
        total = f"{counted(len(attached), 'image')}, about {sum(image.tokens for image in attached):,} tokens."
        usual = f"{total if attached else 'None yet.'} You can also drop a file on this window."
        self._remark.update(Content.styled(plain(error_text), "$error") if error_text else Content(usual))

    @on(OptionList.OptionHighlighted)
    def _highlighted(self) -> None:
        choice = self._list.chosen
        self._thumbnail.content = self._session.attachments[int(choice.value)].content if choice else b""

    def _add_by(self, work: Awaitable[object]) -> None:
        async def add() -> None:
            try:
                await work
            except Exception as error:
                return self._show(failure_of(error).message)
            self._show()
            return self._list.go_to(str(len(self._session.attachments) - 1))

        self.run_worker(add(), group="add")

    def on_paste(self, event: events.Paste) -> None:
        self._add_by(self._add_named(event.text))

    def action_add(self) -> None:
        if is_at_work(self, "add"):
            return

        async def ask() -> None:
            if name := await self.app.push_screen_wait(TextQuestion("Add an image", placeholder="Its path")):
                await self._add_named(name)

        self._add_by(ask())

    async def _add_named(self, text: str) -> None:
        for name in dropped_images(text) or [text.strip()]:
            await attach(self._session, [name])

    def action_paste(self) -> None:
        async def paste() -> None:
            if text := await paste_from_clipboard(self._session, in_browser=self.app.is_web):
                if not dropped_images(text):
                    raise ConfigError("The clipboard holds text, not an image.")
                await self._add_named(text)

        self._add_by(paste())

    def action_remove(self) -> None:
        if choice := self._list.chosen:
            del self._session.attachments[int(choice.value)]
            self._show()

    def action_clear(self) -> None:
        self._session.attachments.clear()
        self._show()
