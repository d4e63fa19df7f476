"""An editor's side of the Agent Client Protocol. It checks every frame that it gets against the protocol's schema."""

import functools
import itertools
import json
import queue
import subprocess
import threading
from pathlib import Path

import jsonschema

from tests.support.programs import need

PEERS = Path(__file__).parents[2] / ".ci/peers/node_modules"
ACPX = PEERS / ".bin/acpx"
_SCHEMA = PEERS / "@agentclientprotocol/sdk/schema/v1/schema.json"


@functools.cache
def _validator(method, is_response):
    definitions = json.loads(_SCHEMA.read_text())["$defs"]
    (name,) = (
        name
        for name, definition in definitions.items()
        if definition.get("x-method") == method and name.endswith("Response") == is_response
    )
    return jsonschema.Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": definitions})


def validate(frame, methods):
    """`methods` has the method of each request that the agent was sent, by its id."""
    assert frame["jsonrpc"] == "2.0"
    if "method" in frame:
        _validator(frame["method"], False).validate(frame["params"])
    elif "error" in frame:
        assert isinstance(frame["error"]["code"], int) and frame["error"]["message"]
    else:
        _validator(methods[frame["id"]], True).validate(frame["result"])


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]


def choosing(option_id):
    return {"outcome": {"outcome": "selected", "optionId": option_id}}


class Editor:
    def __init__(self, desk, *arguments, capabilities=None):
        need(str(ACPX))
        self.desk = desk
        self.frames, self.requests = [], []
        self.answers = []  # To the agent's requests, in order. Without one, a request stays open.
        self.process = desk.start("--acp", *arguments, stdin=subprocess.PIPE, stderr=None, cwd=desk.outside)
        self._methods, self._ids, self._lines = {}, itertools.count(1), queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        self.hello = self.call("initialize", protocolVersion=1, clientCapabilities=capabilities or {})

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)

    def write(self, **frame):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **frame}) + "\n")
        self.process.stdin.flush()

    def send(self, method, /, **params):
        number = next(self._ids)
        self._methods[number] = method
        self.write(id=number, method=method, params=params)
        return number

    def until(self, condition):
        while not (found := condition()):
            frame = json.loads(self._lines.get(timeout=60))
            validate(frame, self._methods)
            self.frames.append(frame)
            if "method" in frame and "id" in frame:
                self.requests.append(frame["params"])
                if self.answers:
                    self.write(id=frame["id"], result=self.answers.pop(0))
        return found

    def response(self, number):
        (frame,) = self.until(lambda: [f for f in self.frames if f.get("id") == number and "method" not in f])
        if "error" in frame:
            raise Refused(frame["error"])
        return frame["result"]

    def call(self, method, /, **params):
        return self.response(self.send(method, **params))

    def open(self, method="session/new", **params):
        result = self.call(method, **{"cwd": str(self.desk.project), "mcpServers": [], **params})
        self.session = result.get("sessionId") or params["sessionId"]
        return result

    def begin(self, *blocks, session=None):
        prompt = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        return self.send("session/prompt", sessionId=session or self.session, prompt=prompt)

    def prompt(self, *blocks):
        """Its stop reason."""
        return self.response(self.begin(*blocks))["stopReason"]

    def cancel(self):
        self.write(method="session/cancel", params={"sessionId": self.session})

    def updates(self, kind, session=None):
        sent = (frame["params"] for frame in self.frames if frame.get("method") == "session/update")
        mine = (each["update"] for each in sent if each["sessionId"] == (session or self.session))
        return [update for update in mine if update["sessionUpdate"] == kind]

    def text(self, kind="agent_message_chunk", session=None):
        return "".join(update["content"].get("text", "") for update in self.updates(kind, session))

    @property
    def calls(self):
        """Each as it stands after its updates."""
        calls = {call["toolCallId"]: dict(call) for call in self.updates("tool_call")}
        for update in self.updates("tool_call_update"):
            calls[update["toolCallId"]] |= update
        return list(calls.values())

    def quit(self):
        self.process.stdin.close()
        return self.process.wait(60)
