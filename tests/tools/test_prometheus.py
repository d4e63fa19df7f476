import json
import re

import httpx2
import pytest

from enki_tui.drawing.pictures import chart
from enki_tui.repl.printer import LOOK
from enki_tui.tools.prometheus.queries import RangeArguments
from tests.support.cluster import free_port, running
from tests.support.server import error
from tests.support.terminal import eventually


def configure(desk, url, **more):
    desk.configure(toolsets=["prometheus"], prometheus={"url": url, **more})


@pytest.mark.needs("prometheus")
def test_against_a_real_server(desk):
    address = f"127.0.0.1:{free_port()}"
    job = {"job_name": "self", "scrape_interval": "1s", "static_configs": [{"targets": [address]}]}
    (config := desk.outside / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))
    configure(desk, f"http://{address}/")
    with running(
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={desk.outside}",
        f"--web.listen-address={address}",
    ):
        assert eventually(
            lambda: desk.use("prometheus_query", query="count_over_time(up[1m]) > bool 2").text[-2:] == " 1", 90
        )
        assert desk.use("prometheus_query", query="up").text == f'up{{instance="{address}", job="self"}} 1'
        assert desk.use("prometheus_query", query="6 * 7").text == "42"
        assert "all 1" in desk.use("prometheus_query", query="up[1m]").text
        ranged = desk.use("prometheus_query_range", query="process_cpu_seconds_total", start="now-5m")
        assert "points from" in ranged.text and ranged.display["chart"]["series"]
        assert "go_goroutines" in desk.use("prometheus_discover", containing="GOROUTINES").text
        assert desk.use("prometheus_discover", metric="up").text == "__name__ instance job"
        assert desk.use("prometheus_discover", metric="up", label="job").text == "self"
        assert "parse error" in desk.use("prometheus_query", query="up{").text
        assert "No series" in desk.use("prometheus_query", query=f'up{{job="{"x" * 9_000}"}}').text
    assert "cannot be reached" in desk.use("prometheus_query", query="up").text


def serve(desk, server, *series):
    configure(desk, server.url.removesuffix("/v1") + "/p")
    result = [
        {"metric": {"n": str(number)}, "values": [[1_700_000_000 + 15 * at, str(v)] for at, v in values]}
        for number, values in enumerate(series)
    ]
    server.pages["/p/api/v1/query_range"] = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    return desk.use("prometheus_query_range", query="q", start="2023-11-14T22:13:20Z", end=1_700_150_000)


def test_a_long_series_keeps_its_spikes_dips_and_gaps(desk, server):
    odd = {1_111: 900, 5_555: -70, 8_888: 400, 9_000: "NaN"}
    result = serve(desk, server, [(at, odd.get(at, 10)) for at in range(10_000) if not 7_000 <= at < 7_400])
    assert all(re.search(rf"\d\d:\d\d:\d\d={value}\b", result.text) for value in (900, -70, 400))
    assert "max 900 at 2023-11-15T02:51:05Z" in result.text and "1 NaN" in result.text and len(result.text) < 1_600
    assert "2 gaps, the longest 6015 s" in result.text
    assert "start=1700000000&end=1700150000&step=30" in server.fetched[0][1]
    for width in (1, 30, 200):
        lines = [line.plain for line in chart(result.display["chart"], LOOK, width)]
        assert lines[1].startswith("900 │") and lines[1].count("█") >= 1 and lines[5].startswith("-70 │")


def test_an_end_that_names_a_day_includes_it():
    args = RangeArguments(query="up", start="2026-01-02", end="2026-01-02")
    assert args.end - args.start == 86_399


def test_of_many_series_a_small_one_with_a_spike_is_still_shown(desk, server):
    flat = [[(at, 1_000 + number) for at in range(50)] for number in range(300)]
    result = serve(desk, server, *flat, [(at, 9 if at == 20 else 1) for at in range(50)])
    assert 'n="299"' in result.text and 'n="300"' in result.text and "of 301 series" in result.text


def test_the_token_goes_only_to_the_users_server_and_is_never_shown(desk, server, monkeypatch):
    monkeypatch.setenv("PROM", "the-prometheus-token")
    configure(desk, server.url.removesuffix("/v1"), token="${PROM}")
    server.services["/api/v1/query"] = lambda request: error(401, f"got {request.headers.get('authorization')}")
    long_query = "up" + " " * 5_000
    assert "got Bearer [key]" in desk.use("prometheus_query", query=long_query).text
    desk.configure_project(prometheus={"url": server.url.removesuffix("/v1")})
    assert "got None" in desk.use("prometheus_query", {"trust": True}, query=long_query).text


def test_what_is_missing_or_wrong_is_named(desk):
    desk.configure(toolsets=["prometheus"])
    assert "No server is configured" in desk.use("prometheus_query", query="up").text
    assert "15m for 15 minutes ago" in desk.use("prometheus_query_range", query="up", start="lately").text
    assert "before end" in desk.use("prometheus_query_range", query="up", start="1h", end="2 hours ago").text


def answer(desk, server, data):
    configure(desk, server.url.removesuffix("/v1"))
    server.pages["/api/v1/query"] = {"status": "success", "data": data}
    return desk.use("prometheus_query", query="up").text


def test_of_many_targets_the_one_that_is_down_is_shown(desk, server):
    result = [{"metric": {"n": str(number)}, "value": [1, str(int(number != 250))]} for number in range(500)]
    assert '{n="250"} 0' in answer(desk, server, {"resultType": "vector", "result": result})
    assert 'n="250"' in serve(desk, server, *([(0, int(number != 250))] for number in range(500))).text


@pytest.mark.parametrize(
    "data",
    [None, {"resultType": "vector", "result": [{}]}, {"resultType": "matrix", "result": [{"values": [[1, "x"]]}]}],
)
def test_an_answer_in_another_form_is_named(desk, server, data):
    assert "not in Prometheus's form" in answer(desk, server, data)


def test_the_largest_numbers_have_a_mean_and_a_long_step_is_told(desk, server):
    assert "mean 1.6e+308" in serve(desk, server, [(0, 1.5e308), (1, 1.7e308)]).text
    assert "every 519 s" in desk.use("prometheus_query_range", query="q", start="30d").text


def test_series_share_an_axis(desk, server):
    result = serve(desk, server, [(at, 500 + at) for at in range(10)], [(at, 50 + at) for at in range(10)])
    lines = [line.plain for line in chart(result.display["chart"], LOOK, 30)]
    assert lines[1][:5] == lines[5][:5] == "509 │" and "█" in lines[1]
    assert not lines[5][5:].strip() and "█" not in lines[7]


def test_a_recheck_lets_a_measurement_drift_but_not_jump(desk, server):
    serve(desk, server, [(0, 5_000.5), (1, 6_000.5)])
    values = server.pages["/p/api/v1/query_range"]["data"]["result"][0]["values"]
    values[1][1] = "6100.5"
    assert "within a tenth" in desk.run("--recheck", desk.logs[0].stem).stdout
    values[1][1] = "9000.5"
    assert "max: 6,000.5 → 9,000.5" in desk.run("--recheck", desk.logs[0].stem).stdout


@pytest.mark.needs("prometheus", "prometheus-alertmanager")
def test_the_alerts_of_real_servers(desk):
    address, manager = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    firing = {"alert": "PoolEmpty", "expr": "vector(1)", "labels": {"severity": "critical"}}
    rules = [firing | {"annotations": {"summary": "No connection is left"}}, firing | {"alert": "Pending", "for": "1h"}]
    desk.write(desk.outside / "rules.yml", json.dumps({"groups": [{"name": "g", "interval": "1s", "rules": rules}]}))
    config = desk.write(desk.outside / "p.yml", json.dumps({"rule_files": ["rules.yml"]}))
    configure(desk, f"http://{address}")
    flags = (f"--config.file={config}", f"--storage.tsdb.path={desk.outside}", f"--web.listen-address={address}")
    with running("prometheus", *flags):
        assert eventually(lambda: "1 alert firing" in desk.use("prometheus_alerts").text, 90)
    assert "PoolEmpty critical: No connection is left" in desk.results[0].text and "no silences" in desk.results[0].text

    config = desk.write(desk.outside / "a.yml", json.dumps({"route": {"receiver": "r"}, "receivers": [{"name": "r"}]}))
    configure(desk, "", alertmanager_url=f"http://{manager}")
    flags = (f"--config.file={config}", f"--storage.path={desk.outside}", f"--web.listen-address={manager}")
    with running("prometheus-alertmanager", *flags, "--cluster.listen-address="):
        assert eventually(lambda: desk.use("prometheus_alerts").text == "0 alerts firing", 90)
        silence = {"matchers": [{"name": "alertname", "value": "Known", "isRegex": False}], "comment": "c"}
        silence |= {"createdBy": "test", "startsAt": "2020-01-01T00:00:00Z", "endsAt": "2100-01-01T00:00:00Z"}
        alerts = [{"alertname": "Slow", "severity": "warning", "pod": f"web-{n}"} for n in range(30)]
        alerts += [{"alertname": name, "severity": "critical"} for name in ("Known", "PoolEmpty")]
        for path, body in (("silences", silence), ("alerts", [{"labels": labels} for labels in alerts])):
            httpx2.post(f"http://{manager}/api/v2/{path}", json=body, trust_env=False).raise_for_status()
        lines = desk.use("prometheus_alerts").text.splitlines()
    assert [line for line in lines if line[0] != " "][1:] == ["PoolEmpty critical", "Slow warning", "Known critical"]
    assert "  [25 more]" in lines and lines[-1].endswith("silenced")
