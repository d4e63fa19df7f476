"""Makes a new worktree usable: git gives it no ignored file, so no .venv, no node_modules and no .env."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from enki_tui.config.settings import WorktreeSettings
from enki_tui.core.entries import ToolResult
from enki_tui.core.errors import ToolError
from enki_tui.core.text import head, plain, tail
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.tools.disk import replace_content
from enki_tui.tools.worktrees.python import virtualenvs_of
from enki_tui.tools.worktrees.scripts import names_in, run_script

# Not node_modules, site-packages or .next: any of those may be what a subagent was asked to build.
CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
RunSetup = Callable[[str], Awaitable[ToolResult]]
_LISTED_BYTES = 600
_OUTPUT_BYTES = 3_000
# In the sandbox a hidden file is a device, which `find` leaves out.
_LIST = """cd "$origin"
git ls-files -z --others --ignored --directory --exclude-standard > "$own/ignored"
shopt -s globstar dotglob nullglob
IFS=$'\\n'
for path in $patterns; do
    if [ -e "$path" ]; then find "./$path" -name .git -prune -o \\( -type f -o -type l \\) -print0; fi
done | sort -zu > "$own/listed"
"""
# A virtualenv's scripts and editable installs hold the project's path.
_COPY = """tar -C "$origin" --null --no-recursion -T "$own/wanted" -cf - |
    tar -C "$copy" --skip-old-files --no-same-owner -xf -
cd "$copy"
shopt -s nullglob
sed -zn 's|/pyvenv.cfg$||p' "$own/wanted" | while IFS= read -r -d '' environment; do
    for file in "$environment"/bin/* "$environment"/lib/*/site-packages/{*.pth,*.egg-link,__editable__*.py}; do
        if [ -f "$file" ] && [ ! -L "$file" ] && grep -qIF "$top" "$file" &&
            ! grep -qxF -- "${file#./}" <<< "$unchanged"; then
            content=$(cat "$file"; echo .)
            for end in / "'" '"' $'\\n' .; do content=${content//"$top$end"/"$tree$end"}; done
            printf %s "${content%.}" > "$file"
        fi
    done
done
"""


@dataclass
class Furnishing:
    """`sandbox` is one for the project, so what is hidden there cannot be copied."""

    sandbox: Sandbox
    settings: WorktreeSettings
    is_withheld: Callable[[Path], bool]
    folder: Path  # Holds the worktree.
    own: Path
    top: Path
    tree: Path
    unchanged: Sequence[str] = ()  # These files are copied as they are.
    has_failed: bool = False

    async def carry_out(self, run_setup: RunSetup) -> str:
        """Returns what to tell the model."""
        origin = self.sandbox.permissions.paths.workspace
        copy = self.tree / origin.relative_to(self.top)
        sentences = []
        ignored: list[str] = []
        try:
            await self._run(_LIST, origin=str(origin), patterns="\n".join(self.settings.include))
            ignored = await asyncio.to_thread(self._allowed, origin, "ignored")
            if wanted := await asyncio.to_thread(self._allowed, origin, "listed"):
                replace_content(self.own / "wanted", b"".join(os.fsencode(name) + b"\0" for name in wanted))
                places = {"origin": str(origin), "copy": str(copy), "top": str(self.top), "tree": str(self.tree)}
                await self._run(_COPY, unchanged="\n".join(self.unchanged), **places)
        except (ToolError, OSError) as error:
            self.has_failed = True
            sentences.append(f"The project's ignored files could not be copied here: {error}")
        if command := self.settings.setup.strip():
            result = await run_setup(command)
            if not result.ok:
                self.has_failed = True
                sentences.append(f"The set-up command `{command}` failed:\n{tail(result.text, _OUTPUT_BYTES)}")
        missing = [
            name for name in ignored if CACHES.isdisjoint(PurePath(name).parts) and not os.path.lexists(copy / name)
        ]
        if missing:
            names = head(", ".join(sorted(missing, key=lambda name: name.rstrip("/").count("/"))), _LISTED_BYTES)
            sentences.append(f"This worktree lacks these files of the project, which git ignores: {names}.")
        for environment in virtualenvs_of(origin):
            if not (copy / environment.name).exists():
                sentences.append(
                    f"You can run {environment}/bin/python here, but install nothing into it. "
                    "PYTHONPATH is set so that it imports this worktree's code: add to that, do not replace it."
                )
        return plain(" ".join(sentences))

    def _allowed(self, origin: Path, listing: str) -> list[str]:
        return [name for name in names_in(self.own / listing) if not self.is_withheld(origin / name)]

    async def _run(self, script: str, **variables: str) -> None:
        await run_script(self.sandbox, script, cwd=self.folder, own=self.own, **variables)
