"""Decides how much of a project's configuration is in force."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

from enki_tui.config.claude_settings import ClaudeSettings
from enki_tui.config.claude_texts import ClaudeTexts
from enki_tui.config.files import Warn
from enki_tui.config.options import Options
from enki_tui.config.project import Project, salvaged_deny_rules
from enki_tui.config.trust import ProjectFiles, TrustStore
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted

_MOST_NAMED = 8
Part = TypeVar("Part", bound=ProjectFiles)


class ProjectParts(NamedTuple):
    """Each is trusted by itself."""

    own: Project
    claude: ClaudeSettings
    claude_texts: ClaudeTexts

    @classmethod
    def read(cls, own: Project, warn: Warn) -> "ProjectParts":
        return cls(own, ClaudeSettings.of_project(own.workspace, warn), ClaudeTexts.of_project(own.workspace, warn))


def project_at_the_start(options: Options, store: TrustStore, warn: Warn) -> ProjectParts:
    parts = ProjectParts.read(_read(Project(options.workspace()), warn, strict=options.trust), warn)
    for part in parts:
        if options.trust and part.needing_trust:
            part.is_trusted = True
        else:
            part.check_trust(store)
    return parts


def project_after(old: ProjectParts, options: Options, store: TrustStore, warn: Warn) -> ProjectParts:
    project, claude, texts = ProjectParts.read(_read(old.own, warn, strict=old.own.is_trusted), warn)
    if claude.is_broken and not old.claude.is_broken:  # Perhaps half saved, which must not switch its guards off.
        claude = replace(old.claude, deny_rules=list(dict.fromkeys((*old.claude.deny_rules, *claude.deny_rules))))
    return ProjectParts(
        _in_force(old.own, project, options, store, warn),
        _in_force(old.claude, claude, options, store, warn),
        _in_force(old.claude_texts, texts, options, store, warn),
    )


def _in_force(old: Part, new: Part, options: Options, store: TrustStore, warn: Warn) -> Part:
    """Until a change is trusted, what was trusted stays: or editing a hook's script would switch that guard off."""
    new.check_trust(store)
    if new.is_trusted or not new.needing_trust:
        return new
    if old.is_trusted and (options.trust or new.was_trusted):
        if new.fingerprint != old.fingerprint:
            warn("The project's configuration has changed. What you trusted stays in force; /trust shows the new one.")
        return replace(old, deny_rules=new.deny_rules)
    if new.fingerprint != old.fingerprint:
        warn("The project's configuration has changed, and is not trusted. /trust shows it.")
    return new


def ignored(parts: ProjectParts, *, in_library: bool) -> str:
    names = [name for part in parts if not part.is_trusted for name in part.needing_trust] + parts.own.unseen_scripts
    some = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        some += f" and {len(names) - _MOST_NAMED} more"
    why = "your trust does not cover them" if any(part.is_trusted for part in parts) else "this project is not trusted"
    how = "Enkiball(trust=True) uses them" if in_library else "--trust uses them for one run, /trust for good"
    stays = any(not part.is_trusted and (part.hooks_in_force or part.ask_rules_in_force) for part in parts)
    guards = " Its ask rules and the hooks that can block still hold." if stays else ""
    return f"Ignored, as {why}: {some}. {how}.{guards}"


def _read(old: Project, warn: Warn, *, strict: bool) -> Project:
    try:
        return Project.read(old.workspace, warn)
    except ConfigError as error:
        if strict:
            raise
        # An untrusted, broken file must not keep the user out of the folder.
        rules = salvaged_deny_rules(old.workspace) or old.deny_rules
        rest = f"but for {counted(len(rules), 'deny rule')}" if rules else "any deny rules too"
        warn(f"{str(error).rstrip('.')}. All of the project's configuration is ignored, {rest}.")
        return Project(old.workspace, deny_rules=rules)
