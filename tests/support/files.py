"""For the tests of undo."""

import os
import stat
import subprocess
import sys


def state(folder):
    """Each name's content and permissions. A link's content is its target, and a folder's is True."""

    def of(path):
        content = os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()
        return content, stat.S_IMODE(path.lstat().st_mode)

    return {str(path.relative_to(folder)): of(path) for path in folder.rglob("*")}


def without_git(files):
    return {name: value for name, value in files.items() if ".git" not in name.split("/")}


def sh(desk, command, **options):
    assert desk.sh(command, {"continue_newest": True, **options}).ok, desk.results[0].text


def stores(desk):
    return list(desk.home.glob(".cache/enkiball/checkpoints/*"))


def kept_copies(desk):
    """The contents that reverts have put aside."""
    return {path.read_bytes() for store in stores(desk) for path in store.glob("replaced/**/*") if path.is_file()}


_KILLED = """
import itertools, os, sys
from enki_tui.features.checkpoints import restore
from enki_tui.main import main

moment, changes = int(sys.argv.pop()), itertools.count(1)

def dying(change):
    return lambda *args, **more: os._exit(9) if next(changes) == moment else change(*args, **more)

for name in ("restore_entry", "remove_entry", "make_folder"):
    setattr(restore, name, dying(getattr(restore, name)))
main()
"""


def killed_in_a_command(desk, line, moment):
    """Die, with no clean-up, before that many-th change of a file. False if the command made fewer."""
    argv = [sys.executable, "-c", _KILLED, "--cli", "--continue", str(moment)]
    return subprocess.run(argv, input=f"{line}\n", text=True, capture_output=True, cwd=desk.project).returncode == 9
