"""Commands reach the network host by host."""

import asyncio
import json
import socket
import threading

import pytest

from enki_tui.core.approvals import Denial
from tests.support.namespaces import OTHER_PUBLIC, PRIVATE, PUBLIC
from tests.support.server import call

pytestmark = [pytest.mark.needs("curl", "openssl"), pytest.mark.usefixtures("web")]


def get(*hosts, scheme="https"):
    return "; ".join(f"curl -fsS {scheme}://{host}/" for host in hosts)


def commands(*texts, **arguments):
    return [call("run_command", command=text, **arguments) for text in texts]


def asked(desk):
    return [question.rules for question in desk.questions]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_with_nobody_to_ask_the_result_names_the_host_and_the_flag(desk, web, scheme):
    result = desk.sh(get("packages.test", "other.test", scheme=scheme), {"allow": ["network(packages.test)"]})
    assert result.text.startswith("a page") and not result.ok and web.hosts == ["packages.test"]
    assert "--allow 'network(other.test)'" in result.text and "needs" not in result.text


def test_once_lasts_for_the_command_which_runs_only_once(desk, web):
    twice = f"echo ran >> count; {get('packages.test', 'packages.test')}"
    desk.turn(*commands(twice, get("packages.test")), answers=["once", "deny"])
    assert [result.ok for result in desk.results] == [True, False] and len(web.requests) == len(desk.questions) == 2
    assert (desk.project / "count").read_text() == "ran\n" and "The user denied packages.test" in desk.results[1].text


def test_always_lasts_for_the_run_and_save_for_later_ones(desk, web):
    desk.turn(*commands(*[get("packages.test", "other.test")] * 2), answers=["always", "save"])
    assert len(web.requests) == 4 and asked(desk) == [("network(packages.test)",), ("network(other.test)",)]
    assert json.loads(desk.config.read_text())["permissions"]["allow"] == ["network(other.test)"]
    assert desk.sh(get("other.test")).ok and not desk.sh(get("packages.test")).ok


def test_any_public_host_lasts_for_one_command_and_opens_no_private_one(desk, web):
    desk.turn(
        *commands(get("packages.test", "other.test", "intranet.test"), get("other.test")),
        answers=["public", "deny", Denial("not that one")],
    )
    assert web.hosts == ["packages.test", "other.test"] and "not that one" in desk.results[1].text
    assert [question.offers_public_hosts for question in desk.questions] == [True, False, True]


def test_connections_at_the_same_time_share_one_question(desk, web):
    assert desk.sh(f"for i in 1 2 3 4 5 6; do {get('packages.test')} & done; wait", {"answers": ["once"]}).ok
    assert len(desk.questions) == 1 and len(web.requests) == 6


def test_waiting_for_the_user_does_not_count_towards_the_time_out(desk):
    async def slowly(question):
        await asyncio.sleep(6)  # Longer than the command's time limit.
        return "once"

    result = desk.sh(f"{get('packages.test')}; sleep 600", {"approver": slowly}, timeout_sec=4)
    assert result.text.startswith("a page\n[timed out after 4 s")


@pytest.mark.parametrize(
    ("rule", "host", "reaches"),
    [
        ("*.packages.test", "git.packages.test", True),
        ("*.packages.test", "other.test", False),
        ("PACKAGES.test.", "packages.TEST", True),
        ("packages.test:80", "packages.test", True),
        ("packages.test:443", "packages.test", False),
        ("packages.test", PUBLIC, False),
        ("intranet.test", "intranet.test", False),
        ("*", PRIVATE, False),
        (PRIVATE, PRIVATE, True),
        ("rebound.test", "rebound.test", False),
    ],
)
def test_what_an_allow_rule_opens(desk, web, rule, host, reaches):
    assert desk.sh(get(host, scheme="http"), {"allow": [f"network({rule})"]}).ok == reaches == bool(web.requests)


def test_a_name_with_a_private_address_is_asked_about_again(desk, web):
    assert desk.sh(get("intranet.test"), {"answers": ["once", "once"]}).ok
    assert f"leads to {PRIVATE}, a private address" in desk.questions[1].reasons[0]


def test_a_host_header_cannot_name_another_site(desk, web):
    desk.sh("curl -H 'Host: other.test' http://packages.test/", {"allow": ["network(packages.test)"]})
    assert web.hosts == ["packages.test"]


def test_a_body_arrives_whole(desk):
    command = "seq 400000 > a; curl -sS --data-binary @a {}://packages.test/echo | cmp - a"
    assert all(desk.sh(command.format(each), {"allow": ["network(*)"]}).ok for each in ("http", "https"))


@pytest.mark.parametrize("rule", ["network(other.test)", "network(oth*)", f"network({OTHER_PUBLIC})"])
@pytest.mark.parametrize("way", ["a rule", "needs", "the flag"])
def test_a_deny_rule_holds_however_the_network_was_opened(desk, web, rule, way):
    options = {
        "a rule": {"allow": ["network(*)"]},
        "needs": {"allow": ["sandbox(network)"]},
        "the flag": {"sandbox_network": "host"},
    }[way]
    command = f"{get('packages.test', 'other.test')}; curl -sS --noproxy '*' http://other.test/"
    result = desk.sh(command, options | {"deny": [rule]}, needs=["network"] if way == "needs" else [])
    assert web.hosts == ["packages.test"] and f"rule {rule} denies" in result.text


def test_a_denial_for_web_request_binds_the_proxy(desk, web):
    result = desk.sh(get("other.test"), {"allow": ["network(*)"], "deny": ["WebFetch(domain:other.test)"]})
    assert "denies other.test" in result.text and not web.requests


def test_the_whole_network_still_comes_with_needs_or_the_flag(desk, web):
    command = "curl -fsS --noproxy '*' http://intranet.test/"
    closed = desk.sh(command, {"allow": ["network(*)"]})
    assert not closed.ok and 'needs=["network"]' in closed.text
    assert desk.sh(command, {"answers": ["once"]}, needs=["network"]).ok and len(desk.questions) == 1
    assert desk.sh(command, {"sandbox_network": "host"}).ok


def test_plan_mode_has_no_proxy(desk, web):
    assert not desk.sh(get("packages.test"), {"allow": ["network(*)"], "mode": "plan"}).ok and not web.requests


def test_each_host_is_in_the_audit_log(desk):
    desk.sh(get("packages.test", "packages.test", "other.test"), {"allow": ["network(packages.test)"]})
    lines = map(json.loads, desk.logs[0].with_suffix(".audit").read_text().splitlines())
    assert [
        (line["arguments"], line["decision"], line["decided_by"]) for line in lines if line["tool"] == "network"
    ] == [
        ({"host": "packages.test:443"}, "allowed", "rule"),
        ({"host": "other.test:443"}, "denied", "policy"),
    ]


def test_the_users_proxy_is_chained_and_its_password_stays_outside(desk, web, monkeypatch):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, "http://me:hunter2@127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "127.0.0.1,other.test")
    hidden = "behind-the-proxy.test"
    command = f"env; {get(hidden, 'other.test')}; {get(hidden, scheme='http')}"
    result = desk.sh(command, {"allow": ["network(*.test)"]})
    assert "a page" * 3 in result.text and "hunter2" not in result.text
    assert web.proxied == [("CONNECT", f"{hidden}:443", "me:hunter2"), ("GET", f"http://{hidden}/", "me:hunter2")]


def greeter(port):
    """A server that speaks first, as a database or sshd does."""
    listener = socket.create_server(("127.0.0.1", port))

    def greet():
        with listener.accept()[0] as client:
            client.sendall(b"hello\n")

    threading.Thread(target=greet, daemon=True).start()
    return listener


def test_a_server_that_speaks_first_is_heard_through_the_users_proxy(desk, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
    with greeter(2201):
        command = "bash /dev/enkiball/connect behind-the-proxy.test 2201"
        assert desk.sh(command, {"allow": ["network(*.test)"]}, timeout_sec=20).text.startswith("hello\n")


def test_one_service_of_this_machine_can_be_opened(desk, web):
    with greeter(5432):
        command = "head -1 < /dev/tcp/127.0.0.1/5432"
        assert "network(localhost:5432)" in desk.sh(command, {"allow": ["network(*)"]}).text
        others = "curl -sS localhost:80; curl -sS --noproxy '' http://127.0.0.1:80"
        result = desk.sh(f"{command}; {others}", {"allow": ["network(localhost:5432)"]})
    assert result.text.startswith("hello\n") and not web.requests


def test_an_allowed_host_that_is_down_is_not_blamed_on_the_sandbox(desk):
    text = desk.sh(get("packages.test:81", "absent.test"), {"allow": ["network(*.test)"]}).text
    assert "packages.test:81 is allowed, but cannot be reached" in text and "cannot be resolved" in text


def test_the_app_asks_while_the_command_waits(desk, web):
    desk.server.script(*commands(get("packages.test", "other.test")), "All fetched.")
    terminal = desk.open(env={"CURL_CA_BUNDLE": str(web.certificate)})
    terminal.submit("go")
    terminal.wait_for("wants to reach packages.test:443")
    terminal.wait_for("any public host")
    assert not web.requests
    terminal.wait_until_armed()
    terminal.press("p")
    terminal.wait_for("All fetched.")
    assert web.hosts == ["packages.test", "other.test"]


@pytest.mark.parametrize("rule", ["network(localhost)", "network(pack*)", "sandbox(credentials)"])
def test_an_allow_rule_that_opens_nothing_draws_a_warning(desk, rule):
    assert f"The rule '{rule}'" in desk.run("-c", "go", "--allow", rule).stderr


def test_a_grant_opens_a_host(desk, web):
    async def run():
        agent = desk.agent()
        await desk.type("/grant network packages.test")
        await desk.send()
        await agent.close()

    desk.server.script(*commands(get("packages.test", "other.test")))
    asyncio.run(run())
    assert web.hosts == ["packages.test"]


def test_a_program_answers_for_its_commands(desk, web):
    desk.server.script(*commands(get("packages.test", "other.test")))

    def approve(question):
        if question.rules == ("network(packages.test)",):
            return True
        raise RuntimeError("a bug in the program")

    desk.library(on_approval=approve).chat("go")
    assert web.hosts == ["packages.test"] and "denied other.test" in desk.server.requests[-1].results[0]


def test_a_client_is_told_that_a_plain_connection_cannot_be_used_again(desk):
    result = desk.sh("curl -fsS -i http://packages.test/", {"allow": ["network(packages.test)"]})
    assert result.text.count("Connection: close") == 1 and "a page" in result.text
