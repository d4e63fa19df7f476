"""The way to a provider: TLS, proxies and compression, with real sockets on loopback."""

import asyncio
import base64
import contextlib
import gc
import gzip
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading

import certifi
import pytest

from enki_tui.core.time_limits import time_limit
from enki_tui.providers.connection import Connection
from enki_tui.providers.embeddings import ProviderEmbedder
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.route import Route, route_to
from enki_tui.providers.wire_log import Exchange
from tests.support.server import Raw, Server, call, chat_chunks, delta, stream_of
from tests.support.terminal import eventually

NAME = "model.test"


class Proxy(socketserver.ThreadingTCPServer):
    """Speaks CONNECT and SOCKS5, and leads every name to one port of loopback."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.port = port
        self.asked = []
        self.refuses = False
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        if (opening := client.recv(4096)).startswith(b"\x05"):
            client.sendall(b"\x05\x00")
            opening = client.recv(4096)
            agreed = b"\x05\x00\x00\x01" + bytes(6)
        else:
            agreed = b"HTTP/1.1 200 OK\r\n\r\n"
        self.server.asked.append(opening)
        if self.server.refuses:
            return client.sendall(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
        with socket.create_connection(("127.0.0.1", self.server.port)) as target, contextlib.suppress(OSError):
            client.sendall(agreed)
            while data := (ready := select.select([client, target], [], [])[0][0]).recv(65536):
                (target if ready is client else client).sendall(data)
        return None


@pytest.fixture
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def proxy(desk, no_proxies, monkeypatch):
    """Before a provider at https://model.test, whose certificate the environment trusts."""
    key = desk.outside / "key.pem"
    certificate = desk.outside / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    subject = ["-subj", f"/CN={NAME}", "-addext", f"subjectAltName=DNS:{NAME}"]
    subprocess.run([*request, *subject, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    desk.server = server = Server()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    desk.configure(provider={"base_url": f"https://{NAME}/v1"})
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with Proxy(server.server_port) as proxy:
        yield proxy
        proxy.shutdown()
    server.stop()


@pytest.mark.needs("openssl")
@pytest.mark.parametrize(
    ("variable", "scheme"),
    [("HTTPS_PROXY", "http://"), ("https_proxy", ""), ("ALL_PROXY", "socks5://"), ("all_proxy", "socks5h://")],
)
def test_a_chat_and_an_image_go_through_the_proxy_which_sees_no_key(desk, proxy, monkeypatch, variable, scheme):
    monkeypatch.setenv(variable, scheme + proxy.address)
    desk.server.services["/v1/images/generations"] = lambda request: {"data": [{"b64_json": "aGk="}]}
    assert desk.result("-c", "go")["text"] == "ok"
    assert desk.server.requests[0].headers["authorization"] == "Bearer secret-test-key"
    program = "from enkiball import Enkiball as E; d = E()._client; t = d.controller.agent.model.transport"
    program += "; print(d.engine.run(lambda: t.with_sdk(lambda sdk: sdk.draw('m', 'a'))).content)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stdout == b"b'hi'\n"
    assert all(NAME.encode() in asked and b"secret-test-key" not in asked for asked in proxy.asked)


@pytest.mark.needs("openssl")
def test_a_proxy_gets_its_password_and_no_error_shows_it(desk, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter%402@{proxy.address}")
    proxy.refuses = True
    message = desk.result("-c", "go", status=1)["error"]["message"]
    assert base64.b64encode(b"me:hunter@2") in proxy.asked[0]
    assert "the proxy answered 407" in message and "hunter" not in message


@pytest.mark.needs("openssl")
def test_a_certificate_that_is_not_trusted_is_not_tried_again(desk, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    monkeypatch.delenv("SSL_CERT_FILE")
    desk.configure(provider={"base_url": f"https://{NAME}/v1", "max_retries": 3})
    assert "set REQUESTS_CA_BUNDLE" in desk.result("-c", "go", status=1)["error"]["message"]
    assert len(proxy.asked) == 1 and not desk.server.requests


@pytest.mark.needs("openssl")
@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
@pytest.mark.parametrize("others", ["", certifi.where()])
def test_a_company_bundle_adds_to_what_is_trusted(desk, proxy, monkeypatch, variable, others):
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    monkeypatch.setenv("SSL_CERT_FILE", others)
    monkeypatch.setenv(variable, str(desk.outside / "certificate.pem"))
    desk.server.services["/v1/embeddings"] = lambda request: {"data": [{"embedding": [1]}]}

    async def chat_and_embed():
        agent = desk.agent()
        try:
            return (await desk.send()).stop, await ProviderEmbedder(agent.model).embed(["a"])
        finally:
            await agent.close()

    assert asyncio.run(chat_and_embed()) == ("done", [[1]])
    monkeypatch.setenv(variable, "/nowhere.pem")
    assert ("VERIFY_FAILED" if variable == "CURL_CA_BUNDLE" else "cannot be used") in desk.turn().error.message


def test_a_proxy_of_an_unknown_kind_is_bad_configuration(desk, no_proxies, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "gopher://127.0.0.1:1")
    desk.configure(provider={"base_url": f"https://{NAME}/v1"})
    assert "proxy" in desk.result("-c", "go", status=2)["error"]["message"]


@pytest.mark.parametrize("names", ["other.test, .inside.test", "other.test inside.test", " a\t*.inside.test ,b"])
def test_loopback_and_no_proxy_go_direct(desk, no_proxies, monkeypatch, names):
    monkeypatch.setenv("ALL_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", names)
    assert desk.turn().stop == "done"
    endpoint = (agent := desk.agent()).model.endpoint
    agent.resources.close()
    proxies = [route_to(endpoint, f"https://{host}/v1", "").proxy for host in ("a.inside.test:8443", NAME)]
    assert proxies == [None, "http://127.0.0.1:1"]


def test_a_password_in_the_address_is_sent_as_basic_authorization(desk):
    desk.configure(provider={"base_url": desk.server.url.replace("//", "//me:hunter%402@") + "?sig=a%2Fb%3A"})
    desk.turn()
    (request,) = desk.server.requests
    assert request.headers["authorization"] == f"Basic {base64.b64encode(b'me:hunter@2').decode()}"
    assert request.path == "/v1/chat/completions?sig=a%2Fb%3A"


def test_a_compressed_stream_with_a_long_header_is_read(desk):
    body = gzip.compress(stream_of(delta("stop", content="unpacked")).body.encode())
    desk.server.script(Raw(body, headers={"Content-Encoding": "gzip", "X-Trace": "x" * 20_000}))
    assert desk.result("-c", "go")["text"] == "unpacked"


def test_a_dead_server_is_named_with_its_port(desk):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        desk.configure(provider={"base_url": f"http://{address}"})
        assert desk.turn().error.message.startswith(f"The connection to {address} failed: Connection refused.")


def test_a_program_that_forks_and_never_closes_goes_on_and_ends_quietly(desk):
    program = """
import os, sys
from enkiball import Enkiball
agent = Enkiball()
agent.chat("one")
if not os.fork():
    sys.exit()
os.wait()
print(agent.chat("two").content)
"""
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("ok\n", "")


HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


def heard_from(first, rest):
    """The events, and any error, of a server that sends the rest and closes while the reader is busy with the first."""

    async def run():
        busy = asyncio.Event()
        heard = []

        async def serve(reader, writer):
            await reader.readuntil(b"{}")
            writer.write(first)
            if rest:
                await busy.wait()
                writer.write(rest)
            writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1") as server, time_limit(30):
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1?key=hunter2"
            connection = Connection(Route(url, "", {}, None, 5), True)
            try:
                async for event in connection.post(url, b"{}", Exchange()):
                    heard.append(event)
                    busy.set()
                    await asyncio.sleep(0.1)  # A slow reader is what is tested.
            except ProviderError as error:
                heard.append(error.what_happened.partition("failed: ")[2])
            await connection.close()
        return heard

    return asyncio.run(run())


def test_what_came_before_the_line_broke_is_not_lost():
    heard = heard_from(HEAD + chunk(b'{"n":1}'), chunk(b'{"n":2}') + chunk(b"[DONE]"))
    assert heard == [{"n": 1}, {"n": 2}, {"type": "end of stream"}]


def test_a_corrupt_chunk_fails_the_request_at_once():
    heard = heard_from(HEAD + chunk(b'{"n":1}'), b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
    assert heard == [
        {"n": 1},
        "the reply broke off",
    ]


def test_an_error_quotes_no_header():
    assert heard_from(b"HTTP/1.1 200 OK\r\nSet-Cookie: hunter2\r\nCont", b"") == ["the connection was lost"]


def test_a_cookie_goes_back_as_it_came(desk):
    step = stream_of(*chat_chunks(call("list_dir"), 1), delta("tool_calls"))
    desk.turn(Raw(step.body, headers={"Set-Cookie": "ALB=ab/c+d==; Path=/"}))
    assert desk.server.requests[1].headers["cookie"] == "ALB=ab/c+d=="


@pytest.mark.parametrize(("host", "kind"), [("http://a..localhost", "network"), ("https://127.0.0.1:1", "config")])
def test_a_wrong_host_or_file_of_certificates_is_explained(desk, no_proxies, monkeypatch, host, kind):
    monkeypatch.setenv("SSL_CERT_FILE", "/nowhere.pem")
    desk.configure(provider={"base_url": host})
    assert desk.turn().error.kind == kind


def test_a_connection_that_is_dropped_closes_itself_without_a_complaint(desk):
    async def run():
        complaints = []
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: complaints.append(context))
        connection = Connection(Route(desk.server.url, "", {}, None, 5), True)
        await connection.get(f"{desk.server.url}/models")
        connector = connection._http.connector
        del connection
        gc.collect()
        assert await asyncio.to_thread(eventually, lambda: connector.closed)
        assert not [complaint for complaint in complaints if "Unclosed" in complaint["message"]]

    asyncio.run(run())
