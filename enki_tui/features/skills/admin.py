"""The skill-admin toolset, with which the model manages the user's and the project's skills."""

import asyncio
import contextlib
import difflib
import shutil
from abc import abstractmethod
from pathlib import Path
from typing import Any, Generic, Literal

from pydantic import Field

from enki_tui.config.text_files import MAX_FILE_BYTES, read_text
from enki_tui.core.errors import ConfigError, ToolError
from enki_tui.core.text import byte_size, counted, one_line, well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome, Tool
from enki_tui.features.skills.registry import key_of
from enki_tui.features.skills.shelves import Shelves
from enki_tui.features.skills.skill import FILE_NAME, NAME, Skill
from enki_tui.features.skills.tool import read_resource
from enki_tui.sandbox.policy import real, within
from enki_tui.tools.disk import explained, remove_entry, replace_content
from enki_tui.tools.typed import Arguments, Parsed, TypedTool


class Named(Arguments):
    name: str


class NamedFile(Named):
    resource: str = Field(default="", max_length=4096, description="Another file of its folder than SKILL.md")


class Draft(Arguments):
    content: str = Field(description="The whole SKILL.md, front matter included")


class NewSkill(Draft, Named):
    scope: Literal["project", "user"] = "project"


class NewContent(NamedFile):
    content: str = Field(description="The whole file")


class _AdminTool(TypedTool[Parsed], Generic[Parsed]):
    def __init__(self, shelves: Shelves) -> None:
        self.shelves = shelves

    def effects(self, args: Parsed) -> Effects:
        return Effects()

    def found(self, name: str) -> Skill:
        for skill in self.shelves.registry.found:
            if key_of(skill.name) == key_of(name):
                return skill
        raise ToolError(f"There is no skill named {name[:80]!r}. skill_list shows them.")

    def own(self, name: str) -> Skill:
        skill = self.found(name)
        own_folders = self.shelves.own.values()
        if not any(
            within(skill.root, folder) and (skill.root != folder or not skill.has_folder) for folder in own_folders
        ):
            raise ToolError(f"{skill.path} is read-only. skill_create can make one of that name to take its place.")
        return skill


class ListSkills(_AdminTool[Arguments]):
    """Lists the skills that were found, with the diagnostics of the search."""

    name = "skill_list"
    description = "List all skills, with where each is from and what is wrong with any."
    arguments = Arguments

    async def run(self, args: Arguments, context: CallContext) -> Outcome:
        registry = self.shelves.registry
        lines = [f"{skill.name} ({skill.source}): {one_line(skill.description, 200)}" for skill in registry.found]
        text = "\n".join([*lines, *registry.diagnostics]) or "There are no skills."
        return Outcome(text, display={"summary": counted(len(lines), "skill")})


class ReadSkill(_AdminTool[NamedFile]):
    """Shows a skill's file without activating the skill."""

    name = "skill_read"
    description = "Read a skill's file as it is written, without following it."
    arguments = NamedFile

    async def run(self, args: NamedFile, context: CallContext) -> Outcome:
        skill = self.found(args.name)
        return Outcome(read_resource(self.shelves, skill, args.resource or skill.file_name, context, self.name))


class ValidateSkill(_AdminTool[Draft]):
    """Parses a draft of a skill without saving it."""

    name = "skill_validate"
    description = "Check the text of a SKILL.md."
    arguments = Draft

    async def run(self, args: Draft, context: CallContext) -> Outcome:
        skill = _checked(args.content, Path("/unnamed", FILE_NAME), None)
        unused = f" Kept as metadata only: {', '.join(skill.metadata)}." if skill.metadata else ""
        return Outcome(f"It is a valid skill named {skill.name}.{unused}", display={"summary": "valid"})


class _Writer(_AdminTool[Parsed], Generic[Parsed]):
    @abstractmethod
    def change(self, args: Parsed) -> tuple[Path, str | None]:
        """The file and its new text, or None to delete the skill. Raises ToolError if the change is invalid."""

    def effects(self, args: Parsed) -> Effects:
        path, _ = self.change(args)  # This raises early, so that nobody is asked to approve a call that would fail.
        inside = tuple(path.rglob("*")) if path.is_dir() else ()
        return Effects("L1", managed_writes=(path, *inside))

    async def preview(self, args: Parsed) -> str | None:
        path, text = self.change(args)
        old = ""
        if text is None:
            return f"-{path}" + "".join(f"\n-{inner}" for inner in sorted(path.rglob("*"))[:200])
        with contextlib.suppress(ConfigError):
            old = read_text(path)
        return "\n".join(difflib.unified_diff(old.splitlines(), text.splitlines(), str(path), str(path), lineterm=""))

    async def run(self, args: Parsed, context: CallContext) -> Outcome:
        path, text = self.change(args)
        with explained(str(path)):
            if text is not None:
                replace_content(path, well_formed(text).encode())
            elif path.is_dir():
                await asyncio.to_thread(shutil.rmtree, path)
            else:
                remove_entry(path, is_folder=False)
        self.shelves.rescan()
        done = "deleted" if text is None else "saved"
        return Outcome(f"{path} is {done}.", display={"summary": done})


class CreateSkill(_Writer[NewSkill]):
    """Writes a new skill to the project's or the user's skills folder."""

    name = "skill_create"
    description = "Save a new skill, for this project or for all of the user's."
    arguments = NewSkill

    def change(self, args: NewSkill) -> tuple[Path, str]:
        if not NAME.fullmatch(args.name):
            raise ToolError("A name is up to 64 letters, digits, - and _.")
        path = self.shelves.own[args.scope] / args.name / FILE_NAME
        if real(path) != path:
            raise ToolError(f"{path} leads to {real(path)}, so no skill can be written there.")
        if any(skill.root == path.parent for skill in self.shelves.registry.found):
            raise ToolError(f"{path} exists. skill_update changes it.")
        _checked(args.content, path, args.name)
        return path, args.content


class UpdateSkill(_Writer[NewContent]):
    """Writes one file of an existing skill."""

    name = "skill_update"
    description = "Replace a skill's SKILL.md, or write another file of its folder."
    arguments = NewContent

    def change(self, args: NewContent) -> tuple[Path, str]:
        skill = self.own(args.name)
        try:
            path = skill.resource_path(args.resource or skill.file_name)
        except ValueError as error:
            raise ToolError(str(error)) from None
        if ".git" in (part.lower() for part in path.relative_to(skill.root).parts):
            raise ToolError("A skill's .git is read-only.")
        if path == skill.path:
            _checked(args.content, path, skill.name)
        elif byte_size(args.content) > MAX_FILE_BYTES:
            raise ToolError(f"A skill's file can be {MAX_FILE_BYTES:,} bytes at most.")
        return path, args.content


class DeleteSkill(_Writer[Named]):
    """Deletes one of the project's or the user's skills."""

    name = "skill_delete"
    description = "Delete a skill with all its files."
    arguments = Named

    def change(self, args: Named) -> tuple[Path, None]:
        skill = self.own(args.name)
        return skill.root if skill.has_folder else skill.path, None


def admin_tools(shelves: Shelves) -> list[Tool[Any]]:
    return [kind(shelves) for kind in (ListSkills, ReadSkill, ValidateSkill, CreateSkill, UpdateSkill, DeleteSkill)]


def _checked(content: str, path: Path, name: str | None) -> Skill:
    try:
        skill = Skill.parse(content, path)
    except ConfigError as error:
        raise ToolError(f"This is not a valid skill: {error}.") from None
    if name not in (None, skill.name):
        raise ToolError(f"The front matter names it {skill.name}, not {name}.")
    return skill
