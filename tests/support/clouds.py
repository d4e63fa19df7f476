"""What Bedrock and Vertex answer, for the loopback server."""

import base64
import json
import struct
import zlib

from tests.support.protocols import anthropic_events
from tests.support.server import Raw, stream_of

BEDROCK_PATH = "/model/{}/invoke-with-response-stream"
VERTEX_PATH = "/v1/projects/{}/locations/{}/publishers/anthropic/models/{}:streamRawPredict"


def aws_frame(payload, **headers):
    def header(name, value):
        name = f":{name.replace('_', '-')}".encode()
        return bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value.encode()

    head = b"".join(header(*pair) for pair in headers.items())
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(body) + 16, len(head))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_stream(*frames):
    return Raw(b"".join(frames), content_type="application/vnd.amazon.eventstream")


def from_bedrock(say, number):
    payloads = ({"bytes": base64.b64encode(json.dumps(e).encode()).decode()} for e in anthropic_events(say, number))
    return aws_stream(*(aws_frame(payload, message_type="event", event_type="chunk") for payload in payloads))


def from_vertex(say, number):
    return stream_of(*anthropic_events(say, number), done=False)


def serve(server, path, encode, *replies):
    """Answer at that path with each reply in turn, and record the requests with the server's own."""
    script = iter(replies)

    def answer(request):
        server.requests.append(request)
        reply = next(script)
        return reply if isinstance(reply, Raw) else encode(reply, len(server.requests))

    server.services[path] = answer
