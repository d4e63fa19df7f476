"""The user's own git settings and hooks, as commands get them."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from enki_tui.config.secrets import scrubbed
from enki_tui.sandbox.git.config_files import Settings, users_settings
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sandbox.small_files import read_small
from enki_tui.sandbox.toolchains import virtualenv

# Other programs keep their tokens in sections of their own, so only git's are passed on.
_SECTIONS = """
add advice alias am apply blame branch checkout clean clone column commit core diff feature fetch filter format fsck gc
gpg grep hook hooks http index init lfs log mailmap merge notes pack pretty protocol pull push rebase receive remote
repack rerere revert ssh stash status submodule tag transfer url user versionsort worktree
""".split()  # noqa: SIM905
_HOLDS_A_SECRET = re.compile(r"\.(extraheader|cookiefile|sslkey|sslcert)$|(token|secret|password|apikey)[^.]*$")
_LOGIN_IN_URL = re.compile(r"https?://[^/\s]*@", re.IGNORECASE)
# These need a terminal or a daemon, lead past the sandbox's proxy, or put hooks into new repositories.
_USELESS_INSIDE = re.compile(r"core\.(pager|editor|askpass|fsmonitor)|(http|remote)\.(.+\.)?proxy|init\.templatedir")
_NAMES_A_FILE = re.compile(
    r"core\.(excludesfile|attributesfile)|commit\.template|blame\.ignorerevsfile|mailmap\.file|diff\.orderfile"
    r"|gpg\.ssh\.(allowedsignersfile|revocationfile)|http\.(.+\.)?sslca(info|path)"
)
_PRE_COMMITS_PYTHON = re.compile(r"^INSTALL_PYTHON='?(/[^'\n]+)", re.MULTILINE)


@dataclass(frozen=True)
class UserGit:
    whole: Settings  # With the secrets. Never for a command.
    for_commands: Settings
    files: list[Path]  # Those that the settings name.

    @classmethod
    def read(cls, policy: PathPolicy) -> "UserGit":
        whole = users_settings(policy)
        folder = _folder(policy)
        usual = [("core.excludesfile", f"{folder}/ignore"), ("core.attributesfile", f"{folder}/attributes")]
        passed = [(key, _expanded(key, value)) for key, value in (*usual, *whole) if _may_be_passed(key, value)]
        named = (value for key, value in dict(passed).items() if _NAMES_A_FILE.fullmatch(key))
        return cls(whole, passed, [Path(name) for name in named if os.path.isabs(name)])

    def hooks_folder(self, top: Path) -> Path | None:
        """The global hooks. A relative path starts at the top of each repository."""
        name = dict(self.for_commands).get("core.hookspath")
        return top / name if name else None


def settings_files(policy: PathPolicy) -> list[Path]:
    return [real(os.environ.get("GIT_CONFIG_GLOBAL") or policy.home / ".gitconfig"), real(_folder(policy) / "config")]


def needed_by_hooks(folder: Path) -> Iterator[Path]:
    """What must be readable, since git skips a hook that it cannot find without a word."""
    with contextlib.suppress(OSError):
        hooks = [hook for hook in folder.iterdir() if hook.is_file() and os.access(hook, os.X_OK)]
        # A repository's settings may name any folder, and this must not show one that holds no hook.
        for hook in (
            hook for hook in hooks if re.fullmatch(r"(pre|post|prepare|commit|applypatch|reference)-[a-z-]+", hook.name)
        ):
            yield from (folder, real(hook))
            for python in _PRE_COMMITS_PYTHON.findall(read_small(hook)):
                yield from virtualenv(Path(python).parent.parent)


def _folder(policy: PathPolicy) -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or policy.home / ".config", "git")


def _may_be_passed(key: str, value: str) -> bool:
    if key.partition(".")[0] not in _SECTIONS or _USELESS_INSIDE.fullmatch(key) or _HOLDS_A_SECRET.search(key):
        return False
    # A signing key is named by its fingerprint or its public half, which look like secrets.
    return key == "user.signingkey" or not (_LOGIN_IN_URL.search(f"{key} {value}") or scrubbed(value, ()) != value)


def _expanded(key: str, value: str) -> str:
    """Under a weaker back end, `~` is another folder."""
    return os.path.expanduser(value) if _NAMES_A_FILE.fullmatch(key) or key == "core.hookspath" else value
