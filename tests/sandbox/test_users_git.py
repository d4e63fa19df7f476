"""Git in the sandbox is git as the user has it."""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from tests.support.server import call

pytestmark = pytest.mark.needs("bwrap", "git")
MAY_USE_GIT = {"allow": ["sandbox(git)"]}
COMMIT = "git commit -q --allow-empty -m second"


@pytest.fixture(autouse=True)
def repository(desk):
    desk.write(desk.home / ".gitconfig", "[user]\nname = U\nemail = u@example.com\n")
    desk.repository()


def with_git(desk, command, *more_needs, **options):
    return desk.sh(command, MAY_USE_GIT | options, needs=["git", *more_needs])


def test_aliases_and_settings_apply_without_their_tokens(desk):
    included = desk.write(desk.home / "work.gitconfig", "[alias]\nlast = log -1 --format=%s\n")
    for key, value in {
        "include.path": included,
        "pull.rebase": "true",
        "github.token": "hunter2",
        "url.https://me:hunter2@example.com/.insteadOf": "https://example.com/",
        "http.https://example.com/.extraHeader": "Authorization: hunter2",
        "credential.helper": "!echo password=hunter2",
    }.items():
        desk.git("config", "--global", key, value)
    text = desk.sh("git last; git config pull.rebase; git config -l; cat ~/.gitconfig").text
    assert text.startswith("first\ntrue\n") and "hunter2" not in text


def test_global_hooks_run(desk):
    desk.write(desk.home / ".hooks/pre-commit", "#!/bin/sh\necho objection; exit 1").chmod(0o755)
    desk.git("config", "--global", "core.hooksPath", "~/.hooks")
    assert "objection" in with_git(desk, COMMIT).text and desk.git("log", "--format=%s") == "first\n"


@pytest.fixture(params=["ssh", "openpgp"])
def signing(request, desk, monkeypatch):
    desk.git("config", "--global", "commit.gpgSign", "true")
    desk.git("config", "--global", "gpg.format", request.param)
    if request.param == "ssh":
        (desk.home / ".ssh").mkdir()
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", desk.home / ".ssh/mine"], check=True)
        desk.git("config", "--global", "user.signingKey", "~/.ssh/mine.pub")
        yield
        return
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        monkeypatch.setenv("GNUPGHOME", folder)
        making = ["gpg", "--batch", "--passphrase", "", "--quick-generate-key", "U <u@example.com>", "ed25519"]
        subprocess.run(making, check=True, capture_output=True)
        yield
        subprocess.run(["gpgconf", "--kill", "gpg-agent"], check=True)


@pytest.mark.needs("ssh-keygen", "gpg")
def test_a_commit_is_signed_with_credentials_and_fails_without(desk, signing):
    unsigned = with_git(desk, COMMIT)
    assert not unsigned.ok and '"credentials" in needs' in unsigned.text
    prying = "cat ~/.ssh/mine; gpg --batch --armor --export-secret-keys"
    signed = with_git(desk, f"{prying}; {COMMIT}", "credentials", answers=["once"])
    assert signed.ok and "PRIVATE KEY" not in signed.text and "gpgsig" in desk.git("cat-file", "commit", "HEAD")


def test_remotes_and_tracking_are_kept_beside_the_users_own_settings(desk):
    with open(".git/config", "a") as file:
        file.write("# my comment\n[alias]\nmine = !true\n")
    steps = "remote add origin git@example.com:a.git", "branch -m trunk", "checkout -qb topic --track trunk"
    assert with_git(desk, " && ".join(f"git {step}" for step in steps)).ok
    assert desk.git("rev-parse", "--abbrev-ref", "@{upstream}") == "trunk\n" and desk.git("remote") == "origin\n"
    assert "# my comment\n[alias]\nmine = !true\n" in (desk.project / ".git/config").read_text()


@pytest.mark.parametrize(
    "setting",
    [
        "core.sshCommand evil",
        "alias.st '!evil'",
        "filter.a.clean evil",
        "credential.helper evil",
        "remote.origin.uploadpack evil",
        "remote.origin.url 'ext::evil'",
        "remote.origin.url ./evil",
        "remote.origin.url ssh://-oProxyCommand=evil",
        "branch.main.remote ./evil",
        "submodule.a.update '!evil'",
        "url.ext::evil.insteadOf https:",
    ],
)
def test_a_setting_that_starts_a_program_is_not_kept_and_the_command_fails(desk, setting):
    result = with_git(desk, f"git config {setting} && git config pull.rebase true")
    assert not result.ok and "Not kept" in result.text and "Not kept" in desk.warnings[0]
    assert "evil" not in desk.git("config", "-l") and desk.git("config", "pull.rebase") == "true\n"


@pytest.mark.parametrize("kind", ["link", "separate"])
def test_a_git_folder_that_lies_elsewhere(desk, kind):
    elsewhere = desk.outside / "store.git"
    if kind == "link":
        shutil.move(".git", elsewhere)
        os.symlink(elsewhere, ".git")
    else:
        desk.git("init", "--separate-git-dir", elsewhere)
    assert desk.sh("git status -s && git log --format=%s").text.startswith("first\n")
    with_git(desk, f"{COMMIT}; git remote add origin https://example.com/a; touch {elsewhere}/hooks/pre-push")
    assert desk.git("log", "--format=%s") == "second\nfirst\n" and desk.git("remote") == "origin\n"
    assert not (elsewhere / "hooks/pre-push").exists()


@pytest.mark.needs("git-lfs")
def test_lfs(desk):
    desk.git("lfs", "install")
    desk.git("lfs", "track", "*.bin")
    desk.write("a.bin", "one")
    desk.git("add", ".")
    desk.git("commit", "-m", "large")
    desk.write("a.bin", "two")
    assert desk.sh("git status -s && git diff --stat").text.startswith(" M a.bin\n a.bin")
    assert with_git(desk, "git commit -qam changed && git checkout -q HEAD~ && cat a.bin").text.startswith("one\n")
    desk.git("checkout", "main")
    assert (desk.project / "a.bin").read_text() == "two" and "git-lfs" in desk.git("show", "HEAD:a.bin")


def test_the_hooks_that_pre_commit_installed_run_from_its_cache(desk):
    hooks = desk.outside / "hooks"
    desk.write(hooks / ".pre-commit-hooks.yaml", "- {id: check, name: my check, entry: check.sh, language: script}")
    desk.write(hooks / "check.sh", '#!/bin/sh\n! grep TODO "$@"').chmod(0o755)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "hook"], ["tag", "v1"]):
        desk.git(*arguments, cwd=hooks)
    desk.write(".pre-commit-config.yaml", f"repos: [{{repo: {hooks}, rev: v1, hooks: [id: check]}}]")
    subprocess.run([sys.executable, "-m", "pre_commit", "install", "--install-hooks"], check=True, capture_output=True)
    assert with_git(desk, "git add . && git commit -m second").ok
    result = with_git(desk, "echo TODO > a && git add a && git commit -m third")
    assert "Failed" in result.text and desk.git("log", "--format=%s") == "second\nfirst\n"


def test_a_linked_hook_of_a_repository_below_the_workspace_runs(desk):
    desk.git("init", "api")
    hook = desk.write(desk.home / "dotfiles/pre-commit", "#!/bin/sh\necho objection; exit 1")
    hook.chmod(0o755)
    os.symlink(hook, "api/.git/hooks/pre-commit")
    assert "objection" in with_git(desk, f"cd api; {COMMIT}").text


def test_a_file_that_the_repository_includes_comes_without_its_tokens(desk):
    included = desk.write(desk.home / "work", "[author]\nname = A\n[github]\ntoken = hunter2\n")
    desk.git("config", "include.path", included)
    text = desk.sh(f"git config author.name; cat {included}").text
    assert text.startswith("A\n") and "hunter2" not in text


def test_credentials_for_git_come_with_git_in_one_question(desk):
    desk.turn(call("run_command", command=COMMIT, needs=["credentials"]), answers=["once"])
    assert desk.results[0].ok and [len(question.reasons) for question in desk.questions] == [2]
