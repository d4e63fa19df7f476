"""What a program adds to a session: tools, features, hooks, notices and skills."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enki_tui.agent.toolbox import RESERVED
from enki_tui.config.hook_settings import Hook
from enki_tui.core.feature import Feature
from enki_tui.core.tool import Tool
from enki_tui.features.skills import Skill, SkillRegistry
from enki_tui.features.skills.registry import key_of
from enki_tui.features.skills.skill import NAME
from enki_tui.runtime.controller import Controller

if TYPE_CHECKING:
    from enki_tui.features.structured_output import StructuredOutput

__all__ = ["Extensions", "Skill", "structured_output"]


class Extensions:
    """Changes take effect at the session's next turn."""

    def __init__(self, controller: Controller) -> None:
        self._agent = controller.agent

    @property
    def custom_tools(self) -> dict[str, Tool[Any]]:
        return dict(self._agent.custom_tools)

    def add_tool(self, tool: Tool[Any]) -> None:
        if tool.name in RESERVED or tool.name.startswith("mcp__"):
            raise ValueError(f"The tool name {tool.name!r} is reserved.")
        if self._agent.custom_tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"A tool named {tool.name!r} is registered already.")

    def remove_tool(self, name: str) -> bool:
        return self._agent.custom_tools.pop(name, None) is not None

    def add_feature(self, feature: Feature) -> None:
        feature.enter(self._agent.session)
        self._agent.features.of_program.append(feature)

    def add_hook(self, hook: Hook) -> Callable[[], None]:
        """Returns a function that removes it."""
        hooks = self._agent.features.hook_runner.added

        def remove() -> None:
            if hook in hooks:
                hooks.remove(hook)

        hooks.append(hook)
        return remove

    @property
    def notices(self) -> list[str]:
        """They go to the model with the next tool result."""
        return self._agent.features.notices.queue

    @notices.setter
    def notices(self, notices: list[str]) -> None:
        self._agent.features.notices.queue = notices

    @property
    def skills(self) -> SkillRegistry:
        return self._agent.features.skills.shelves.registry

    def rescan_skills(self) -> None:
        self._agent.features.skills.shelves.rescan()

    def skill_file(self, name: str) -> Path | None:
        """Where a program's skill of that name is kept. None if no skill can have the name."""

        # The ending keeps a skill that is called "skill" from passing for the folder's own SKILL.md.
        return self._skill_folder / f"{key_of(name)}.registered.md" if NAME.fullmatch(name) else None

    @cached_property
    def _skill_folder(self) -> Path:
        """It is searched first, so that these skills are found, listed and loaded like all others."""
        shelves = self._agent.features.skills.shelves
        others = shelves.named
        folder = self._agent.temporary.path / "registered-skills"
        folder.mkdir(exist_ok=True)
        shelves.named = lambda: [str(folder), *others()]
        return folder


def structured_output(schema: dict[str, Any], parse: Callable[[str], Any]) -> "StructuredOutput":
    """A feature for one turn, whose `value` is the final reply as `parse` reads it."""
    from enki_tui.features.structured_output import StructuredOutput  # Its validator is slow to import.

    return StructuredOutput(schema, parse)
