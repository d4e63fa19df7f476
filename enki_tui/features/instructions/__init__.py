"""AGENTS.md and similar instruction files."""

from enki_tui.features.instructions.feature import Instructions
from enki_tui.features.instructions.files import InstructionFiles
from enki_tui.features.instructions.subfolders import SubfolderInstructions

__all__ = ["InstructionFiles", "Instructions", "SubfolderInstructions"]
