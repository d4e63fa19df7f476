"""Finds a syntax error that a change has brought into a file. Parsers are imported on first use."""

import ast
import json
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from enki_tui.core.text import one_line, well_formed
from enki_tui.tools.diffs import common_length

if TYPE_CHECKING:
    from tree_sitter import Language

_MAX_CHECKED_CHARACTERS = 1_000_000
_SOURCE_NAME = "<checked file>"
_JSON_WITH_COMMENTS = re.compile(r"\.jsonc$|/([tj]sconfig[^/]*|\.?devcontainer|\.eslintrc|deno|\.vscode/[^/]*)\.json$")
_TEMPLATE = re.compile(r"^[ \t]*\{[{%]|\{\{-", re.MULTILINE)  # As Helm and Jinja have them, which is not YAML yet.
# Valid code that tree-sitter does not parse, each with something in its place that it does.
_GAPS_IN_THE_GRAMMARS = (
    (r"&", "|"),  # In the text or an attribute of JSX.
    (r"""\bimport\((["'])[^"'\n]*\1\)""", "module_"),  # As a type.
    (r"(?<=\bexport default function )(?=\()", "name_"),  # Without a body.
    (r"(?<=\bexport )type (?=\*)", ""),
    (r"(?<=[<,\s])(in out|in|out) (?=[A-Z]\w*( extends | = |[,>]))", ""),  # The variance of a type parameter.
    (r"(?<=[\w)])<(?:[^`$<>]|<[^`$<>]{0,300}>){1,300}>(?=`)", ""),  # The type arguments of a tagged template.
    (r"(?<=\bas )(null|void|undefined|function|enum|catch|instanceof)(?=,| })", "name_"),
)


class Fault(NamedTuple):
    line: int
    message: str


def syntax_remark(path: Path, before: str, after: str) -> str:
    """A line for the tool's result if `after` has an error that `before` did not have, and otherwise nothing."""
    checker = _checker_for(path)
    if checker is None or not after.strip() or max(len(before), len(after)) > _MAX_CHECKED_CHARACTERS:
        return ""
    language, check = checker
    before, after = (well_formed(text).replace("\r\n", "\n") for text in (before, after))
    try:
        faults = list(check(after))
        if faults and before.strip() and (old_faults := list(check(before))):
            faults = _brought_in(faults, old_faults, before.split("\n"), after.split("\n"))
    except (RecursionError, MemoryError, ValueError):  # It is too deep for the parser, or has a NUL or a huge number.
        return ""
    if not faults:
        return ""
    number, message = faults[0]
    line = "".join(after.split("\n")[number - 1 : number])
    quoted = f": {one_line(line, 120)}" if line.strip() else ""
    verb = "seems to have" if "Script" in language else "has"  # Those grammars lag behind their languages.
    return f"\n[The file now {verb} a syntax error as {language}: {one_line(message, 150)}, at line {number}{quoted}]"


def _brought_in(faults: list[Fault], old_faults: list[Fault], old: list[str], new: list[str]) -> list[Fault]:
    """In a file that was broken already, only errors among the changed lines can be told from older ones."""
    start = common_length(old, new)
    same_end = common_length(old[start:][::-1], new[start:][::-1])

    def near_the_change(found: list[Fault], lines: list[str]) -> list[Fault]:
        return [fault for fault in found if start < fault.line <= len(lines) - same_end + 1]

    def kind(fault: Fault) -> str:
        return re.sub(r"\d+", "", fault.message)

    known = Counter(map(kind, near_the_change(old_faults, old)))
    near = near_the_change(faults, new)
    added = Counter(map(kind, near)) - known
    return [fault for fault in near if kind(fault) in added]


def _checker_for(path: Path) -> tuple[str, Callable[[str], Iterator[Fault]]] | None:
    if _JSON_WITH_COMMENTS.search(str(path).lower()):
        return "JSON with comments", lambda text: _tree_faults("javascript", f"({text}\n)")
    match path.suffix.lower():
        case ".py" | ".pyi":
            return f"Python {sys.version_info.major}.{sys.version_info.minor}", _python_faults
        case ".js" | ".jsx" | ".mjs" | ".cjs":
            return "JavaScript", partial(_tree_faults, "javascript")
        case ".ts" | ".mts" | ".cts":
            return "TypeScript", partial(_tree_faults, "typescript")
        case ".tsx":
            return "TypeScript", partial(_tree_faults, "tsx")
        case ".json" | ".ipynb":
            return "JSON", _json_faults
        case ".toml":
            return "TOML", _toml_faults
        case ".yaml" | ".yml":
            return "YAML", _yaml_faults
    return None


def _python_faults(text: str) -> Iterator[Fault]:
    # The compiler would print its warnings over the app.
    warnings.filterwarnings("ignore", module=_SOURCE_NAME)
    try:
        compile(text, _SOURCE_NAME, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        yield Fault(error.lineno or 1, error.msg)


def _json_faults(text: str) -> Iterator[Fault]:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        yield Fault(error.lineno, error.msg)


def _toml_faults(text: str) -> Iterator[Fault]:
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message, _, place = str(error).rpartition(" (at ")
        line = re.match(r"line (\d+)", place)
        yield Fault(int(line[1]) if line else text.rstrip().count("\n") + 1, message)


def _yaml_faults(text: str) -> Iterator[Fault]:
    import yaml

    if _TEMPLATE.search(text):
        return
    try:
        # Only parsed and not loaded, so that tags such as CloudFormation's are no error.
        for _ in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            pass
    except yaml.MarkedYAMLError as error:
        yield Fault(error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or "")
    except yaml.YAMLError as error:
        yield Fault(1, str(error))


def _tree_faults(grammar: str, text: str) -> Iterator[Fault]:
    from tree_sitter import Parser

    for gap, stand_in in _GAPS_IN_THE_GRAMMARS:
        text = re.sub(gap, partial(_on_as_many_lines, stand_in), text)
    waiting = [Parser(_language(grammar)).parse(text.encode()).root_node]
    while waiting:
        node = waiting.pop()
        if node.is_missing:
            yield Fault(node.start_point.row + 1, f"{node.type!r} is missing")
        elif node.is_error:
            yield Fault(node.start_point.row + 1, "the code from here on cannot be parsed")
        else:
            waiting += (child for child in reversed(node.children) if child.has_error)


def _on_as_many_lines(stand_in: str, match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n") + stand_in


@cache
def _language(grammar: str) -> "Language":
    import tree_sitter_javascript
    import tree_sitter_typescript
    from tree_sitter import Language

    grammars = {
        "javascript": tree_sitter_javascript.language,
        "typescript": tree_sitter_typescript.language_typescript,
        "tsx": tree_sitter_typescript.language_tsx,
    }
    return Language(grammars[grammar]())
