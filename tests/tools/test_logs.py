import gzip
import importlib
import json
import lzma
import os
import random
import re
import time
import tracemalloc
from datetime import UTC, date, datetime, timedelta

import pytest

from enki_tui.core.events import ToolOutput
from enki_tui.tools.compressed import ZSTD_MODULE
from enki_tui.tools.logs.levels import level_of
from enki_tui.tools.logs.times import STRETCH_SECONDS, Clock, stretches_in, time_of

MOMENT = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC).timestamp()
LETTERS = str.maketrans("0123456789", "ghijklmnop")
# All at MOMENT, and this fraction of a second.
STAMPS = {
    "2026-01-02T04:04:05.678+01:00 x": 0.678,
    "[2026/01/02 03:04:05,1] x": 0.1,
    '1.2.3.4 - - [01/Jan/2026:22:04:05 -0500] "GET /"': 0,
    "Jan  2 03:04:05 host x": 0,
    "E0102 03:04:05.123456 1 x.go": 0.123456,
    '{"level":"error","ts":1767323045.1}': 0.1,
    "1767323045000 x": 0,
    "1767323045250 x": 0.25,
    "2026-01-02 11:04:05.678 +08 [12] LOG: x": 0.678,
    "1:M 02 Jan 2026 03:04:05.123 * x": 0.123,
    "[02-Jan-2026 03:04:05 UTC] x": 0,
    "[02/Jan/2026 03:04:05] x": 0,
    "Jan 02, 2026 3:04:05 AM org.apache.X": 0,
    "[Fri Jan 02 03:04:05.123 2026] [core:error] x": 0.123,
    "[GIN] 2026/01/02 - 03:04:05 | 500": 0,
    "type=AVC msg=audit(1767323045.123:7): x": 0.123,
    '{"log":"%s 2020-01-01 00:00:00","time":"2026-01-02T03:04:05.1Z"}' % ("x" * 900): 0.1,
}


@pytest.fixture(autouse=True)
def with_ops(desk, monkeypatch):
    desk.configure(toolsets=["ops"])
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def test_rotated_files_are_read_oldest_first_and_repeats_are_grouped(desk):
    def line(number):
        return f"2026-01-02 03:00:{number:02} ERROR timeout after {number * 37} ms, id {number:x}fa3bc9d1\n".encode()

    files = {"app.log.2.gz": gzip.compress(line(1)), "app.log-20260101.xz": lzma.compress(line(2))}
    files |= {
        "app.log.1": line(3),
        "app.log": b"fine\r\n" + line(4) + b"error: disk \xff full \xe2\x86\x92",
        "app2.log": line(5),
    }
    for age, (name, content) in enumerate(files.items()):
        os.utime(desk.write(name, content), (MOMENT + age, MOMENT + age))
    assert desk.use("search_logs", pattern="error", path="app.log").text.splitlines() == [
        f"4× first app.log.2.gz:1: {line(1).decode().strip()}",
        f"    last app.log:2: {line(4).decode().strip()}",
        "app.log:3: error: disk \ufffd full →",
        "[5 lines of 2 kinds, in the order of their first lines, from 4 files. "
        "In an assumed encoding: app.log as UTF-8 with some invalid bytes.]",
    ]


def test_a_time_span_takes_a_stack_trace_with_its_line(desk):
    trace = "2026-01-02T0{}:00:00Z failed\n  at Cart.add\nBoom: {}\n"
    desk.write("logs/a", "".join(trace.format(hour, word) for hour, word in enumerate(("early", "right", "late"))))
    desk.write("logs/b", "Boom without a time\n"), desk.write("source.py", "Boom")
    text = desk.use("search_logs", pattern="^boom", since="2026-01-02T01:30:00+01:00", until="2026-01-02 01:30").text
    assert (
        "01:00:00Z failed\n    |   at Cart.add\n    | Boom: right" in text
        and "2 lines of" in text
        and "1 line included without" in text
    )


@pytest.mark.parametrize(("line", "fraction"), STAMPS.items(), ids=lambda value: str(value)[:40])
def test_the_usual_time_stamps(line, fraction):
    written_by = MOMENT + 300 * 86_400
    clock = Clock(MOMENT + 300 * 86_400)
    assert time_of(line.encode(), written_by) == pytest.approx(MOMENT + fraction, abs=1e-6, rel=0)
    later = line.replace("04:05", "04:09").replace("1767323045", "1767323049")
    assert clock.time_of(line.encode()) + 4 == pytest.approx(clock.time_of(later.encode()), abs=1e-6, rel=0)
    for before in ("", "x\n", "1:2:3 took 12:34\n"):
        starts = stretches_in(f"{before}{line}\n".encode(), written_by)
        assert any(start <= MOMENT < start + STRETCH_SECONDS for start in starts)


def test_a_time_in_a_message_does_not_date_its_line():
    clock = Clock(MOMENT)
    assert clock.time_of(b"2026-01-02 03:04:05 began") == MOMENT
    assert clock.time_of(b"2026-01-02 03:05:05 since 2026-01-02 03:04:05 it ran") == MOMENT + 60


@pytest.mark.parametrize(
    "files",
    [
        {"app.log": (20, 21), "app.log.1": (10, 11)},
        {"api.log": (12, 21), "db.log": (10, 13)},
        {"app.log": (12, 21, 10, 13)},
    ],
)
@pytest.mark.parametrize("form", ["2026-01-02T{}:00:00Z boom\n", "2026-01-02T03:04:05.{}Z failed\n  boom\n"])
def test_first_and_last_go_by_the_lines_times(desk, files, form):
    def place_of(wanted):
        name = next(name for name, times in files.items() if wanted in times)
        return f"{name}:{files[name].index(wanted) * form.count(chr(10)) + 1}:"

    for age, (name, times) in enumerate(files.items()):
        os.utime(desk.write(name, "".join(map(form.format, times))), (MOMENT + age, MOMENT + age))
    text = desk.use("search_logs", pattern="boom").text
    assert f"first {place_of(10)}" in text and f"last {place_of(21)}" in text


def test_kinds_are_listed_by_their_first_times(desk):
    desk.write("a.log", "2026-01-02T05:00:00Z effect\n"), desk.write("b.log", "2026-01-02T04:00:00Z cause\n")
    assert desk.use("search_logs").text.startswith("b.log:1:")


@pytest.mark.parametrize(
    "names",
    [
        ["a.log.10.gz", "a.log.2", "a.log.1", "a.log"],
        ["a.log-20251231.gz", "a.log-20260101", "a.log"],
        ["a-2026-01-01.2.log.gz", "a-2026-01-01.10.log", "a-2026-01-02.log", "a.log"],
        ["syslog.2.gz", "syslog.1", "syslog"],
    ],
)
def test_lines_without_times_go_by_their_files_rotation(desk, names):
    for age, name in enumerate(names):
        os.utime(desk.write(name, f"from {'ghij'[age]}\n"), (MOMENT - age, MOMENT - age))
    os.utime(desk.write("z.log", "older\n"), (1, 1))
    lines = desk.use("search_logs").text.splitlines()
    assert [line.partition(":")[0] for line in lines[:-1]] == ["z.log", *names]


def test_a_small_budget_keeps_errors_and_warnings_first_and_is_used_up(desk):
    desk.configure(toolsets=["ops"], limits={"spill_bytes": 4_000})
    words = [str(number).translate(LETTERS) for number in range(100)]
    lines = [f"ERROR no connection in the pool {'x' * 300}"] * 30 + ["WARN the pool is nearly used up"] * 20
    lines += [
        f'"GET /{word}/{word}/{word}/{word}/{word}/{word}/error HTTP/1.1" 200 {"y" * 80}'
        for word in words
        for _ in range(100 if "g" in word else 1)
    ]
    desk.write("a.log", "".join(f"2026-01-02T03:04:05Z {line}\n" for line in lines))
    result = desk.use("search_logs")
    assert "30× first" in result.text and "20× first" in result.text and "100× first" in result.text
    assert "\na.log:" in result.text and "of them errors" not in result.text
    assert 3_800 < len(result.text.encode()) <= 4_000 and not result.blob


def test_last_lines_give_way_before_kinds_do(desk):
    desk.configure(toolsets=["ops"], limits={"spill_bytes": 1_500})
    desk.write("a.log", "".join(f"2026-01-02T03:04:05Z {word * 300}\n" for word in "xyzxyz"))
    text = desk.use("search_logs").text
    assert text.count("2× first") == 3 and "last a.log:6 at 2026-01-02T03:04:05Z" in text


@pytest.mark.parametrize(
    ("level", "lines"),
    [
        (
            "ERROR",
            ["10:00 ERROR x", '{"level":"error"}', "[core:error] x", "E0102 03:04:05 x", 'INFO "GET /" 503 1'],
        ),
        ("ERROR", ["java.io.IOException: x", "Out of memory: Killed process", '{"level":50,"msg":"x"}']),
        ("WARNING", ["WARN retry after error", "level=warn msg=ERROR", '"GET /" 404 1', "connection refused"]),
        ("OTHER", ["INFO recovered from ERROR", '"GET /ERROR/error" 200 500', "0 errors", '{"level":"info"}']),
    ],
)
def test_how_grave_a_line_is(level, lines):
    assert {line: level_of(line.encode()).name for line in lines} == dict.fromkeys(lines, level)


def test_an_error_outlasts_thousands_of_other_kinds(desk):
    desk.write("a.log", "ERROR once\n" + "".join(f"{str(number).translate(LETTERS)}\n" for number in range(6_000)))
    assert "a.log:1: ERROR once" in desk.use("search_logs").text


def test_an_until_that_names_a_day_includes_it(desk):
    day = date.today() - timedelta(1)
    desk.write("a.log", f"{day} 00:00:00 a\n{day} 14:30:00 b\n{day} 23:59:59.9 c\n{date.today()} 00:00:00 d\n")
    for name in (str(day), "Yesterday"):
        text = desk.use("search_logs", since=name, until=name).text
        assert "[3 lines" in text and f"Searched since {day}T00:00:00Z until {day}T23:59:59Z." in text
    assert "[1 line " in desk.use("search_logs", since="yesterday 9:00", until="yesterday at 15:00 UTC").text
    assert "[1 line " in desk.use("search_logs", since="0:00").text
    assert "is after until" in desk.use("search_logs", since="today", until="yesterday").text
    assert "yesterday 14:00" in desk.use("search_logs", since="yesterday 25:00").text


def test_lines_outside_the_range_are_passed_over_but_for_a_stray_one(desk, monkeypatch):
    early = "2026-01-02T01:00:00Z fine\n" * 100_000
    dated = []
    desk.write("a.log", f"{early}Jan  2 03:04:05 stray\n  its frame\n{early}{early}{early}")
    os.utime(desk.project / "a.log", (MOMENT, MOMENT))
    monkeypatch.setattr(Clock, "time_of", lambda self, line, real=Clock.time_of: dated.append(1) or real(self, line))
    text = desk.use("search_logs", since="2026-01-02 03:04", until="2026-01-02 03:06").text
    assert "a.log:100001: Jan" in text and "|   its frame" in text and "[1 line " in text
    assert len(dated) < 50_000


def test_a_glob_takes_rotated_forms_and_keeps_to_the_gate(desk):
    for name in ("logs/a.log", "logs/a.log.1", "logs/b.txt", "logs/deep/c.log", "logs/no.log", "[x]/d.log"):
        desk.write(name, f"in {name}".replace("1", "one"))
    (desk.project / "logs/link.log").symlink_to(desk.write(desk.outside / "secret.log", "outside"))

    def read(path):
        text = desk.use("search_logs", {"deny": ["read_file(no.log)"]}, path=path).text
        return sorted(line.partition(":")[0].removeprefix("logs/") for line in text.splitlines()[:-1])

    assert read("logs/*.log") == ["a.log", "a.log.1"] and read("logs/{b,c}.txt") == ["b.txt"]
    assert read("logs/**/*.log") == ["a.log", "a.log.1", "deep/c.log"] and read("*/dee?") == ["deep/c.log"]
    assert read("[x]/*.log") == read("[x]") == ["[x]/d.log"]
    assert "No file fits logs/*.gz" in desk.use("search_logs", path="logs/*.gz").text
    refused = desk.use("search_logs", path=f"{desk.outside}/*.log")
    assert refused.status == "denied" and "secret" not in refused.text


def test_statuses_are_not_grouped_and_a_match_stays_on_its_line(desk):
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
        (["exit code 0", "exit code 137", "exit code 137", "db down", "web down"], 4),
        ([f'{{"labels":"{"x" * 700}","msg":"{text}"}}' for text in ("disk full", "timeout")], 2),
    ],
)
def test_what_makes_lines_one_kind(desk, lines, kinds):
    desk.write("a.log", "\n".join(lines))
    assert f"lines of {kinds} kind" in desk.use("search_logs", since="", until="").text


@pytest.mark.parametrize("pattern", ["连接.?失败", "[错误]{2}", "ошибка", "boom$"])
def test_a_match_is_found_in_any_script_and_shown_however_far_into_its_line(desk, pattern):
    desk.write("a.log", f"start {'x' * 3_000} 连接已失败 错误 ОШИБКА boom\r\n正常\r\n")
    text = desk.use("search_logs", pattern=pattern).text
    assert "1 line of" in text and "a.log:1: start" in text and "ОШИБКА boom" in text and len(text) < 800


def test_it_keeps_to_the_grants_and_the_deny_rules(desk):
    (desk.outside / "a.log").write_text("error outside")
    (desk.project / "link.log").symlink_to(desk.outside / "a.log")
    desk.write("hidden.log", "error hidden"), desk.write("torn.log.gz", gzip.compress(b"error")[:-9])
    text = desk.use("search_logs", {"deny": ["read_file(hidden.log)"]}, pattern="error").text
    assert "0 lines" in text and "Not read to the end: torn.log.gz" in text
    assert desk.use("search_logs", path="link.log").status == "denied"
    assert "not a valid regular expression" in desk.use("search_logs", pattern="(").text
    assert "No such file" in desk.use("search_logs", path="nothing.log").text


def test_a_pattern_that_would_never_end_is_given_up(desk, monkeypatch):
    monkeypatch.setattr("enki_tui.tools.logs.scan._PATTERN_SECONDS", 0.05)
    desk.write("a.log", "a" * 200 + "!b\n")
    assert "too long to match" in desk.use("search_logs", pattern="(a|aa)" * 100 + "b").text


def test_memory_stays_flat_however_many_kinds_of_lines(desk):
    with open(desk.project / "big.log", "w") as log:
        log.writelines(f"error {str(number).translate(LETTERS)} {'x' * 900}\n" for number in range(40_000))
        log.write("y" * 20_000_000 + "\nerror: the last straw\n")
    desk.use("search_logs", pattern="nothing", path=".")
    tracemalloc.start()
    text = desk.use("search_logs", pattern="error", path="big.log").text
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "40,001 lines" in text and "big.log:40002: error: the last straw" in text and peak < 20_000_000


def test_the_journal_is_asked_by_unit_and_time(desk, monkeypatch):
    (program := desk.outside / "journalctl").write_text(
        '#!/bin/sh\necho "2026-01-02T03:04:05+0000 oom DB_PASSWORD=hunter2 $*"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{desk.outside}:{os.environ['PATH']}")
    text = desk.use("search_logs", pattern="oom", journal="-x.service", since=int(MOMENT)).text
    assert "--output=short-iso --quiet --unit=-x.service --since=@1767323045" in text and "hunter2" not in text


def words(count):
    return [f"w{number}".translate(LETTERS) for number in range(count)]


def search(desk, lines, **arguments):
    desk.write("a.log", "".join(f"{line}\n" for line in lines))
    return desk.use("search_logs", **arguments).text


def at(second):
    return f"{datetime.fromtimestamp(MOMENT - 245 + second, UTC):%Y-%m-%dT%H:%M:%SZ}"  # From 03:00:00.


class TestTemplates:
    @pytest.mark.parametrize(
        "form",
        [
            "ERROR checkout failed for {0}",
            "ERROR checkout failed for user {0} in the shop of {1}",
            '{{"level":"error","msg":"checkout failed","user":"{0} van {1}","tags":["{1}"],"req":{{"city":"{0}"}}}}',
            '{{"@mt":"{{U}} failed in {{City}}","@l":"Error","U":"{0} van {1}","City":"{1} {0} {1}"}}',
            'level=error msg="checkout failed" user={0} agent="{1} for {0}"',
            "\x1b[31mERROR\x1b[0m checkout failed for {0}@example.com after 1.5 s",
        ],
    )
    def test_a_message_of_many_users_is_one_kind(self, desk, form):
        assert "300 lines of 1 kind" in search(desk, (form.format(word, word[::-1]) for word in words(300)))

    @pytest.mark.parametrize(
        ("usual", "rare"),
        [
            (
                "INFO shop.db.Pool main connection to primary opened",
                "INFO shop.db.Pool main connection to primary lost",
            ),
            ('{"msg":"request","status":200}', '{"msg":"request","status":503}'),
            ('{"level":30,"msg":"request"}', '{"level":50,"msg":"request"}'),
            ('{"msg":"done","err":{"type":"Slow"}}', '{"msg":"done","err":{"type":"Deadlock"}}'),
            ('{"msg":"a","error":{"name":"Slow"}}', '{"msg":"a","error":{"name":"DiskFull"}}'),
            ("ERROR query failed: ORA-00060", "ERROR query failed: ORA-01653"),
            ("write failed, status=500 code=E11000", "write failed, status=500 code=E28"),
            ('{"msg":"db","sqlstate":"40P01"}', '{"msg":"db","sqlstate":"53100"}'),
            ("[GIN] | 200 | 1ms | GET /a", "[GIN] | 500 | 1ms | GET /a"),
            ('{"what":"started"}', '{"what":"crashed"}'),
            ("t=1 msg=check healthy=true", "t=1 msg=check healthy=false"),
            ("第3次连接成功", "第3次连接失败"),
            (r'{"msg":"\u6210\u529f"}', '{"msg":"失败"}'),
            ("ERROR failed\n\tat shop.Cart.add(Cart.java:1)", "ERROR failed\n\tat shop.Pool.take(Pool.java:1)"),
        ],
    )
    def test_a_rare_line_is_not_taken_for_the_usual_one_that_it_resembles(self, desk, usual, rare):
        text = search(desk, [usual] * 50 + [rare] + [usual] * 50)
        assert "101 lines of 2 kinds" in text and rare.splitlines()[-1].strip() in text

    @pytest.mark.parametrize("level", ["ERROR", "INFO"])
    @pytest.mark.parametrize("count", [900, 12_000])
    def test_free_text_does_not_crowd_out_a_rare_line(self, desk, level, count):
        desk.configure(toolsets=["ops"], limits={"spill_bytes": 3_000})
        chance, vocabulary = random.Random(1), words(60)
        noise = [f"{level} bad search for {' '.join(chance.choices(vocabulary, k=6))}" for _ in range(count)]
        assert "pool size heron" in search(desk, [*noise[:99], "INFO deployed with pool size heron", *noise[99:]])

    def test_a_grave_word_in_a_variables_place_is_a_kind_of_its_own(self, desk):
        lines = [f"backup {word} now" for word in (*words(2_000), "failed", "OutOfMemoryError")]
        chance = random.Random(1)
        texts = (" ".join(chance.choices(words(60), k=6)) for _ in range(5_000))
        lines += (json.dumps({"msg": text, "level": "error" if n == 4_900 else "info"}) for n, text in enumerate(texts))
        text = search(desk, lines)
        assert "backup failed now" in text and "OutOfMemoryError" in text and '"level": "error"' in text

    @pytest.mark.parametrize("key", ["@mt", "@m", "MessageTemplate"])
    def test_serilog_is_grouped_by_its_template_level_and_exception(self, desk, key):
        def line(second, template="{U} failed to log in from {City}", **more):
            values = {"U": ("ann", "bob", "eve")[second % 3], "City": ("Oslo", "Rome")[second % 2]}
            message = template.format_map({name: f'"{value}"' for name, value in values.items()})
            fields = {"Born": "2000-01-01T00:00:00Z", "@t": at(second), key: message if key == "@m" else template}
            return json.dumps(fields | more | values)

        lines = [*map(line, range(60)), line(60, "{U} left {City}")]
        assert "61 lines of 2 kinds" in search(desk, lines)
        if key != "MessageTemplate":
            lines += (line(61, **{"@l": "Error"}), line(62, **{"@l": "Error", "@x": "System.IO.IOException: full"}))
            text = search(desk, lines, since=at(0), count_by="level")
            assert "63 lines of 4 kinds" in text and re.search(r"^2 +level=error", text, re.MULTILINE)

    @pytest.mark.parametrize(("rare", "kinds"), [(["corrupted"], 2), (words(6), 1)])
    def test_a_few_rare_values_of_a_variable_stay_apart(self, desk, rare, kinds):
        states = ["starting", "syncing", "ready", "idle", "leader", "follower", "draining"] * 30
        text = search(desk, (f"INFO state changed to {state}" for state in (*states, *rare, *states)))
        assert f"lines of {kinds} kind" in text and (rare[0] in text) == (kinds == 2)

    def test_a_variable_that_was_learnt_early_holds_for_the_rest(self, desk):
        lines = (f"INFO session of {word} is {state}" for word in words(3_000) for state in ("open", "shut"))
        assert search(desk, lines).count("3,000× first") == 2


JAVA = (
    "java.lang.IllegalStateException: outer\n{}Caused by: shop.PoolTimeout: empty\n\tat shop.Pool.take(Pool.java:71)\n"
)
PYTHON = (
    'Traceback (most recent call last):\n{}  File "pool.py", line 71, in take\n    raise X\npool.PoolTimeout: empty\n'
)
STACKS = [
    JAVA.format("\tat org.apache.Filter.run(Filter.java:1)\n" * 200),
    PYTHON.format('  File "/site-packages/web.py", line 1, in run\n    go()\n' * 100),
    PYTHON.format("").replace("PoolTimeout", "Early") + "\nDuring handling of it:\n\n" + PYTHON.format(""),
    PYTHON.format("").replace("pool.PoolTimeout: empty", "socket.timeout: PoolTimeout"),
    "\ngoroutine 7 [running]:\nmain.PoolTimeout(0x1)\n\t/src/pool.go:71 +0x1d\n",
]


class TestRecords:
    @pytest.mark.parametrize("stack", STACKS, ids=range(5))
    @pytest.mark.parametrize("in_json", [False, True])
    def test_an_error_comes_with_the_frames_that_tell(self, desk, stack, in_json):
        record = json.dumps({"msg": "ab12 failed", "stack": stack}) if in_json else f"ERROR ab12 failed\n{stack[:-1]}"
        text = search(desk, [record, "INFO:     fine", "Started again"], pattern="ab12")
        assert "PoolTimeout" in text and "71" in text and "fine" not in text and len(text) < 2_000
        assert "3 lines of 3 kinds" in desk.use("search_logs").text

    def test_a_padded_log_is_still_one_record_a_line(self, desk):
        assert "3 lines of 2 kinds" in search(desk, ["  INFO a", "  INFO a", " 2026-01-02 03:04:05 b"])

    @pytest.mark.parametrize("block", [1, 50, 120, 1 << 20])
    def test_stacks_line_numbers_and_context_do_not_depend_on_the_blocks(self, desk, monkeypatch, block):
        monkeypatch.setattr("enki_tui.tools.logs.records._BLOCK", block + 60)
        failure = "ERROR failed\n" + JAVA.format("\tat shop.Cart.add(Cart.java:1)\n")[:-1]
        text = search(desk, ["one", "two", "three", failure, "four", "five"] * 30, pattern="empty", context=2)
        assert text.splitlines()[:3] == ["    2- two", "    3- three", "30× first a.log:4: ERROR failed"]
        assert text.splitlines()[7:10] == ["    9- four", "    10- five", "    last a.log:294: ERROR failed"]

    def test_zstd_is_read(self, desk):
        desk.write("a.log.1.zst", importlib.import_module(ZSTD_MODULE).compress(b"ERROR packed\n"))
        assert "a.log.1.zst:1: ERROR packed" in desk.use("search_logs").text

    def test_a_long_search_shows_progress_and_says_where_it_stopped(self, desk, monkeypatch):
        monkeypatch.setattr("enki_tui.tools.logs.tool._SECONDS_BETWEEN_PROGRESS", 0)
        search(desk, ["a line"] * 200_000)
        assert [event.text for event in desk.events if isinstance(event, ToolOutput)][-1].startswith("Read 1 MiB")
        monkeypatch.setattr("enki_tui.tools.logs.tool._SECONDS", -1)
        assert "the rest was not searched" in desk.use("search_logs").text


class TestCounts:
    def test_a_histogram_has_errors_and_silences(self, desk):
        lines = [f"{at(second)} INFO ok" for second in range(600)] + [f"{at(900)} ERROR down"] * 7
        rows = [line.split() for line in search(desk, lines, histogram=True).splitlines()[1:17]]
        assert rows[0] == [at(0), "60", "0"] and rows[12] == [at(720), "0", "0"] and rows[15] == [at(900), "7", "7"]
        assert desk.results[0].display["chart"]["series"][1]["columns"][-1] == [7, 7]

    @pytest.mark.parametrize(
        ("form", "arguments"),
        [
            ('{{"http":{{"zone":"{}"}}}}', {"count_by": "http.zone"}),
            ('stdout F {{"http":{{"Zone":"{}"}}}}', {"count_by": "zone"}),
            ('msg="not zone=x" zone="{}"', {"count_by": "zone"}),
            ("served in {}", {"count_by": "zone", "pattern": r"in (?P<zone>\w+)"}),
        ],
    )
    def test_counts_by_a_field(self, desk, form, arguments):
        text = search(desk, map(form.format, ["east", "west", "west"]), **arguments)
        assert [line.split() for line in text.splitlines()[1:3]] == [
            [count, f"{arguments['count_by']}={zone}"] for count, zone in (("2", "west"), ("1", "east"))
        ]

    def test_a_field_that_is_not_there_names_those_that_are(self, desk):
        assert "fields: a, b.c." in search(desk, ['{"a":1,"b":{"c":2}}'], count_by="zone")
        assert "1      status=503" in search(desk, ['"GET /" 200 1', '"GET /" 503 1'], count_by="status")

    def test_a_comparison_goes_by_rate_and_leaves_out_what_is_as_before(self, desk):
        lines = [(second, "INFO steady") for second in range(0, 4_200, 10)]
        lines += [(second, "WARN slow query") for second in (*range(0, 3_600, 600), *range(3_600, 4_200, 20))]
        lines += [(second, "INFO heartbeat") for second in range(0, 3_600, 30)] + [(3_700, "INFO deployed")]
        text = search(desk, (f"{at(second)} {line}" for second, line in sorted(lines)), since=at(3_600), compare=True)
        assert re.findall(r"^([A-Z]+) .*Z \w+ (.*)", text, re.MULTILINE) == [
            *(("GONE", "heartbeat"), ("GREW", "slow query"), ("NEW", "deployed"))
        ]
        assert "rate ×30" in text and "1 did not change" in text
        narrower = desk.use("search_logs", since=at(3_900), baseline_since=at(3_600), pattern="slow").text
        assert "GREW" not in narrower

    def test_nothing_is_new_against_a_time_that_the_logs_do_not_cover(self, desk):
        text = search(desk, [f"{at(60)} INFO a"], since=at(0), compare=True)
        assert "NEW" not in text and "Nothing is compared" in text
        assert "GONE" in search(desk, (f"{at(second)} INFO a" for second in range(60)), since=at(61), compare=True)
        assert "give since" in desk.use("search_logs", compare=True).text
