import contextlib

import pytest

from tests.support.cluster import PASSWORD, Cluster
from tests.support.server import call

pytestmark = [pytest.mark.heavy, pytest.mark.needs("kubectl", "kube-apiserver", "etcd", "openssl")]
POD = "checkout-6d4-x7k"


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        cluster.stage_a_crash_loop()
        yield cluster


@pytest.fixture
def cluster(staged, desk, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(staged.kubeconfig))
    desk.configure(toolsets=["k8s"])
    return staged


def test_a_crash_loop_is_found_and_no_secret_is_shown(desk, cluster):
    looks = [call("k8s_get_pods"), call("k8s_describe_pod", name=POD), call("k8s_get_logs", name=POD, previous=True)]
    desk.turn(*looks, call("k8s_get_deployments"), call("k8s_describe_node", name="node-1"), mode="plan")
    pods, pod, log, deployments, node = (result.text for result in desk.results)
    assert pods.startswith("[context prod, namespace shop]\n2 pods, 1 unhealthy\n")
    assert pods.splitlines()[3].split()[:4] == [POD, "0/1", "CrashLoopBackOff", "7"]
    assert all(part in pod for part in ("OOMKilled, exit code 137", "memory=512Mi", "BackOff  31", "DB=<secret"))
    assert "connecting with [key]\nloading 1.9 GB" in log and "tailLines=100" in cluster.kubelet.asked[-1]
    assert "1 not up" in deployments and "node-1: healthy" in node and f"shop/{POD}" in node
    assert PASSWORD not in desk.logs[0].read_text()
    assert desk.run("--recheck", desk.logs[0].stem).stdout.endswith("0 changed, 5 the same, 0 skipped.\n")


def test_scaling_is_refused_under_auto_and_takes_effect_after_approval_under_danger(desk, cluster):
    def replicas():
        return cluster.kubectl("get", "deployment/checkout", "-o", "jsonpath={.spec.replicas}")

    scale = {"name": "checkout", "replicas": 3}
    assert desk.use("k8s_scale", {"answers": ["once"]}, **scale).status == "denied" and not desk.questions
    assert desk.use("k8s_scale", {"risk": "danger"}, **scale).status == "denied" and replicas() == "1"
    assert desk.use("k8s_scale", {"risk": "danger", "answers": ["once"]}, **scale).ok and replicas() == "3"
    assert (
        desk.questions[0].subject == "In context prod, namespace shop:\nkubectl scale deployment/checkout --replicas=3"
    )


def test_restarts(desk, cluster):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "2"}
    spec = {"containers": [{"name": "a", "image": "i"}]}
    cluster.add("Pod", "owned", None, {"namespace": "default", "ownerReferences": [owner]}, spec=spec)
    allowed = {"allow": ["k8s_*"]}
    assert desk.use("k8s_restart_pod", allowed, name="owned", namespace="default").ok
    assert "owned" not in cluster.kubectl("get", "pods", "--namespace=default")
    assert "gone for good" in desk.use("k8s_restart_pod", allowed, name="api-0").text
    assert desk.use("k8s_rollout_restart", allowed, name="checkout").ok
    assert "restartedAt" in cluster.kubectl("get", "deployment/checkout", "-o", "json")
    assert "NotFound" in desk.use("k8s_describe_pod", name="nothing").text
