"""--completion."""

import argparse
from pathlib import Path

import shtab

from enki_tui.headless import output


def print_completion(parser: argparse.ArgumentParser, shell: str) -> int:
    for action in parser._actions:
        if action.metavar == "DIR" or action.type is Path:
            action.complete = shtab.DIRECTORY if action.metavar == "DIR" else shtab.FILE  # type: ignore[attr-defined]
    output.print_text(shtab.complete(parser, shell))
    return output.exit_status()
