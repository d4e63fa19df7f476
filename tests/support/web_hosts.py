"""The web, for tests in a network of their own: files, git's smart protocol, and a proxy like a company's."""

import base64
import os
import select
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

NAMES = ("packages.test", "git.packages.test", "other.test", "intranet.test", "behind-the-proxy.test")


def serving(address, handler, **attributes):
    server = ThreadingHTTPServer(address, handler)
    vars(server).update(attributes)
    if tls := attributes.get("tls"):
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server


class WebHosts:
    def __init__(self, folder):
        folder.mkdir()
        self.repositories = folder
        self.certificate = folder / "certificate.pem"
        self.files = {"/": b"a page"}
        self.requests = []  # Of (host, path).
        self.login = None  # What git must send, as USER:PASSWORD.
        self.proxied = []  # Of (method, target, login).
        names = ",".join(f"DNS:{name}" for name in NAMES)
        request = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            "/CN=test",
            "-addext",
        ]
        files = ["-keyout", folder / "key.pem", "-out", self.certificate]
        subprocess.run([*request, f"subjectAltName={names}", *files], check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.certificate, folder / "key.pem")
        self._servers = [
            serving(("", 80), _Pages, web=self),
            serving(("", 443), _Pages, web=self, tls=tls),
            serving(("127.0.0.1", 3128), _Proxy, web=self),
        ]

    @property
    def hosts(self):
        return [host for host, _ in self.requests]

    def stop(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()


class _Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def login(self, header):
        return base64.b64decode(self.headers.get(header, "").removeprefix("Basic ")).decode()

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(body))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class _Pages(_Quiet):
    def do_GET(self):
        web = self.server.web
        path, _, query = self.path.partition("?")
        web.requests.append((self.headers["Host"], path))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if ".git/" in path:
            self.git(path, query, body)
        elif path == "/echo":
            self.answer(200, body)
        elif path in web.files:
            self.answer(200, web.files[path], [("Content-Type", "text/html")])
        else:
            self.answer(404)

    do_POST = do_GET

    def git(self, path, query, body):
        web = self.server.web
        if web.login and self.login("Authorization") != web.login:
            self.answer(401, headers=[("WWW-Authenticate", 'Basic realm="git"')])
            return
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": web.repositories, "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command, "REMOTE_USER": "tester"}
        env["CONTENT_TYPE"] = self.headers.get("Content-Type", "")
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        self.answer(200, content, [line.split(": ", 1) for line in head.decode().splitlines()])


class _Proxy(_Quiet):
    """It alone knows the name behind-the-proxy.test, as it takes every name for this machine."""

    def do_GET(self):
        self.server.web.proxied.append(("GET", self.path, self.login("Proxy-Authorization")))
        self.answer(200, self.server.web.files[urlsplit(self.path).path])

    def do_CONNECT(self):
        self.server.web.proxied.append(("CONNECT", self.path, self.login("Proxy-Authorization")))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as server:
            # A server that speaks first, as sshd does, may be heard in the same packet as the answer.
            greeting = server.recv(1000) if select.select([server], [], [], 0.2)[0] else b""
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + greeting)
            other = {server: self.connection, self.connection: server}
            while chunk := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(chunk)
