"""Finds the rules and hooks that do not do what they seem to, since such a guard would fail without a word."""

from collections.abc import Collection, Iterator, Sequence

from enki_tui.config.hook_settings import Hook
from enki_tui.config.host_names import LOCALHOST
from enki_tui.config.rule_syntax import HIDE, HOST_COMMAND, NETWORK, RULE_KINDS, SANDBOX, parse_rule
from enki_tui.config.tool_names import ALIASES, NAMES_OF_SOME_CALLS, ONLY_THEIRS
from enki_tui.features.hooks import without_a_tool
from enki_tui.features.permissions import Rules


def without_their_tool(rules: Rules, hooks: Sequence[Hook], tools: Collection[str]) -> list[str]:
    conditions = (parse_rule(condition) for hook in hooks for condition in hook.conditions)
    known = (*tools, *RULE_KINDS, *NAMES_OF_SOME_CALLS)
    named = [
        f"The rule {rule.text!r}"
        for rule in (*rules.allow, *rules.ask, *rules.deny, *conditions)
        # An MCP server's tools may be yet to come, and Claude Code's settings name tools that are off here.
        if not (rule.tool.startswith("mcp__") or rule.text.partition("(")[0] in (*ALIASES, *ONLY_THEIRS))
        and not any(map(rule.is_for, known))
    ]
    named += (f"The {hook.event} matcher {hook.matcher!r}" for hook in without_a_tool(hooks, tools))
    return [f"{what} names no tool that is there now." for what in dict.fromkeys(named)]


def without_effect(rules: Rules, *, is_sandboxed: bool) -> Iterator[str]:
    for rule in rules.allow:
        if rule.tool == NETWORK and rule.glob == LOCALHOST and rule.port is None:
            yield f"The rule {rule.text!r} opens nothing. Name the service's port, as in network(localhost:5432)."
        elif rule.tool == NETWORK and "*" in rule.glob.removeprefix("*.") and rule.glob != "*":
            yield f"The rule {rule.text!r} opens nothing. To allow, a wildcard must come first, as in *.example.com."
        elif rule.tool == SANDBOX and rule.glob == "credentials":
            yield f"The rule {rule.text!r} has no effect: you are asked each time that a command needs them."
    unenforced = [rule.text for rule in rules.deny if rule.tool in (HIDE, NETWORK)]
    if unenforced and not is_sandboxed:
        yield f"Without the sandbox, commands are not bound by {', '.join(unenforced)}."
    elif unenforced and any(rule.tool == HOST_COMMAND for rule in rules.allow):
        yield f"The commands that your host_command rules allow are not bound by {', '.join(unenforced)}."
