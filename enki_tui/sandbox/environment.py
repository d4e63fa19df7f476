"""A sandboxed command's environment, built from nothing, and its git identity."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.small_files import read_small
from enki_tui.sandbox.toolchains import ROOT_VARIABLES

GIT_SETTINGS = Path("/run/enkiball/gitconfig")
# Commands have no terminal, and nobody to answer a prompt.
UNATTENDED = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}
_ALWAYS = re.compile(
    r"PATH|LANG|LANGUAGE|LC_[A-Z]+|TZ|USER|LOGNAME|CONDA_DEFAULT_ENV|PYENV_VERSION|RUSTUP_TOOLCHAIN"
    r"|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)"
)
_PROXIES = re.compile(r"(https?|ftp|all|no)_proxy|pip_proxy", re.IGNORECASE)
_CERTIFICATES = re.compile(r"SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CA(INFO|PATH)|PIP_CERT")
_MIRRORS = re.compile(r"(PIP|UV)_(EXTRA_)?INDEX_URL|UV_DEFAULT_INDEX|NPM_CONFIG_REGISTRY|GOPROXY", re.IGNORECASE)
_GIT_KEYS = r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|excludesfile)|filter\..+)$"
# Mirrors that are set in files which may also hold tokens: the equivalent variable, the files, and the key in them.
_MIRROR_SETTINGS = (
    ("NPM_CONFIG_REGISTRY", (".npmrc",), "registry"),
    ("PIP_INDEX_URL", (".pip/pip.conf", ".config/pip/pip.conf"), "index[-_]url"),
    ("PIP_EXTRA_INDEX_URL", (".pip/pip.conf", ".config/pip/pip.conf"), "extra[-_]index[-_]url"),
)


def command_environment(home: Path, passed: Sequence[str], *, network: bool) -> dict[str, str]:
    def is_passed_on(name: str, value: str) -> bool:
        if name in ROOT_VARIABLES or _ALWAYS.fullmatch(name):
            return True
        # A mirror's address is not passed on if it has a password in it.
        is_mirror = _MIRRORS.fullmatch(name) and "@" not in value
        return network and bool(_PROXIES.fullmatch(name) or _CERTIFICATES.fullmatch(name) or is_mirror)

    mirrors = dict(_configured_mirrors(home)) if network else {}
    return {
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        **{name: value for name, value in (mirrors | dict(os.environ)).items() if is_passed_on(name, value)},
        **UNATTENDED,
        **utf_8_locale(),
        "HOME": str(home),
        "GIT_CONFIG_SYSTEM": str(GIT_SETTINGS),
        "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",
        **{name: os.environ[name] for name in passed if name in os.environ},
    }


def utf_8_locale() -> dict[str, str]:
    """The variable to override if the user's locale is not UTF-8, since commands and their output always are."""
    deciding = next((name for name in ("LC_ALL", "LC_CTYPE", "LANG") if os.environ.get(name)), None)
    if deciding is None or re.search("utf-?8", os.environ[deciding], re.IGNORECASE):
        return {}
    return {"LC_ALL" if deciding == "LC_ALL" else "LC_CTYPE": "C.UTF-8"}


def _configured_mirrors(home: Path) -> Iterator[tuple[str, str]]:
    """The user's package mirrors, as variables. Without them, private packages would be looked up publicly."""
    for variable, files, key in _MIRROR_SETTINGS:
        for text in (read_small(home / name) for name in files):
            yield from ((variable, url) for url in re.findall(rf"^{key}\s*[=:]\s*(http[^\s\0]+)", text, re.MULTILINE))


def network_files() -> list[Path]:
    """The files that DNS and TLS need, which may lie outside /etc: resolv.conf is often a link into /run."""
    certificates = [value for name, value in os.environ.items() if _CERTIFICATES.fullmatch(name)]
    return [Path(path) for path in ("/etc/resolv.conf", *certificates) if os.path.isabs(path)]


def git_settings(policy: PathPolicy) -> tuple[bytes, Path]:
    """A git config with the user's name and filters (Git LFS) but no credentials, and their global ignore file."""
    values = dict(_users_git_values(policy))
    default_ignore = Path(os.environ.get("XDG_CONFIG_HOME") or policy.home / ".config", "git/ignore")
    ignore = Path(os.path.expanduser(values.get("core.excludesfile", default_ignore)))
    # safe.directory is needed because the workspace may belong to a user who is not mapped in the sandbox.
    values |= {"include.path": "/etc/gitconfig", "safe.directory": "*", "core.excludesfile": str(ignore)}
    lines = []
    for key, value in sorted(values.items(), key=lambda item: item[0] != "include.path"):
        section, *middle, name = key.split(".")
        heading = f"{section} {_quoted('.'.join(middle))}" if middle else section
        lines.append(f"[{heading}]\n{name} = {_quoted(value)}\n")
    return os.fsencode("".join(lines)), ignore


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _users_git_values(policy: PathPolicy) -> list[tuple[str, str]]:
    git = policy.find_program("git")
    if git is None:
        return []
    # Run in the workspace so that includeIf picks the right identity. `--global` uses none of the project's settings.
    argv = [str(git), "config", "--global", "--includes", "--null", "--get-regexp", _GIT_KEYS]
    try:
        listed = subprocess.run(argv, cwd=policy.workspace, stdin=subprocess.DEVNULL, capture_output=True, timeout=2)
    except (OSError, subprocess.TimeoutExpired):
        return []
    pairs = (item.partition("\n") for item in os.fsdecode(listed.stdout).split("\0") if item)
    return [(key, value) for key, _, value in pairs]
