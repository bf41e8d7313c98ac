"""A process's line to a server: open only while there is work, and left alone while the server is in trouble."""

import math
import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import psycopg
import sqlalchemy as sa

from artifactdb.errors import SchemaTooNewError, StoreError
from artifactdb.forks import ForkLock
from artifactdb.repository.remote import driver
from artifactdb.repository.remote.driver import OutOfPatience, Patience
from artifactdb.repository.remote.urls import Url
from artifactdb.trouble import log

T = TypeVar("T")

# Connecting costs ten times what a look-up does, so a run of hits shares one connection.
LINGER_S = 0.05
# How long a server in trouble is left alone. This doubles until it serves again.
FIRST_REST_S = 5.0
LONGEST_REST_S = 120.0

_random = random.SystemRandom()


class UnusableError(StoreError):
    """The server cannot be reached, or will not serve us. Asking again at once would not help."""


@dataclass(slots=True)
class _Outage:
    error: StoreError
    until: float


class Link(ForkLock):
    def __init__(
        self, url: Url, timeout: float, probe: Callable[[sa.Connection], object], on_idle: Callable[[], None]
    ) -> None:
        """`probe` is the work that tells whether the server is back. `on_idle` must hang up."""
        self.url = url.shown
        self.timeout = timeout
        self.connector = driver.Connector(url, timeout)
        self._probe = probe
        self._on_idle = on_idle
        self._idle: tuple[sa.Connection, threading.Timer] | None = None
        self._outage: _Outage | None = None
        self._rest_s = 0.0
        # The process whose thread watches for the end of the outage, and what stops that thread.
        self._watcher: tuple[int, threading.Event] | None = None
        super().__init__()

    def run(self, work: Callable[[sa.Connection], T], *, bulk: bool = False) -> T:
        """Run `work`, which may be repeated, on a connection.

        Someone has asked for `bulk` work by name. It is tried even during an outage, and may take any time as
        long as the server keeps answering.
        """
        if not bulk:
            self._refuse_during_outage()
        try:
            result = self._run(work, Patience(self.timeout, in_all=math.inf if bulk else None))
        except (UnusableError, SchemaTooNewError) as error:
            self._begin_outage(error)
            raise
        self._rest_s = 0.0
        return result

    def hang_up(self) -> None:
        if sql := self._take_idle():
            _close(sql)

    # A child must not speak on its parent's connection.
    before_fork = hang_up

    def close(self) -> None:
        self.hang_up()
        self._stop_watching()

    def _run(self, work: Callable[[sa.Connection], T], patience: Patience) -> T:
        sql = self._take_idle()
        is_reused = sql is not None
        try:
            sql = sql or self.connector.connect(patience)
            driver.raw(sql).patience = patience
            result = work(sql)
        except BaseException as raised:
            is_lost = sql is None or sql.invalidated or driver.raw(sql).closed
            if sql:
                _close(sql)  # This also rolls back, without waiting for the server.
            error = getattr(raised, "orig", None) or raised  # SQLAlchemy wraps the driver's errors.
            if not isinstance(error, psycopg.Error):
                raise
            if is_lost and is_reused and not isinstance(error, OutOfPatience):
                return self._run(work, patience)
            raise self._translate(error, is_lost) from error
        self._linger(sql)
        return result

    def _translate(self, error: psycopg.Error, is_lost: bool) -> StoreError:
        cause = error.diag.message_primary or str(error).strip().partition("\n")[0]
        cause = " ".join(cause.removeprefix("connection failed: ").split())
        if isinstance(error, OutOfPatience | psycopg.errors.LockNotAvailable):
            advice = "If it is only slow, raise ARTIFACTDB_REMOTE_TIMEOUT."
        elif is_lost:
            advice = "Check the server and the URL."
        else:
            is_denied = isinstance(error, psycopg.errors.InsufficientPrivilege)
            advice = "A role must own the tables, or have SELECT on all." if is_denied else "See the server's log."
            return StoreError(f"The remote {self.url} refused a statement ({cause}). {advice}", "remote")
        return UnusableError(f"The remote {self.url} is out of reach ({cause}). {advice}", "remote")

    # The connection between two operations.

    def _linger(self, sql: sa.Connection) -> None:
        timer = threading.Timer(LINGER_S, self._on_idle)
        timer.name, timer.daemon = "artifactdb-linger", True
        with self.lock, suppress(RuntimeError):  # The interpreter is exiting, or out of threads.
            if self._idle is None:
                timer.start()
                self._idle = sql, timer
                return
        _close(sql)

    def _take_idle(self) -> sa.Connection | None:
        with self.lock:
            idle, self._idle = self._idle, None
        if idle is None:
            return None
        idle[1].cancel()
        return idle[0]

    # An outage. A thread finds out when it is over, so that no caller waits for the same one twice.

    def _refuse_during_outage(self) -> None:
        with self.lock:
            outage = self._outage
            if outage is None:
                return
            if self._is_watched() or time.monotonic() < outage.until:
                self._watch()
                raise type(outage.error)(str(outage.error), outage.error.topic)
            self._outage = None

    def _begin_outage(self, error: StoreError) -> None:
        with self.lock:
            if self._outage is None:
                self._rest(error)
                self._watch()

    def _rest(self, error: StoreError) -> None:
        self._rest_s = min(2 * self._rest_s or FIRST_REST_S, LONGEST_REST_S)
        # The jitter keeps a fleet from coming back all at once. The copy lets go of the traceback's frames.
        until = time.monotonic() + self._rest_s * _random.uniform(0.75, 1.25)
        self._outage = _Outage(type(error)(str(error), error.topic), until)

    def _is_watched(self) -> bool:
        return self._watcher is not None and self._watcher[0] == os.getpid()

    def _watch(self) -> None:
        if not self._is_watched():
            stop = threading.Event()
            with suppress(RuntimeError):
                threading.Thread(target=self._await_return, args=[stop], name="artifactdb-probe", daemon=True).start()
                self._watcher = os.getpid(), stop

    def _stop_watching(self) -> None:
        with self.lock:
            if self._watcher and self._is_watched():
                self._watcher[1].set()
            self._watcher = None

    def _await_return(self, stop: threading.Event) -> None:
        while (outage := self._outage) and not stop.wait(outage.until - time.monotonic()):
            try:
                self._run(self._probe, Patience(self.timeout))
            except StoreError as error:
                with self.lock:
                    self._rest(error)
            else:
                log.info("The remote %s is back.", self.url)
                with self.lock:
                    self._outage = None
                    self._stop_watching()


def _close(sql: sa.Connection) -> None:
    if not sql.invalidated:
        sql.invalidate()
    sql.close()
