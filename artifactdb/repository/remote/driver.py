"""Connections through psycopg, on which no wait is unbounded.

libpq has no timeout for a query, none for DNS, and none below two seconds for connecting. The server's
`statement_timeout` is no help when the server itself is frozen.
"""

import math
import os
import random
import re
import threading
import time
from concurrent.futures import Future
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa
from psycopg import waiting
from psycopg.abc import PQGen

from artifactdb.repository.remote.urls import Url

T = TypeVar("T")

_SLICE_S = 0.05
# Each blob earns an operation some more time: for its round trips, and for its bytes at this rate.
_BLOB_S = 0.05
_SLOWEST_BYTES_PER_S = 2 * 2**20
# A refusal at log-in comes without an error code. These are PostgreSQL's and PgBouncer's words for "not now".
_FULL = re.compile(r"too many (clients|connections)|remaining connection slots|no more connections allowed")

_random = random.SystemRandom()


class OutOfPatience(psycopg.OperationalError):
    pass


class Patience:
    """The time that one operation may spend waiting for the server, in all and without a sign of life."""

    def __init__(self, seconds: float, *, in_all: float | None = None) -> None:
        self.seconds = seconds
        self.left = seconds if in_all is None else in_all
        self._silence = 0.0

    def allow_for(self, blobs: int, size: int) -> None:
        self.left += blobs * _BLOB_S + size / _SLOWEST_BYTES_PER_S

    def waited(self, since: float, *, heard: bool) -> None:
        # Anything longer than a slice is not the server's doing: we were stopped, or a compiler held the GIL.
        seconds = min(time.monotonic() - since, 2 * _SLICE_S)
        self.left -= seconds
        self._silence = 0.0 if heard else self._silence + seconds

    def check(self) -> None:
        if self.left <= 0 or self._silence >= self.seconds:
            raise OutOfPatience(f"no answer within {self.seconds:g} s")


class Connection(psycopg.Connection[Any]):
    patience: Patience

    def cursor(self, *args: Any, **options: Any) -> Any:
        # As text, a blob would travel in hex.
        return super().cursor(*args, **options | {"binary": True})

    def wait(self, gen: PQGen[T], *_: Any, **__: Any) -> T:
        """Every exchange with the server comes through here."""
        return waiting.wait(self._bounded(gen), self.fileno(), interval=_SLICE_S)

    def _bounded(self, exchange: PQGen[T]) -> PQGen[T]:
        try:
            wanted = next(exchange)
            while True:
                self.patience.check()
                started = time.monotonic()
                ready = yield wanted
                self.patience.waited(started, heard=bool(ready))
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result
        except OutOfPatience:
            self.close()
            raise


class Connector:
    """Opens connections to one server. They start no transaction by themselves, and keep no state on it."""

    def __init__(self, url: Url, timeout: float) -> None:
        self._url = url
        self._timeout = timeout
        self._opened = threading.local()
        self._engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=lambda: self._opened.__dict__.pop("connection"),
            poolclass=sa.NullPool,
            isolation_level="AUTOCOMMIT",
            use_native_hstore=False,
            hide_parameters=True,
        )

    def arguments(self) -> dict[str, Any]:
        """What `psycopg.connect` takes. It holds the password."""
        arguments: dict[str, Any] = {
            "conninfo": self._url.shown,
            "autocommit": True,
            "prepare_threshold": None,  # Behind PgBouncer, the next transaction may have another session.
            "client_encoding": "utf8",
            "fallback_application_name": "artifactdb",
        }
        if "connect_timeout=" not in self._url.shown and "PGCONNECT_TIMEOUT" not in os.environ:
            arguments["connect_timeout"] = math.ceil(self._timeout) + 1  # Ends an attempt that we have left.
        return arguments | dict(self._url.secrets)

    def connect(self, patience: Patience) -> sa.Connection:
        """Connect, and queue for as long as `patience` lasts if the server is full."""
        pause = 0.01
        while True:
            try:
                self._opened.connection = self._attempt(patience)
                return self._engine.connect()
            except psycopg.OperationalError as error:
                if not _FULL.search(str(error)) or patience.left < pause or pause > patience.seconds:
                    raise
            slept = _random.uniform(0, pause)
            time.sleep(slept)
            patience.left -= slept
            pause = min(2 * pause, patience.seconds / 8)

    def _attempt(self, patience: Patience) -> Connection:
        outcome: Future[Connection] = Future()

        def connect() -> None:
            try:
                outcome.set_result(Connection.connect(**self.arguments()))
            except Exception as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=connect, name="artifactdb-connect", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:  # The interpreter is exiting, or out of threads.
            raise psycopg.OperationalError(str(error)) from None
        try:
            while not outcome.done():
                patience.check()
                started = time.monotonic()
                thread.join(_SLICE_S)
                patience.waited(started, heard=outcome.done())
        except BaseException:
            outcome.add_done_callback(_discard)
            raise
        try:
            connection = outcome.result()
        except (UnicodeError, ValueError) as error:  # Such as a host name with an empty label.
            raise psycopg.OperationalError(f"the URL is not valid: {type(error).__name__}") from None
        connection.patience = patience
        return connection


def raw(sql: sa.Connection) -> Connection:
    connection = sql.connection.driver_connection
    assert isinstance(connection, Connection)
    return connection


def _discard(late: "Future[Connection]") -> None:
    if late.exception() is None:
        late.result().close()
