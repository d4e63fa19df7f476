"""A sandboxed command's environment, built from nothing."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

from enki_tui.sandbox.small_files import read_small
from enki_tui.sandbox.toolchains import ROOT_VARIABLES, SEARCH_PATHS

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
# In a new home folder these checks would run at once, and even `npm test` would have the user asked about a host.
_NO_CALLS_HOME = {
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    "NO_UPDATE_NOTIFIER": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "DO_NOT_TRACK": "1",
}
_ALWAYS = re.compile(
    r"PATH|LANG|LANGUAGE|LC_[A-Z]+|TZ|USER|LOGNAME|CONDA_DEFAULT_ENV|PYENV_VERSION|RUSTUP_TOOLCHAIN"
    r"|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)"
)
_PROXIES = re.compile(r"(https?|ftp|all|no)_proxy|pip_proxy", re.IGNORECASE)
_CERTIFICATES = re.compile(
    r"SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CA(INFO|PATH)|PIP_CERT"
    r"|(NPM_CONFIG|CARGO_HTTP)_CA(FILE|INFO)"
)
_MIRRORS = re.compile(
    r"(PIP|UV)_(EXTRA_)?INDEX_URL|PIP_TRUSTED_HOST|UV_(DEFAULT_INDEX|INSECURE_HOST)|NPM_CONFIG_(@.+:)?REGISTRY|GOPROXY",
    re.IGNORECASE,
)
# Of the terminal, the desktop and the shell. That a command lacks them is no news to the model.
_UNINTERESTING = re.compile(
    r"(XDG|SSH|DBUS|GNOME|GTK|QT|KDE|GDM|WAYLAND|TMUX|TERM|ITERM"
    r"|KITTY|WEZTERM|VTE|VSCODE|LESS|LS|ZSH|P9K|BASH|TEXTUAL)_.*|_.*"
    r"|HOME|PWD|OLDPWD|SHELL|SHLVL|DISPLAY|XAUTHORITY|COLORTERM|TMUX|EDITOR|VISUAL|MAIL"
    r"|HOSTNAME|TMPDIR|LINES|COLUMNS|LESS\w*|PS\d"
)
# Mirrors and their certificates, in files that may also hold tokens: the variable, the files, and the key in them.
_MIRROR_SETTINGS = (
    ("NPM_CONFIG_REGISTRY", (".npmrc",), "registry"),
    ("npm_config_{key}", (".npmrc",), r"@[\w.-]+:registry"),
    ("NPM_CONFIG_CAFILE", (".npmrc",), "cafile"),
    ("PIP_CERT", (".pip/pip.conf", ".config/pip/pip.conf"), "cert"),
    ("PIP_INDEX_URL", (".pip/pip.conf", ".config/pip/pip.conf"), "index[-_]url"),
    ("PIP_EXTRA_INDEX_URL", (".pip/pip.conf", ".config/pip/pip.conf"), "extra[-_]index[-_]url"),
    ("PIP_TRUSTED_HOST", (".pip/pip.conf", ".config/pip/pip.conf"), "trusted[-_]host"),
)


def command_environment(
    home: Path, passed: Sequence[str], *, network: Literal["none", "proxy", "host"]
) -> dict[str, str]:
    def is_passed_on(name: str, value: str) -> bool:
        if name in ROOT_VARIABLES or name in SEARCH_PATHS or _ALWAYS.fullmatch(name):
            return True
        if _PROXIES.fullmatch(name):
            return network == "host"
        # A mirror's address is not passed on if it has a password in it.
        return network != "none" and bool(
            _CERTIFICATES.fullmatch(name) or (_MIRRORS.fullmatch(name) and "@" not in value)
        )

    mirrors = {} if network == "none" else dict(_configured_mirrors(home))
    return {
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        **{name: value for name, value in (mirrors | dict(os.environ)).items() if is_passed_on(name, value)},
        **UNATTENDED,
        **utf_8_locale(),
        "HOME": str(home),
        "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",
        **_NO_CALLS_HOME,
        "UV_LINK_MODE": "copy",  # Its cache is on another mount than the workspace, and it would warn of that.
        **{name: os.environ[name] for name in passed if name in os.environ},
    }


def for_read_only_workspace(tmp: Path) -> dict[str, str]:
    """Test runners and linters keep caches in the project, and some fail if they cannot."""
    return {
        "PYTEST_ADDOPTS": f"-o cache_dir={shlex.quote(f'{tmp}/.pytest_cache')}",
        "RUFF_CACHE_DIR": f"{tmp}/.ruff_cache",
        "MYPY_CACHE_DIR": f"{tmp}/.mypy_cache",
        "COVERAGE_FILE": f"{tmp}/.coverage",
        "HYPOTHESIS_STORAGE_DIRECTORY": f"{tmp}/.hypothesis",
        "UV_NO_SYNC": "1",
    }


def withheld_variables(home: Path, passed: Collection[str]) -> list[str]:
    """The names of the user's variables that a command might miss."""
    given = command_environment(home, (), network="host").keys() | passed
    return sorted(
        name for name in os.environ if name not in given and name.isidentifier() and not _UNINTERESTING.fullmatch(name)
    )


def utf_8_locale() -> dict[str, str]:
    """The variable to override if the user's locale is not UTF-8, since commands and their output always are."""
    deciding = next((name for name in ("LC_ALL", "LC_CTYPE", "LANG") if os.environ.get(name)), None)
    if deciding is None or re.search("utf-?8", os.environ[deciding], re.IGNORECASE):
        return {}
    return {"LC_ALL" if deciding == "LC_ALL" else "LC_CTYPE": "C.UTF-8"}


def _configured_mirrors(home: Path) -> Iterator[tuple[str, str]]:
    """The user's package mirrors, as variables. Without them, private packages would be looked up publicly."""
    for variable, files, key in _MIRROR_SETTINGS:
        # Only for pip does a list go on in the indented lines that follow.
        more_lines = r"(\n[ \t]+.*)*" if variable.startswith("PIP") else ""
        for text in (read_small(home / name) for name in files):
            for match in re.finditer(rf"^(?P<key>{key})\s*[=:](?P<values>.*{more_lines})", text, re.MULTILINE):
                values = re.findall(r"[^\s\0\"']+", re.sub(r"\s[#;].*", "", match["values"]))
                if values and "${" not in match["values"]:  # Commands would lack the variable that it names.
                    yield variable.format(key=match["key"]), " ".join(values)


def network_files(home: Path) -> list[Path]:
    """The files that DNS and TLS need, which may lie outside /etc: resolv.conf is often a link into /run."""
    variables = dict(_configured_mirrors(home)) | dict(os.environ)
    certificates = [value for name, value in variables.items() if _CERTIFICATES.fullmatch(name)]
    return [Path(path) for path in ("/etc/resolv.conf", *certificates) if os.path.isabs(path)]
