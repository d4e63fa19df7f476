"""With -s, this prints the figure in docs/performance.md."""

import asyncio
import json
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer

from tests.support.server import delta

SESSIONS, CHUNKS = 100, 500
PROGRAM = f"""
import asyncio, re
from enkiball import SessionRuntime

async def converse(runtime):
    async for result in runtime.send_user_text(await runtime.new_session(), "go"):
        pass
    return result.content.count("word")

async def main():
    async with SessionRuntime() as runtime:
        runtime.on_display_event(lambda event, session: None)
        print(sum(await asyncio.gather(*(converse(runtime) for _ in range({SESSIONS})))))

asyncio.run(main())
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.heavy
def test_a_hundred_sessions_stream_at_once_in_under_300_mb(desk):
    all_streaming = asyncio.Barrier(SESSIONS)

    async def reply(request):
        await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        for number in range(CHUNKS):
            await response.write(f"data: {json.dumps(delta(content='word '))}\n\n".encode())
            await (asyncio.sleep(0.02) if number else all_streaming.wait())  # A model's pace.
        await response.write(f"data: {json.dumps(delta('stop'))}\n\ndata: [DONE]\n\n".encode())
        return response

    async def measure():
        (app := web.Application()).router.add_post("/v1/chat/completions", reply)
        async with LoopbackServer(app) as server:
            desk.configure(provider={"base_url": str(server.make_url("/v1"))})
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-c", PROGRAM, stdout=asyncio.subprocess.PIPE
            )
            return (await process.communicate())[0].split()

    desk.repository()
    words, kilobytes = map(int, asyncio.run(measure()))
    print(f"peak: {kilobytes * 1024 / 10**6:.0f} MB")
    assert words == SESSIONS * CHUNKS and len(desk.logs) == SESSIONS and kilobytes * 1024 < 300 * 10**6
