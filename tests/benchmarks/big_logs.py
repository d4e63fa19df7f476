"""How long search_logs takes over logs in which every line matches, and how much memory: big_logs.py [MEGABYTES]"""

import json
import random
import resource
import string
import sys
import tempfile
import threading
import time
import uuid
from datetime import UTC, datetime

from enki_tui.tools.logs.periods import Period
from enki_tui.tools.logs.report import summary_of
from enki_tui.tools.logs.scan import Scan, compiled

MESSAGES = ("request served", "cache miss for key", "retrying upstream call", "order placed", "session refreshed")
DISTINCT_RECORDS = 20_000
chance = random.Random(1)


def name():
    return "".join(chance.choices(string.ascii_lowercase, k=8))


def plain(stamp):
    return (
        f"{stamp} INFO [worker-{chance.randrange(64)}] shop.api: {chance.choice(MESSAGES)} {uuid.uuid4()} by {name()}"
    )


def as_json(stamp):
    fields = {"time": stamp, "level": "info", "msg": chance.choice(MESSAGES), "user": name(), "status": 200}
    return json.dumps(fields | {"trace_id": uuid.uuid4().hex, "took_ms": chance.randrange(900)})


def logfmt(stamp):
    return f'time={stamp} level=info msg="{chance.choice(MESSAGES)}" user={name()} took={chance.randrange(900)}ms'


def access(stamp):
    request = f"GET /items/{name()}?page={chance.randrange(99)} HTTP/1.1"
    return f'10.0.{chance.randrange(256)}.7 - - [{stamp}] "{request}" 200 {chance.randrange(99_999)} "-" "curl/8.1"'


def traces(stamp):
    frames = "".join(f"\n\tat shop.Cart.step{depth}(Cart.java:{depth * 7})" for depth in range(12))
    return f"{stamp} ERROR checkout failed for {name()}\njava.lang.IllegalStateException: pool is empty{frames}"


def main(megabytes=1_000):
    for form in (plain, as_json, logfmt, access, traces):
        stamps = (datetime.fromtimestamp(1_767_000_000 + n / 100, UTC) for n in range(DISTINCT_RECORDS))
        text = "".join(form(stamp.isoformat(timespec="milliseconds")) + "\n" for stamp in stamps).encode()
        with tempfile.TemporaryFile() as file:
            while file.tell() < int(megabytes) * 1e6:
                file.write(text)
            gigabytes = file.tell() / 1e9
            file.seek(0)
            started = time.process_time()
            scan = Scan(compiled("."), Period(), float("inf"), threading.Event(), lambda scan: None)
            scan.read("a.log", file, time.time())
        speed = (time.process_time() - started) / gigabytes
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_000
        print(f"{form.__name__:8} {summary_of(scan):32} {speed:4.0f} s a GB, peak {peak:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
