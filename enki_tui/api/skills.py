"""An Enkiball's skills."""

import json

from enki_tui.api.arguments import check_text
from enki_tui.api.client import Client
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import well_formed
from enki_tui.runtime.extensions import Extensions, Skill


class WithSkills:
    """The part of `Enkiball` that lists, loads and registers skills."""

    _client: Client
    _extensions: Extensions

    @property
    def skills(self) -> tuple[Skill, ...]:
        return self._extensions.skills.skills

    @property
    def skill_diagnostics(self) -> tuple[str, ...]:
        return self._extensions.skills.diagnostics

    def load_skill(self, name: str, resource: str | None = None) -> str:
        """The body or a resource. KeyError for an unknown skill, ValueError for a resource that cannot be given."""
        return self._extensions.skills.load(name, resource)

    def reload_skills(self) -> tuple[Skill, ...]:
        self._client.engine.call(self._extensions.rescan_skills)
        return self.skills

    def register_skill(self, name: str, description: str, body: str, **front_matter: object) -> None:
        """Add a skill that is in no file, for this instance. It hides one of that name from the folders."""
        check_text(name=name, description=description, body=body)
        if (path := self._extensions.skill_file(name)) is None:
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
        if not ((path := self._extensions.skill_file(name)) and path.exists()):
            return False
        path.unlink()
        self.reload_skills()
        return True
