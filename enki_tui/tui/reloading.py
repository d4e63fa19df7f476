"""Keeps the app in step with its settings and its themes' files."""

from enki_tui.config.project import FOLDER
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.reloading import Reloader, stamps_of
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.themes import all_themes


class AppReloader:
    """Adds the themes and the keys to what a `Reloader` watches."""

    def __init__(self, controller: Controller, chat: ChatScreen) -> None:
        self._config = controller.config
        self._chat = chat
        self._reloader = Reloader(controller)
        self._settings = self._config.settings
        self._theme_stamps: list[object] | None = None

    def _stamp_themes(self) -> list[object]:
        project = self._config.project
        paths = sorted(self._config.app_paths.themes.glob("*"))
        return [*stamps_of(paths), project.is_trusted and project.fingerprint]

    def check(self, *, thoroughly: bool) -> list[str]:
        """Returns messages for the user."""
        messages = self._reloader.check(thoroughly=thoroughly)
        old = self._settings
        new = self._settings = self._config.settings
        old_stamps = self._theme_stamps
        self._theme_stamps = self._stamp_themes()
        if old_stamps is None or old.theme != new.theme:
            messages += self._load_themes(new.theme)
        elif old_stamps != self._theme_stamps:
            messages += self._load_themes(None)
        if old.keys != new.keys:
            self._chat.bind_keys(new.keys, messages.append)
        return messages

    def _load_themes(self, wanted: str | None) -> list[str]:
        app = self._chat.app
        warnings: list[str] = []
        folders = [self._config.app_paths.themes]
        if self._config.project.is_trusted:
            folders.append(self._config.project.workspace / FOLDER / "themes")
        themes = all_themes(folders, warnings.append, self._config.plugin_themes)
        # A broken file leaves its old theme in place.
        changed = [theme for theme in themes.values() if theme != app.get_theme(theme.name)]
        for theme in changed:
            app.register_theme(theme)
        if wanted and wanted not in app.available_themes:
            warnings.append(f"There is no theme {wanted!r}. The themes are: {', '.join(app.available_themes)}.")
        elif wanted and not app.no_color:
            app.theme = wanted
        if changed:
            app.mutate_reactive(type(app).theme)
        return warnings
