"""Checks the config, the provider, the sandbox, the stores and the tools, and names the remedy for what is wrong."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator
from importlib import metadata
from pathlib import Path

from enki_tui.agent.build import parts_without_a_session
from enki_tui.agent.setup import Setup
from enki_tui.commands.agent_files import agent_files
from enki_tui.config.app_paths import AppPaths
from enki_tui.config.endpoints import Endpoints
from enki_tui.config.layers import Layers
from enki_tui.config.options import Options
from enki_tui.config.settings import Settings, State
from enki_tui.core.errors import EnkiballError
from enki_tui.core.text import one_line
from enki_tui.core.views import Check, Checkup
from enki_tui.features.checkpoints import ShadowStore, upkeep
from enki_tui.features.checkpoints.git import CannotCheckpoint, CheckpointError
from enki_tui.features.memory.store import MemoryStore
from enki_tui.providers.discovery import served_models
from enki_tui.providers.model import ProviderModel
from enki_tui.sandbox.backends.bubblewrap import Bubblewrap
from enki_tui.sandbox.disk_usage import disk_usage
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.small_files import read_small
from enki_tui.sessions.repository import folder_key
from enki_tui.tools.toolsets import BUILT_IN_PLUGINS

# Each program, whether Enkiball can do without it, and its Debian package with what it is for.
_PROGRAMS = (
    ("bash", False, "bash", "commands cannot run"),
    ("rg", True, "ripgrep", "grep is slower"),
    ("git", True, "git", "/revert cannot undo commands"),
)


async def examine(options: Options, taken_names: Collection[str] = ()) -> Checkup:
    """`taken_names` are those of the built-in commands."""
    try:
        setup = Setup.load(options)
        permissions = setup.permissions()
        checks = [Check("config", True, str(setup.app_paths.config), "; ".join(setup.events.take_held_warnings()))]
        checks.append(await _provider(setup))
        files = list(agent_files(setup, permissions, taken_names))
    except EnkiballError as error:
        # The other checks are still worth making.
        setup = Setup(
            Options(sandbox=options.sandbox),
            AppPaths.find(options.config),
            Layers(Endpoints(Settings(), {})),
            State(),
        )
        permissions = setup.permissions()
        checks = [Check("config", False, str(error), "Fix that and check again; the file is never overwritten.")]
        files = []
    app_paths = setup.app_paths
    checks += (
        await _sandbox(permissions),
        _storage(app_paths.sessions),
        await _checkpoints(app_paths, permissions.paths),
        _scratch(app_paths),
        _memories(app_paths),
    )
    return Checkup((*checks, *_programs(permissions.paths), *_plugins(setup), *_older_program(), *files))


async def _provider(setup: Setup) -> Check:
    try:
        model = ProviderModel(setup.endpoint())
    except EnkiballError as error:
        return Check("provider", False, str(error))
    where = f"{model.name} at {model.endpoint.host}"
    try:
        served = await served_models(model.endpoint, model.transport)
    except EnkiballError as error:
        if error.kind == "not_found" and (cloud := model.endpoint.cloud) and cloud.has_own_form:
            return Check("provider", True, f"{where} has credentials", "It lists no models, so it was not contacted.")
        if error.kind == "not_found":
            return Check("provider", True, f"{where} answers, but lists no models", "If requests fail, check base_url.")
        return Check("provider", False, f"{where}: {error}")
    finally:
        await model.close()
    unlisted = f"The server does not list that model; it has {one_line(', '.join(served), 200)}."
    # llama.cpp answers to any name with the one model that it has.
    doubtful = len(served) > 1 and model.endpoint.model not in served
    return Check("provider", True, f"{where} answers", unlisted if doubtful else "")


async def _sandbox(permissions: Permissions) -> Check:
    if not permissions.sandboxed:
        return Check("sandbox", True, "switched off: commands run on the host")
    with tempfile.TemporaryDirectory(prefix="enkiball-") as folder:
        sandbox = Sandbox(permissions, Scratch(real(folder)))
        probed = await sandbox.probe()
        if probed.backend is None:
            return Check("sandbox", False, probed.problem, probed.remedy)
        output = bytearray()
        try:
            finished = await sandbox.run(
                "true", output.extend, cwd=permissions.paths.workspace, timeout=10, read_only=True
            )
        except EnkiballError as error:
            return Check("sandbox", False, str(error), "Check that the workspace and the grants can be read.")
    if finished.status != 0:
        return Check("sandbox", False, f"a trial command failed: {one_line(output.decode(errors='replace'), 300)}")
    backend = probed.backend
    if isinstance(backend, Bubblewrap):
        return Check("sandbox", True, f"{backend.program} works" + ("" if backend.mounts_proc else ", without /proc"))
    why = f" Bubblewrap is not used: {probed.problem}. {probed.remedy}" if probed.problem else ""
    return Check("sandbox", True, f"{backend.name} works, but is weaker than bubblewrap", f"{backend.weakness}{why}")


def _storage(sessions: Path) -> Check:
    try:
        with tempfile.TemporaryFile(dir=next(filter(os.path.exists, (sessions, *sessions.parents)))) as trial:
            os.write(trial.fileno(), b"trial")
    except OSError as error:
        return Check("sessions", False, f"{sessions}: {error.strerror}", "Fix that, or run with --no-session.")
    return Check("sessions", True, str(sessions))


async def _checkpoints(app_paths: AppPaths, policy: PathPolicy) -> Check:
    store = ShadowStore(app_paths.checkpoints / folder_key(policy.workspace), policy)
    root = app_paths.checkpoints
    where = f"{_megabytes(store.folder)} for this workspace, of {_megabytes(root)} in {root}"
    try:
        damage = await upkeep.repair(store, thoroughly=True)
    except CannotCheckpoint as error:
        return Check("undo", True, where, f"They are not checked: {error}.")
    except CheckpointError as error:
        return Check("undo", False, f"{store.folder}: {error}", "Repair that, or delete the folder.")
    if damage:
        remedy = "It is rebuilt now. New turns can be undone; some earlier ones may not be."
        return Check("undo", False, f"{store.folder} was damaged ({damage})", remedy)
    return Check("undo", True, where)


def _scratch(app_paths: AppPaths) -> Check:
    backups = Scratch(app_paths.scratch / "any").backups
    folders = [app_paths.scratch, backups] if backups.exists() else [app_paths.scratch]
    return Check("scratch", True, ", and ".join(f"{_megabytes(folder)} in {folder}" for folder in folders))


def _megabytes(folder: Path) -> str:
    return f"{disk_usage(folder) / 10**6:,.0f} MB"


def _memories(app_paths: AppPaths) -> Check:
    if not app_paths.memories.exists():
        return Check("memory", True, "nothing is stored yet")
    try:
        MemoryStore(app_paths.memories, "", list).check_integrity()
    except EnkiballError as error:
        remedy = "It is their only copy. Restore it from a backup, try sqlite3's .recover, or move it away."
        return Check("memory", False, str(error), remedy)
    return Check("memory", True, str(app_paths.memories))


def _programs(policy: PathPolicy) -> Iterator[Check]:
    for name, optional, package, loss in _PROGRAMS:
        if path := policy.find_program(name):
            yield Check(name, True, str(path))
        else:
            yield Check(name, optional, f"not found, so {loss}", f"Install the package {package}.")


def _plugins(setup: Setup) -> Iterator[Check]:
    plugins = setup.plugins
    built_in = [one.name if one.plugin else f"{one.name} (disabled)" for one in plugins.installed if not one.source]
    if built_in:
        yield Check("plug-ins", True, f"built in: {', '.join(built_in)}")
    failures = _failures_in_a_session(setup) if any(one.source and one.plugin for one in plugins.installed) else {}
    for one in plugins.installed:
        title = f"{one.name} ({one.source})"
        if error := one.error or failures.get(one.name):
            remedy = "Repair or uninstall it, or list it in plugins.disabled."
            yield Check("plug-in", False, f"{title}: {error}", remedy)
        elif one.source:
            yield Check("plug-in", True, f"{title}: {one.plugin.describe() if one.plugin else 'disabled'}")


def _failures_in_a_session(setup: Setup) -> dict[str, str]:
    """Makes every plug-in's tools and features once."""
    # The config's own check has reported any mistake in the flags.
    with contextlib.suppress(EnkiballError), parts_without_a_session(setup) as parts:
        parts.toolbox.switched = {name: name not in BUILT_IN_PLUGINS for name in parts.toolbox.toolsets}
        parts.toolbox()
        return parts.features.plugins.failures
    return {}


def _older_program() -> Iterator[Check]:
    """The `enkiball` of PyPI owns the same command and the same import."""
    for found in metadata.distributions(name="enkiball"):
        remedy = f"Run {sys.executable} -m pip uninstall enkiball, and then install enki-tui again."
        yield Check("0.1.4", False, f"enkiball {found.version} is installed in the same Python", remedy)
    for command in dict.fromkeys(real(Path(folder, "enkiball")) for folder in os.get_exec_path()):
        if re.search(r"^(from|import) enkiball\b", read_small(command), re.MULTILINE):
            remedy = "Remove it with pipx uninstall enkiball, or with the pip beside it."
            yield Check("0.1.4", True, f"{command} is the older program, and may be run in place of this one", remedy)
