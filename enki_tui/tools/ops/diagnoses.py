"""The diagnose_* tools, which report on the host's disks, memory, CPU, network and processes."""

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

_TOP = 10
_MOST_ROWS = 40
_SAMPLE_SECONDS = 0.5
_MOUNT_SECONDS = 2
_FIELDS = ["pid", "ppid", "name", "username", "status", "memory_info", "num_threads", "cmdline", "cpu_times"]
_VIRTUAL_FILE_SYSTEMS = {
    "proc",
    "sysfs",
    "devtmpfs",
    "devpts",
    "cgroup",
    "cgroup2",
    "squashfs",
    "autofs",
    "nsfs",
    "efivarfs",
}
Process = dict[str, Any]


@dataclass
class Diagnosis(TypedTool[Arguments]):
    """A tool without arguments that reports on one aspect of the host."""

    name: str
    description: str
    collect: Callable[[], Iterator[str]]  # Its first line is the summary.
    arguments = Arguments

    def effects(self, args: Arguments) -> Effects:
        return Effects()

    async def run(self, args: Arguments, context: CallContext) -> Outcome:
        lines = await asyncio.to_thread(lambda: list(filter(None, self.collect())))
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
    """Call statvfs on a daemon thread, because it hangs on a network file system whose server is gone."""
    usage: Future[os.statvfs_result] = Future()

    def ask() -> None:
        try:
            usage.set_result(os.statvfs(mount))
        except OSError as error:
            usage.set_exception(error)

    Thread(target=ask, daemon=True).start()
    return usage


def _disk() -> Iterator[str]:
    mounts = {
        part.mountpoint: part for part in psutil.disk_partitions(all=True) if part.fstype not in _VIRTUAL_FILE_SYSTEMS
    }
    asked = {mount: _usage_of(mount) for mount in mounts}
    deadline = time.monotonic() + _MOUNT_SECONDS
    rows = {}
    unresponsive = []
    for mount in sorted(asked, key=len, reverse=True):
        try:
            usage = asked[mount].result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            unresponsive.append(mount)
        except OSError:
            continue
        else:
            used = usage.f_blocks - usage.f_bfree
            if used + usage.f_bavail == 0:
                continue
            used_share = used / (used + usage.f_bavail)
            inode_share = 1 - usage.f_ffree / usage.f_files if usage.f_files else 0
            free = size(usage.f_bavail * usage.f_frsize)
            total = size(usage.f_blocks * usage.f_frsize)
            kind = mounts[mount].fstype
            if usage.f_flag & os.ST_RDONLY:
                kind += " read-only"
            cells = (f"{used_share:.0%}", f"{inode_share:.0%}", free, total, kind, mount)
            rows[usage.f_fsid or mount] = (max(used_share, inode_share), *cells)
    ordered = sorted(rows.values(), reverse=True)
    yield f"Fullest: {ordered[0][-1]}, {ordered[0][0]:.0%}" if ordered else "No file system can be read."
    yield table(("USED", "INODES", "FREE", "SIZE", "TYPE", "MOUNT"), (row[1:] for row in ordered[:_MOST_ROWS]))
    if unresponsive:
        yield f"Not answering: {', '.join(unresponsive)}"


def _all_processes() -> list[Process]:
    return [dict(process.info) for process in psutil.process_iter(_FIELDS)]


def _resident(process: Process) -> int:
    return int(process["memory_info"].rss) if process["memory_info"] else 0


def _process_table(title: str, processes: list[Process], scrub: Scrub, *, with_cpu: bool = False) -> str:
    def row(process: Process) -> tuple[object, ...]:
        command = scrub(" ".join(process["cmdline"] or [f"[{process['name']}]"])[:2_000])
        measures = (*([f"{process['cpu']:.0%}"] if with_cpu else ()), size(_resident(process)), process["num_threads"])
        return process["pid"], process["ppid"], process["username"], *measures, one_line(command, 200)

    cpu_column = ["CPU"] if with_cpu else []
    heading = ("PID", "PARENT", "USER", *cpu_column, "MEMORY", "THREADS", "COMMAND")
    return f"{title}:\n{table(heading, map(row, processes[:_TOP]))}" if processes else ""


def _pressure(kind: str) -> str:
    line = read_small(Path("/proc/pressure", kind)).partition("\n")[0].rpartition(" total")[0]
    return f"Share of time that tasks waited for {kind}, in %: {line.removeprefix('some ')}" if line else ""


def _memory(scrub: Scrub) -> Iterator[str]:
    memory = psutil.virtual_memory()
    swap = psutil.swap_memory()
    yield f"{memory.percent:.0f}% used, {size(memory.available)} of {size(memory.total)} available"
    yield f"Swap: {size(swap.used)} of {size(swap.total)} used" if swap.total else "No swap"
    limit, used = (read_small(Path(f"/sys/fs/cgroup/memory.{name}")).strip() for name in ("max", "current"))
    if limit.isdigit() and used.isdigit():
        yield f"This container: {size(int(used))} of {size(int(limit))} used"
    counters = dict(line.partition(" ")[::2] for line in read_small(Path("/proc/vmstat")).splitlines())
    if "oom_kill" in counters:
        yield f"Killed for lack of memory since boot: {counters['oom_kill']}"
    yield _pressure("memory")
    yield _process_table("Largest", sorted(_all_processes(), key=_resident, reverse=True), scrub)


def _cpu(scrub: Scrub) -> Iterator[str]:
    def spent(process: Process) -> float:
        return float(sum((process["cpu_times"] or ())[:2]))

    before = {process["pid"]: spent(process) for process in _all_processes()}
    began = time.monotonic()
    shares = psutil.cpu_times_percent(_SAMPLE_SECONDS)._asdict()
    processes = _all_processes()
    for process in processes:
        process["cpu"] = (spent(process) - before.get(process["pid"], 0)) / (time.monotonic() - began)
    load = ", ".join(f"{value:.2f}" for value in psutil.getloadavg())
    yield f"{100 - shares['idle']:.0f}% busy, {counted(psutil.cpu_count() or 1, 'core')}"
    yield ", ".join(f"{kind} {shares[kind]:.0f}%" for kind in ("user", "system", "iowait", "steal") if kind in shares)
    yield f"Load over 1, 5 and 15 minutes: {load}. Up since {as_utc(psutil.boot_time())}."
    yield from (_pressure("cpu"), _pressure("io"))
    busiest = sorted(processes, key=lambda process: -process["cpu"])
    yield _process_table(f"Busiest over {_SAMPLE_SECONDS} s (100% is one core)", busiest, scrub, with_cpu=True)


def _processes(scrub: Scrub) -> Iterator[str]:
    processes = _all_processes()
    states = Counter(process["status"] for process in processes)
    yield f"{len(processes)} processes: {', '.join(f'{number} {state}' for state, number in states.most_common())}"
    for title, state in (("Stuck in I/O", psutil.STATUS_DISK_SLEEP), ("Zombies", psutil.STATUS_ZOMBIE)):
        yield _process_table(title, [process for process in processes if process["status"] == state], scrub)
    yield _process_table("Largest", sorted(processes, key=_resident, reverse=True), scrub)
    names = Counter(process["name"] for process in processes).most_common(5)
    yield f"Most numerous: {', '.join(f'{name} ×{number}' for name, number in names)}"


def _network() -> Iterator[str]:
    try:
        sockets = psutil.net_connections()
    except psutil.AccessDenied:
        sockets = []
    states = Counter(connection.status.lower() for connection in sockets if connection.type == socket.SOCK_STREAM)
    yield f"TCP: {', '.join(f'{number} {state}' for state, number in states.most_common()) or 'no socket can be seen'}"
    addresses = psutil.net_if_addrs()
    links = psutil.net_if_stats()
    interfaces = []
    for name, io in psutil.net_io_counters(pernic=True).items():
        link = "up" if name in links and links[name].isup else "down"
        errors = io.errin + io.errout
        drops = io.dropin + io.dropout
        ips = " ".join(a.address for a in addresses.get(name, ()) if a.family in (socket.AF_INET, socket.AF_INET6))
        interfaces.append((name, link, size(io.bytes_recv), size(io.bytes_sent), errors, drops, ips))
    yield table(("INTERFACE", "LINK", "IN", "OUT", "ERRORS", "DROPS", "ADDRESSES"), interfaces[:_MOST_ROWS])
    ports = set()
    for connection in sockets:
        if connection.laddr and not connection.raddr and connection.status in ("LISTEN", "NONE"):
            protocol = "tcp" if connection.status == "LISTEN" else "udp"
            ports.add((connection.laddr[1], protocol, connection.laddr[0], _owner(connection.pid)))
    yield f"Listening:\n{table(('PORT', 'KIND', 'ADDRESS', 'PROCESS'), sorted(ports)[: 2 * _MOST_ROWS])}"
    peers = Counter(connection.raddr[0] for connection in sockets if connection.raddr).most_common(_TOP)
    if peers:
        yield f"Most connections with: {', '.join(f'{peer} ×{number}' for peer, number in peers)}"


def _owner(pid: int | None) -> str:
    with contextlib.suppress(psutil.Error):
        return f"{pid} {psutil.Process(pid).name()}" if pid else "?"
    return str(pid)
