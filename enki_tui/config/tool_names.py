"""The names by which Claude Code knows our tools, for rules, hooks and roles that were written for it."""

# Where several stand for one tool, the first is the current name.
ALIASES = {
    "Bash": "run_command",
    "Read": "read_file",
    "Edit": "edit",
    "MultiEdit": "edit",
    "Write": "write_file",
    "Grep": "grep",
    "Glob": "list_dir",
    "LS": "list_dir",
    "WebFetch": "web_request",
    "WebSearch": "web_search",
    "Agent": "agent",
    "Task": "agent",
    "TodoWrite": "plan",
    "Skill": "skill",
}
# Claude Code also has these tools. We have no equivalent, so rules for them have no effect.
ONLY_THEIRS = ("NotebookEdit", "NotebookRead", "SlashCommand", "PowerShell", "BashOutput", "KillShell", "ExitPlanMode")
# In any other letter case, `task` is our own tool of that name.
_IN_ANY_CASE = {theirs.lower(): ours for theirs, ours in ALIASES.items() if theirs != "Task"}


def our_name(name: str) -> str:
    return ALIASES.get(name) or _IN_ANY_CASE.get(name.lower(), name)


def their_names(tool: str) -> list[str]:
    return [theirs for theirs, ours in ALIASES.items() if ours == tool]
