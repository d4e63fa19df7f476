"""What import-linter cannot see: a front end that reaches through the controller."""

import ast
from pathlib import Path

import enki_tui

PACKAGE = Path(enki_tui.__file__).parent


def test_no_front_end_touches_the_agent_or_its_setup():
    folders = ("tui", "repl", "headless", "web", "api")
    files = [PACKAGE / "embedding.py", *(path for folder in folders for path in (PACKAGE / folder).rglob("*.py"))]
    attributes = {
        ast.unparse(node)
        for path in files
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in ("agent", "setup", "_agent", "features")
    }
    # These are the program's Enkiball, and the web server's runner.
    assert attributes == {"self.agent", "handler.agent", "runner.setup"}
