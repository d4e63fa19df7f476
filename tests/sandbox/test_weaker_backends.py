"""What Landlock and Seatbelt both promise, each on its own system. The commands must work in macOS's bash 3.2."""

import os
import socket
import sys

import pytest

SYSTEMS = {"landlock": "linux", "seatbelt": "darwin"}


@pytest.fixture(autouse=True, params=SYSTEMS)
def backend(request, desk):
    if sys.platform != SYSTEMS[request.param]:
        pytest.skip(f"{request.param} exists only on {SYSTEMS[request.param]}")
    desk.configure(sandbox={"backend": request.param})


def is_refused(result):
    return not result.ok and any(words in result.text for words in ("Permission denied", "Operation not permitted"))


def test_the_workspace_is_written_and_read(desk):
    assert desk.sh("mkdir a && echo one > a/b && cat a/b").text == "one\n[exit code 0]"
    assert (desk.project / "a/b").read_text() == "one\n"


def test_a_write_outside_is_refused(desk):
    file = desk.write(desk.outside / "mine", "mine")
    assert is_refused(desk.sh(f"echo x > {file} || echo x > {desk.outside}/new"))
    assert file.read_text() == "mine" and os.listdir(desk.outside) == ["mine"]


def test_a_write_to_the_git_folder_fails_the_command_and_is_put_back(desk):
    desk.repository()
    hook = desk.write(".git/hooks/pre-commit", "mine")
    assert not desk.sh("echo x > .git/hooks/pre-commit; touch ran").ok
    assert hook.read_text() == "mine" and (desk.project / "ran").exists()


def test_a_read_of_the_config_folder_is_refused(desk):
    result = desk.sh(f"cat {desk.config}")
    assert is_refused(result) and "base_url" not in result.text


def test_a_connection_to_loopback_is_refused_until_it_is_approved(desk):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"echo hello > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        assert not desk.sh(connect).ok
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert desk.sh(connect, {"answers": ["once"]}, needs=["network"]).ok
