"""Finds what a run has left behind."""

import contextlib
import os
from pathlib import Path


def processes_of(desk, word=""):
    """The command lines, by id, of all that were started with this home or work in this project.

    With `word`, only those in which the first two words hold it.
    """
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            at_home = f"HOME={desk.home}\0".encode() in (folder / "environ").read_bytes()
            if int(folder.name) != os.getpid() and (at_home or (folder / "cwd").readlink() == desk.project):
                found[int(folder.name)] = (folder / "cmdline").read_bytes()
    return {pid: line for pid, line in found.items() if word.encode() in b" ".join(line.split(b"\0")[:2])}
