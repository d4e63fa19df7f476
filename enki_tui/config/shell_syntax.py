"""Splits a shell command into its simple commands, with tree-sitter's Bash grammar. That is imported on first use."""

import contextlib
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# If a command has only these nodes, its text shows exactly what it runs.
_PLAIN_NODES = {"program", "list", "pipeline", "command", "command_name", "word", "number", "concatenation"}
_PLAIN_NODES |= {"string", "string_content", "raw_string", '"', "&&", "||", ";", "|"}
_UNCERTAIN = re.compile(r"[$`\\]")
_NOT_WORDS = ("variable_assignment", "file_redirect", "herestring_redirect", "comment")
_SHELLS = ("sh", "bash", "zsh", "dash", "eval")
_DEEPEST = 3


@dataclass(frozen=True)
class Split:
    """A shell command, split into its simple commands."""

    written: tuple[str, ...]  # Each simple command as it is written, with single spaces between its words.
    words: tuple[tuple[str, ...], ...]  # Without quotes, and also of the scripts given to a shell.
    is_plain: bool  # No substitution, expansion, redirection, assignment or control structure.
    inputs: tuple[str, ...]  # What is assigned to a variable, or redirected into a command.
    outputs: tuple[str, ...]  # What a command's output is redirected to.
    is_broken: bool  # It does not parse, so `words` may lack some of its commands.


@lru_cache(maxsize=32)
def split(command: str, depth: int = 0) -> Split:
    from tree_sitter import Parser

    root = Parser(_bash()).parse(command.encode(errors="replace")).root_node
    nodes = list(_below(root))
    commands = [
        [_text(n) for n in node.children if n.type not in _NOT_WORDS] for node in nodes if node.type == "command"
    ]
    words = [tuple(map(_unquoted, parts)) for parts in commands if parts]
    inputs = [_unquoted(_text(node.children[-1])) for node in nodes if _takes_a_name(node)]
    outputs = [_unquoted(_text(node.children[-1])) for node in nodes if _redirects(node, ">", ">>", "&>", "&>>", ">|")]
    for script in _scripts_in(words) if depth < _DEEPEST else ():
        inner = split(script, depth + 1)
        words += inner.words
        inputs += inner.inputs
        outputs += inner.outputs
    unquoted = re.sub(r"'[^']*'", "", command) if '"' not in command else command
    has_plain_syntax = not root.has_error and all(node.type in _PLAIN_NODES for node in nodes)
    is_printable = command.replace("\n", "").replace("\t", "").isprintable()
    is_plain = bool(commands) and has_plain_syntax and is_printable and not _UNCERTAIN.search(unquoted)
    return Split(tuple(map(" ".join, commands)), tuple(words), is_plain, tuple(inputs), tuple(outputs), root.has_error)


def program_name(word: str) -> str:
    return word.rpartition("/")[2]


def _scripts_in(commands: list[tuple[str, ...]]) -> list[str]:
    shells = (words for words in commands if any(program_name(word) in _SHELLS for word in words))
    return [word for words in shells for word in words if re.search(r"[\s;&|<]", word)]


def _takes_a_name(node: "Node") -> bool:
    return _redirects(node, "<") or node.type == "variable_assignment"


def _redirects(node: "Node", *operators: str) -> bool:
    return node.type == "file_redirect" and any(child.type in operators for child in node.children)


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _below(root: "Node") -> Iterator["Node"]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += reversed(node.children)


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _unquoted(word: str) -> str:
    with contextlib.suppress(ValueError):
        return " ".join(shlex.split(word)) if re.search(r"""['"\\]""", word) else word
    return word
