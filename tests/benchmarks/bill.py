"""What one long task is billed for, by Enkiball and its peers. As root: python -m tests.benchmarks.bill PEERS"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from tests.benchmarks import peers
from tests.benchmarks.beside_peers import Trial, agents_in, enter_own_network, make_repository
from tests.benchmarks.paced_model import PacedModel
from tests.support.server import Say

READS = 300
WINDOW = 128_000
CACHED_PRICE = 0.1
MARK = "halfway-mark"
SUMMARY = "## Goal\nRead every file.\n\n" + "One more file has been read, with nothing to note. " * 80


class BillingModel(PacedModel):
    """Counts four bytes as a token, and bills the start that a request shares with a recent one as cached."""

    is_paced = False

    def script(self, *replies):
        super().script(*replies)
        self.billed = 0
        self._recent = []

    def is_step(self, request):
        return bool(request.body.get("tools")) and super().is_step(request)

    def reply_beside_the_steps(self, request):
        return Say(SUMMARY)

    def tokens_of(self, request):
        body = request.body
        text = json.dumps([body.get("tools"), body.get("instructions"), request.messages])
        cached = max((len(os.path.commonprefix([text, earlier])) for earlier in self._recent), default=0)  # noqa: RUF071
        self._recent = [*self._recent[-2:], text]
        self.billed += (len(text) - cached + cached * CACHED_PRICE) / 4
        return request.tokens


def main(options, root):
    peers.WINDOW = WINDOW
    model = BillingModel()
    project = root / "project"
    half = "file {:03} has a line here that is about as long as code's.\n" * 70
    make_repository(project, {f"{n}.txt": f"{half}{MARK}\n{half}".format(*[n] * 140) for n in range(READS)})
    print("| | Billed, million tokens | Files in view |\n|---|---|---|")
    for name, agent in agents_in(options, model, project).items():
        trial = Trial(agent, model, root / name, project, options.peers)
        trial.headless([agent.read(f"{project}/{number}.txt") for number in range(READS)])
        in_view = sum(step.raw.count(MARK.encode()) for step in model.steps) / len(model.steps)
        print(f"| {name} | {model.billed / 1e6:.2f} | {in_view:.1f} |", flush=True)


if __name__ == "__main__":
    enter_own_network(__spec__.name)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=os.path.abspath)
    parser.add_argument("--against", nargs="*", choices=peers.PEERS, default=list(peers.PEERS))
    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as folder:
        main(parser.parse_args(), Path(folder))
