"""/debug: a cell of Python in this very process, outside the sandbox. A front end offers it only for typed lines."""

import ast
import traceback
from dataclasses import replace
from typing import Any

from enki_tui.commands.registry import opening
from enki_tui.core.errors import ConfigError
from enki_tui.runtime.signals import Signalled

DEBUG_COMMAND = replace(
    opening("debug", "PYTHON", "Run Python in this process, outside the sandbox"), interruptible=True
)
ONLY_WHEN_TYPED = "/debug runs only when it is typed at the prompt."
_FILE = "<debug>"


def is_debug(line: str) -> bool:
    return line.lower().split()[:1] == ["/debug"] and line.startswith("/")


def run_cell(source: str, scope: dict[str, Any]) -> str:
    """As a notebook would. Gives the repr of a last expression, or the traceback."""
    if not source.strip():
        raise ConfigError("Use /debug PYTHON. `agent` is in scope.")
    try:
        cell = ast.parse(source, _FILE)
        last = cell.body.pop() if cell.body and isinstance(cell.body[-1], ast.Expr) else None
        exec(compile(cell, _FILE, "exec"), scope)
        value = eval(compile(ast.Expression(last.value), _FILE, "eval"), scope) if isinstance(last, ast.Expr) else None
        return "" if value is None else repr(value)
    except Signalled:
        raise
    except (Exception, SystemExit) as error:
        frames = None if isinstance(error, SyntaxError) else error.__traceback__ and error.__traceback__.tb_next
        return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
