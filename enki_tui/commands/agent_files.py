"""For the doctor: each file of instructions, and each that was written for Claude Code, as used or as ignored."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from enki_tui.agent.features import instruction_files
from enki_tui.agent.setup import Setup
from enki_tui.config.claude_settings import PROJECT_FILES, users_file
from enki_tui.config.front_matter import UNRUN_HOOKS
from enki_tui.config.layers import UNTRUSTED
from enki_tui.config.project import MCP_FILE
from enki_tui.core.errors import ConfigError
from enki_tui.core.views import Check
from enki_tui.features.instructions import InstructionFiles
from enki_tui.features.instructions.finding import passed_over
from enki_tui.features.skills import Shelves
from enki_tui.features.skills.registry import BUILT_IN
from enki_tui.features.tasks.roles import parsed
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.sandbox.scratch import Scratch

Verdict = tuple[Path, str]


def agent_files(setup: Setup, permissions: Permissions, taken_names: Collection[str]) -> Iterator[Check]:
    policy = permissions.paths
    settings = setup.settings
    shelves = Shelves(
        setup.app_paths.folder,
        policy,
        lambda: settings.skill_dirs,
        lambda: settings.enabled_skills,
        setup.denies_reading,
    )
    skills = {skill.name.lower() for skill in shelves.registry.skills}
    files = instruction_files(setup, Sandbox(permissions, Scratch(setup.app_paths.scratch / "doctor")))
    verdicts = (*_instructions(files), *_settings(setup), *_texts(setup, taken_names, skills), *_skills(shelves))
    for path, verdict in (*verdicts, *_above_the_workspace(files)):
        yield Check("file", True, f"{policy.label(path)}: {verdict}")
    for message in shelves.registry.diagnostics:
        yield Check("file", True, f"ignored: {message}")


def _instructions(files: InstructionFiles) -> Iterator[Verdict]:
    found = files.standing()
    for file in found:
        if file.problem:
            yield file.path, f"ignored: {file.problem}"
        elif not file.text:
            yield file.path, "ignored: it is empty"
        elif file.globs:
            yield file.path, f"used for work on {', '.join(file.globs)}"
        else:
            yield file.path, f"used, as {files.policy.label(file.importer)} imports it" if file.importer else "used"
    read = {file.path for file in found}
    for folder in (files.own_folder, *files.folders):
        for path, winner in passed_over(folder):
            if path not in read:
                yield path, f"ignored: {winner.name} is used in its place"


def _above_the_workspace(files: InstructionFiles) -> Iterator[Verdict]:
    for folder in files.folders[:-1]:
        for name in (".claude/commands", ".claude/agents", ".claude/skills", *PROJECT_FILES, MCP_FILE):
            if os.path.exists(folder / name) and folder != Path.home():
                yield folder / name, f"ignored: it is above the workspace; start Enkiball in {folder} to use it"


def _settings(setup: Setup) -> Iterator[Verdict]:
    workspace = setup.project.workspace
    if os.path.isfile(users_file()):
        is_whole = setup.layers.users_claude.is_trusted
        yield users_file(), "used" if is_whole else 'used for its deny rules only; "claude_settings": true uses all'
    for name in PROJECT_FILES:
        if os.path.isfile(path := workspace / name) and path != users_file():
            waits = name in setup.claude.files and not setup.claude.is_trusted
            is_partial = waits or setup.claude.is_broken
            why = UNTRUSTED if waits else "the config line says why"
            yield path, f"used for its deny rules only: {why}" if is_partial else "used"
    if os.path.isfile(path := workspace / MCP_FILE):
        why = UNTRUSTED if MCP_FILE in setup.project.files else "the config line says why"
        yield path, "used" if MCP_FILE in setup.project.files and setup.project.is_trusted else f"ignored: {why}"
    if os.path.isfile(path := Path.home() / ".claude.json"):
        yield path, f"ignored: it holds Claude Code's sign-in. Copy any MCP servers to {setup.app_paths.config}"


def _texts(setup: Setup, taken_names: Collection[str], skills: Collection[str]) -> Iterator[Verdict]:
    layers = setup.layers
    for name, path in layers.of_claude.items():
        command = name.removeprefix("commands/")
        if name.startswith("agents/"):
            yield path, _about_the_role(setup, name)
        elif command in taken_names:
            yield path, f"ignored: /{command} is built in; rename the file"
        elif command in skills:
            yield path, f"used as /{command}; the skill of that name is ${command}"
        else:
            yield path, f"used as /{command}"
    for path, why in layers.left_out.items():
        yield path, f"ignored: {why}"


def _about_the_role(setup: Setup, name: str) -> str:
    try:
        role = parsed(name.rpartition("/")[2], setup.layers.texts[name])
    except ConfigError as error:
        return f"ignored: {error}"
    in_force = setup.roles().get(role.name)
    if in_force is None:
        return "ignored: enabled_agents does not list it"
    if in_force != role:
        return f"ignored: another file defines {role.name}"
    return f"used as the role {role.name}, but {UNRUN_HOOKS}" if role.has_hooks else f"used as the role {role.name}"


def _skills(shelves: Shelves) -> Iterator[Verdict]:
    enabled = shelves.registry.skills
    for skill in shelves.registry.found:
        if skill.source != BUILT_IN:
            used = f"used as ${skill.name}, but {UNRUN_HOOKS}" if skill.has_hooks else f"used as ${skill.name}"
            yield skill.path, used if skill in enabled else "ignored: enabled_skills omits it"
