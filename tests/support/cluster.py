"""A real kube-apiserver on loopback. No pod runs in it, so statuses are staged and a stand-in kubelet has the logs."""

import contextlib
import json
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.terminal import eventually

_OF_APPS = ("Deployment", "ReplicaSet", "StatefulSet", "ControllerRevision")
PASSWORD = "walrus-tusk-4711"
LAST_WORDS = f"connecting with {PASSWORD}\nloading 1.9 GB of prices into the cache\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(*argv):
    with subprocess.Popen(list(map(str, argv)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


class _Kubelet(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        """Keep the test output clean."""

    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write((LAST_WORDS if "previous=true" in self.path else "starting\n").encode())


class Cluster:
    def __init__(self, folder, stack):
        self.kubeconfig, key, certificate = folder / "kubeconfig", folder / "key.pem", folder / "certificate.pem"
        openssl = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout {key} -out {certificate}"
        subprocess.run(openssl.split(), check=True, capture_output=True)
        (folder / "tokens").write_text("test-token,admin,1,system:masters\n")
        store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        etcd = f"--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peers}"
        stack.enter_context(running("etcd", f"--data-dir={folder}/etcd", *etcd.split()))
        flags = f"""--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
            --cert-dir={folder} --token-auth-file={folder}/tokens --service-account-issuer=https://example.test
            --service-account-key-file={key} --service-account-signing-key-file={key} --endpoint-reconciler-type=none
            --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount"""
        stack.enter_context(running("kube-apiserver", *flags.split()))
        config = {
            "clusters": [
                {"name": "c", "cluster": {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}}
            ],
            "users": [{"name": "u", "user": {"token": "test-token"}}],
            "contexts": [{"name": "prod", "context": {"cluster": "c", "user": "u", "namespace": "shop"}}],
        }
        self.kubeconfig.write_text(
            json.dumps(config | {"apiVersion": "v1", "kind": "Config", "current-context": "prod"})
        )
        self.kubelet = ThreadingHTTPServer(("127.0.0.1", 0), _Kubelet)
        (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
        self.kubelet.socket, self.kubelet.asked = tls.wrap_socket(self.kubelet.socket, server_side=True), []
        threading.Thread(target=self.kubelet.serve_forever, daemon=True).start()
        stack.callback(self.kubelet.shutdown)
        assert eventually(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", 120)

    def kubectl(self, *words, given=None, check=True):
        argv = ["kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.kubeconfig.parent}/cache", *words]
        done = subprocess.run(argv, input=given and json.dumps(given), capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def add(self, kind, name, status=None, metadata=(), **fields):
        version = "apps/v1" if kind in _OF_APPS else "v1"
        item = {"apiVersion": version, "kind": kind, "metadata": {"name": name, **dict(metadata)}, **fields}
        self.kubectl("apply", "-f", "-", given=item)
        if status:
            self.kubectl(
                "patch", kind, name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
            )

    def stage_a_crash_loop(self):
        self.add("Namespace", "shop")
        node = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "capacity": {"memory": "16Gi"}}
        node["daemonEndpoints"] = {"kubeletEndpoint": {"Port": self.kubelet.server_port}}
        node["conditions"] = [{"type": "Ready", "status": "True"}, {"type": "MemoryPressure", "status": "False"}]
        self.add("Node", "node-1", node)
        self.add("Secret", "db", stringData={"url": PASSWORD})
        variables = [{"name": "DB", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}}]
        container = {"name": "app", "image": "shop/checkout:2.4", "env": variables}
        container["resources"] = {"limits": {"memory": "512Mi"}}
        spec, labels = {"nodeName": "node-1", "containers": [container]}, {"app": "checkout"}
        template = {"metadata": {"labels": labels}, "spec": spec}
        self.add(
            "Deployment", "checkout", spec={"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
        )
        status = {"name": "app", "image": "i", "imageID": "i", "restartCount": 0}
        up = status | {"ready": True, "state": {"running": {}}}
        self.add("Pod", "api-0", {"phase": "Running", "containerStatuses": [up]}, spec=spec)
        ended = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2026-01-02T03:04:05Z"}
        crashing = status | {"ready": False, "restartCount": 7, "lastState": {"terminated": ended}}
        crashing["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "checkout-6d4", "uid": "1"}
        metadata = {"labels": labels, "ownerReferences": [owner]}
        self.add("Pod", "checkout-6d4-x7k", {"phase": "Running", "containerStatuses": [crashing]}, metadata, spec=spec)
        about = {"kind": "Pod", "name": "checkout-6d4-x7k", "namespace": "shop"}
        event = {"type": "Warning", "reason": "BackOff", "message": "Back-off restarting failed container", "count": 31}
        self.add("Event", "backoff", involvedObject=about, lastTimestamp="2026-01-02T03:04:06Z", **event)
