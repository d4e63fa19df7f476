import base64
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


@pytest.mark.parametrize("kind", ["secret", "Secrets", "secrets.v1."])
def test_a_secret_shows_its_keys_and_never_its_values(desk, cluster, kind):
    cluster.kubectl("annotate", "--overwrite", "secret/db", f"copy={PASSWORD}")
    about = {"kind": "Secret", "name": "db", "namespace": "shop"}
    cluster.add("Event", "secret", involvedObject=about, message=f"bad value {PASSWORD}")
    desk.turn(call("k8s_get", kind=kind), call("k8s_describe", kind=kind, name="db"), mode="plan")
    assert "Opaque" in desk.results[0].text and "url: 16 bytes" in desk.results[1].text
    log = desk.logs[0].read_text()
    cluster.kubectl("delete", "event/secret")
    assert "bad value [key]" in log and PASSWORD not in log and base64.b64encode(PASSWORD.encode()).decode() not in log


def test_any_kind_is_listed_and_described(desk, cluster):
    cluster.add("ConfigMap", "app", data={"pool_size": "2", "db_password": "hunter2-hunter2"})
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "a.test", "scope": "Cluster", "names": {"plural": "pools", "kind": "Pool"}, "versions": [version]}
    cluster.add("CustomResourceDefinition", "pools.a.test", spec=spec, apiVersion="apiextensions.k8s.io/v1")
    cluster.kubectl("wait", "--for=condition=established", "crd/pools.a.test")
    pool = {
        "env": [{"name": "DB_PASSWORD", "value": "hunter2"}, "MODE=fast"],
        "args": ["--password", "hunter2"],
        "all": {},
    }
    cluster.add("Pool", "main", apiVersion="a.test/v1", spec=pool)
    rules = [{"nonResourceURLs": ["/healthz"], "verbs": ["get"]}]
    cluster.add("ClusterRole", "system:discovery", apiVersion="rbac.authorization.k8s.io/v1", rules=rules)
    desk.turn(
        call("k8s_describe", kind="cm", name="app"),
        call("k8s_get", kind="pools"),
        call("k8s_describe", kind="pool", name="main"),
        call("k8s_get", kind="api-resources"),
        call("k8s_describe", kind="clusterrole", name="system:discovery"),
        call("k8s_get", kind="nothing"),
    )
    settings, pools, pool, kinds, role, nothing = (result.text for result in desk.results)
    assert "pool_size: '2'" in settings and "last-applied" not in settings and "hunter2" not in settings + pool
    assert "main" in pools and "DB_PASSWORD=[key]" in pool and "a.test/v1" in kinds and "/healthz" in role
    assert "MODE=fast" in pool and "all: {}" in pool
    assert "doesn't have a resource type" in nothing
    assert desk.run("--recheck", desk.logs[0].stem).returncode == 0


def test_the_events_of_a_namespace_and_of_the_cluster(desk, cluster):
    def add(name, about, namespace="shop", **fields):
        fields = {"involvedObject": about | {"namespace": namespace}, "type": "Warning", **fields}
        cluster.add("Event", name, None, {"namespace": namespace}, **fields)

    add("probe", {"kind": "Pod", "name": "gone"}, reason="Unhealthy", message=f"probe said {PASSWORD}")
    add("far", {"kind": "Job", "name": "nightly"}, "default", reason="Started", type="Normal")
    here = desk.use("k8s_events").text
    assert "Pod/gone" in here and "probe said [key]" in here and "nightly" not in here
    assert "default/Job/nightly" in desk.use("k8s_events", all_namespaces=True).text
    recent = desk.use("k8s_events", all_namespaces=True, warnings_only=True, since="1h").text
    assert "Unhealthy" in recent and "nightly" not in recent and "BackOff" not in recent
    assert "Use k8s_events" in desk.use("k8s_get", kind="events").text


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_rollouts_history_says_what_each_revision_changed(desk, cluster, kind):
    def template(image, size, password):
        variables = [{"name": "POOL_SIZE", "value": size}, {"name": "DB_PASSWORD", "value": password}]
        return {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "app", "image": image, "env": variables}]},
        }

    labels = {"app": "pay"}
    templates = [template("pay:1", "20", "hunter2"), template("pay:2", "2", "hunter3")]
    spec = {"selector": {"matchLabels": labels}, "template": templates[1]}
    there = {"namespace": "default"}
    cluster.add(kind, "pay", None, there, spec=spec)
    uid = cluster.kubectl("get", kind, "pay", "-n", "default", "-o", "jsonpath={.metadata.uid}")
    owner = there | {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "pay", "uid": uid}]}
    for number, each in zip((9, 10), templates, strict=True):  # No controller runs here to make them.
        if kind == "Deployment":
            metadata = owner | {"annotations": {"deployment.kubernetes.io/revision": str(number)}}
            cluster.add("ReplicaSet", f"pay-{number}", None, metadata, spec=spec | {"template": each})
        else:
            data = {"spec": {"template": each}}
            cluster.add("ControllerRevision", f"pay-{number}", None, owner, revision=number, data=data)
    lines = desk.use("k8s_rollout_history", name="pay", kind=kind, namespace="default").text.splitlines()
    assert lines[1].startswith("Revision 10: pay-10, made 20") and lines[5].startswith("Revision 9")
    assert sorted(lines[2:5]) == [
        "  containers.app.env.DB_PASSWORD was [key] → [key]",
        "  containers.app.env.POOL_SIZE was 20 → 2",
        "  containers.app.image was pay:1 → pay:2",
    ]
