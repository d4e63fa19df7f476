import re

import pytest

from tests.support.server import Say

pytestmark = pytest.mark.needs("tmux", "bwrap")


def test_a_click_opens_the_cited_result_and_a_turn_is_played_back(desk, server):
    desk.configure(titles=False)
    desk.write("status", "replicas: 0")
    look = Say("Let me look.", [("read_file", {"path": "status"})])
    server.script(look, lambda request: f"它停了 {re.findall(r'.E[0-9]+.(?= read)', request.text)[0]}, and so on")
    terminal = desk.open("/method why?")
    terminal.wait_for("and so on")
    row = next(row for row, line in enumerate(terminal.screen.splitlines(), 1) if "它停了" in line)
    assert "replicas: 0" not in terminal.screen
    terminal.tmux("send-keys", "-l", f"\x1b[<0;11;{row}M\x1b[<0;11;{row}m")
    terminal.wait_for("replicas: 0")
    terminal.press("Escape")
    terminal.wait_until_gone("replicas: 0")
    terminal.submit("/experiments play 1")
    terminal.wait_for("step 1 of 3")
    terminal.press("Right")
    terminal.wait_for("replicas: 0")
    assert "step 2 of 3" in terminal.screen and len(server.requests) == 2
