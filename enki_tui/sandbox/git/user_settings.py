"""The user's own git settings and hooks, as commands get them."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from enki_tui.config.secrets import scrubbed
from enki_tui.sandbox.backends.box import identity_of
from enki_tui.sandbox.git.config_files import Settings, as_file, parsed, users_settings
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sandbox.small_files import read_regular, read_small
from enki_tui.sandbox.toolchains import virtualenv

# Other programs keep their tokens in sections of their own, so only those of git and its hooks are passed on.
_SECTIONS = """
add advice alias am apply author blame branch checkout clean clone column commit committer core diff feature fetch
filter format fsck gc gpg grep hook hooks http i18n index init lfs log mailinfo mailmap merge notes pack pretty protocol
pull push rebase receive remote repack rerere revert secrets ssh stash status submodule tag trailer transfer url user
versionsort worktree
""".split()  # noqa: SIM905
_HOLDS_A_SECRET = re.compile(r"\.(extraheader|cookiefile|sslkey|sslcert)$|(token|secret|password|apikey)[^.]*$")
_LOGIN_IN_URL = re.compile(r"https?://[^/\s]*@", re.IGNORECASE)
# These need a terminal or a daemon, lead past the sandbox's proxy, or put hooks into new repositories.
_USELESS_INSIDE = re.compile(r"core\.(pager|editor|askpass|fsmonitor)|(http|remote)\.(.+\.)?proxy|init\.templatedir")
_NAMES_A_FILE = re.compile(
    r"core\.(excludesfile|attributesfile)|commit\.template|blame\.ignorerevsfile|mailmap\.file|diff\.orderfile"
    r"|gpg\.ssh\.(allowedsignersfile|revocationfile)|http\.(.+\.)?sslca(info|path)"
)
_MOST_NESTED = 11  # The main file, and the ten levels of includes that git follows.
_PRE_COMMITS_PYTHON = re.compile(r"^INSTALL_PYTHON='?(/[^'\n]+)", re.MULTILINE)


@dataclass
class UserGit:
    """Conditional includes stay conditional, as they may hold for one repository of the workspace and not another."""

    policy: PathPolicy
    whole: Settings = field(default_factory=list)  # For the workspace, with the secrets. Never for a command.
    sources: dict[Path, object] = field(default_factory=dict)  # The files that were read, and their identities then.
    _for_commands: dict[Path, Settings] = field(default_factory=dict)  # An include's value is an absolute path.

    @classmethod
    def read(cls, policy: PathPolicy) -> "UserGit":
        user = cls(policy, users_settings(policy))
        for file in user._main_files():
            user._read(file)
        return user

    def is_outdated(self) -> bool:
        return any(identity_of(real(path)) != identity for path, identity in self.sources.items())

    def for_commands(self, show: Callable[[str, bytes], str]) -> Settings:
        """`show` gives a command a file with this name and content, and returns its path there."""
        numbers = count()

        def flattened(file: Path, depth: int) -> Iterator[tuple[str, str]]:
            for key, value in self._for_commands.get(file, ()) if depth else ():
                if key == "include.path":
                    yield from flattened(Path(value), depth - 1)
                elif _is_include(key):
                    content = as_file(flattened(Path(value), depth - 1))
                    yield key, show(f"included-{next(numbers)}.gitconfig", content)
                else:
                    yield key, value

        return [*self._usual(), *(pair for file in self._main_files() for pair in flattened(file, _MOST_NESTED))]

    def named_files(self) -> list[Path]:
        return [Path(value) for key, value in self._all() if _NAMES_A_FILE.fullmatch(key) and os.path.isabs(value)]

    def hooks_folder(self, top: Path) -> Path | None:
        """The global hooks. A relative path starts at the top of each repository."""
        name = dict(self.whole).get("core.hookspath")
        return top / os.path.expanduser(name) if name else None

    def hooks_folders(self, top: Path) -> list[Path]:
        """Also those that hold only under some condition."""
        return [top / value for key, value in self._all() if key == "core.hookspath"]

    def _all(self) -> Settings:
        return [*self._usual(), *(pair for settings in self._for_commands.values() for pair in settings)]

    def _usual(self) -> Settings:
        folder = _folder(self.policy)
        return [("core.excludesfile", f"{folder}/ignore"), ("core.attributesfile", f"{folder}/attributes")]

    def _main_files(self) -> list[Path]:
        if named := os.environ.get("GIT_CONFIG_GLOBAL"):
            return [Path(named)]
        return [_folder(self.policy) / "config", self.policy.home / ".gitconfig"]

    def _read(self, file: Path) -> None:
        if file in self.sources:
            return
        self.sources[file] = identity_of(real(file))
        passed = self._for_commands[file] = []
        for key, value in _settings_in(file, self.policy):
            if _is_include(key) and not _LOGIN_IN_URL.search(key):
                included = Path(os.path.normpath(file.parent / os.path.expanduser(value)))
                self._read(included)
                passed.append((_with_absolute_condition(key, file), str(included)))
            elif _may_be_passed(key, value):
                passed.append((key, _expanded(key, value)))


def without_secrets(file: Path, policy: PathPolicy) -> bytes | None:
    """For a file that a repository includes. None if it is fit for commands as it is."""
    settings = _settings_in(file, policy)
    passed = [pair for pair in settings if _may_be_passed(*pair)]
    return None if settings and passed == settings else as_file(passed)


def _settings_in(file: Path, policy: PathPolicy) -> Settings:
    content = read_regular(real(file))
    return (content and parsed(content, policy)) or []


def _is_include(key: str) -> bool:
    return key == "include.path" or (key.startswith("includeif.") and key.endswith(".path"))


def _with_absolute_condition(key: str, file: Path) -> str:
    """The command's copy of the file lies elsewhere, and so may its home folder."""
    parts = re.fullmatch(r"(includeif\.gitdir(?:/i)?:)((?:~|\.)?/.*?)(/?\.path)", key)
    return f"{parts[1]}{real(real(file).parent / os.path.expanduser(parts[2]))}{parts[3]}" if parts else key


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
