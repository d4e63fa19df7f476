"""Writes text into Markdown so that it stays text."""

import re


def escaped(text: str) -> str:
    return re.sub(r"[<>&`*\[\]\\|~#]|\b_|_\b", r"\\\g<0>", text)


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"
