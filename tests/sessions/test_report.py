"""/report, and the export as HTML."""

import re

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from tests.support.server import Say, call, error

HOSTILE = "<script>alert(1)</script> ![x](http://a.example/x.png) <img src=x> [y](javascript:alert(1)) ``` |"
TABLE = "\n\n| a | b |\n|---|---|\n| `x | <img src=x> ` |"
KEY = "sk-abcdefghijklmnopqrstuvwxyz"


@pytest.fixture
def investigated(desk):
    desk.configure(toolsets=["ops"], method=True)
    lines = [f"2026-01-02T03:{n:02}:00Z INFO request served" for n in range(50)]
    lines.append(f"2026-01-02T03:50:00Z ERROR pool is empty {HOSTILE} {KEY} secret-test-key")
    desk.write("app.log", "\n".join(lines))
    desk.write("settings", "".join(f"option_{n} = on\n" if n != 60 else "pool_size = 2\n" for n in range(99)))
    looks = [call("search_logs", histogram=True), call("read_file", path="settings"), call("grep", pattern=KEY)]
    desk.turn(*looks, f"Seen. {HOSTILE}", prompt=f"why? {HOSTILE}")
    logs, settings, _ = (result.id for result in desk.results)
    return (
        f"# The pool is too small\n\nIt is empty [E{logs}].\n\nIts pool_size is 2 [E{settings}]. {HOSTILE} {KEY}{TABLE}"
    )


def harmless(html):
    page = BeautifulSoup(html, "html.parser")
    assert not page.select("script, img, iframe, link") and not page.select("a[href^=javascript]")
    assert KEY not in html and "secret-test-key" not in html and "<script>alert(1)</script>" in page.text
    return page


@pytest.mark.parametrize("name", ["out/report.md", "my report.HTML"])
def test_a_report_stands_alone_with_the_lines_that_matter(desk, server, investigated, name):
    server.script(investigated)
    done = desk.run("--continue", "-c", f'/report "{name}" in short')
    assert done.returncode == 0 and name in done.stderr and server.requests[-1].text.count("in short") == 1
    text = (desk.project / name).read_text()
    is_html = name.endswith("HTML")
    page = harmless(text if is_html else MarkdownIt().enable("table").render(text))
    assert page.h1.text == "The pool is too small" and len(page.select("h3")) == 2
    assert "pool_size = 2" in page.text and "option_30" not in page.text and 'read_file path="settings"' in page.text
    assert len(page.select("table")[-1].select("tr")) == 6 and re.search(r"\d\d:\d\d:\d\d UTC", page.text)
    assert page.svg if is_html else "█" in text
    assert all(page.find(id=link["href"][1:]) for link in page.select("a[href^='#']"))


def test_it_is_written_again_but_replaces_no_other_file(desk, server, investigated):
    (desk.project / "link.md").symlink_to(desk.outside / "new.md")
    desk.write("README.md", "mine")
    for name, said in (("README.md", "not a report"), ("link.md", "leads to"), ("report.pdf", "must end in")):
        assert said in desk.command(f"/report {name}").text
    for reply in (investigated, "A word with no evidence."):
        server.script(reply)
        desk.result("--continue", "-c", "/report r.md")
    text = (desk.project / "r.md").read_text()
    assert "A word with no evidence." in text and "pool_size = 2" in text


def test_without_a_path_it_goes_to_the_exports_and_names_what_is_unfounded(desk, server, investigated):
    server.always("It is so [E9999].")
    desk.result("--continue", "-c", "/report")
    (path,) = desk.config.parent.glob("exports/*-report.html")
    assert "E9999: those claims have no evidence" in path.read_text()


def test_a_report_that_is_not_written_is_a_failure(desk, server, investigated):
    server.script(error(400, "no"))
    desk.result("--continue", "-c", "/report a.md", status=1)
    server.script(call("write_file", path="b.md", content="the model's"), investigated)
    assert "not a report" in desk.result("--continue", "-c", "/report b.md", status=1)["error"]["message"]
    assert not (desk.project / "a.md").exists()


@pytest.mark.parametrize("first", [[], ["It is so [E9999]."]])
@pytest.mark.parametrize("slip", [" ", '<tool_call>{"name": "nonsense", "arguments": {}}</tool_call>'])
def test_a_turn_without_a_conclusion_leaves_the_report_as_it_is(desk, server, investigated, first, slip):
    server.script(investigated)
    desk.result("--continue", "-c", "/report r.md")
    good = (desk.project / "r.md").read_text()
    desk.go_on("You are welcome!")
    server.script(*first, slip, slip, slip)
    done = desk.run("--continue", "-c", "/report r.md")
    assert done.returncode == 1 and "The report is in" not in done.stderr
    assert (desk.project / "r.md").read_text() == good


def test_a_conclusion_that_the_output_limit_cut_is_reported_whole(desk, server, investigated):
    server.script(Say(investigated[:40], finish="length"), investigated[40:])
    desk.result("--continue", "-c", "/report r.md")
    text = (desk.project / "r.md").read_text()
    assert "\n# The pool is too small\n" in text and text.count("### [E") == 2


def test_a_citation_with_a_remark_is_checked_and_linked(desk, server, investigated):
    real = desk.results[0].id
    asked = len(server.requests)
    server.always(f"It's empty [E{real}, line 4: 'a' <b>]. A deploy did it [E9998 and E9999: the log].")
    desk.result("--continue", "-c", "/report r.html")
    page = BeautifulSoup((desk.project / "r.html").read_text(), "html.parser")
    assert len(server.requests) == asked + 3 and "id E9998, E9999: those claims" in page.text
    assert [one.text for one in page.select(".prose a, .prose .unfounded")] == [f"E{real}", "E9998", "E9999"]
    assert "line 4: 'a' <b>]" in page.text


def test_a_whole_session_is_one_page(desk, investigated):
    desk.go_on(Say(investigated, thinking="Think it over."))
    page = harmless(desk.run("--export", desk.logs[0].stem, "--format", "html").stdout)
    assert "option_30" in page.text and "Think it over." in page.text and page.svg
    assert all(page.find(id=link["href"][1:]) for link in page.select("a[href^='#']")) and page.select(".prose a")
    for _ in range(2):
        assert not desk.command("/export all.html").failed
    harmless((desk.project / "all.html").read_text())
