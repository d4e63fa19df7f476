"""Random turns, user edits, reverts, redos and kills. No byte may be lost, and no report may be untrue."""

import itertools
import os
import random
import re
import shlex

import pytest

from enki_tui.commands import undo as undo_commands
from enki_tui.features.checkpoints import snapshot
from tests.support.files import kept_copies, killed_in_a_command, state, without_git
from tests.support.server import call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("git")
NAMES = ("a", "b", "c d", "src/e", "src/deep/f", "lib/g", ".env", "data/h", "data/i", "build/j", "../outside/k")
FOLDERS = ("src", "src/deep", "lib", "data", "new", "../outside")
LARGE = 300


class Story:
    def __init__(self, desk, seed):
        self.desk = desk
        self.rng = random.Random(seed)
        self.texts = (f"text {number} " for number in itertools.count())
        self.options = {"sandbox": False, "dir_permissions": [str(desk.outside)]}
        self.starts = []  # How the files stood before each turn on the line.
        self.is_disturbed = []  # Whether the user or a kill has changed files in or after it.

    def text(self):
        return next(self.texts) * self.rng.choice([1, 1, 1, 1, LARGE])

    def files(self):
        outside = {str(self.desk.outside / name): value for name, value in state(self.desk.outside).items()}
        return without_git(state(self.desk.project)) | outside

    def command(self):
        one, other = map(shlex.quote, self.rng.sample(NAMES, 2))
        folder, other_folder = self.rng.sample(FOLDERS[:-1], 2)
        mode = self.rng.choice(["600", "644", "664", "700", "755"])
        return self.rng.choice(
            [
                f"mkdir -p $(dirname {one}); printf '{self.text()}' > {one}",
                f"printf '{self.text()}' >> {one}",
                f"mv {one} {other}",
                f"mv {one} {self.rng.choice(FOLDERS)}/",
                f"mv -T {folder} {other_folder}",
                f"cp -p {one} {other}",
                f"rm {one}",
                f"rm -r {folder}",
                f"rm -rf {folder}; printf '{self.text()}' > {folder}",
                f"rm -f {one}; mkdir -p {one}/inner",
                f"chmod {mode} {one}",
                f"chmod {self.rng.choice(['700', '750', '755'])} {folder}",
                f"ln -sfT {self.rng.choice(['nowhere', 'a', 'lib'])} {one}",
                f"echo {self.rng.choice(['lib/', 'b', '*'])} >> .gitignore",
                "echo > .gitignore",
                "git add -A; git -c user.name=T -c user.email=t@example.com commit -qm turn",
                f"git checkout -qb branch-{self.rng.randrange(1_000)}",
            ]
        )

    def user_saves(self):
        path = self.desk.project / self.rng.choice(NAMES)
        if path.parent.is_dir() and not path.is_dir() and not path.is_symlink():
            path.write_text(next(self.texts))
            self.is_disturbed = [True] * len(self.is_disturbed)

    def step(self):
        if self.rng.random() < 0.35:
            reply = call("write_file", path=self.rng.choice(NAMES), content=self.text(), append=self.rng.random() < 0.3)
        else:
            reply = call("run_command", command="; ".join(self.command() for _ in range(self.rng.randint(1, 3))))
        print(reply.calls)
        return (lambda request: self.user_saves() or reply) if self.rng.random() < 0.1 else reply

    def turn(self):
        print("A turn:")
        self.starts.append(self.files())
        self.is_disturbed.append(False)
        steps = [self.step() for _ in range(self.rng.randint(1, 4))]
        if self.rng.random() < 0.9:
            self.desk.go_on(*steps, "done", **self.options)
            return
        mark = self.desk.home / next(self.texts)
        self.desk.server.script(*steps, call("run_command", command=f"{self.command()}; touch '{mark}'; sleep 60"))
        process = self.desk.start("-c", "go", "--continue", "--no-sandbox", "--dir-permission", self.desk.outside)
        assert eventually(mark.exists)
        process.kill()
        process.wait()

    def undo(self, line):
        """Gives the names by their fates, after checking that every byte can still be had."""
        print(line)
        before = self.files()
        if self.rng.random() < 0.15:
            if not killed_in_a_command(self.desk, line, self.rng.randint(1, 6)):
                self.check_nothing_is_lost(before)
                return None
            self.desk.command("/history")
            assert self.files() == before
        view = self.desk.command(line)
        assert not getattr(view, "failed", False), view
        self.check_nothing_is_lost(before)
        lines = re.findall(r"^((?:Restored|Deleted|Partly|Kept|Gone|Failed)[\w, ]*): (.*)$", view.text, re.MULTILINE)
        fates = {fate: [name.partition(" (")[0].rstrip("/") for name in names.split(", ")] for fate, names in lines}
        now = self.files()
        assert "Failed" not in fates or "File exists" in view.text or "a directory" in view.text, view.text
        assert all(name in now for name in fates.get("Restored", ()))
        for name in fates.get("Deleted", ()):
            assert name not in now or (now[name][0] is True) != (before[name][0] is True)
        return fates

    def check_nothing_is_lost(self, before):
        def contents(files):
            return {os.fsencode(content) for content, _ in files.values() if content is not True}

        assert not contents(before) - contents(self.files()) - kept_copies(self.desk)

    def revert(self):
        count = self.rng.randint(1, len(self.starts))
        before, wanted, is_disturbed = self.files(), self.starts[-count], self.is_disturbed[-count]
        fates = self.undo(f"/revert {count} files")
        now = self.files()
        if fates is not None and not is_disturbed:
            # What is called restored is as it was, and all else that differs is named.
            for name in fates.get("Restored", ()):
                assert now[name] == wanted.get(name), name
            left = [name for fate, names in fates.items() if fate not in ("Restored", "Deleted") for name in names]
            for name in (name for name in {*now, *wanted} if now.get(name) != wanted.get(name)):
                is_a_folder = all(files[name][0] is True for files in (now, wanted) if name in files)
                is_named = any(f"{name}/".startswith(f"{each}/") for each in left)
                assert is_named or is_a_folder or name.startswith("build/"), (name, fates)
        if self.rng.random() < 0.4:
            self.undo("/redo")
            assert self.files() == before
            return
        del self.starts[-count:], self.is_disturbed[-count:]
        if now != wanted:
            self.is_disturbed = [True] * len(self.is_disturbed)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 8))))
def test_no_byte_is_lost_and_every_report_is_true(desk, monkeypatch, seed):
    monkeypatch.setattr(snapshot, "MAX_FILE_BYTES", LARGE)
    monkeypatch.setattr(undo_commands, "_MOST_FILES_NAMED", 1_000)
    story = Story(desk, seed)
    desk.write(".gitignore", ".env\ndata/\nbuild/\n")
    for name in NAMES:
        desk.write(name, story.text())
    if seed % 4:
        desk.repository()
    for _ in range(10):
        roll = story.rng.random()
        if roll < 0.1:
            story.user_saves()
        elif roll < 0.6 or not story.starts:
            story.turn()
        else:
            story.revert()
