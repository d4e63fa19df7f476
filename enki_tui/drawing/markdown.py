"""Draws pieces of Markdown with Rich."""

import re
from functools import cache
from typing import cast

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import box
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, TableElement
from rich.padding import Padding
from rich.style import Style
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from enki_tui.core.citations import CITATION
from enki_tui.core.text import plain
from enki_tui.drawing.look import Look

_LONGEST_HIGHLIGHTED = 20_000


def code(source: str, language: str, look: Look) -> RenderableType:
    lexer = language if language and len(source) < _LONGEST_HIGHLIGHTED else "text"
    background = look.raised.bgcolor.name if look.raised.bgcolor else None
    syntax = Syntax(source, lexer, theme=look.code_style, word_wrap=True, background_color=background)
    return Padding(syntax, (0, 1), style=look.raised)


def code_blocks(markdown: str) -> list[str]:
    return [token.content.removesuffix("\n") for token in _parser().parse(markdown) if token.type == "fence"]


class Prose(Markdown):
    """Rich's Markdown, adapted to a chat: line breaks are kept, tables are compact and citations stand out."""

    def __init__(self, source: str, look: Look) -> None:
        super().__init__("", code_theme=look.code_style, hyperlinks=False)
        self.look = look
        self.parsed = _parser().parse(source)
        for token in self.parsed:
            for child in token.children or ():
                child.content = plain(child.content)  # An entity such as &#13; has become a character by now.
                if child.type == "softbreak":
                    child.type = "hardbreak"  # In a chat, a single line break is intentional.
            if token.children:
                token.children = [part for child in token.children for part in _with_citations(child)]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        with console.use_theme(_styles(self.look)):
            yield from super().__rich_console__(console, options)


class _LeftHeading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _NestedCode(CodeBlock):
    look: Look

    @classmethod
    def create(cls, markdown: Markdown, token: Token) -> "_NestedCode":
        element = cls(token.info.partition(" ")[0], markdown.code_theme)
        element.look = cast(Prose, markdown).look
        return element

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield code(str(self.text).rstrip(), self.lexer_name, self.look)


class _CompactTable(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.box = box.SIMPLE_HEAD
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


Prose.elements = Markdown.elements | {
    "heading_open": _LeftHeading,
    "fence": _NestedCode,
    "code_block": _NestedCode,
    "table_open": _CompactTable,
}


@cache
def _parser() -> MarkdownIt:
    # Rich drops HTML, and in a model's answer <T> is text.
    # A link's definition is in another piece than the link, so both stay text.
    return MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(["image", "reference"])


def _with_citations(token: Token) -> list[Token]:
    """Split a text token so that its citations are styled as inline code."""
    if token.type != "text" or not CITATION.search(token.content):
        return [token]
    tokens = []
    for index, part in enumerate(re.split(f"({CITATION.pattern})", token.content)):
        is_citation = index % 2 == 1
        kind, tag = ("code_inline", "code") if is_citation else ("text", "")
        tokens.append(Token(kind, tag, nesting=0, content=part))
    return tokens


@cache
def _styles(look: Look) -> Theme:
    bold = Style(bold=True)
    styles = dict.fromkeys(("h1", "h2"), look.accent + bold) | dict.fromkeys(("h3", "h4", "h5", "h6"), bold)
    styles |= dict.fromkeys(("block_quote", "hr", "link_url", "item.bullet", "item.number", "table.border"), look.faint)
    styles |= {"code": look.accent, "link": Style(underline=True), "table.header": bold}
    styles |= {"list": Style(), "code_block": Style()}
    return Theme({f"markdown.{name}": style for name, style in styles.items()}, inherit=False)
