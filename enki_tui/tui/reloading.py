"""Keeps the app in step with its settings and its themes' files."""

from typing import TYPE_CHECKING

from enki_tui.agent.reloading import Reloader, stamps_of
from enki_tui.config.project import FOLDER
from enki_tui.tui.themes import all_themes

if TYPE_CHECKING:
    from enki_tui.tui.conductor import Conductor


class AppReloader:
    def __init__(self, conductor: "Conductor") -> None:
        self._conductor, self._setup = conductor, conductor.agent.setup
        self._agents = Reloader(conductor.agent)
        self._settings = self._setup.settings
        self._theme_stamps = None if self._setup.project.is_trusted else self._look_at_themes()

    def _look_at_themes(self) -> list[object]:
        project, paths = self._setup.project, sorted(self._setup.app_paths.themes.glob("*"))
        return [*stamps_of(paths), project.is_trusted and project.fingerprint]

    def check(self, *, thoroughly: bool) -> list[str]:
        said = self._agents.check(thoroughly=thoroughly)
        old, new = self._settings, self._setup.settings
        stamps, self._theme_stamps, self._settings = self._theme_stamps, self._look_at_themes(), new
        if stamps != self._theme_stamps or old.theme != new.theme:
            said += self._load_themes(new.theme if stamps is None or old.theme != new.theme else None)
        if old.keys != new.keys:
            self._conductor.chat.bind_keys(new.keys, said.append)
        return said

    def _load_themes(self, wanted: str | None) -> list[str]:
        app, project, said = self._conductor.app, self._setup.project, list[str]()
        folders = [self._setup.app_paths.themes, *[project.workspace / FOLDER / "themes"] * project.is_trusted]
        for theme in all_themes(folders, said.append).values():  # A broken file leaves its old theme in place.
            app.register_theme(theme)
        if wanted and wanted not in app.available_themes:
            said.append(f"There is no theme {wanted!r}.")
        elif wanted and not app.no_color:
            app.theme = wanted
        app.mutate_reactive(type(app).theme)
        return said
