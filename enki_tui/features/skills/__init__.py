"""Agent Skills: instructions that the model reads only when it needs them."""

from enki_tui.features.skills.feature import Skills
from enki_tui.features.skills.registry import SkillRegistry
from enki_tui.features.skills.shelves import Shelves
from enki_tui.features.skills.skill import Skill

__all__ = ["Shelves", "Skill", "SkillRegistry", "Skills"]
