import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import Say

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = {
    f"{page}-{number}": code
    for page in ("library", "servers", "repl")
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", (DOCS / f"{page}.md").read_text(), re.S | re.M))
}


def obliging_model(request):
    """Calls the custom tool or writes a file, and then answers."""
    if request.messages[-1]["role"] == "tool":
        return '{"passed": true, "reason": "all green"}'
    if b"count_orders" in request.raw:
        return Say(calls=[("count_orders", {"status": "open"})])
    return Say(calls=[("write_file", {"path": f"migrations/{len(request.messages)}.sql", "content": "x"})])


@pytest.mark.needs("git")
@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_the_example_runs(desk, server, code):
    server.always(obliging_model)
    argv = [sys.executable, "-W", "error::RuntimeWarning", "-c", code]
    done = subprocess.run(argv, input="/target db\ngo\n", capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert server.requests or "config" in done.stdout
    promised = {"count_orders": '"orders": 12', "NoMigrations": "Leave the migrations", "cli.run": "target is now db"}
    promised["no_sql"] = "SQL is written by hand"
    promised["register_skill"] = "Ask for the order's number"
    assert all(result in server.requests[-1].text for name, result in promised.items() if name in code)
