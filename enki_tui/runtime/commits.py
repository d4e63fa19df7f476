"""Compares the workspace with a git commit. Git runs in the sandbox, since a repository's settings can run programs."""

import asyncio
import os
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from enki_tui.agent.agent import Agent
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import one_line, well_formed
from enki_tui.sandbox.host import run_on_host

_SECONDS = 60
_MOST_BYTES = 50_000_000
MOST_UNTRACKED = 2_000
_NO_SUCH_REF = 3
_TOO_MANY_UNTRACKED = 4
_PRELUDE = """set -o pipefail
git() { command git -c core.fsmonitor=false --no-optional-locks "$@" 2>/dev/null; }
commit=$(git rev-parse -q --verify --end-of-options "$ref^{commit}") || exit 3
"""
_NAMES = 'git ls-files -z; git ls-tree -r -z --name-only "$commit"'
_DIFF = f"""
options="--no-ext-diff --no-textconv --no-color --no-renames --ignore-submodules --src-prefix=a/ --dst-prefix=b/"
git diff $options --relative "$commit" -- "$@" || exit
count=0
while IFS= read -r -d '' name; do
    if ((++count > {MOST_UNTRACKED})); then exit 4; fi
    git diff $options --no-index -- /dev/null "$name"
done < <(git ls-files -z --others --exclude-standard -- "$@")
exit 0
"""
# With the filters, the content is what a checkout would write.
_FILE = """mode=$(git --literal-pathspecs ls-tree "$commit" -- "$1" | cut -c 1-6)
printf '%s\\0' "$mode"
case $mode in
    100*) git cat-file --filters "$commit:./$1" ;;
    120000) git cat-file blob "$commit:./$1" ;;
esac
"""


class Commit:
    """The methods raise ConfigError."""

    def __init__(self, agent: Agent, ref: str) -> None:
        self._agent = agent
        self._ref = ref
        self._paths = agent.permissions.paths

    async def diff(self, names: Sequence[str]) -> tuple[str, bool]:
        """Of these paths, or of all, without the hidden ones. Also says whether it has every untracked file."""
        wanted = [f":(literal){name}" for name in names] or ["."]
        unwanted = [f":(exclude,literal){name}" for name in await self._hidden()]
        output, status = await self._run(_DIFF, *wanted, *unwanted)
        return output.decode(errors="surrogateescape"), status != _TOO_MANY_UNTRACKED

    async def file(self, name: str) -> tuple[str, bytes]:
        """Git's mode, which is empty if the commit lacks the file, and its content."""
        mode, _, content = (await self._run(_FILE, name))[0].partition(b"\0")
        return mode.decode(), content

    def check_writable(self, name: str) -> None:
        """A commit can name any path, also one in .git or above the workspace."""
        path = self._paths.workspace / name
        parts = PurePosixPath(name).parts
        is_inside = not os.path.isabs(name) and ".." not in parts and ".git" not in map(str.lower, parts)
        if not is_inside or os.path.realpath(path.parent) != str(path.parent) or self._paths.is_protected(path):
            raise ConfigError(
                f"{one_line(name, 200)} is protected, or leads out of the workspace, so nothing is changed."
            )

    async def _hidden(self) -> list[str]:
        if not self._agent.permissions.hidden_globs():
            return []
        rules = self._agent.setup.rules()
        names = os.fsdecode((await self._run(_NAMES))[0]).split("\0")[:-1]

        def outermost_hidden() -> list[str]:
            paths = {path for name in names for path in (PurePosixPath(name), *PurePosixPath(name).parents[:-1])}
            hidden = {path for path in paths if rules.withholds("read_file", self._paths.workspace / path)}
            return [str(path) for path in hidden if path.parent not in hidden]

        return await asyncio.to_thread(outermost_hidden)

    async def _run(self, script: str, *arguments: str) -> tuple[bytes, int]:
        agent = self._agent
        workspace = self._paths.workspace
        command = f"ref={shlex.quote(well_formed(self._ref))}\nset -- {shlex.join(arguments)}\n{_PRELUDE}{script}"
        output = bytearray()

        def keep(chunk: bytes) -> None:
            if len(output) <= _MOST_BYTES:
                output.extend(chunk)

        if agent.permissions.sandboxed:
            status = (await agent.sandbox.run(command, keep, cwd=workspace, timeout=_SECONDS, read_only=True)).status
        else:
            status = (await run_on_host(command, keep, cwd=workspace, timeout=_SECONDS)).status
        ref = one_line(self._ref, 80)
        if status == _NO_SUCH_REF:
            raise ConfigError(f"{ref} is no file here, and git knows no such commit.")
        if len(output) > _MOST_BYTES:
            raise ConfigError(f"What differs from {ref} is over 50 MB. Name a path.")
        if status not in (0, _TOO_MANY_UNTRACKED):
            raise ConfigError(f"git could not read {ref} in the sandbox. Try `!git diff {ref}` to see why.")
        return bytes(output), status
