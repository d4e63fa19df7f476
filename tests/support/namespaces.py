"""Runs a file of tests again: as another user, or in a network of its own that holds nothing but the tests' servers."""

import os
import subprocess
import sys
from pathlib import Path

IN_OWN_NETWORK = "ENKIBALL_TESTS_IN_OWN_NETWORK"
# They are all on that network's loopback interface, and lead nowhere else.
PUBLIC, OTHER_PUBLIC, PRIVATE = "11.0.0.1", "11.0.0.2", "10.0.0.1"
_HOSTS = f"""\
127.0.0.1 localhost rebound.test
::1 localhost
{PUBLIC} packages.test git.packages.test
{OTHER_PUBLIC} other.test
{PRIVATE} intranet.test
"""
_USERS = "root:x:0:0::/root:/bin/sh\ntester:x:1000:1000::/nonexistent:/bin/sh\n"
_AS_A_USER = ["unshare", "--map-user=1000", "--map-group=1000"]
_ROOT = Path(__file__).parents[2]


def as_the_other_user(file, folder):
    """As root if we are not, and the other way round."""
    return _pytest(_AS_A_USER if os.geteuid() == 0 else ["unshare", "--map-root-user"], file, folder)


def in_own_network(file, folder):
    (folder / "hosts").write_text(_HOSTS)
    (folder / "passwd").write_text(_USERS)
    script = f"""
        ip link set lo up
        for address in {PUBLIC} {OTHER_PUBLIC} {PRIVATE}; do ip address add $address dev lo; done
        echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
        for name in hosts passwd; do mount --bind "$0/$name" /etc/$name; done
        exec env {IN_OWN_NETWORK}=1 "$@"
    """
    entry = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", script, str(folder), *_AS_A_USER]
    return _pytest(entry, file, folder)


def _pytest(entry, file, folder):
    argv = [
        *entry,
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--basetemp",
        folder / "tests",
        file,
    ]
    env = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    return subprocess.run(argv, cwd=_ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
