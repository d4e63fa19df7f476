"""How a rule is written: TOOL or TOOL(GLOB). Permissions and a hook's `if` share it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import get_args

from enki_tui.config.host_names import split_host
from enki_tui.config.tool_names import our_name
from enki_tui.core.errors import ConfigError
from enki_tui.core.tool import Need

HOST_COMMAND = "host_command"
SANDBOX = "sandbox"
NETWORK = "network"
HIDE = "hide"
RULE_KINDS = (HOST_COMMAND, SANDBOX, NETWORK, HIDE)  # These name no tool.
READ_RULES = ("read_file",)
WRITE_RULES = ("write_file", "edit")


@dataclass(frozen=True)
class Rule:
    """A parsed permission rule, such as `run_command(git push*)`."""

    text: str
    tool: str
    glob: str  # "*" for a rule that names only a tool.
    port: int | None = None  # Of a network rule. None stands for all.

    @property
    def has_glob(self) -> bool:
        return "(" in self.text

    def is_for(self, tool: str) -> bool:
        tool = tool.lower()
        return fnmatchcase(tool, self.tool) or ("__" in self.tool and tool.startswith(f"{self.tool}__"))

    def fits(self, text: str) -> bool:
        """Whether the glob matches. `git push *` also matches `git push` alone."""
        return fnmatchcase(text, self.glob) or (self.glob.endswith(" *") and fnmatchcase(text, self.glob[:-2]))

    def fits_host(self, host: str) -> bool:
        glob = self.glob.lower().removeprefix("domain:").strip().rstrip(".")
        host = host.lower().rstrip(".")
        return glob in ("*", host) or (glob.startswith("*.") and host.endswith(glob[1:]))

    def may_fit_host(self, host: str) -> bool:
        """A looser match for deny and ask rules, in which a wildcard may be anywhere in the host."""
        return self.fits_host(host) or fnmatchcase(host.lower().rstrip("."), self.glob.lower().removeprefix("domain:"))


@lru_cache(maxsize=4096)
def parse_rule(text: str) -> Rule:
    match = re.fullmatch(r"([\w*-]+)\s*(?:\((.+)\))?", text.strip(), re.DOTALL)
    if match is None or "\0" in text:
        raise ConfigError(f"{text!r} is not a rule. Write TOOL or TOOL(GLOB), such as run_command(git push*).")
    if match[1].lower() == HIDE and match[2]:
        if match[2].isspace():
            raise ConfigError(f"{text!r} names no file.")
        return Rule(text, HIDE, match[2].strip())
    if re.match(r"[^(]*\)[\s,|]+[\w*-]+\(", match[2] or ""):
        raise ConfigError(f"{text!r} is several rules. List each one separately.")
    tool = our_name(match[1]).lower()
    glob = (match[2] or "*").strip()
    if tool == NETWORK:
        return _network_rule(text, glob)
    if glob.lower() != "domain:*":
        glob = re.sub(r":\*\Z", " *", glob)
    rule = Rule(text, tool, glob.lower() if tool == SANDBOX else glob)
    if tool == SANDBOX and not any(map(rule.fits, get_args(Need))):
        raise ConfigError(
            f"Unknown rule {text!r}. Those for the sandbox are sandbox(network), sandbox(git), sandbox(credentials), "
            "sandbox(*)."
        )
    return rule


def _network_rule(text: str, glob: str) -> Rule:
    try:
        return Rule(text, NETWORK, *split_host(glob.lower().removeprefix("domain:").removesuffix(":*")))
    except ValueError:
        raise ConfigError(
            f"{text!r} names no host. Write one without a scheme or a path, such as network(pypi.org), "
            "network(*.github.com) or network(localhost:5432)."
        ) from None


def hide_rules(globs: Iterable[str]) -> list[str]:
    """The deny rules that `--hide` and `sandbox.hide` stand for."""
    return [f"{HIDE}({glob or ' '})" for glob in globs]


def rule_error(text: str) -> str:
    """Why the text is not a valid rule, or an empty string if it is one."""
    try:
        parse_rule(text)
    except ConfigError as error:
        return str(error)
    return ""
