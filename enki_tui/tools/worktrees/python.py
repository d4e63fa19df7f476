"""Keeps a project's Python environment from importing the project's code in place of the worktree's."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from enki_tui.sandbox.policy import real, within
from enki_tui.sandbox.small_files import read_small


def virtualenvs_of(workspace: Path) -> list[Path]:
    folders = (workspace / name for name in (".venv", "venv"))
    return [folder for folder in folders if real(folder) == folder and os.path.isfile(folder / "pyvenv.cfg")]


def editable_folders(workspace: Path, top: Path, tree: Path) -> list[Path]:
    """The worktree's copies of the folders that `pip install -e` has put on the path. PYTHONPATH comes before those."""
    environments = virtualenvs_of(workspace)
    environments += (Path(python).parent.parent for python in filter(None, map(shutil.which, ("python", "python3"))))
    environments.append(Path.home() / ".local")
    found = (folder for environment in dict.fromkeys(environments) for folder in _installed_in(environment))
    own = (folder for folder in found if within(folder, top) and "site-packages" not in folder.parts)
    return [tree / folder.relative_to(top) for folder in dict.fromkeys(own)]


def _installed_in(environment: Path) -> Iterator[Path]:
    for packages in environment.glob("lib/python*/*-packages"):
        for file in sorted(packages.glob("*.pth")):
            yield from map(real, re.findall(r"^(/[^\0\n:]*?)\s*$", read_small(file), re.MULTILINE))
        for finder in sorted(packages.glob("__editable___*_finder.py")):  # Of setuptools, which names each package.
            for mapping in re.findall(r"^MAPPING\b.*", read_small(finder), re.MULTILINE):
                yield from (real(path).parent for path in re.findall(r": '(/[^\0':]*)'", mapping))
