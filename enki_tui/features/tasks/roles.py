"""What a subagent is: its prompt, its tools, its model and its limits, from a Markdown file."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path

from enki_tui.config.front_matter import FrontMatter
from enki_tui.config.tool_names import PATCH, our_name
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import one_line

DEFAULT_ROLE = "worker"


@dataclass(frozen=True)
class Role:
    """The definition of one kind of subagent."""

    name: str
    description: str
    prompt: str
    tools: tuple[str, ...] | None = None  # None for all of its parent's.
    denied_tools: tuple[str, ...] = ()
    model: str = ""
    max_steps: int | None = None
    seconds: int | None = None
    read_only: bool = False
    worktree: bool = False
    has_hooks: bool = False

    def has(self, tool: str) -> bool:
        if self.denies(tool):
            return False
        if self.tools is None or tool == "recall":
            return True
        return _is_among(tool, self.tools) or (PATCH in self.tools and tool in ("edit", "write_file"))

    def denies(self, tool: str) -> bool:
        return _is_among(tool, self.denied_tools)


def _is_among(tool: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(tool.lower(), glob) or tool.lower().startswith(f"{glob}__") for glob in patterns)


@lru_cache(maxsize=256)
def parsed(file_name: str, text: str) -> Role:
    head = FrontMatter.of(text)

    def tools(key: str) -> tuple[str, ...]:
        if narrowed := [name for name in head.names(key) if "(" in name]:
            raise ConfigError(f"{key} takes whole tools, not {narrowed[0]}")
        return tuple(our_name(name).lower() for name in head.names(key))

    def number(*keys: str) -> int | None:
        for key in keys:
            if word := head.word(key):
                if not (word.isdecimal() and 0 < len(word.lstrip("0")) < 9):
                    raise ConfigError(f"{key} must be a whole number from 1, not {word[:40]!r}")
                return int(word)
        return None

    if not head.body:
        raise ConfigError("it has no prompt")
    return Role(
        "-".join((head.word("name") or file_name).lower().split()),
        one_line(head.text("description") or head.body, 300),
        head.body,
        tools("tools") if "tools" in head.written else None,
        tools("disallowed-tools") + tools("disallowedtools"),
        head.word("model"),
        number("max-steps", "maxturns"),
        number("timeout"),
        head.flag("read-only") or head.word("permissionmode").lower() == "plan",
        head.flag("worktree") or head.word("isolation").lower() == "worktree",
        "hooks" in head.written,
    )


@cache
def _shipped() -> dict[str, str]:
    return {
        path.stem: path.read_text("utf-8") for path in sorted(Path(__file__).with_name("shipped_roles").glob("*.md"))
    }


def roles_in(
    texts: Mapping[str, str], enabled: Collection[str] | None, warn: Callable[[str], object]
) -> dict[str, Role]:
    """`texts` are the user's role files, by name. A file replaces the shipped role of its name, even if invalid."""
    roles: dict[str, Role] = {}
    for name, text in (_shipped() | dict(texts)).items():
        try:
            role = parsed(name.rpartition("/")[2], text)
            roles[role.name] = role
        except ConfigError as error:
            warn(f"agents/{name}.md is left out: {error}.")
    wanted = roles if enabled is None else [name.lower() for name in enabled]
    return {name: role for name, role in roles.items() if name in wanted}
