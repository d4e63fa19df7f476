"""After any replies, calls, cancellations, reloads, compactions, reverts, forks and model switches, the next request
is valid, and extends the last unless the log says why not."""

import asyncio
import contextlib
import json
import os
import random
from dataclasses import replace
from itertools import pairwise

import pytest

from enki_tui.core.entries import History, Notice, Prefix, Reply, ToolResult, TurnEnd, UserMessage
from enki_tui.providers.connection import Connection
from tests.support.server import Received, Say, error

TEXTS = ["plain", "", " \n", "中文 🙂", "lone \udce9 surrogate", "nul \0 and \u2028", '"quoted\\']


def random_call(rng):
    return rng.choice(
        [
            ("write_file", {"path": f"{rng.randrange(3)}.txt", "content": rng.choice(TEXTS) * rng.choice([1, 2000])}),
            ("read_file", {"path": f"{rng.randrange(4)}.txt"}),
            ("grep", {"pattern": rng.choice(["a", "("])}),
            ("list_dir", ""),
            ("run_command", {"command": rng.choice(["seq 9999", "printf '\\xff\\0'", "sleep 0.05; false"])}),
            ("plan", {"steps": [rng.choice(TEXTS)]}),
            ("read_file", {"path": "/etc/hostname"}),
            ("un.known?", {}),
            ("edit", '{"path": "cut of'),
        ]
    )


def random_reply(rng):
    if rng.random() < 0.1:
        return error(rng.choice([400, 401]), "no")
    calls = [random_call(rng) for _ in range(rng.choice([0, 1, 1, 3]))]
    finish, then = rng.choice([(None, "end")] * 8 + [("length", "end"), (None, "drop")])
    return Say(rng.choice(TEXTS), calls, rng.choice(TEXTS), finish, then)


class Life:
    def __init__(self, desk, seed):
        self.desk, self.rng, self.model_rng = desk, random.Random(seed), random.Random(-seed)
        self.breaks = 0  # Logged reasons for another prefix, so far.
        self.sent = []  # Each request, with the breaks before it.
        self.before_turns = []  # The messages before each turn on the line.
        self.open()
        desk.server.always(lambda request: random_reply(self.model_rng))
        desk.server.side_reply = lambda request: self.model_rng.choice(
            ["the gist", "", error(400, "no"), "on " * 9_000]
        )

    def open(self, **options):
        self.agent = self.desk.agent(max_steps=5, **options)
        self.desk.controller.set_fallback(self.hear)

    def watch_requests(self, monkeypatch):
        """As they are sent: a cancelled one may reach the server after the next."""
        post = Connection.post

        def noting(connection, url, body, *others):
            if (request := Received(body, {}, url, 0)).is_step:
                self.sent.append((request, self.breaks))
            return post(connection, url, body, *others)

        monkeypatch.setattr(Connection, "post", noting)

    def hear(self, event):
        if isinstance(event, History | Prefix):
            self.breaks += 1

    @property
    def said(self):
        """The messages but for notices, which a revert may add or leave."""
        messages = (m for m in self.agent.session.conversation.messages if not isinstance(m, Notice))
        return [replace(m, usage=None) if isinstance(m, Reply) else m for m in messages]

    async def turn(self):
        """Returns the log's size at some moment of the turn, and the requests and breaks made by then."""
        agent, rng, events, moments = self.agent, self.rng, [], []
        cancel_at = rng.choice([None, None, rng.randrange(25)])

        def listen(event):
            events.append(event)
            self.hear(event)
            if isinstance(event, Reply) and event.calls:
                moments.append((agent.session.path.stat().st_size, len(self.sent), self.breaks))
            if len(events) == cancel_at:
                asyncio.get_running_loop().call_later(rng.choice([0, 0.005]), turn.cancel)
            if rng.random() < 0.01:
                agent.inbox.put(UserMessage("steering"))

        self.before_turns.append(self.said)
        turn = asyncio.create_task(self.desk.send(rng.choice(TEXTS) * rng.choice([1, 1, 200]) + "?", listen))
        with contextlib.suppress(asyncio.CancelledError):
            await turn
        assert [event for event in events if isinstance(event, TurnEnd)] == events[-1:]
        assert not events[-1].error or events[-1].error.kind not in ("internal", "context_overflow"), events[-1]
        made = [made.id for event in events if isinstance(event, Reply) for made in event.calls]
        assert made == [event.call_id for event in events if isinstance(event, ToolResult)]
        if not any(isinstance(event, UserMessage) for event in events):
            self.before_turns.pop()
        return rng.choice(moments) if moments else None

    async def command(self, line):
        view = await self.desk.type(line)
        assert not getattr(view, "failed", False), view

    async def meet(self, fate, moment):
        before, turn = self.said, self.rng.randrange(len(self.before_turns) or 1)
        if fate == "mode":
            self.agent.permissions.mode = self.rng.choice(["auto", "plan"])
        elif fate == "model":
            await self.command(f"/model {self.rng.choice(['chat', 'responses', 'anthropic'])}/m")
        elif fate in ("/compact", "/pure", "/pin a rule"):
            await self.command(fate)
        elif fate in ("revert", "redo") and self.before_turns:
            await self.command(f"/revert {len(self.before_turns) - turn} {self.rng.choice(['files', 'chat'])}")
            assert self.said == self.before_turns[turn]
            if fate == "redo":
                await self.command("/redo")
                assert self.said == before
            else:
                del self.before_turns[turn:]
        elif fate == "fork" and self.before_turns:
            await self.command(f"/session fork {turn + 1}")
            assert self.said == [*self.before_turns, before][turn + 1]
            self.breaks += turn + 1 < len(self.before_turns)
            del self.before_turns[turn + 1 :]
        elif fate in ("reload", "kill"):
            await self.reload(moment if fate == "kill" else None)
            assert fate == "kill" or self.said == before

    async def reload(self, moment):
        await self.agent.close()
        if moment:
            # What a kill leaves: the log as it then was, and part of the next line.
            with self.agent.session.path.open("r+b") as log:
                log.truncate(moment[0] + self.rng.randrange(20))
            del self.sent[moment[1] :]
            self.breaks = moment[2]
        self.open(resume=self.agent.session.id)


FATES = ["go on"] * 5 + [
    "mode",
    "model",
    "reload",
    "kill",
    "revert",
    "redo",
    "fork",
    "/compact",
    "/pure",
    "/pin a rule",
]


@pytest.mark.needs("bwrap", "git")
@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "21"))))
def test_any_sequence(desk, monkeypatch, seed):
    windows = {"chat": 6_000, "responses": 8_000, "anthropic": 5_000}
    providers = {
        api: {"api": api, "base_url": desk.server.url, "max_retries": 0, "models": {"m": {"context_window": window}}}
        for api, window in list(windows.items())[seed % 3 :] + list(windows.items())[: seed % 3]
    }
    desk.config.write_text(json.dumps({"providers": providers}))
    desk.server.window = 8_000

    async def live():
        for _ in range(24):
            moment = await life.turn()
            await life.meet(life.rng.choice(FATES), moment)
        assert len(await life.agent.turns()) == len(life.before_turns)
        await life.agent.close()

    life = Life(desk, seed)
    life.watch_requests(monkeypatch)
    asyncio.run(live())
    unbroken = [(a, b) for (a, breaks_then), (b, breaks) in pairwise(life.sent) if breaks_then == breaks]
    assert len(unbroken) > 10 and all(later.extends(earlier) for earlier, later in unbroken)
    assert not any(b"This result was lost" in r.raw or b"result of an earlier" in r.raw for r, _ in life.sent)


def test_the_prompt_is_frozen_and_changes_arrive_as_messages(desk):
    desk.configure(system_prompt="You are Marvin.")
    desk.turn()
    desk.configure(system_prompt="You are Eddie.")
    desk.turn(continue_newest=True, mode="plan", ro_permissions=[str(desk.outside)])
    first, second = desk.server.requests
    assert first.text.startswith("You are Marvin.") and second.extends(first)
    assert "Plan mode" in second.messages[-2]["content"] and str(desk.outside) in second.messages[-2]["content"]


def test_a_new_prefix_is_logged_with_its_reason(desk):
    desk.turn()
    desk.turn(continue_newest=True, system_prompt="You are Eddie.", model="other")
    assert desk.events[0].reason == "system prompt, model"
    assert desk.server.requests[1].text.startswith("You are Eddie.")
