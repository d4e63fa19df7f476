"""These tests run only through test_elsewhere.py, in a network that has no way out."""

import os
import re

import pytest

from tests.support.namespaces import IN_OWN_NETWORK
from tests.support.web_hosts import WebHosts

collect_ignore_glob = [] if os.environ.get(IN_OWN_NETWORK) else ["test_*.py"]
_OF_THE_MACHINE = re.compile(r"\w+_proxy|(PIP|UV|NPM|CARGO|SSL|SSH)_\w+|\w+_CA_BUNDLE|NODE_EXTRA_\w+", re.IGNORECASE)


@pytest.fixture
def web(desk, monkeypatch):
    """Serves HTTP and HTTPS for every name, with a certificate that the user's tools trust."""
    assert os.environ.get(IN_OWN_NETWORK)
    for name in filter(_OF_THE_MACHINE.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    hosts = WebHosts(desk.outside / "web")
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"):
        monkeypatch.setenv(name, str(hosts.certificate))
    yield hosts
    hosts.stop()
