"""What the process table says about a process."""

import glob
import os
import signal
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from artifactdb.system.interrupts import pass_on


class Process(NamedTuple):
    """Names one process for good: a pid alone is reused, and repeats in every container."""

    host: str
    pid: int
    # The boot id and PID namespace within which `pid` means something; empty if unknown.
    scope: str
    # Clock ticks from boot to the start, which no change of the wall clock moves.
    start_ticks: int

    @classmethod
    def current(cls) -> "Process":
        host, pid = os.uname().nodename, os.getpid()
        try:
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            # /proc may have been mounted for another namespace than ours.
            table_is_ours = os.readlink("/proc/self") == str(pid)
            scope = f"{boot} {os.readlink('/proc/self/ns/pid')}" if table_is_ours else ""
            return cls(host, pid, scope, _status("self")[1])
        except OSError as error:
            pass_on(error)
            return cls(host, pid, "", 0)

    def is_alive(self, seen_from: "Process", thread: int | None = None) -> bool | None:
        """Whether the process still runs, and has that `thread`, or None if `seen_from` cannot tell."""
        if not self.scope or self.scope != seen_from.scope:
            return None
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass  # It exists, under another user.
        try:
            state, start_ticks = _status(self.pid)
            has_thread = thread is None or Path(f"/proc/{self.pid}/task/{thread}").exists()
        except OSError as error:
            pass_on(error)
            return None  # It has just gone, or `hidepid` hides it.
        return has_thread and start_ticks == self.start_ticks and state not in (b"Z", b"X")

    def start_time_ns(self) -> int:
        """The wall-clock time of the start, rounded up to a clock tick."""
        since_boot = (self.start_ticks + 1) * 10**9 // os.sysconf("SC_CLK_TCK")
        # On a busy host, a pause between the two clocks would make files from before the start seem newer than it.
        return max(time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) for _ in range(3)) + since_boot


def _status(pid: int | str) -> tuple[bytes, int]:
    # The command name comes in parentheses, and may itself hold spaces and parentheses.
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return fields[0], int(fields[19])


def descriptors(*, for_writing: bool) -> Iterator[str]:
    """The links in /proc to the files that are open for writing, or else only for reading, as far as this user sees."""
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            # A link has the permissions with which its file was opened.
            if bool(os.lstat(link).st_mode & stat.S_IWUSR) == for_writing:
                yield link


def detach(work: Callable[[], object], longest_s: int) -> None:
    """Run `work` in a process that is no child of this one, and holds none of its streams. Its failure is silent.

    It is forked, so call this before there are threads.
    """
    with suppress(OSError):
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            os.setsid()
            nowhere = os.open(os.devnull, os.O_RDWR)
            for stream in range(3):
                os.dup2(nowhere, stream)
            os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
            if not os.fork():
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(longest_s)
                work()
        finally:
            os._exit(0)
