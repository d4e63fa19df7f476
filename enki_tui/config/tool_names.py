"""The words of other agents for our tools: Claude Code's, Codex's, opencode's and pi's.

Rules, hooks and roles may use Claude Code's names. A model's calls may use any of them: see tools/translation.py.
"""

from typing import Any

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
    "AskUserQuestion": "ask_user",
    "Skill": "skill",
}
# Claude Code also has these tools. We have no equivalent, so rules for them have no effect.
ONLY_THEIRS = ("SlashCommand", "PowerShell", "ExitPlanMode")
# In any other letter case, `task` is our own tool of that name.
_IN_ANY_CASE = {theirs.lower(): ours for theirs, ours in ALIASES.items() if theirs != "Task"}

PATCH = "apply_patch"
# OpenAI's models, which are trained on it, at whichever provider.
MODELS_THAT_PATCH = r"[/.:](gpt-?(\d|oss)|o\d\b|codex)"
NOTEBOOK_EDIT = "NotebookEdit"
NOTEBOOK_READ = "NotebookRead"
TASK_ACTIONS = {"output": ("BashOutput", "TaskOutput"), "stop": ("KillShell", "KillBash", "TaskStop")}
# These stand for some calls of a tool, which say so in `Effects.also_called`.
NAMES_OF_SOME_CALLS = {PATCH: "edit", NOTEBOOK_EDIT: "edit", NOTEBOOK_READ: "read_file"}
NAMES_OF_SOME_CALLS |= {name: "task" for names in TASK_ACTIONS.values() for name in names}

# The names that only calls use, each with our tool and the arguments that the name implies.
CALL_NAMES: dict[str, tuple[str, dict[str, Any]]] = {
    "shell": ("run_command", {}),
    "shell_command": ("run_command", {}),
    "local_shell": ("run_command", {}),
    "container.exec": ("run_command", {}),
    "exec_command": ("run_command", {}),
    "view_image": ("read_image", {}),
    "grep_files": ("grep", {"output": "files"}),
    "list": ("list_dir", {}),
    "find": ("list_dir", {}),
    "patch": (PATCH, {}),
    "update_plan": ("plan", {}),
    "request_user_input": ("ask_user", {}),
    "question": ("ask_user", {}),
    "spawn_agent": ("agent", {}),
    NOTEBOOK_EDIT: ("edit", {}),
    NOTEBOOK_READ: ("read_file", {}),
    "write_stdin": ("task", {"action": "send"}),
    "BashOutput": ("task", {"action": "output"}),
    "TaskOutput": ("task", {"action": "output", "wait_sec": 30}),
    "KillShell": ("task", {"action": "stop"}),
    "KillBash": ("task", {"action": "stop"}),
    "TaskStop": ("task", {"action": "stop"}),
}

CLAUDE_FILE_ARGUMENTS = {"path": "file_path", "old_text": "old_string", "new_text": "new_string"}
# For each of Claude Code's tools, a map from our argument names to its own. Its hooks are sent these.
CLAUDE_ARGUMENTS = {
    "Bash": {"background": "run_in_background", "privilleged": "dangerouslyDisableSandbox", "timeout_sec": "timeout"},
    "Grep": {"ignore_case": "-i"},
    "Glob": {"glob": "pattern"},
    "Agent": {"role": "subagent_type", "name": "description"},
    "Skill": {"name": "skill"},
} | dict.fromkeys(("Read", "Write", "Edit"), CLAUDE_FILE_ARGUMENTS)
# A hook may add these arguments, which our tools do not have.
CLAUDE_ONLY_ARGUMENTS = {"Bash": ("description",), "WebFetch": ("prompt",), "Grep": ("output_mode",)}

_PATH_NAMES = dict.fromkeys(("file_path", "notebook_path", "dir_path", "filename", "file", "directory"), "path")
# For each of our tools, more names of its arguments. Letter case and underscores make no difference.
_OTHER_ARGUMENTS = {
    "read_file": _PATH_NAMES,
    "read_image": _PATH_NAMES,
    "write_file": _PATH_NAMES | {"contents": "content"},
    "edit": _PATH_NAMES | {"old_str": "old_text", "new_str": "new_text", "new_source": "new_text", "cell_id": "cell"},
    PATCH: {"patch": "input", "patch_text": "input", "workdir": "cwd"},
    "list_dir": _PATH_NAMES,
    "grep": _PATH_NAMES | {"include": "glob", "literal": "fixed", "head_limit": "limit", "query": "pattern"},
    "run_command": {
        "cmd": "command",
        "workdir": "cwd",
        "timeout_ms": "timeout_sec",
        "privileged": "privilleged",
        "with_escalated_permissions": "privilleged",
    },
    "plan": {"todos": "steps", "plan": "steps"},
    "agent": {"message": "prompt", "agent_type": "role"},
    "task": dict.fromkeys(("session_id", "task_id", "bash_id", "shell_id"), "id")
    | {"chars": "message", "yield_time_ms": "wait_sec", "timeout": "wait_sec"},
}
# Codex starts a server as it does any command, and counts on getting a session after `yield_time_ms`.
LASTING_COMMAND = (
    r"\b(runserver|http\.server|uvicorn|gunicorn|flask\b.{0,80} run|rails s(erver)?|php -S|tail -[fF]|nodemon)\b"
    r"|\b(vite|next) dev\b"
    r"|\b(npm|pnpm|yarn|bun)( run)? (dev|start|serve|watch|preview)\b|\b(mkdocs|hugo|jekyll|ng) serve| --watch( |$)"
    r"|\b(python3?|node|deno run|go run) \S*\b(serve|server)\.\w+\b|\b(serve|server|run|start)\b.{0,80} --port[ =]\d"
)
CONTEXT_FLAGS = ("-A", "-B", "-C")

# The arguments whose values differ too: our argument, and our value for each of theirs. None leaves it unset.
VALUES: dict[str, dict[str, tuple[str, dict[Any, Any]]]] = {
    "run_command": {"sandbox_permissions": ("privilleged", {"require_escalated": True, "use_default": None})},
    "edit": {"edit_mode": ("cell_action", {"replace": "replace", "insert": "insert", "delete": "delete"})},
    "grep": {"output_mode": ("output", {"content": "lines", "files_with_matches": "files", "count": "count"})},
    "agent": {
        "run_in_background": ("mode", {True: "background", False: None}),
        "fork_context": ("mode", {True: "fork", False: None}),
        "isolation": ("worktree", {"worktree": True}),
    },
}
# ripgrep's file types, where a type is more than the one extension that it is named after.
FILE_TYPES = {
    "c": "c,h",
    "cpp": "cpp,cc,cxx,hpp,hh,hxx,h,inl",
    "csharp": "cs",
    "css": "css,scss",
    "elixir": "ex,exs,eex,heex",
    "haskell": "hs,lhs",
    "html": "html,htm,ejs",
    "js": "js,jsx,mjs,cjs,vue",
    "kotlin": "kt,kts",
    "markdown": "md,markdown,mdx",
    "md": "md,markdown,mdx",
    "perl": "pl,pm,t",
    "py": "py,pyi",
    "python": "py,pyi",
    "ruby": "rb,rbw,gemspec",
    "rust": "rs",
    "sh": "sh,bash,zsh,ksh",
    "ts": "ts,tsx,mts,cts",
    "typescript": "ts,tsx,mts,cts",
    "yaml": "yaml,yml",
} | {name: name for name in ("go", "java", "json", "lua", "php", "rst", "sql", "swift", "toml", "xml")}

# Arguments that change nothing that the model relies on, so they are dropped. The first kind explains a call.
_EXPLANATIONS = (
    *("description", "explanation", "justification", "reason", "reasoning", "thought"),
    *("comment", "purpose", "intent", "summary", "title", "note"),
)
_UNUSED_ARGUMENTS = {
    "run_command": ("yield_time_ms", "max_output_tokens", "login", "prefix_rule"),
    "task": ("max_output_tokens",),
    "read_image": ("detail",),
    "list_dir": ("limit",),
    "grep": ("-n",),
    "agent": ("model", "max_turns"),
    "edit": ("instruction",),
    "web_request": ("prompt", "format", "timeout"),
}

STEP_KEYS = dict.fromkeys(("step", "content", "title", "description"), "text")
UNUSED_STEP_KEYS = ("activeForm", "id", "priority")
STEP_STATES = {"pending": "todo", "in_progress": "doing", "in progress": "doing", "completed": "done"}
ROLES = {
    "explore": "explorer",
    "plan": "explorer",
    "general-purpose": "worker",
    "general": "worker",
    "default": "worker",
}


def our_name(name: str) -> str:
    return ALIASES.get(name) or _IN_ANY_CASE.get(name.lower(), name)


def their_names(tool: str) -> list[str]:
    return [theirs for theirs, ours in ALIASES.items() if ours == tool]


def argument_names(tool: str) -> dict[str, str]:
    """A map from other agents' names for the tool's arguments to ours."""
    of_claude = (CLAUDE_ARGUMENTS.get(name, {}) for name in their_names(tool))
    return {theirs: ours for names in of_claude for ours, theirs in names.items()} | _OTHER_ARGUMENTS.get(tool, {})


def unused_arguments(tool: str) -> tuple[str, ...]:
    return (*_EXPLANATIONS, *_UNUSED_ARGUMENTS.get(tool, ()))
