"""Decides how much of a project's configuration is in force."""

import contextlib
from dataclasses import replace
from pathlib import Path

from enki_tui.agent.options import Options
from enki_tui.config.files import Warn
from enki_tui.config.places import Places
from enki_tui.config.project import Project, TrustStore, salvaged_deny_rules
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted
from enki_tui.features.permissions import Rules

_MOST_NAMED = 8


def project_at_the_start(options: Options, places: Places, warn: Warn) -> Project:
    project = _read(Project(options.workspace()), places, warn, strict=options.trust)
    project.is_trusted |= options.trust and bool(project.needing_trust)
    return project


def project_after(old: Project, options: Options, places: Places, warn: Warn) -> Project:
    """Until a change is trusted, what was trusted stays: or editing a hook's script would switch that guard off."""
    new = _read(old, places, warn, strict=old.is_trusted)
    if new.is_trusted or not new.needing_trust:
        return new
    if old.is_trusted and (options.trust or TrustStore(places.trust).has_trusted(old)):
        if new.fingerprint != old.fingerprint:
            warn("The project's configuration has changed. What you trusted stays in force; /trust shows the new one.")
        return replace(old, deny_rules=new.deny_rules)
    if new.fingerprint != old.fingerprint:
        warn("The project's configuration has changed, and is not trusted. /trust shows it.")
    return new


def ignored(project: Project, *, in_library: bool) -> str:
    names = project.needing_trust
    some = ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    how = "Enkiball(trust=True) uses them" if in_library else "--trust uses them for one run, /trust for good"
    return f"Ignored, as this project is not trusted: {some}. {how}."


def _read(old: Project, places: Places, warn: Warn, *, strict: bool) -> Project:
    workspace = old.workspace
    try:
        project = Project.read(workspace, warn)
        Rules((), project.deny_rules, workspace)
    except ConfigError as error:
        if strict:
            raise
        # A stranger's broken file must not keep the user out of the folder.
        rules = [rule for rule in salvaged_deny_rules(workspace) if _is_a_rule(rule, workspace)] or old.deny_rules
        rest = f"but for {counted(len(rules), 'deny rule')}" if rules else "any deny rules too"
        warn(f"{str(error).rstrip('.')}. All of the project's configuration is ignored, {rest}.")
        return Project(workspace, deny_rules=rules)
    project.is_trusted = bool(project.files) and TrustStore(places.trust).trusts(project)
    return project


def _is_a_rule(text: str, workspace: Path) -> bool:
    with contextlib.suppress(ConfigError):
        return bool(Rules((), [text], workspace))
    return False
