"""An Enkiball's skills."""

import json
from functools import cached_property
from pathlib import Path

from enki_tui.api.arguments import check_text
from enki_tui.api.driver import Driver
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import well_formed
from enki_tui.features.skills import Shelves, Skill, Skills
from enki_tui.features.skills.registry import key_of
from enki_tui.features.skills.skill import NAME


class Skilled:
    _driver: Driver

    @property
    def _shelves(self) -> Shelves:
        return self._driver.agent.feature(Skills).shelves

    @property
    def skills(self) -> tuple[Skill, ...]:
        return self._shelves.registry.skills

    @property
    def skill_diagnostics(self) -> tuple[str, ...]:
        return self._shelves.registry.diagnostics

    def load_skill(self, name: str, resource: str | None = None) -> str:
        """The body or a resource. KeyError for an unknown skill, ValueError for a resource that cannot be given."""
        return self._shelves.registry.load(name, resource)

    def reload_skills(self) -> tuple[Skill, ...]:
        self._driver.engine.call(self._shelves.rescan)
        return self.skills

    def register_skill(self, name: str, description: str, body: str, **front_matter: object) -> None:
        """Add a skill that is in no file, for this instance. It hides one of that name from the folders."""
        check_text(name=name, description=description, body=body)
        if (path := self._file_for(name)) is None:
            raise ValueError(f"{name!r} cannot be a skill's name: use at most 64 letters, digits, - and _.")
        if path.exists():
            raise ValueError(f"A skill named {name!r} is registered already.")
        keys = {"name": name, "description": description, **front_matter}
        lines = (f"{key}: {json.dumps(value)}" for key, value in keys.items() if value is not None)
        text = "\n".join(["---", *lines, "---", well_formed(body)])
        try:
            Skill.parse(text, path)
        except ConfigError as error:
            raise ValueError(f"The skill {name}: {error}.") from None
        path.write_text(text, "utf-8")
        self.reload_skills()

    def unregister_skill(self, name: str) -> bool:
        if not ((path := self._file_for(name)) and path.exists()):
            return False
        path.unlink()
        self.reload_skills()
        return True

    def _file_for(self, name: str) -> Path | None:
        # The ending keeps a skill that is called "skill" from passing for the folder's own SKILL.md.
        return self._registered / f"{key_of(name)}.registered.md" if NAME.fullmatch(name) else None

    @cached_property
    def _registered(self) -> Path:
        """A folder that is searched first, so that these are found, listed and loaded like all others."""
        folder, others = self._driver.agent.temporary.path / "registered-skills", self._shelves.named
        folder.mkdir(exist_ok=True)
        self._shelves.named = lambda: [str(folder), *others()]
        return folder
