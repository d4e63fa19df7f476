"""An old-style MCP server on stdio, with the faults that its arguments name. It needs only the standard library."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

QUIRKS = dict(word.partition("=")[::2] for word in sys.argv[1:])
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
READS = {"readOnlyHint": True}
TOOLS = [
    {"name": "echo", "description": "Says it back [b]", "inputSchema": {"type": "object"}, "annotations": READS},
    *({"name": name, "inputSchema": {"type": "object"}} for name in ("ask", "crash", "env", "give", "grow", "hang")),
    *({"name": f"tool_{n}", "description": f"Looks after widget{n}x"} for n in range(int(QUIRKS.get("many", 0)))),
    *json.loads(QUIRKS.get("tools", "[]")),
]
PROMPT = {"name": "Review", "arguments": [{"name": "file", "required": True}, {"name": "focus"}]}
writing, asked = threading.Lock(), {}


def note(text):
    with open(os.environ.get("NOTES", os.devnull), "a") as file:
        print(text, file=file)


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    framed = b"Content-Length: %d\r\nContent-Type: a/b\r\n\r\n%b" % (len(body), body)
    noise = b'\xff\x1b[2J{"level": 3}\n\nno line break ' * ("noisy" in QUIRKS)
    with writing:
        sys.stdout.buffer.write(framed if "headers" in QUIRKS else noise + body + b"\n")
        sys.stdout.buffer.flush()


def receive():
    line = sys.stdin.buffer.readline()
    if line and "headers" in QUIRKS:
        sys.stdin.buffer.readline()
        return sys.stdin.buffer.read(int(line.removeprefix(b"Content-Length:")))
    return line


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def call(request_id, name, arguments, meta):
    note(f"call {name}")
    match name:
        case "crash":
            print("ValueError: out of luck\nbye", file=sys.stderr, flush=True)
            os._exit(3)
        case "env":
            return text(os.environ.get(arguments["name"], "unset"))
        case "give":
            return arguments
        case "grow":
            TOOLS.append({"name": "grown", "inputSchema": {"type": "object"}})
            send(method="notifications/tools/list_changed")
        case "hang":
            progress = {"progressToken": meta["progressToken"], "progress": 1, "total": 4, "message": "warming"}
            return send(method="notifications/progress", params=progress)
        case "ask":
            asked[f"q{request_id}"] = request_id
            return send(id=f"q{request_id}", method="elicitation/create", params=arguments)
    return text({name: arguments})


def answer(request_id, method, params):
    """None if there is no answer yet. A LookupError if there is no such method."""
    match method:
        case "initialize":
            while "wait_for" in QUIRKS and not Path(QUIRKS["wait_for"]).exists():
                time.sleep(0.02)
            has = {"tools": {"listChanged": True}, "prompts": {}, "resources": {}}
            about = {"serverInfo": {"name": "peer", "version": "1"}, "instructions": QUIRKS.get("instructions", "")}
            return {"protocolVersion": "2025-11-25", "capabilities": has, **about}
        case "tools/list":
            start, size = int(params.get("cursor", 0)), int(QUIRKS.get("page", 1000))
            following = start + size if start + size < len(TOOLS) else size if "endless" in QUIRKS else None
            return {"tools": TOOLS[start : start + size]} | ({"nextCursor": str(following)} if following else {})
        case "tools/call":
            return call(request_id, params["name"], params.get("arguments", {}), params.get("_meta"))
        case "prompts/list":
            return {"prompts": [PROMPT]}
        case "prompts/get":
            image = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
            return {
                "messages": [{"role": "user", "content": c} for c in (*text(params["arguments"])["content"], image)]
            }
        case "server/discover" if QUIRKS.get("probe") == "ignored":
            return None
        case "server/discover" if QUIRKS.get("probe") == "fatal":
            os._exit(1)
    raise LookupError


def serve():
    note(f"pid {os.getpid()}")
    if "stubborn" in QUIRKS:
        signal.signal(signal.SIGTERM, lambda *_: note("term"))
        note(f"pid {subprocess.Popen(['sleep', '600'], start_new_session=True).pid}")
    if "noisy" in QUIRKS:
        sys.stderr.write("\x1b]2;chatter\x07[red]chatter " * 20_000 + "\nchatter\n" * 20_000)
    print(QUIRKS.get("say", ""), file=sys.stderr, flush=True)
    while data := receive():
        message = json.loads(data)
        if "method" not in message:
            send(id=asked.pop(message["id"]), result=text(message.get("result") or message["error"]))
        elif "id" not in message:
            note(message["method"])
        else:
            try:
                if result := answer(message["id"], message["method"], message.get("params", {})):
                    send(id=message["id"], result=result)
            except LookupError:
                send(id=message["id"], error={"code": -32601, "message": "Method not found"})
    while "stubborn" in QUIRKS:
        time.sleep(1)


if __name__ == "__main__":
    serve()
