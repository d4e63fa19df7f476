"""With a stand-in for kubectl, which notes its arguments. test_cluster.py has the real one."""

import base64
import json
import os
import sys

import pytest

from tests.support.server import call

KUBECTL = """#!{python}
import json, pathlib, sys
here = pathlib.Path(__file__).parent
with open(here / "calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
answers = json.loads((here / "answers").read_text())
answer = next((answer for word, answer in answers.items() if word in sys.argv), "done")
print(answer if isinstance(answer, str) else json.dumps(answer))
"""


class StandIn:
    def __init__(self, folder):
        self._folder = folder
        (folder / "kubectl").write_text(KUBECTL.format(python=sys.executable))
        (folder / "kubectl").chmod(0o755)
        self.answer()

    def answer(self, context="prod", **answers):
        view = {"contexts": [{"name": context, "context": {"namespace": "shop"}}]}
        (self._folder / "answers").write_text(json.dumps({"view": view, **answers}))

    @property
    def calls(self):
        file = self._folder / "calls"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


@pytest.fixture
def kubectl(desk, monkeypatch):
    monkeypatch.setenv("PATH", f"{desk.outside}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    desk.configure(toolsets=["k8s"])
    return StandIn(desk.outside)


@pytest.mark.parametrize("key", ["name", "namespace", "container"])
@pytest.mark.parametrize("value", ["--kubeconfig=x", "-n", "a b", "secret/db", "a,b", "a\n"])
def test_a_name_never_becomes_a_flag_or_another_kind(desk, kubectl, key, value):
    assert "Bad arguments" in desk.use("k8s_get_logs", **{"name": "web"} | {key: value}).text and not kubectl.calls


@pytest.mark.parametrize("key", ["kind", "name"])
@pytest.mark.parametrize("value", ["--raw=/", "secret/db", "cm,secret", "a b"])
def test_any_kind_is_still_one_word(desk, kubectl, key, value):
    arguments = {"kind": "cm", "name": "a"} | {key: value}
    assert "Bad arguments" in desk.use("k8s_describe", **arguments).text and not kubectl.calls


@pytest.mark.parametrize(
    ("command", "words"), [("ls -l '/a b'", ["ls", "-l", "/a b"]), ("env | sort", ["sh", "-c", "env | sort"])]
)
def test_exec_asks_once_names_where_and_hides_the_pods_secrets(desk, kubectl, command, words):
    pod = {"spec": {"volumes": [{"name": "v", "secret": {"secretName": "db"}}]}}
    secret = {"data": {"word": base64.b64encode(b"swordfish").decode()}}
    kubectl.answer(secrets=secret, get=pod, exec="it says swordfish")
    run = call("k8s_exec", name="web", command=command)
    desk.turn(run, run, answers=["once"])
    assert [question.subject.split("\n")[0] for question in desk.questions] == ["In context prod, namespace shop:"]
    assert ["--context=prod", "--namespace=shop", "exec", "pod/web", "--", *words] in kubectl.calls
    assert "it says [key]" in desk.results[1].text


@pytest.mark.parametrize("tool", ["k8s_restart_pod", "k8s_rollout_restart"])
def test_a_restart_needs_leave_and_is_refused_in_plan_mode(desk, kubectl, tool):
    assert desk.use(tool, name="web").status == "denied"
    assert desk.use(tool, {"mode": "plan", "allow": [tool]}, name="web").status == "denied" and not kubectl.calls


def test_the_context_stays_when_the_user_switches_it_elsewhere(desk, kubectl):
    desk.turn(call("k8s_get_pods"), lambda request: kubectl.answer("other") or call("k8s_get_pods", selector="a=b"))
    assert kubectl.calls[-1] == ["--context=prod", "--namespace=shop", "get", "pods", "--selector=a=b", "--output=json"]


def test_of_many_pods_the_unhealthy_come_first(desk, kubectl):
    def pod(name, **status):
        return {"metadata": {"name": name}, "status": {"phase": "Running", **status}}

    stuck = pod("z", initContainerStatuses=[{"state": {"waiting": {"reason": "ImagePullBackOff"}}}])
    kubectl.answer(pods={"items": [*(pod(f"ok-{number}") for number in range(3_000)), stuck]})
    lines = desk.use("k8s_get_pods").text.splitlines()
    assert lines[1] == "3,001 pods, 1 unhealthy" and "Init:ImagePullBackOff" in lines[3] and len(lines) == 35


def test_nothing_that_commands_can_write_is_run_or_obeyed(desk, kubectl, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(desk.write("kubeconfig")))
    assert "where commands can change it" in desk.use("k8s_get_pods").text
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("PATH", str(desk.outside))
    assert "not installed" in desk.use("k8s_get_pods", {"dir_permissions": [str(desk.outside)]}).text
    assert not kubectl.calls


def test_a_secret_is_hidden_where_it_is_cut_short_escaped_or_only_a_urls_password(desk, kubectl):
    values = {"long": "walrus" + "tusk" * 200, "quoted": 'walrus"y', "url": "postgres://app:walrus%21@db/x"}
    ended = {"terminated": {"reason": "Error", "exitCode": 1, "message": f"bad {values['long']}"}}
    container = {"name": "app", "args": None, "envFrom": [{"secretRef": {"name": "db"}}]}
    status = {"containerStatuses": [{"name": "app", "lastState": ended}]}
    pod = {"metadata": {"name": "web"}, "spec": {"containers": [container]}, "status": status}
    kubectl.answer(
        secrets={"data": {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}},
        events={"items": [{"message": f"probe said {values['long']}"}]},
        pods={"items": [pod]},
        get=pod,
        logs=json.dumps(values["quoted"]) + " walrus! was refused",
    )
    desk.turn(call("k8s_get_pods"), call("k8s_describe_pod", name="web"), call("k8s_get_logs", name="web", since=""))
    assert [result.ok and "walrus" not in result.text for result in desk.results] == [True] * 3
    assert "bad [key]" in desk.results[1].text and "--since" not in str(kubectl.calls)


def test_a_problem_that_a_node_does_not_have_is_no_trouble(desk, kubectl):
    def node(name, deadlock):
        conditions = [{"type": "Ready", "status": "True"}, {"type": "KernelDeadlock", "status": deadlock}]
        return {"metadata": {"name": name}, "status": {"conditions": conditions}}

    kubectl.answer(nodes={"items": [node("a", "False"), node("b", "True")]})
    assert desk.use("k8s_describe_node").text.splitlines()[3:] == ["b     KernelDeadlock=True", "a"]


def test_too_much_output_is_refused_while_kubectl_still_writes(desk, kubectl, monkeypatch):
    monkeypatch.setattr("enki_tui.tools.k8s.kubectl._MOST_BYTES", 1_000)
    kubectl.answer(pods="x" * 5_000_000)
    assert desk.use("k8s_get_pods").text == "kubectl gave over 1,000 bytes. Ask for less."
