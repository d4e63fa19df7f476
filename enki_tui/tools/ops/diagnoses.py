"""The five diagnoses of the host."""

import asyncio
import contextlib
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import psutil

from enki_tui.config.secrets import Scrub
from enki_tui.core.text import counted, one_line
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.sandbox.small_files import read_small
from enki_tui.tools.tables import size, table
from enki_tui.tools.times import as_utc
from enki_tui.tools.typed import Arguments, TypedTool

_TOP, _MOST_ROWS = 10, 40
_SAMPLE_SECONDS, _MOUNT_SECONDS = 0.5, 2
_FIELDS = ["pid", "ppid", "name", "username", "status", "memory_info", "num_threads", "cmdline", "cpu_times"]
_HOLD_NO_DATA = {"proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2", "squashfs", "autofs", "nsfs", "efivarfs"}
Process = dict[str, Any]


@dataclass
class Diagnosis(TypedTool[Arguments]):
    name: str
    description: str
    look: Callable[[], Iterator[str]]  # Its first line is the summary.
    arguments = Arguments

    def effects(self, args: Arguments) -> Effects:
        return Effects()

    async def run(self, args: Arguments, context: CallContext) -> Outcome:
        lines = await asyncio.to_thread(lambda: list(filter(None, self.look())))
        text = "\n".join([f"Host {socket.gethostname()}", *lines])
        return Outcome(text, display={"summary": one_line(lines[0], 60)})


def diagnoses(scrub: Scrub) -> list[Diagnosis]:
    return [
        Diagnosis("diagnose_disk", "The host's file systems, fullest first, with inodes.", _disk),
        Diagnosis("diagnose_memory", "The host's memory, swap and largest processes.", partial(_memory, scrub)),
        Diagnosis("diagnose_cpu", "The host's load and busiest processes.", partial(_cpu, scrub)),
        Diagnosis("diagnose_network", "The host's interfaces, listening ports and connections.", _network),
        Diagnosis("diagnose_processes", "The host's largest, stuck and zombie processes.", partial(_processes, scrub)),
    ]


def _usage_of(mount: str) -> Future[os.statvfs_result]:
    """A network file system whose server is gone never answers."""
    usage: Future[os.statvfs_result] = Future()

    def ask() -> None:
        try:
            usage.set_result(os.statvfs(mount))
        except OSError as error:
            usage.set_exception(error)

    Thread(target=ask, daemon=True).start()
    return usage


def _disk() -> Iterator[str]:
    mounts = {part.mountpoint: part for part in psutil.disk_partitions(all=True) if part.fstype not in _HOLD_NO_DATA}
    asked, deadline = {mount: _usage_of(mount) for mount in mounts}, time.monotonic() + _MOUNT_SECONDS
    rows, silent = {}, []
    for mount in sorted(asked, key=len, reverse=True):
        try:
            usage = asked[mount].result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            silent.append(mount)
        except OSError:
            continue
        else:
            if (used := usage.f_blocks - usage.f_bfree) + usage.f_bavail:
                shares = used / (used + usage.f_bavail), 1 - usage.f_ffree / usage.f_files if usage.f_files else 0
                sizes = size(usage.f_bavail * usage.f_frsize), size(usage.f_blocks * usage.f_frsize)
                kind = mounts[mount].fstype + " read-only" * bool(usage.f_flag & os.ST_RDONLY)
                rows[usage.f_fsid or mount] = (max(shares), *(f"{share:.0%}" for share in shares), *sizes, kind, mount)
    ordered = sorted(rows.values(), reverse=True)
    yield f"Fullest: {ordered[0][-1]}, {ordered[0][0]:.0%}" if ordered else "No file system can be read."
    yield table(("USED", "INODES", "FREE", "SIZE", "TYPE", "MOUNT"), (row[1:] for row in ordered[:_MOST_ROWS]))
    yield f"Not answering: {', '.join(silent)}" * bool(silent)


def _all_processes() -> list[Process]:
    return [dict(process.info) for process in psutil.process_iter(_FIELDS)]


def _resident(process: Process) -> int:
    return int(process["memory_info"].rss) if process["memory_info"] else 0


def _listed(title: str, processes: list[Process], scrub: Scrub, *, with_cpu: bool = False) -> str:
    def row(process: Process) -> tuple[object, ...]:
        command = scrub(" ".join(process["cmdline"] or [f"[{process['name']}]"])[:2_000])
        measures = (*([f"{process['cpu']:.0%}"] if with_cpu else ()), size(_resident(process)), process["num_threads"])
        return process["pid"], process["ppid"], process["username"], *measures, one_line(command, 200)

    heading = ("PID", "PARENT", "USER", *["CPU"] * with_cpu, "MEMORY", "THREADS", "COMMAND")
    return f"{title}:\n{table(heading, map(row, processes[:_TOP]))}" if processes else ""


def _pressure(kind: str) -> str:
    line = read_small(Path("/proc/pressure", kind)).partition("\n")[0].rpartition(" total")[0]
    return f"Share of time that tasks waited for {kind}, in %: {line.removeprefix('some ')}" * bool(line)


def _memory(scrub: Scrub) -> Iterator[str]:
    memory, swap = psutil.virtual_memory(), psutil.swap_memory()
    yield f"{memory.percent:.0f}% used, {size(memory.available)} of {size(memory.total)} available"
    yield f"Swap: {size(swap.used)} of {size(swap.total)} used" if swap.total else "No swap"
    limit, used = (read_small(Path(f"/sys/fs/cgroup/memory.{name}")).strip() for name in ("max", "current"))
    if limit.isdigit() and used.isdigit():
        yield f"This container: {size(int(used))} of {size(int(limit))} used"
    counters = dict(line.partition(" ")[::2] for line in read_small(Path("/proc/vmstat")).splitlines())
    yield f"Killed for lack of memory since boot: {counters['oom_kill']}" if "oom_kill" in counters else ""
    yield _pressure("memory")
    yield _listed("Largest", sorted(_all_processes(), key=_resident, reverse=True), scrub)


def _cpu(scrub: Scrub) -> Iterator[str]:
    def spent(process: Process) -> float:
        return float(sum((process["cpu_times"] or ())[:2]))

    before, began = {process["pid"]: spent(process) for process in _all_processes()}, time.monotonic()
    shares, processes = psutil.cpu_times_percent(_SAMPLE_SECONDS)._asdict(), _all_processes()
    for process in processes:
        process["cpu"] = (spent(process) - before.get(process["pid"], 0)) / (time.monotonic() - began)
    load = ", ".join(f"{value:.2f}" for value in psutil.getloadavg())
    yield f"{100 - shares['idle']:.0f}% busy, {counted(psutil.cpu_count() or 1, 'core')}"
    yield ", ".join(f"{kind} {shares[kind]:.0f}%" for kind in ("user", "system", "iowait", "steal") if kind in shares)
    yield f"Load over 1, 5 and 15 minutes: {load}. Up since {as_utc(psutil.boot_time())}."
    yield from (_pressure("cpu"), _pressure("io"))
    busiest = sorted(processes, key=lambda process: -process["cpu"])
    yield _listed(f"Busiest over {_SAMPLE_SECONDS} s (100% is one core)", busiest, scrub, with_cpu=True)


def _processes(scrub: Scrub) -> Iterator[str]:
    processes = _all_processes()
    states = Counter(process["status"] for process in processes)
    yield f"{len(processes)} processes: {', '.join(f'{number} {state}' for state, number in states.most_common())}"
    for title, state in (("Stuck in I/O", psutil.STATUS_DISK_SLEEP), ("Zombies", psutil.STATUS_ZOMBIE)):
        yield _listed(title, [process for process in processes if process["status"] == state], scrub)
    yield _listed("Largest", sorted(processes, key=_resident, reverse=True), scrub)
    names = Counter(process["name"] for process in processes).most_common(5)
    yield f"Most numerous: {', '.join(f'{name} ×{number}' for name, number in names)}"


def _network() -> Iterator[str]:
    try:
        sockets = psutil.net_connections()
    except psutil.AccessDenied:
        sockets = []
    states = Counter(one.status.lower() for one in sockets if one.type == socket.SOCK_STREAM)
    yield f"TCP: {', '.join(f'{number} {state}' for state, number in states.most_common()) or 'no socket can be seen'}"
    addresses, links = psutil.net_if_addrs(), psutil.net_if_stats()
    interfaces = [
        (
            *(name, "up" if name in links and links[name].isup else "down", size(io.bytes_recv), size(io.bytes_sent)),
            *(io.errin + io.errout, io.dropin + io.dropout),
            " ".join(a.address for a in addresses.get(name, ()) if a.family in (socket.AF_INET, socket.AF_INET6)),
        )
        for name, io in psutil.net_io_counters(pernic=True).items()
    ]
    yield table(("INTERFACE", "LINK", "IN", "OUT", "ERRORS", "DROPS", "ADDRESSES"), interfaces[:_MOST_ROWS])
    open_ports = (one for one in sockets if one.laddr and not one.raddr and one.status in ("LISTEN", "NONE"))
    ports = {
        (o.laddr[1], "tcp" if o.status == "LISTEN" else "udp", o.laddr[0], _owner(o.pid)) for o in open_ports if o.laddr
    }
    yield f"Listening:\n{table(('PORT', 'KIND', 'ADDRESS', 'PROCESS'), sorted(ports)[: 2 * _MOST_ROWS])}"
    peers = Counter(one.raddr[0] for one in sockets if one.raddr).most_common(_TOP)
    yield f"Most connections with: {', '.join(f'{peer} ×{number}' for peer, number in peers)}" * bool(peers)


def _owner(pid: int | None) -> str:
    with contextlib.suppress(psutil.Error):
        return f"{pid} {psutil.Process(pid).name()}" if pid else "?"
    return str(pid)
