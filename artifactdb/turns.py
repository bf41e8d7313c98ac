"""Compile once: whose turn it is to build a key, among this process's threads and then among processes."""

import os
import random
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from artifactdb.errors import RecursiveCompileError, WaitTimeoutError
from artifactdb.memory import MISSING
from artifactdb.records import Lease
from artifactdb.trouble import Policy

_random = random.SystemRandom()

# For each key that is being built or waited for, the one thread that acts for this process.
_leaders: dict[object, "Turn"] = {}
# The keys whose compile function each thread is inside.
_building: set[tuple[int, object]] = set()


def _after_fork_in_child() -> None:
    _leaders.clear()
    _building.clear()


os.register_at_fork(after_in_child=_after_fork_in_child)


class Claim:
    """Either an artifact, or the turn to build it.

    `fill` stores a build, and returns what a hit would. It still works after the `with` block, when others
    no longer wait for it.
    """

    def __init__(self, value: Any, fill: Callable[[Any], Any]) -> None:
        self.hit = value is not MISSING
        self.artifact = value if self.hit else None
        self.fill: Callable[[Any], Any] = (lambda _: value) if self.hit else fill


class Turn:
    """One thread's place in the queue for a key. Without a `lease`, other processes are not consulted."""

    def __init__(self, key: object, name: str, lease: Lease | None, wait: float, since: float, policy: Policy) -> None:
        """It waits until `wait` seconds after `since`, a time on the monotonic clock."""
        self.lease = lease
        self._key = key
        self._name = name
        self._wait_s = wait
        self._policy = policy
        self._thread = threading.current_thread()
        self._deadline = since + wait
        self._pause = lease.shortest_pause_s if lease else 0.0
        self._over = threading.Event()

    def __enter__(self) -> Self:
        if (threading.get_ident(), self._key) in _building:
            raise RecursiveCompileError(f"The compile function of {self._name} asked for its own key.")
        _building.add((threading.get_ident(), self._key))
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self.lease:
                self.lease.release()
        finally:
            _building.discard((threading.get_ident(), self._key))
            if _leaders.get(self._key) is self:
                del _leaders[self._key]
            self._over.set()

    def wait(self, look: Callable[[], Any]) -> Any:
        """Return what `look` finds, or `MISSING` once it is this thread's turn to build."""
        while True:
            is_mine = self._is_mine()
            # Look in any case: the turn may be ours because the last builder has just published.
            value = look()
            if is_mine or value is not MISSING:
                return value
            self._sleep()

    def _is_mine(self) -> bool:
        """Whether this thread has the lease, cannot get one, or has waited long enough."""
        leader = _leaders.setdefault(self._key, self)
        with self._policy:
            if leader is self and (self.lease is None or self.lease.try_take()):
                return True
            if time.monotonic() < self._deadline:
                return False
            if self._wait_s:
                raise WaitTimeoutError(
                    f"Waited {self._wait_s:g} s for {self._describe(leader)} to build {self._name}, and gave up. "
                    "If that builder is only slow, raise wait= or ARTIFACTDB_WAIT."
                )
        return True

    def _sleep(self) -> None:
        """Sleep until it is worth looking again."""
        remaining = max(self._deadline - time.monotonic(), 0)
        leader = _leaders.get(self._key)
        if leader is self:
            time.sleep(min(_random.uniform(self._pause / 2, self._pause), remaining))
            self._pause = min(self._pause * 2, self.lease.longest_pause_s if self.lease else self._pause)
        elif leader is not None:
            leader._over.wait(min(remaining, threading.TIMEOUT_MAX))

    def _describe(self, leader: "Turn") -> str:
        if leader.lease and leader.lease.held_by:
            return leader.lease.held_by
        return f"thread {leader._thread.name} of this process ({os.getpid()})"
