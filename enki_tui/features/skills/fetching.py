"""Copies of git repositories that hold skills. Nothing is fetched unless the user asks."""

import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from enki_tui.config.files import write_json
from enki_tui.config.text_files import read_text
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import one_line, strict_json
from enki_tui.features.skills.shelves import Shelves
from enki_tui.features.skills.skill import Skill, is_skill_file
from enki_tui.sandbox.environment import UNATTENDED
from enki_tui.sandbox.policy import within
from enki_tui.sandbox.process import kill_group, run_process

_SECONDS = 300
# The ext:: protocol is left out, because it runs a command.
_PROTOCOLS = "https:http:ssh:git:file"


def fetched_urls(shelves: Shelves) -> list[str]:
    path = _list_file(shelves)
    try:
        return [str(url) for url in strict_json(read_text(path))] if path.exists() else []
    except (ValueError, TypeError):
        raise ConfigError(f"{path} is not a JSON list of URLs.") from None


def shown(url: str) -> str:
    return re.sub(r"://[^/]*@", "://", url)


async def fetch(shelves: Shelves, url: str) -> list[Skill]:
    """Fetch the skills at URL[#BRANCH or TAG]. An earlier copy is replaced only if the new one has a skill."""
    address, _, ref = url.partition("#")
    local = shelves.policy.workspace / os.path.expanduser(address)
    if os.path.isdir(local):
        address = local.resolve().as_uri()
    url = f"{address}#{ref}" if ref else address
    urls = fetched_urls(shelves)
    copy = _folder_of(shelves, url)
    try:
        shelves.fetched.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=shelves.fetched) as name:
            new = Path(name, "new")
            await _clone(shelves, address, ref, new)
            shutil.rmtree(new / ".git")  # It holds the URL, perhaps with a password, and commands can see this folder.
            if not any(is_skill_file(name) for _, _, names in os.walk(new) for name in names):
                raise ConfigError(f"{shown(url)} has no SKILL.md.")
            if copy.exists():
                copy.rename(Path(name, "old"))
            new.rename(copy)
    except OSError as error:
        raise ConfigError(f"Cannot write to {shelves.fetched}: {error.strerror}.") from None
    write_json(_list_file(shelves), list(dict.fromkeys([*urls, url])))
    shelves.rescan()
    return [skill for skill in shelves.registry.found if within(skill.root, copy)]


def forget(shelves: Shelves, given: str) -> None:
    urls = fetched_urls(shelves)
    gone = [url for url in urls if given in (url, shown(url))]
    if not gone:
        raise ConfigError(f"No skills were fetched from {shown(given)}. /skills lists the URLs.")
    write_json(_list_file(shelves), [url for url in urls if url not in gone])
    for url in gone:
        shutil.rmtree(_folder_of(shelves, url), ignore_errors=True)
    shelves.rescan()


def _list_file(shelves: Shelves) -> Path:
    return shelves.fetched.with_suffix(".json")


def _folder_of(shelves: Shelves, url: str) -> Path:
    name = re.sub(r"[^\w-]", "-", Path(url.partition("#")[0]).stem)[:40].strip("-")
    return shelves.fetched / f"{name}-{hashlib.sha256(os.fsencode(url)).hexdigest()[:8]}".lstrip("-")


async def _clone(shelves: Shelves, address: str, ref: str, target: Path) -> None:
    git = shelves.policy.find_program("git")
    if git is None:
        raise ConfigError("Fetching skills needs git, which is not installed.")
    output = bytearray()
    branch = [f"--branch={ref}"] if ref else []
    argv = [str(git), "clone", "--quiet", "--depth=1", "--template=", *branch, "--", address, str(target)]
    env = dict(os.environ) | UNATTENDED | {"GIT_ALLOW_PROTOCOL": _PROTOCOLS}
    status = await run_process(argv, output.extend, kill=kill_group, cwd=target.parent, env=env, timeout=_SECONDS)
    if status != 0:
        why = f"it took over {_SECONDS} s" if status is None else one_line(output.decode(errors="replace"), 400)
        raise ConfigError(shown(f"Cannot fetch {shown(address)}: {why}"))
