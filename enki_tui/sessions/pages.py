"""The parts of an HTML page that stands alone: it runs nothing and loads nothing."""

from collections.abc import Collection, Iterable, Sequence
from html import escape
from importlib import resources
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from enki_tui.core.citations import ids_in
from enki_tui.sessions.observations import Observation

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def page(title: str, about: str, mark: str, sections: Iterable[str]) -> str:
    """`mark` tells later that this file may be written again."""
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    head = [
        '<meta charset="utf-8">',
        f"<!-- {mark} -->",
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>",
        f"<style>{style}</style>",
    ]
    body = [f"<h1>{escape(title)}</h1>", f'<p class="about">{escape(about)}</p>', *sections]
    return "\n".join(["<!doctype html>", "<html>", "<head>", *head, "</head>", "<body>", *body, "</body>", "</html>"])


def prose(markdown: str, shown: Collection[int]) -> str:
    """A model's Markdown. Its HTML and its images stay text, and a citation links to its result if that is `shown`."""

    def link(number: int, written: str) -> str:
        if number in shown:
            return f'<a href="#E{number}">{written}</a>'
        return f'<span class="unfounded" title="No such result">{written}</span>'

    def text(renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
        content = tokens[index].content
        parts: list[str] = []
        done = 0
        for number, start, end in ids_in(content):
            parts += (escape(content[done:start]), link(number, content[start:end]))
            done = end
        return "".join([*parts, escape(content[done:])])

    parser = MarkdownIt("js-default").disable(["image", "reference"])
    parser.add_render_rule("text", text)
    return f'<div class="prose">{parser.render(markdown)}</div>'


def block(text: str, kind: str = "") -> str:
    """Each line is an element, so that what wraps can be indented."""
    lines = "".join(f"<span>{escape(line)}\n</span>" for line in text.split("\n"))
    return f'<pre class="{kind}">{lines}</pre>'


def details_of(observation: Observation, lines: str) -> str:
    about = " · ".join(filter(None, (observation.time, observation.outcome)))
    chart = observation.chart.svg() if observation.chart else ""
    return f'<p class="about">{escape(about)}</p>{block(observation.command, "command")}{chart}{block(lines)}'


def timeline_table(rows: Iterable[tuple[str, int | None, str, str]]) -> str:
    """Each row has a time, the id of a result on this page, what happened, and what came of it."""
    cells = (
        (escape(time), f'<a href="#E{number}">E{number}</a>' if number else "", escape(what), escape(outcome))
        for time, number, what, outcome in rows
    )
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in cells)
    return f'<table class="timeline">\n<tr><th>Time</th><th></th><th>Step</th><th>Result</th></tr>\n{body}\n</table>'
