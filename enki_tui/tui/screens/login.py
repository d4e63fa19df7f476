"""The set-up screen: choose a provider, and have it tested before it is saved."""

from collections.abc import Coroutine
from typing import Any

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input, Label, OptionList, ProgressBar, Static
from textual.widgets.option_list import Option

from enki_tui.config.endpoints import local_model_name
from enki_tui.config.presets import DEFAULT_LOCAL_MODEL, PRESETS, presets_for_login
from enki_tui.core.errors import ConfigError, failure_of
from enki_tui.core.text import plain
from enki_tui.providers.local.server import Download, download, missing_download
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.onboarding import provider_from, try_and_save, usual_address
from enki_tui.tui.widgets import KeyHints
from enki_tui.tui.widgets.field import Field

_OTHER = "other"
_LOCAL = "local"


class LoginScreen(Screen[bool], inherit_bindings=False):
    """Dismissed with True once a model is ready. With `pending`, it only asks to download that for `--local`."""

    CSS_PATH = "login.tcss"
    AUTO_FOCUS = ""  # Each page says what has the focus; the list may be hidden.
    BINDINGS = [
        Binding("escape", "back", priority=True),
        Binding("ctrl+c,ctrl+d", "dismiss(False)", priority=True),
        Binding("enter", "confirm_download"),
        Binding("tab,down", "app.focus_next"),
        Binding("shift+tab,up", "app.focus_previous"),
    ]

    def __init__(self, config: Configuration, pending: Download | None = None, why: str = "") -> None:
        super().__init__()
        self._config = config
        self._why = why
        self._only_download = pending is not None
        self._pending = pending
        self._choice: str | None = None

    def compose(self) -> ComposeResult:
        presets = presets_for_login().values()
        rows = [(p.name, p.title, "needs an API key" if p.hosted else "your own server") for p in presets]
        rows += [(_OTHER, "Another server", "any that speaks Chat Completions")]
        rows += [(_LOCAL, "Built-in local model", "no account: one download, then it runs here")]
        with VerticalScroll(id="panel", can_focus=False) as panel:
            panel.border_title = "Set up a model"
            yield Static(id="lead")
            yield OptionList(
                *(Option(Content.assemble(f"{title:<24}", (note, "dim")), name) for name, title, note in rows)
            )
            with Vertical(id="form"):
                for name, label in (("key", "API key"), ("address", "Address"), ("model", "Model")):
                    with Horizontal(classes="field"):
                        yield Label(label)
                        field = Field(id=name, password=name == "key", compact=True, select_on_focus=False)
                        field.cursor_blink = False
                        yield field
            yield ProgressBar()
            yield Static(id="outcome")
            yield KeyHints()

    def on_mount(self) -> None:
        if self._pending:
            self._offer(self._pending)
        else:
            self._show_choices()

    def _page(self, lead: str, keys: str, shown: str | None) -> None:
        self.query_one("#lead", Static).update(Content(plain(lead)))
        hints = (hint.partition(" ") for hint in keys.split(" · "))
        self.query_one(KeyHints).hints = [(key, does) for key, _, does in hints]
        for selector in ("OptionList", "#form", "ProgressBar"):
            self.query_one(selector).display = selector == shown
        self.set_focus(None)
        self._say("")

    def _say(self, text: str, *, failed: bool = False) -> None:
        self.query_one("#outcome", Static).set_class(failed, "failed").update(Content(plain(text)))

    def _show_choices(self) -> None:
        self._choice = self._pending = None
        lead = "\n".join(filter(None, (self._why, "Where should the model come from?")))
        self._page(lead, "↓ next · Enter go on · Esc leave", "OptionList")
        self.set_focus(self.query_one(OptionList))

    @on(OptionList.OptionSelected)
    def _chosen(self, message: OptionList.OptionSelected) -> None:
        self._choice = message.option.id or _OTHER
        if self._choice == _LOCAL:
            self._page("The built-in local model", "Esc back", None)
            self._work(self._look_for_local(), "Looking for it…")
            return
        preset = PRESETS.get(self._choice)
        hosted = bool(preset and preset.hosted)
        title = preset.title if preset else "Your server"
        self._page(
            f"{title} is tried with one short request, and saved only if it answers.",
            "Tab next · Enter try · Esc back",
            "#form",
        )
        key, address, model = self.query(Input)
        key.value = ""
        key.placeholder = "paste it here" if hosted else "none, unless the server wants one"
        address.value = usual_address(self._config, self._choice)
        address.placeholder = "http://127.0.0.1:8000/v1"
        model.value = preset.model if preset else ""
        model.placeholder = "the server's first"
        self.set_focus(key if hosted else model if preset else address)

    @on(Input.Submitted)
    def _submitted(self) -> None:
        key, address, model = (field.value.strip() for field in self.query(Input))
        try:
            name, provider = provider_from(self._choice or "", key, address)
        except ConfigError as error:
            return self._say(str(error), failed=True)
        return self._work(self._finish(name, provider, model), "Trying it…")

    async def _finish(self, name: str, provider: dict[str, str], model: str) -> None:
        await try_and_save(self._config, name, provider, model)
        self.dismiss(True)

    async def _look_for_local(self) -> None:
        if missing := await missing_download(DEFAULT_LOCAL_MODEL):
            self._offer(missing)
        else:
            await self._start_local()

    def _offer(self, missing: Download) -> None:
        self._pending = missing
        size = f" ({missing.size / 1e9:.1f} GB)" if missing.size and missing.size > 1e8 else ""
        lead = f"Download {missing.name}{size} from Hugging Face? It then runs on this machine."
        self._page(lead, "Enter download · Esc back", None)

    def action_confirm_download(self) -> None:
        if self._pending and not self.query_one(ProgressBar).display:
            self._work(self._download(self._pending), "")

    async def _download(self, missing: Download) -> None:
        self._page(f"Downloading {missing.name}", "Esc stop", "ProgressBar")
        bar = self.query_one(ProgressBar)
        bar.update(total=missing.size, progress=0)
        try:
            await download(missing.name, lambda done: bar.update(progress=done))
        except ConfigError:
            self._offer(missing)
            raise
        if self._only_download:
            self.dismiss(True)
        else:
            await self._start_local()

    async def _start_local(self) -> None:
        self._say("Loading the model…")
        await self._finish(_LOCAL, {"local": DEFAULT_LOCAL_MODEL}, local_model_name(DEFAULT_LOCAL_MODEL))

    def _work(self, job: Coroutine[Any, Any, None], saying: str) -> None:
        async def reporting() -> None:
            try:
                await job
            except Exception as error:
                self._say(failure_of(error).message, failed=True)

        self._say(saying)
        self.run_worker(reporting(), exclusive=True)

    def action_back(self) -> None:
        self.workers.cancel_node(self)
        if self._choice is None:
            self.dismiss(False)
        else:
            self._show_choices()
