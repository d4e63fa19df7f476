"""Converts a web page to text for the model."""

import contextlib
import time
import warnings
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, UnicodeDammit
from markdownify import MarkdownConverter

_CONVERSION_SECONDS = 5
_NO_CONTENT = ("script", "style", "noscript", "template", "svg", "iframe", "nav", "head")


class _Converter(MarkdownConverter):
    """Gives up at a deadline, because some pages, such as a long numbered list, take quadratic time."""

    def __init__(self) -> None:
        super().__init__(heading_style="atx", escape_underscores=False, escape_asterisks=False)
        self._deadline = time.monotonic() + _CONVERSION_SECONDS

    def process_tag(self, *arguments: Any, **options: Any) -> Any:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        return super().process_tag(*arguments, **options)  # type: ignore[misc]


def as_text(content: bytes, charset: str | None) -> str:
    return UnicodeDammit(content, [charset] if charset else []).unicode_markup or ""


def as_markdown(content: bytes, charset: str | None, url: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # BeautifulSoup's warnings would be printed over the app.
        page = BeautifulSoup(content, "html.parser", from_encoding=charset)
    title = page.title.get_text(" ", strip=True) if page.title else ""
    for element in page.find_all(_NO_CONTENT):
        element.extract()
    for key in ("href", "src"):
        for element in page.find_all(True, attrs={key: True}):
            link = str(element[key])
            element[key] = ""
            with contextlib.suppress(ValueError):
                element[key] = "" if link.startswith(("data:", "javascript:")) else urljoin(url, link)
    try:
        text = str(_Converter().convert_soup(page))
    except (RecursionError, TimeoutError):
        text = page.get_text("\n", strip=True)
    return f"Title: {title}\n\n{text.strip()}" if title else text.strip()
