"""Reads and writes git's settings with git itself, on the host, in a way that obeys no repository."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from enki_tui.sandbox.policy import PathPolicy

Settings = list[tuple[str, str]]  # In order, as a key may be repeated. Its section and its name are in lower case.
_SECONDS = 5
_ISOLATED = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_DIR": os.devnull}


def users_settings(policy: PathPolicy) -> Settings:
    # Run in the workspace so that includeIf picks the right identity. `--global` uses none of the project's settings.
    listed = _git_config(policy, ["--global", "--includes", "--null", "--list"], cwd=policy.workspace, env=os.environ)
    return _pairs(listed or b"")


def parsed(content: bytes, policy: PathPolicy) -> Settings | None:
    """None if git cannot read it."""
    listed = _git_config(policy, ["--file", "-", "--no-includes", "--null", "--list"], stdin=content)
    return None if listed is None else _pairs(listed)


def edited(content: bytes, changes: Mapping[str, Sequence[str]], policy: PathPolicy) -> bytes:
    """The file with these values for these keys, and its comments and other keys as they were. Raises OSError."""
    with tempfile.TemporaryDirectory(prefix="enkiball-") as folder:
        file = Path(folder, "config")
        file.write_bytes(content)
        for key, values in changes.items():
            _git_config(policy, ["--file", str(file), "--unset-all", key])  # It fails if there is none.
            for value in values:
                if _git_config(policy, ["--file", str(file), "--add", "--", key, value]) is None:
                    raise OSError(f"git could not set {key}")
        return file.read_bytes()


def as_file(settings: Iterable[tuple[str, str]]) -> bytes:
    lines = []
    for key, value in settings:
        section, *middle, name = key.split(".")
        heading = f"{section} {_quoted('.'.join(middle))}" if middle else section
        lines.append(f"[{heading}]\n{name} = {_quoted(value)}\n")
    return os.fsencode("".join(lines))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _pairs(listed: bytes) -> Settings:
    items = (item.partition("\n") for item in os.fsdecode(listed).split("\0") if item)
    return [(key, value if has_value else "true") for key, has_value, value in items]


def _git_config(
    policy: PathPolicy,
    arguments: list[str],
    *,
    stdin: bytes = b"",
    cwd: Path = Path("/"),
    env: Mapping[str, str] = _ISOLATED,
) -> bytes | None:
    git = policy.find_program("git")
    if git is None:
        return None
    try:
        done = subprocess.run(
            [git, "config", *arguments], input=stdin, cwd=cwd, env=env, capture_output=True, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None
