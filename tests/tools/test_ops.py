import gzip
import lzma
import os
import socket
import subprocess
import sys
import time
import tracemalloc
from datetime import UTC, datetime

import pytest

from enki_tui.tools.ops.log_times import time_of
from tests.support.family import Family, agents
from tests.support.server import Raw, call

MOMENT = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC).timestamp()


@pytest.fixture(autouse=True)
def with_ops(desk, monkeypatch):
    desk.configure(toolsets=["ops"])
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def test_the_diagnoses_see_the_hosts_processes_and_ports_and_hide_passwords(desk):
    program = "ballast = b'x' * 600_000_000; print(flush=True)\nwhile True: pass"
    argv = [sys.executable, "-c", program, "--password", "hunter2"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as hog, socket.create_server(("127.0.0.1", 0)) as listening:
        try:
            hog.stdout.readline()
            desk.turn(
                *(call(f"diagnose_{part}") for part in ("memory", "cpu", "processes", "network", "disk")), mode="plan"
            )
        finally:
            hog.kill()
        *of_processes, network, disk = (result.text for result in desk.results)
        assert all(f"\n{hog.pid} " in text and "--password [key]" in text for text in of_processes)
        assert f"\n{listening.getsockname()[1]} " in network and "Fullest: /" in disk and "INODES" in disk


class TestLogs:
    def test_rotated_files_are_read_oldest_first_and_repeats_are_grouped(self, desk):
        def line(number):
            return (
                f"2026-01-02 03:00:{number:02} ERROR timeout after {number * 37} ms, id {number:x}fa3bc9d1\n".encode()
            )

        files = {"app.log.2.gz": gzip.compress(line(1)), "app.log-20260101.xz": lzma.compress(line(2))}
        files |= {
            "app.log.1": line(3),
            "app.log": b"fine\r\n" + line(4) + b"error: disk \xff full",
            "app2.log": line(5),
        }
        for age, (name, content) in enumerate(files.items()):
            os.utime(desk.write(name, content), (MOMENT + age, MOMENT + age))
        assert desk.use("search_logs", pattern="error", path="app.log").text.splitlines() == [
            f"4× first app.log.2.gz:1: {line(1).decode().strip()}",
            f"    last app.log:2: {line(4).decode().strip()}",
            "app.log:3: error: disk \ufffd full",
            "[5 lines of 2 kinds, in the order of their first lines, from 4 files.]",
        ]

    def test_a_time_span_takes_a_stack_trace_with_its_line(self, desk):
        trace = "2026-01-02T0{}:00:00Z failed\n  at Cart.add\nBoom: {}\n"
        desk.write("logs/a", "".join(trace.format(hour, word) for hour, word in enumerate(("early", "right", "late"))))
        desk.write("logs/b", "Boom without a time\n"), desk.write("source.py", "Boom")
        text = desk.use(
            "search_logs", pattern="^boom", since="2026-01-02T01:30:00+01:00", until="2026-01-02 01:30"
        ).text
        assert "logs/a:6: Boom: right" in text and "2 lines of" in text and "1 line with no time" in text

    @pytest.mark.parametrize(
        "line",
        [
            "2026-01-02T04:04:05.678+01:00 x",
            "[2026/01/02 03:04:05,1] x",
            '1.2.3.4 - - [01/Jan/2026:22:04:05 -0500] "GET /"',
            "Jan  2 03:04:05 host x",
            "E0102 03:04:05.123456 1 x.go",
            '{"level":"error","ts":1767323045.1}',
            "1767323045000 x",
            "2026-01-02 11:04:05.678 +08 [12] LOG: x",
            "1:M 02 Jan 2026 03:04:05.123 * x",
            "[02-Jan-2026 03:04:05 UTC] x",
            "[02/Jan/2026 03:04:05] x",
            "Jan 02, 2026 3:04:05 AM org.apache.X",
            "[Fri Jan 02 03:04:05.123 2026] [core:error] x",
            "[GIN] 2026/01/02 - 03:04:05 | 500",
            "type=AVC msg=audit(1767323045.123:7): x",
            '{"log":"%s 2020-01-01 00:00:00","time":"2026-01-02T03:04:05.1Z"}' % ("x" * 900),
        ],
    )
    def test_the_usual_time_stamps(self, line):
        assert time_of(line.encode(), MOMENT + 300 * 86_400) == MOMENT

    def test_statuses_are_not_grouped_and_a_match_stays_on_its_line(self, desk):
        desk.write("access.log", '"GET /a" 200 12\n"GET /a" 503 9\n"GET /a" 200 7\nfirst\nsecond\n')
        assert "3 lines of 2 kinds" in desk.use("search_logs", pattern="GET").text
        assert "0 lines" in desk.use("search_logs", pattern=r"first\s+second").text
        assert "5 lines" in desk.use("search_logs").text

    @pytest.mark.parametrize(
        ("lines", "kinds"),
        [
            (["req=A3F2C9D1-77BE-4C0A failed", "req=01HZX4K9QW7M failed", "req=Zk3pQ8xLw2 failed"], 1),
            (["id 0xdeadbeef: a", "id 550e8400-e29b: a", "id 550e8400-e29b: b", "id 12345678: b"], 2),
            ([f"trace {'9f' * 16} status={status}" for status in (500, 503, 503)], 2),
            (["pod web-6d4f9-x7k2p died", "pod web-6d4f9-qzrtw died"], 1),
            (["[Fri Jan 02 03:04:05 2026] x", "[Sun Feb 01 03:04:05 2026] x"], 1),
            (['a [31/Jan/2026:22:04:05 -0500] "GET /"', 'a [01/Feb/2026:22:04:05 -0500] "GET /"'], 1),
            (["exit code 0", "exit code 137", "exit code 137", "db1 down", "web1 down"], 4),
            ([f'{{"labels":"{"x" * 700}","msg":"{text}"}}' for text in ("disk full", "timeout")], 2),
        ],
    )
    def test_what_makes_lines_one_kind(self, desk, lines, kinds):
        desk.write("a.log", "\n".join(lines))
        assert f"lines of {kinds} kind" in desk.use("search_logs", since="", until="").text

    @pytest.mark.parametrize("pattern", ["连接.?失败", "[错误]{2}", "ошибка", "boom$"])
    def test_a_match_is_found_in_any_script_and_shown_however_far_into_its_line(self, desk, pattern):
        desk.write("a.log", f"start {'x' * 3_000} 连接已失败 错误 ОШИБКА boom\r\n正常\r\n")
        text = desk.use("search_logs", pattern=pattern).text
        assert "1 line of" in text and "a.log:1: start" in text and "ОШИБКА boom" in text and len(text) < 800

    def test_it_keeps_to_the_grants_and_the_deny_rules(self, desk):
        (desk.outside / "a.log").write_text("error outside")
        (desk.project / "link.log").symlink_to(desk.outside / "a.log")
        desk.write("hidden.log", "error hidden"), desk.write("torn.log.gz", gzip.compress(b"error")[:-9])
        text = desk.use("search_logs", {"deny": ["read_file(hidden.log)"]}, pattern="error").text
        assert "0 lines" in text and "Not read to the end: torn.log.gz" in text
        assert desk.use("search_logs", path="link.log").status == "denied"
        assert "no regular expression" in desk.use("search_logs", pattern="(").text
        assert "No such file" in desk.use("search_logs", path="nothing.log").text

    def test_a_pattern_that_would_never_end_is_given_up(self, desk, monkeypatch):
        monkeypatch.setattr("enki_tui.tools.ops.log_scan._PATTERN_SECONDS", 0.05)
        desk.write("a.log", "a" * 200 + "!b\n")
        assert "too long to match" in desk.use("search_logs", pattern="(a|aa)" * 100 + "b").text

    def test_memory_stays_flat_however_many_kinds_of_lines(self, desk):
        words = str.maketrans("0123456789", "ghijklmnop")
        with open(desk.project / "big.log", "w") as log:
            log.writelines(f"error {str(number).translate(words)} {'x' * 900}\n" for number in range(40_000))
            log.write("y" * 20_000_000 + "\nerror: the last straw\n")
        desk.use("search_logs", pattern="nothing", path=".")
        tracemalloc.start()
        text = desk.use("search_logs", pattern="error", path="big.log").text
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert "40,001 lines" in text and "big.log:40002: error: the last straw" in text and peak < 20_000_000

    def test_the_journal_is_asked_by_unit_and_time(self, desk, monkeypatch):
        (program := desk.outside / "journalctl").write_text(
            '#!/bin/sh\necho "2026-01-02T03:04:05+0000 oom DB_PASSWORD=hunter2 $*"\n'
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{desk.outside}:{os.environ['PATH']}")
        text = desk.use("search_logs", pattern="oom", journal="-x.service", since=int(MOMENT)).text
        assert "--output=short-iso --quiet --unit=-x.service --since=@1767323045" in text and "hunter2" not in text


class TestNetwork:
    def test_a_connection_and_a_name_meet_the_gate(self, desk, server):
        target = {"host": "127.0.0.1", "port": server.server_port}
        assert desk.use("network_connectivity", **target).status == "denied"
        assert desk.use("network_dns_resolve", host="localhost").status == "denied"
        allowed = {"allow": ["network_*"]}
        assert desk.use("network_connectivity", allowed, **target).text.endswith(": open.")
        assert "127.0.0.1 (private)" in desk.use("network_dns_resolve", allowed, host="LOCALHOST.").text
        assert "a private address" in desk.use("network_connectivity", allowed, **target | {"host": "localhost"}).text
        assert "without a scheme" in desk.use("network_connectivity", allowed, host="http://localhost:80").text
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            assert (
                "refused"
                in desk.use("network_connectivity", allowed, **target | {"port": closed.getsockname()[1]}).text
            )


@pytest.mark.needs("bwrap", "nsenter", "python3")
class TestWaiting:
    def test_for_what_a_background_command_brings(self, desk):
        start = "sleep 1; touch flag; python3 -m http.server 8124 --bind 127.0.0.1"
        waits = (call("wait_for", **one) for one in ({"path": "flag"}, {"port": 8124}, {"command": "ls flag"}))
        desk.turn(call("run_command", command=start, background=True), *waits)
        assert [result.text for result in desk.results[1:]] == [
            *("Ready: it exists.", "Ready: port 8124 is open in the sandbox.", "Ready: flag\n[exit code 0]")
        ]

    def test_for_a_url_which_meets_the_gate(self, desk, server):
        url, allowed = f"http://127.0.0.1:{server.server_port}/health", {"allow": ["wait_for(127.0.0.1)"]}
        assert desk.use("wait_for", url=url).status == "denied" and not server.fetched
        assert desk.use("wait_for", allowed, url=url, timeout_sec=0.3).text.startswith("Not ready after 0.3 s")
        server.pages["/health"] = Raw("fine")
        assert desk.use("wait_for", allowed, url=url).text == "Ready: HTTP 200."
        assert "give one of" in desk.use("wait_for", url=url, port=1).text

    def test_for_a_name_that_is_yet_to_come(self, desk, server, monkeypatch):
        look_up, misses = socket.getaddrinfo, [socket.gaierror(-2, "unknown")] * 2

        def slowly(host, *rest, **named):
            if host == "new.test" and misses:
                raise misses.pop()
            return look_up("127.0.0.1", *rest, **named)

        monkeypatch.setattr(socket, "getaddrinfo", slowly)
        allowed = {"allow": ["wait_for(new.test)", "wait_for(127.0.0.1)"]}
        assert desk.use("wait_for", allowed, host="new.test", port=server.server_port).ok

    def test_its_command_has_the_rights_of_any_other(self, desk, server):
        wait = {"command": "touch a", "timeout_sec": 0.5}
        assert desk.use("wait_for", {"deny": ["run_command(touch *)"]}, **wait).status == "denied"
        Family(server, agents("look", role="explorer"), look=[call("wait_for", **wait)])
        desk.turn()
        assert not (desk.project / "a").exists()
