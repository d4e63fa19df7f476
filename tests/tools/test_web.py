import base64
import gzip
import io
import socket

import pytest
from PIL import Image

from enki_tui.core.entries import Usage
from enki_tui.tools.web.hosts import is_private
from tests.support.mcp_servers import Hosted
from tests.support.server import Raw, error

LOOPBACK = "web_request(127.0.0.1)"


def get(desk, path, host="127.0.0.1", allow=(LOOPBACK,), **options):
    url = f"http://{host}:{desk.server.server_port}{path}"
    return desk.use("web_request", {"toolsets": ["web"], "allow": allow, **options}, url=url)


def page(body, kind="text/html", **headers):
    return Raw(body, content_type=kind, headers=headers)


def redirect(location):
    return Raw("", 302, headers={"Location": location})


def png():
    Image.new("RGB", (64, 48), "#ff0080").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_a_page_comes_as_markdown_in_its_own_encoding(desk, server):
    html = """<head><meta charset="gbk"><title>海象</title><script>track()</script></head><nav>Menu</nav>
    <h1>Tusks</h1><p>See <a href="../more">my_page</a>\x1b[2J<img src="data:image/png;base64,AAAA"></p>
    <pre>a &lt; b</pre>"""
    server.pages["/docs/a"] = page(html.encode("gbk"))
    text = get(desk, "/docs/a").text
    link = f"[my_page](http://127.0.0.1:{server.server_port}/more)"
    assert all(part in text for part in ("Title: 海象", "# Tusks", link, "```\na < b\n```"))
    assert not any(part in text for part in ("track", "Menu", "AAAA", "\x1b"))


@pytest.mark.parametrize(
    ("answer", "status", "said"),
    [
        (page('{"a": "<b>é</b>"}', "application/json"), "ok", '{"a": "<b>é</b>"}'),
        (page("<div>" * 3_000 + "deep"), "ok", "deep"),
        (page(png(), "image/png"), "ok", "HTTP 200"),
        (page(b"PK\0\0", "application/zip"), "failed", "application/zip, which is not text"),
        (page(gzip.compress(b"x" * 50_000_000), "text/plain", **{"Content-Encoding": "gzip"}), "ok", "first 3,000,000"),
        (error(404, "Gone away"), "failed", "Gone away"),
        (redirect("file:///etc/passwd"), "failed", "not an http or https address"),
        (redirect("/a"), "failed", "Gave up after 20 hops"),
    ],
    ids=range(8),
)
def test_other_answers(desk, server, answer, status, said):
    server.pages["/a"] = answer
    result = get(desk, "/a")
    assert result.status == status and said in result.text


def test_a_page_that_takes_too_long_to_convert_comes_as_plain_text(desk, server, monkeypatch):
    monkeypatch.setattr("enki_tui.tools.web.pages._CONVERSION_SECONDS", -1)
    server.pages["/a"] = page("<ol><li><b>one</b></li><li>two</li></ol>")
    assert get(desk, "/a").text.endswith("]\none\ntwo")


def test_an_address_needs_no_scheme_and_a_wrong_call_is_shown_the_right_one(desk):
    options = {"toolsets": ["web"]}
    assert "It reaches localhost." in desk.use("web_request", options, url="localhost/x?from=http://y").text
    assert desk.use("web_request", options).text.endswith("Call it as web_request(url).")


def test_a_server_that_never_finishes_is_given_up(desk):
    desk.configure(web={"timeout": 0.3})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        assert "within 0.3 s" in desk.use("web_request", {"toolsets": ["web"], "allow": [LOOPBACK]}, url=url).text


def test_a_host_is_asked_for_and_headless_names_the_rule(desk, server):
    assert "--allow 'web_request(127.0.0.1)'" in get(desk, "/a", allow=()).text and not server.fetched


def test_a_redirect_to_another_host_is_asked_for_and_one_within_it_is_not(desk, server):
    server.pages |= {"/a": redirect("/b"), "/b": redirect(f"http://localhost:{server.server_port}/c")}
    result = get(desk, "/a", allow=(), answers=["once", "deny"])
    assert [question.reasons for question in desk.questions] == [("It reaches 127.0.0.1.",), ("It reaches localhost.",)]
    assert result.status == "denied" and "redirects to" in result.text
    assert [path for _, path in server.fetched] == ["/a", "/b"]


def test_a_deny_rule_holds_after_a_redirect(desk, server):
    server.pages["/a"] = redirect(f"http://LocalHost.:{server.server_port}/b")
    assert "denies" in get(desk, "/a", allow=["web_request"], deny=["web_request(localhost)"]).text


@pytest.mark.parametrize("rule", ["web_request", "web_request(*)", "web_request(localhost)"])
def test_a_name_for_a_private_address_needs_leave_for_that_address(desk, server, rule):
    server.pages["/a"] = page("inside")
    assert "a private address" in get(desk, "/a", "localhost", [rule]).text and not server.fetched
    assert "inside" in get(desk, "/a", "localhost", [rule, LOOPBACK]).text
    assert server.fetched == [(f"localhost:{server.server_port}", "/a")]


def test_the_model_cannot_choose_the_address(desk, server):
    options = {"toolsets": ["web"], "allow": [LOOPBACK]}
    url = f"http://localhost:{server.server_port}/"
    assert not desk.use("web_request", options, url=url, address="127.0.0.1").ok and not server.fetched
    assert b'"address"' not in server.requests[0].raw


def test_which_addresses_are_private():
    private = [
        "10.0.0.1",
        "169.254.0.1",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    ]
    assert all(map(is_private, private)) and not any(map(is_private, ["1.1.1.1", "2606:4700::1", "64:ff9b::101:101"]))


def searched(desk, **arguments):
    return desk.use("web_search", {"toolsets": ["web"]}, query="walrus & tusk", **arguments)


def test_searxng(desk, server):
    desk.configure(web={"searxng_url": f"http://127.0.0.1:{server.server_port}/sx/"})
    assert "must include json" in searched(desk).text
    server.pages["/sx/search"] = {"results": [{"title": "Walrus", "url": "https://example.org/w", "content": "Big."}]}
    assert searched(desk).text == "Walrus <https://example.org/w>\nBig."
    assert server.fetched[-1][1] == "/sx/search?q=walrus+%26+tusk&format=json"


def test_openais_search_gives_its_sources_and_is_counted(desk, server):
    desk.configure(name="openai", provider={"api": "chat"})
    source = {"type": "url_citation", "title": "Walrus", "url": "https://example.org/w"}
    content = [{"type": "output_text", "text": "They are big.", "annotations": [source, source]}]
    output = [{"type": "web_search_call"}, {"type": "message", "content": content}]
    asked = []
    server.services["/v1/responses"] = lambda r: (
        asked.append(r.body) or {"output": output, "usage": {"input_tokens": 7, "output_tokens": -5}}
    )
    assert searched(desk).text == "They are big.\n\nWalrus <https://example.org/w>"
    assert asked[0]["tools"] == [{"type": "web_search"}]
    assert [event.usage for event in desk.events if event.type == "side_request"] == [Usage(7)]


def test_exa_is_asked_for_unless_it_is_configured(desk):
    assert "mcp.exa.ai" in searched(desk).display["reason"]
    with Hosted("exa") as hosted:
        desk.configure(web={"exa_url": hosted.url})
        assert searched(desk).text == "8 pages on walrus & tusk"
    assert "The search with exa failed" in searched(desk).text


def test_an_image_is_saved_and_shown_and_offered_only_with_openai(desk, server):
    desk.turn(toolsets=["web"])
    assert b"generate_image" not in server.requests[-1].raw
    desk.configure(web={"openai_provider": "test"})
    server.services["/v1/images/generations"] = lambda r: {"data": [{"b64_json": base64.b64encode(png()).decode()}]}
    result = desk.use("generate_image", {"toolsets": ["web"]}, prompt="A ../pink walrus")
    (file,) = desk.project.glob("generated-images/a-pink-walrus-*.png")
    assert file.read_bytes() == png() and result.images and result.display["preview"][0].startswith("ff0080")
    assert desk.use("generate_image", {"toolsets": ["web"], "mode": "plan"}, prompt="x").status == "denied"
    server.services["/v1/images/generations"] = lambda request: {"data": []}
    assert "no image" in desk.use("generate_image", {"toolsets": ["web"]}, prompt="x").text


def test_a_toolset_is_switched_on_in_the_app(desk, server):
    terminal = desk.open()
    terminal.submit("/tools web")
    terminal.wait_for("The toolset web is on")
    terminal.submit("hello")
    terminal.wait_for("ok")
    assert b"web_request" in server.requests[0].raw
