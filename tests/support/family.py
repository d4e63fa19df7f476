"""A scripted model for an agent and its subagents, which ask in no fixed order."""

import threading
from collections import defaultdict

from tests.support.server import Say

PARENT = "go"


def prompt_of(request):
    """The last thing that a user, or a parent, said."""
    said = (message["content"] for message in reversed(request.messages) if message["role"] == "user")
    return next(text for text in said if "<sys-notice>" not in text)


class Family:
    """Each script is for the requests whose latest prompt starts with its name. After it comes "ok"."""

    def __init__(self, server, *parent, **children):
        self.requests = defaultdict(list)
        self._scripts = {name: iter(replies) for name, replies in ({PARENT: parent} | children).items()}
        server.always(self._answer)

    def _answer(self, request):
        prompt = prompt_of(request)
        name = next((name for name in self._scripts if name != PARENT and prompt.startswith(name)), PARENT)
        self.requests[name].append(request)
        reply = next(self._scripts[name], "ok")
        return reply(request) if callable(reply) else reply

    def last(self, name=PARENT):
        return self.requests[name][-1]


def agents(*prompts, **arguments):
    return Say(calls=[("agent", {"prompt": prompt, **arguments}) for prompt in prompts])


class Latch:
    """For replies that must not come before something else has happened."""

    def __init__(self):
        self._open = threading.Event()

    def opened_by(self, reply):
        return lambda request: self._open.set() or reply

    def then(self, reply):
        return lambda request: reply if self._open.wait(30) else "the latch was never opened"
