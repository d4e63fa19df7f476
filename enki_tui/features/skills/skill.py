"""One skill, as its SKILL.md describes it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enki_tui.config.efforts import EFFORTS
from enki_tui.config.front_matter import FrontMatter
from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import byte_size, well_formed
from enki_tui.sandbox.policy import real, within

FILE_NAME = "SKILL.md"
MOST_BYTES = 64 * 1024
NAME = re.compile(r"\w(?:[\w.-]{0,62}\w)?")
_UNDERSTOOD = {"name", "description", "license", "compatibility", "metadata", "version", "tags", "triggers"}
_UNDERSTOOD |= {"allowed-tools", "enforce-tools", "model-preference", "model", "execution", "context", "agent"}
_UNDERSTOOD |= {"disable-model-invocation"}


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    root: Path
    body: str = field(repr=False)
    license: str | None = None
    compatibility: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)  # Also every key that means nothing here.
    allowed_tools: tuple[str, ...] = ()
    enforce_tools: bool = False
    version: str | None = None
    tags: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()
    model_preference: str | None = None
    forks: bool = False
    agent: str | None = None  # The role of the subagent that it forks to.
    user_only: bool = False
    source: str = "directory"
    file_name: str = FILE_NAME

    @classmethod
    def parse(cls, text: str, path: Path, source: str = "directory") -> "Skill":
        """`path` is where the text is, or will be, saved. Raises ConfigError."""
        head = FrontMatter.of(text)
        if not head.is_there:
            raise ConfigError("it must start with front matter: a line ---, name and description, and a line ---")
        unnamed = path.parent.name if is_skill_file(path.name) else path.stem
        name = "-".join((head.word("name") or unnamed).split())
        if not NAME.fullmatch(name):
            raise ConfigError(f"the name {name[:80]!r} must be up to 64 letters, digits, - and _")
        if not (description := head.text("description")):
            raise ConfigError("the front matter has no description, by which the model knows when to use it")
        if byte_size(head.body) > MOST_BYTES:
            raise ConfigError("its body is larger than 64 KiB; move some of it to other files of its folder")
        metadata = {key: head.value(key) for key in head.written if key not in _UNDERSTOOD}
        if given := head.value("metadata"):
            metadata |= given if isinstance(given, dict) else {"metadata": given}
        return cls(
            name,
            well_formed(description),
            real(path.parent),
            well_formed(head.body),
            head.text("license") or None,
            head.text("compatibility") or None,
            metadata,
            head.names("allowed-tools"),
            head.flag("enforce-tools"),
            head.word("version") or None,
            head.phrases("tags"),
            head.phrases("triggers"),
            head.word("model-preference") or head.word("model") or None,
            "fork" in (head.word("execution").lower(), head.word("context").lower()),
            head.word("agent") or None,
            head.flag("disable-model-invocation"),
            source,
            path.name,
        )

    @property
    def path(self) -> Path:
        return self.root / self.file_name

    @property
    def effort(self) -> str | None:
        return effort if (effort := str(self.metadata.get("effort")).lower()) in EFFORTS and effort != "none" else None

    @property
    def has_folder(self) -> bool:
        """A skill may also be one Markdown file among others."""
        return is_skill_file(self.file_name)

    def resource_path(self, resource: str) -> Path:
        path = real(self.root / resource.replace("\\", "/"))
        if not (within(path, self.root) if self.has_folder else path == self.path):
            raise ValueError(f"{resource} is outside the folder of the skill {self.name}.")
        return path

    def read(self, resource: str) -> str:
        """Raises ValueError."""
        if not os.path.isfile(path := self.resource_path(resource)):
            raise ValueError(f"The skill {self.name} has no file {resource}.")
        try:
            return read_text(path, MOST_BYTES)
        except ConfigError as error:
            raise ValueError(f"{error}.") from None

    def resources(self, most: int) -> list[str]:
        found: list[str] = []
        for folder, inner, names in os.walk(self.root) if self.has_folder else ():
            inner[:] = sorted(name for name in inner if is_looked_into(name))
            paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            found += (str(path.relative_to(self.root)) for path in paths if path != self.path)
            if len(found) >= most:
                break
        return found[:most]


def is_skill_file(name: str) -> bool:
    return name.lower() == FILE_NAME.lower()


def is_looked_into(folder_name: str) -> bool:
    return not folder_name.startswith(".") and folder_name not in ("node_modules", "__pycache__")
