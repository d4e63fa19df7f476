"""Finds what people's commands need from outside the workspace, and nothing that holds tokens."""

import os
import re
import stat
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.policy import SYSTEM_FOLDERS, PathPolicy, deepest, real, within
from enki_tui.sandbox.small_files import read_small

_IN_HOME = """
.pyenv .local/share/uv/python .local/share/uv/tools .local/pipx/venvs .local/share/pipx/venvs .conda/envs
miniconda3 anaconda3 miniforge3 mambaforge micromamba .nvm .volta .local/share/fnm .bun/bin .deno/bin .cargo/bin
.rustup go/bin sdk .sdkman/candidates .rbenv .asdf .local/share/mise .ghcup .opam
""".split()  # noqa: SIM905
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
ROOT_VARIABLES = (
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYENV_ROOT",
    "JAVA_HOME",
    "GOROOT",
    "RUSTUP_HOME",
    "NVM_DIR",
    "VOLTA_HOME",
    "CUDA_HOME",
)
SEARCH_PATHS = """
PYTHONPATH MYPYPATH NODE_PATH CLASSPATH LD_LIBRARY_PATH LIBRARY_PATH CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH
PKG_CONFIG_PATH CMAKE_PREFIX_PATH PERL5LIB RUBYLIB GEM_HOME GEM_PATH R_LIBS R_LIBS_USER
""".split()  # noqa: SIM905
_MORE_SYSTEM = ("/var/lib/dpkg", "/run/current-system", "/sys/devices/system/cpu", "/sys/fs/cgroup")


@cache
def system_mounts() -> tuple[Mount, ...]:
    mounts = []
    for folder in (*SYSTEM_FOLDERS, *map(Path, _MORE_SYSTEM)):
        if folder.is_symlink() and deepest(SYSTEM_FOLDERS, real(folder)):
            mounts.append(Mount("link", folder, real(folder)))
        elif os.path.isdir(folder):
            mounts.append(Mount("read", folder))
    devices = (Mount("dev", Path("/dev")), Mount("proc", Path("/proc")))
    return (*devices, *mounts, *_system_secrets(Path("/etc"), depth=2))


def _system_secrets(folder: Path, depth: int) -> Iterator[Mount]:
    """What this user may read although the public may not: for root, the password hashes and the host's keys."""
    for entry in os.scandir(folder):
        if entry.is_symlink() or not os.access(entry, os.R_OK):
            continue
        if not entry.stat().st_mode & stat.S_IROTH:
            yield hidden(Path(entry))
        elif entry.is_dir() and depth > 1:
            yield from _system_secrets(Path(entry), depth - 1)


def hidden(path: Path) -> Mount:
    return Mount("hide folder" if os.path.isdir(path) else "hide file", path)


def of_user(policy: PathPolicy) -> list[Path]:
    """The folders of the toolchains that the home folder, PATH and their own variables lead to."""
    folders = [policy.home / name for name in _IN_HOME]
    folders += (Path(value) for name in ROOT_VARIABLES if os.path.isabs(value := os.environ.get(name, "")))
    for entry in filter(os.path.isabs, os.get_exec_path()):
        folder = Path(os.path.normpath(entry))
        # A command could have made a writable one a link to anywhere.
        if policy.access(folder) == "write" or deepest(SYSTEM_FOLDERS, folder):
            continue
        folders.append(folder)
        if folder.name == "bin" and folder.parent != policy.home:
            folders += (*(folder.parent / name for name in _BESIDE_BIN), *virtualenv(folder.parent))
        if policy.access(folder) == "dotfile":  # Installers put only a link to their program in ~/.local/bin.
            for program in (real(link) for link in folder.glob("*") if link.is_symlink()):
                folders += (program, *virtualenv(program.parent.parent))
    return list(filter(os.path.exists, dict.fromkeys(folders)))


def on_search_paths(policy: PathPolicy) -> list[Path]:
    entries = (entry for name in SEARCH_PATHS for entry in os.environ.get(name, "").split(os.pathsep))
    folders = (Path(os.path.normpath(entry)) for entry in entries if os.path.isabs(entry))
    return [folder for folder in folders if policy.access(folder) != "write"]


def of_project(policy: PathPolicy, top: Path | None) -> list[Path]:
    """The virtualenv and, in a monorepo whose top is `top`, the packages that are installed above the workspace."""
    folders = [path for name in (".venv", "venv") for path in virtualenv(real(policy.workspace / name))]
    # A worktree's commands run the project's virtualenv, which is granted to them by itself or with the project.
    for grant in policy.grants.keys() - {policy.workspace}:
        for environment in (grant, grant / ".venv", grant / "venv"):
            if os.path.isfile(environment / "pyvenv.cfg") and policy.access(real(environment)) in ("read", "write"):
                folders += _python_behind(environment)
    for parent in policy.workspace.parents:
        if within(policy.home, parent):
            break
        is_of_the_project = (top and within(parent, top)) or os.path.isfile(parent / "package.json")
        if is_of_the_project and not os.path.islink(parent / "node_modules"):
            folders.append(parent / "node_modules")
    return folders


def virtualenv(folder: Path) -> list[Path]:
    if not os.path.isfile(folder / "pyvenv.cfg"):
        return []
    return [*(folder / name for name in ("bin", *_BESIDE_BIN)), *_python_behind(folder)]


def read_only_mounts(policy: PathPolicy, paths: list[Path]) -> list[Mount]:
    """Read-only mounts for those of `paths` that exist, are not yet visible, and are safe to show."""
    mounts: list[Mount] = []
    for path in sorted(filter(os.path.exists, set(paths)), key=lambda path: path.parts):
        source = real(path)
        if policy.access(source) not in ("outside", "dotfile") or within(policy.home, source) or len(source.parts) < 3:
            continue
        # A link that is already visible needs only its target.
        visible = [*SYSTEM_FOLDERS, *(mount.target for mount in mounts)]
        target = source if deepest(visible, path) or policy.access(path) in ("read", "write") else path
        if not deepest(visible, target):
            mounts.append(Mount("read", target, source))
    return mounts


def _python_behind(environment: Path) -> Iterator[Path]:
    """The installations that a virtualenv's interpreter leads to. A command can edit that link, so each is checked."""
    link = environment / "bin/python"
    hops = [real(link)]
    while os.path.islink(link) and len(hops) < 10:
        link = Path(os.path.normpath(link.parent / os.readlink(link)))
        hops.append(link)
    if len(hops) == 1:  # It is a copy, as `venv --copies` makes, and finds its library through this setting.
        homes = re.findall(r"^home *= *(/[^\0\n]*?)\s*$", read_small(environment / "pyvenv.cfg"), re.MULTILINE)
        hops += (Path(os.path.normpath(home), "python") for home in homes[:1])
    for prefix in (hop.parent.parent for hop in hops):
        if any(prefix.glob("lib/py*/os.py")):
            yield from (prefix / name for name in ("bin", *_BESIDE_BIN))
