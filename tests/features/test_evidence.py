"""The method, experiments, replay, recheck, the audit log, metrics and traces."""

import json
import re
import socket
import time

import pytest
from PIL import Image

from enki_tui.core.citations import cited_at, cited_in
from enki_tui.core.views import Send
from enki_tui.runtime.comparing import compare_texts
from tests.support.family import Family, agents
from tests.support.server import Raw, Say, call, error
from tests.support.terminal import eventually


def citing(more=""):
    return lambda request: f"It is down {re.findall(r'.E[0-9]+.(?= read_file)', request.text)[-1]}.{more}"


class TestMethod:
    def test_a_result_gets_its_stored_id_and_a_citation_of_nothing_is_flagged(self, desk, server):
        desk.write("status", "replicas: 0")
        assert desk.command("/method why?") == Send("why?")
        desk.go_on(call("read_file", path="status"), *[citing(" And [E999], [E1].")] * 3)
        number = desk.results[0].id
        assert "Hypothesis" in server.requests[0].text and f"[E{number}] read_file status" in server.requests[1].text
        assert desk.warnings == ["No stored result has the id [E1], [E999]. Claims that cite it have no evidence."] * 3
        assert desk.command(f"/evidence e{number}").text.endswith("replicas: 0") and desk.command("/evidence 1").failed
        assert "[E999]. Claims that cite" in desk.run("--replay", desk.logs[0].stem).stdout
        desk.go_on("Sorry.")
        assert "have no evidence" in server.requests[-1].text and not desk.warnings
        assert server.requests[-1].extends(server.requests[-2]) and server.requests[-1].text.count("Ids of") == 1

    def test_an_invented_citation_goes_back_to_the_model_within_the_turn(self, desk, server):
        desk.configure(method=True)
        desk.write("status", "replicas: 0")
        server.script(call("read_file", path="status"), "It is down [E999].", citing())
        assert re.fullmatch(r"It is down \[E\d\d?\]\.", desk.result("-c", "why?")["text"])
        assert len(server.requests) == 3 and "[E999]. Claims" in server.requests[2].text

    def test_a_step_switches_it_on_and_labels_the_earlier_results(self, desk, server):
        desk.write("status")
        desk.turn(call("read_file", path="status"), call("read_file", path=str(desk.outside)), "Lint says [E501].")
        assert "Ids of" not in server.requests[-1].text and not desk.warnings
        assert desk.command("/report briefly").text.endswith("attached for you.\n\nbriefly")
        desk.go_on(citing())
        assert len(re.findall(r"\[E\d+\] read_file", server.requests[-1].text)) == 1 and not desk.warnings
        desk.command("/method off")
        desk.go_on()
        assert "The method is off" in server.requests[-1].text

    def test_a_citation_outlasts_a_compaction(self, desk):
        desk.configure(method=True)
        desk.turn(call("list_dir"))
        number = desk.results[0].id
        desk.command("/compact")
        desk.go_on(f"As seen [E{number}].")
        assert not desk.warnings

    def test_citations_are_found_by_place(self):
        line = "down [E12, E15] or [x]"
        assert cited_in(line) == [12, 15] and [cited_at(line, at) for at in (4, 5, 8, 11, 14, 20)] == [
            *(None, 12, 12, 15, 15, None)
        ]


def test_experiments_list_the_turns_and_their_timelines(desk):
    desk.write("a", "the content")
    desk.turn(Say("Looking.", [("read_file", {"path": "a"}), ("list_dir", {})]), "Found.", prompt="first")
    desk.go_on(error(400, "no"), prompt="second")
    first, second = (text for _, text in desk.command("/experiments").rows)
    assert re.fullmatch(r"first\ndone, .*, 2 calls: read_file → list_dir", first) and "second\nerror" in second
    timeline = [re.sub(r"\[E\d+\] ", "", text) for _, text in desk.command("/experiments 1").rows]
    assert (
        timeline[:3] == ["you: first", "model: Looking.", "read_file a → ok, 1 line"]
        and timeline[-1] == "model: Found."
    )
    assert "the content" in str(desk.command("/experiments play 1").rows) and desk.command("/experiments 3").failed


@pytest.mark.needs("bwrap")
def test_a_replay_has_whole_results_and_subagents_as_plain_text(desk, server):
    loud = call("run_command", command="seq 100000")
    Family(server, loud, agents("dig"), "The \x1b]0;x\x07end", dig=["gold"])
    desk.turn()
    desk.config.unlink()
    text = desk.run("--replay", desk.logs[0].stem).stdout
    assert "\n50000\n" in text and "The end" in text and "=== Subagent t1 ===" in text and len(server.requests) == 4
    assert desk.run("--replay", "nothing").returncode == 2


@pytest.mark.needs("bwrap")
class TestRecheck:
    def verdicts(self, desk, *flags, status=0):
        done = desk.run("--recheck", desk.logs[0].stem, *flags)
        assert done.returncode == status, done
        return [re.sub(r" +\[[\w/]+\]", "", line) for line in done.stdout.splitlines()[1:]]

    def test_only_observations_run_again(self, desk, server):
        desk.write("status", "replicas: 3\n")
        agent = desk.library(persist=True, allow=["host_command(*)", "sandbox(network)"])
        agent.register_tool(lambda args: "custom", name="grep")
        server.script(
            call("run_command", command="cat status"),
            call("run_command", command="echo x >> count"),
            call("run_command", command="true", needs=["network"]),
            call("run_command", command="touch host", privilleged=True),
            call("write_file", path="written", content="x"),
            call("grep", pattern="x"),
            call("plan", steps=["a"]),
            call("read_file", path=str(desk.outside)),
        )
        agent.notice_queue.append("by the way")
        agent.chat("go")
        agent.shutdown()
        for name in ("host", "written"):
            (desk.project / name).unlink()
        log = desk.logs[0].read_bytes()
        asked = len(server.requests)
        assert self.verdicts(desk, "--allow", "host_command(*)", "--mode", "auto") == [
            "same run_command cat status",
            "skipped run_command echo x >> count: it needs to write, or the network",
            "skipped run_command true: it needs the network or a writable .git",
            "skipped run_command touch host: it runs outside the sandbox",
            "skipped write_file written: it changes something",
            "skipped grep x: it is a custom tool",
            "skipped plan: it is no observation",
            f"skipped read_file {desk.outside}: it was denied then",
            "0 changed, 1 the same, 7 skipped.",
        ]
        desk.write("status", "replicas: 0\n")
        assert self.verdicts(desk, status=1)[:3] == [
            "differs run_command cat status",
            "    -replicas: 3",
            "    +replicas: 0",
        ]
        assert self.verdicts(desk, "--no-sandbox")[-1] == "0 changed, 0 the same, 8 skipped."
        assert sorted(path.name for path in desk.project.iterdir()) == ["count", "status"]
        assert (desk.project / "count").read_text() == "x\n"
        assert (desk.logs[0].read_bytes(), len(server.requests), len(desk.logs)) == (log, asked, 1)

    def test_long_results_pages_repeats_and_subagents_compare_as_the_same(self, desk, server):
        desk.configure(model={"context_window": 32_000}, limits={"spill_bytes": 5_000})
        big = desk.write("big", "".join(f"line {number}\n" for number in range(200_000)))
        together = Say(calls=[("read_file", {"path": "big"}), ("run_command", {"command": "cat big"})])
        Family(
            server, together, *[call("list_dir", glob="x")] * 3, agents("dig"), dig=[call("grep", pattern="line 777$")]
        )
        desk.turn()
        assert self.verdicts(desk)[-1] == "0 changed, 4 the same, 3 skipped."
        big.write_text(big.read_text().replace("line 100000\n", "was changed\n"))
        assert "    +was changed" in self.verdicts(desk, status=1)
        assert "denies this" in self.verdicts(desk, "--deny", "run_command(cat *)")[1]

    def test_a_rotation_is_no_change_and_a_new_error_is(self, desk):
        desk.configure(toolsets=["ops"])
        lines = [f"2026-01-02T03:04:{n:02}Z {'INFO fine' if n % 5 else 'ERROR pool is empty'}\n" for n in range(40)]
        desk.write("app.log", "".join(lines))
        desk.turn(
            call("search_logs", path="app.log", context=1, count_by="level"),
            call("search_logs", pattern="error", since="9000d", histogram=True),
            call("grep", pattern="ERROR"),
            call("run_command", command="grep -Hn ERROR app.log*; date +'%F %T.%N'"),
        )
        desk.write("app.log.1", "".join(lines[:22])), desk.write("app.log", "".join(lines[22:]))
        assert desk.run("--recheck", desk.logs[0].stem).stdout.startswith("Nothing has changed in 4 observations.\n")
        desk.write("app.log", "".join(lines[22:]) + "2026-01-02T03:05:00Z ERROR disk is full\n")
        done = desk.run("--recheck", desk.logs[0].stem)
        assert done.returncode == 1 and done.stdout.startswith("4 of 4 observations changed: [E")
        assert "Z ERROR disk is full: 1\n" in done.stdout and len(done.stdout) < 2_000

    @pytest.mark.parametrize(
        ("then", "now"),
        [
            ("app.log:2", "app.log:57"),
            ("ends Jan  2 03:04:05 2026", "ends Nov 20 03:04:05 2026"),
            ("took 3ms", "took 3s"),
            ("probe answered in 0.2s", "probe answered in 94.0s"),
            ("probe 2 failed in 0.2s", "probe 2 failed in 94.0s"),
            ("3 passed in 0.2s", "2 passed in 0.2s"),
        ],
    )
    def test_a_count_a_date_or_a_duration_is_no_clock(self, then, now):
        assert compare_texts(then, now, [1_767_000_000], exactly=False).differences == (f"-{then}", f"+{now}")

    @pytest.mark.parametrize(
        "form",
        [
            "==== 1 failed, 3 passed, 2 warnings in {}s ====",
            "3 passed in {}s",
            "Ran 3 tests in {}s\n\nOK",
            "test result: ok. 3 passed; 0 failed; finished in {}s",
        ],
    )
    def test_how_long_a_test_run_took_is_no_change(self, form):
        assert not compare_texts(form.format(0.21), form.format(14.02), [], exactly=False).differences

    @pytest.mark.parametrize(
        "moved", [["09-09T03:00", "09-09T03:01", "09-09T03:09"], ["01-02T03:00", "01-02T03:08", "01-02T03:09"]]
    )
    def test_a_histogram_is_compared_if_it_was_stored(self, desk, moved):
        def write(times):
            desk.write("app.log", "".join(f"2026-{time}:00Z ERROR boom\n" * 5 for time in times))

        desk.configure(toolsets=["ops"])
        write(["01-02T03:00", "01-02T03:01", "01-02T03:09"])
        desk.use("search_logs", histogram=True)
        write(moved)
        verdicts = self.verdicts(desk, status=1)
        assert (
            verdicts[1].startswith("    -lines in each 30 s from 2026-01-02T03:00:00Z (5 0 5 0") and len(verdicts) == 6
        )
        # As a release that stored no such findings would have left it.
        desk.logs[0].write_text(desk.logs[0].read_text().replace("findings_over_time", "x" * len("findings_over_time")))
        assert self.verdicts(desk)[0].startswith("same")

    def test_a_search_of_the_last_seconds_does_not_slide(self, desk):
        desk.configure(toolsets=["ops"])
        written = time.time()
        desk.write("app.log", f"{written:.3f} ERROR down\n")
        assert "1 line of" in desk.use("search_logs", since="3s").text
        assert eventually(lambda: time.time() > written + 4)
        assert self.verdicts(desk)[0].startswith("same")

    def test_a_time_in_a_file_is_content(self, desk):
        desk.write("lease", "until 2026-01-02 03:04:05")
        desk.turn(call("read_file", path="lease"))
        desk.write("lease", "until 2027-01-02 03:04:05")
        assert self.verdicts(desk, status=1)[0].startswith("differs")

    def test_a_write_that_now_fails_for_having_been_made_is_no_change(self, desk):
        desk.write("a"), desk.write("b")
        desk.turn(*(call("run_command", command=command) for command in ("mkdir made", "rm a", "mv b c")))
        assert self.verdicts(desk)[-1] == "0 changed, 0 the same, 3 skipped."

    def test_an_image_is_compared_by_its_content(self, desk):
        Image.new("RGB", (4, 4), "green").save(desk.project / "light.png")
        desk.turn(call("read_image", path="light.png"))
        assert self.verdicts(desk)[0].startswith("same")
        Image.new("RGB", (4, 4), "red").save(desk.project / "light.png")
        assert self.verdicts(desk, status=1)[0].startswith("differs")

    def test_from_a_folder_further_down_paths_mean_what_they_meant(self, desk):
        desk.write("status"), desk.write("inner/other")
        desk.turn(call("read_file", path="status"))
        assert self.verdicts(desk, "--cwd", "inner")[0] == "same read_file status"

    def test_results_that_were_made_elsewhere_are_not_compared(self, desk):
        desk.write("status")
        made = {"id": "c", "type": "function", "function": {"name": "read_file", "arguments": '{"path": "status"}'}}
        messages = [
            {"role": "user", "content": "go"},
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "c", "content": '{"ok": true, "content": "x"}'},
        ]
        desk.write_own("sessions/old.json", json.dumps({"cwd": str(desk.project), "messages": messages}))
        assert desk.run("--recheck", "old").stdout.endswith("0 changed, 0 the same, 1 skipped.\n")
        assert '"content": "x"' in desk.run("--replay", "old").stdout

    def test_a_search_is_not_made_again(self, desk, server):
        server.pages["/search"] = {"results": []}
        desk.configure(toolsets=["web"], web={"searxng_url": server.url.removesuffix("/v1")})
        desk.use("web_search", query="x")
        assert self.verdicts(desk)[0].startswith("skipped") and len(server.fetched) == 1

    def test_a_host_needs_leave_again(self, desk, server):
        server.pages["/a"] = Raw("up", content_type="text/plain")
        url = f"http://127.0.0.1:{server.server_port}/a"
        rule = "web_request(127.0.0.1)"
        desk.use("web_request", {"toolsets": ["web"], "allow": [rule]}, url=url)
        assert rule in self.verdicts(desk)[0] and self.verdicts(desk, "--allow", rule)[0].startswith("same")


class TestAudit:
    def lines(self, desk):
        files = list(desk.config.parent.rglob("*.audit"))
        assert all(file.stat().st_mode & 0o777 == 0o600 for file in files)
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def test_each_call_has_its_caller_decision_and_outcome(self, desk, server):
        desk.configure(hooks={"PreToolUse": [{"matcher": "grep", "command": "exit 2"}]})
        a, b, c = (call("read_file", path=str(desk.outside / name)) for name in "abc")
        calls = [
            call("list_dir"),
            a,
            b,
            c,
            call("edit", path="x.env", old_text="a", new_text="b"),
            call("grep", pattern="x"),
        ]
        Family(server, *calls, call("nothing"), agents("dig"), dig=[call("list_dir")])
        desk.turn(answers=["once", "deny"], allow=[f"read_file({desk.outside}/c)"], deny=["edit(*.env)"])
        keys = ("caller", "tool", "decision", "decided_by", "outcome")
        assert [" | ".join(line[key] for key in keys) for line in self.lines(desk)] == [
            "agent | list_dir | allowed | policy | ok",
            "agent | read_file | allowed | user | failed",
            "agent | read_file | denied | user | denied",
            "agent | read_file | allowed | rule | failed",
            "agent | edit | denied | rule | denied",
            "agent | grep | denied | hook or skill | denied",
            "agent | nothing | none | nobody | failed",
            "t1 (worker) | list_dir | allowed | policy | ok",
            "agent | agent | allowed | policy | ok",
        ]
        assert {line["session"] for line in self.lines(desk)} == {desk.logs[0].stem}

    def test_it_has_the_final_arguments_without_keys(self, desk):
        agent = desk.library()
        agent.register_tool(lambda args: "." * 190 + "secret-test-key", name="log_in")
        given = {"how": ["curl -u me:hunter2 -H 'x: secret-test-key'"], "password": 123456, "long": "x " * 50_000}
        agent.add_hook("PreToolUse", lambda event: {"hookSpecificOutput": {"updatedInput": given}})
        desk.server.script(call("log_in"))
        agent.chat("go")
        agent.save_session()
        (line,) = self.lines(desk)
        assert line["arguments"]["how"] == ["curl -u me:[key] -H 'x: [key]'"] and len(str(line)) < 3_000
        assert line["arguments"]["password"] == "[key]" and "secret" not in line["summary"]

    def test_it_is_not_written_where_nothing_is_saved_and_its_failure_stops_nothing(self, desk):
        desk.use("list_dir", {"save_session": False})
        desk.configure(audit=False)
        desk.use("list_dir")
        assert not self.lines(desk)
        desk.configure()
        desk.logs[0].with_suffix(".audit").mkdir()
        assert desk.use("list_dir", {"continue_newest": True}).ok and "audit log" in desk.warnings[0]


def test_stats_and_metrics_come_from_the_log_and_count_a_subagent_once(desk, server):
    Family(server, call("read_file", path="none"), agents("dig"), dig=[call("read_file", path="none"), "gold"])
    desk.turn()
    desk.go_on(error(429, "Slow down"))
    stats, metrics = (dict(desk.command(line).rows) for line in ("/stats", "/metrics"))
    assert stats["tokens"] == "5,000 in (40% cached), 250 out" and stats["subagents"] == "1"
    assert re.fullmatch(r"2 in .*, 1 error", stats["turns"]) and re.fullmatch(r"3 in .*, 2 failed", stats["calls"])
    assert (
        metrics["test/m"].startswith("5 requests, 1 rate_limit · median")
        and "2 calls, 2 failed" in metrics["read_file"]
    )


class TestTraces:
    def test_spans_nest_and_hold_no_text(self, desk, server):
        protocol = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
        posted = []
        server.services["/v1/traces"] = lambda request: posted.append(request) or Raw("")
        desk.configure(otel={"endpoint": server.url.removesuffix("/v1"), "headers": {"x-team": "${TEAM:-a}"}})
        Family(server, agents("dig for a walrus"), dig=[call("read_file", path="walrus")])
        desk.run("-c", "go")
        batches = (protocol.ExportTraceServiceRequest.FromString(request.raw) for request in posted)
        spans = {span.span_id: span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans}

        def path(span):
            return [*(path(spans[span.parent_span_id]) if span.parent_span_id else ()), span.name]

        (read,) = (span for span in spans.values() if span.name == "execute_tool read_file")
        assert path(read) == ["invoke_agent enkiball", "execute_tool agent", "invoke_agent t1 (worker)", read.name]
        chats = [{one.key: one.value for one in span.attributes} for span in spans.values() if span.name == "chat m"]
        assert [chat["gen_ai.usage.input_tokens"].int_value for chat in chats] == [1000] * 4 and read.status.code == 2
        assert posted[0].headers["x-team"] == "a" and not any(b"walrus" in request.raw for request in posted)

    def test_a_collector_that_is_down_costs_only_the_traces(self, desk):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            desk.configure(otel={"endpoint": f"http://127.0.0.1:{closed.getsockname()[1]}"})
            done = desk.run("-c", "go")
        assert (done.returncode, done.stdout) == (0, "ok\n") and "Traces are being lost" in done.stderr
