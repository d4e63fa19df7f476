"""One skill, as its SKILL.md describes it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enki_tui.config.efforts import EFFORTS
from enki_tui.config.front_matter import FrontMatter
from enki_tui.config.templates import Template
from enki_tui.config.text_files import MAX_FILE_BYTES, read_text
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import byte_size, well_formed
from enki_tui.sandbox.policy import real, within

FILE_NAME = "SKILL.md"
NAME = re.compile(r"\w(?:[\w.-]{0,62}\w)?")
_KNOWN_KEYS = {"name", "description", "license", "compatibility", "metadata", "version", "tags", "triggers"}
_KNOWN_KEYS |= {"allowed-tools", "enforce-tools", "model-preference", "model", "execution", "context", "agent"}
_KNOWN_KEYS |= {"disable-model-invocation"}


@dataclass(frozen=True)
class Skill:
    """Instructions that the model loads on demand: the front matter and body of a SKILL.md in the folder `root`."""

    name: str
    description: str
    root: Path
    body: str = field(repr=False)
    license: str | None = None
    compatibility: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)  # Includes all unknown front matter keys.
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
        default_name = path.parent.name if is_skill_file(path.name) else path.stem
        name = "-".join((head.word("name") or default_name).split())
        if not NAME.fullmatch(name):
            raise ConfigError(f"the name {name[:80]!r} must be up to 64 letters, digits, - and _")
        description = head.text("description")
        if not description:
            raise ConfigError("the front matter has no description, which tells the model when to use the skill")
        if byte_size(text) > MAX_FILE_BYTES:
            raise ConfigError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        metadata = {key: head.value(key) for key in head.written if key not in _KNOWN_KEYS}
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
        effort = str(self.metadata.get("effort")).lower()
        return effort if effort in EFFORTS and effort != "none" else None

    @property
    def has_hooks(self) -> bool:
        return "hooks" in self.metadata

    def template(self, *, is_ours: bool) -> Template:
        """Ours count their arguments from $1, and other agents' from $0."""
        names = self.metadata.get("arguments", ())
        return Template(
            self.body,
            first=int(is_ours),
            names=names.replace(",", " ").split() if isinstance(names, str) else list(map(str, names)),
            variables={"CLAUDE_SKILL_DIR": str(self.root)},
            numbers_in_code=bool(names or self.metadata.get("argument-hint")),
        )

    @property
    def has_folder(self) -> bool:
        """False for a skill that is a single Markdown file in a shared folder."""
        return is_skill_file(self.file_name)

    def resource_path(self, resource: str) -> Path:
        path = real(self.root / resource.replace("\\", "/"))
        if not (within(path, self.root) if self.has_folder else path == self.path):
            raise ValueError(f"{resource} is outside the folder of the skill {self.name}.")
        return path

    def read(self, resource: str) -> str:
        """The text of a file in the skill's folder. Raises ValueError if it is missing, outside or unreadable."""
        path = self.resource_path(resource)
        if not os.path.isfile(path):
            raise ValueError(f"The skill {self.name} has no file {resource}.")
        try:
            return read_text(path)
        except ConfigError as error:
            raise ValueError(f"{error}.") from None

    def resources(self, most: int) -> list[str]:
        if not self.has_folder:
            return []
        found: list[str] = []
        for folder, subfolders, names in os.walk(self.root):
            subfolders[:] = sorted(name for name in subfolders if is_searched(name))
            paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            found += (str(path.relative_to(self.root)) for path in paths if path != self.path)
            if len(found) >= most:
                break
        return found[:most]


def is_skill_file(name: str) -> bool:
    return name.lower() == FILE_NAME.lower()


def is_searched(folder_name: str) -> bool:
    return not folder_name.startswith(".") and folder_name not in ("node_modules", "__pycache__")
