"""The commands and the subagents that were written for Claude Code, in a project's .claude or the user's."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from enki_tui.config.claude_settings import users_folder
from enki_tui.config.files import Warn
from enki_tui.config.project import files_in
from enki_tui.config.text_files import read_text
from enki_tui.config.trust import ProjectFiles, is_inside
from enki_tui.core.errors import ConfigError

FOLDER = ".claude"
_KINDS = ("commands", "agents")
_MAX_FILES = 5_000  # People install whole collections of these.


@dataclass
class ClaudeTexts(ProjectFiles):
    """They are trusted apart, so that trust in a project's other files does not lapse when one of these changes."""

    folder: Path = Path()
    left_out: dict[Path, str] = field(default_factory=dict)  # Each with the reason.

    @classmethod
    def of_project(cls, workspace: Path, warn: Warn) -> "ClaudeTexts":
        texts = cls(workspace, folder=workspace / FOLDER)
        if os.path.realpath(texts.folder) != os.path.realpath(users_folder()):
            texts._read(warn)
        return texts

    @classmethod
    def of_user(cls, warn: Warn) -> "ClaudeTexts":
        texts = cls(users_folder().parent, is_trusted=True, folder=users_folder())
        texts._read(warn)
        return texts

    @property
    def trust_key(self) -> str:
        return f"{self.workspace.as_uri()}#claude-texts"

    @property
    def needing_trust(self) -> list[str]:
        return list(self.files)

    def _read(self, warn: Warn) -> None:
        try:
            paths = text_paths(self.folder)
        except ConfigError as error:
            self.left_out[self.folder] = str(error)
            warn(f"{error} They are left out.")
            return
        for path in paths:
            try:
                if not (self.is_trusted or is_inside(path, self.workspace)):
                    raise ConfigError(f"{path} leads out of the workspace")
                self.files[str(path.relative_to(self.workspace))] = read_text(path)
            except ConfigError as error:
                self.left_out[path] = str(error)
                warn(f"{error}. It is left out.")


def text_paths(folder: Path) -> list[Path]:
    return [path for path in files_in(folder, _KINDS, _MAX_FILES) if path.suffix.lower() == ".md"]
