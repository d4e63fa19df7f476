import pytest

from tests.web.served import UPGRADE, Served

_FILES = ("", "page.js", "page.css", "textual.js", "xterm.css", "font.ttf")


@pytest.fixture
def served(desk):
    served = Served(desk)
    yield served
    said = served.stop()
    assert served.token not in said
    assert "Traceback" not in said


def test_a_visitor_without_the_token_gets_nothing(served):
    token = served.token
    for start in ("", "/", "/static/js", "/download", f"/{token[:-1]}", f"/{token}x", f"/x/{token}", "/é", "/%C3%A9"):
        for name in _FILES:
            assert served.ask(f"{start}/{name}")[0] == 403, (start, name)
        assert served.ask(f"{start}/ws", Origin=served.origin, **UPGRADE)[0] == 403, start
    assert not served.apps


def test_the_token_opens_the_page_and_its_files_and_no_others(served):
    assert served.parts.hostname == "127.0.0.1"
    for name in _FILES:
        status, headers = served.ask(f"/{served.token}/{name}")
        assert status == 200
        assert headers["Referrer-Policy"] == "no-referrer"
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        assert "Set-Cookie" not in headers
    assert served.ask(f"/{served.token}/../site.py")[0] == 404
    assert served.ask(f"/{served.token}")[1]["Location"] == served.parts.path


def test_each_run_has_a_token_of_its_own(desk, served):
    other = Served(desk)
    assert len(other.token) >= 32
    assert other.ask(served.parts.path)[0] == 403


def test_only_a_loopback_host_is_answered(served):
    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:9000", "[::1]:9000"):
        assert served.ask(served.parts.path, Host=host)[0] == 200, host
    for host in ("evil.example", "localhost.evil.example", "localhost:1@evil.example", "192.0.2.1", "[", "é", "", None):
        assert served.ask(served.parts.path, Host=host)[0] == 403, host
    assert served.ask(served.parts.path, "1.0", Host=None)[0] == 403


def test_a_socket_must_come_from_the_page_itself(served):
    path = f"/{served.token}/ws"
    for origin in ("http://evil.example", "http://127.0.0.1:1", f"{served.origin}.evil.example", "null", "é", None):
        assert served.ask(path, Origin=origin, **UPGRADE)[0] == 403, origin
    assert served.ask(path, Host="evil.example", Origin="http://evil.example", **UPGRADE)[0] == 403
    assert served.ask(served.parts.path, Origin="http://evil.example")[0] == 403
    assert not served.apps
    assert served.ask(path, Host="localhost:9000", Origin="http://localhost:9000", **UPGRADE)[0] == 101


def test_a_malformed_request_is_refused_and_not_logged(served):
    assert served.ask(f"{served.parts.path}\x01 x")[0] == 403
