"""An Enkiball's skills."""

from enki_tui.api.driver import Driver
from enki_tui.features.skills import Shelves, Skill, Skills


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
