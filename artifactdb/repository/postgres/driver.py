"""A connection through psycopg, on which no wait is unbounded and many statements share one round trip.

libpq has no timeout for a query. The server's `statement_timeout` is no help when the server itself is frozen, and
does not cover a commit.
"""

import os
import select
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.waiting import Ready, Wait

from artifactdb.system.forks import Deferred, made_once

if TYPE_CHECKING:
    import sqlalchemy as sa
else:  # Commands use it. A job does not.
    sa = Deferred("sqlalchemy")

T = TypeVar("T")

# SQL, followed by the values of its $1, $2 and so on.
Statement = tuple[str, *tuple[object, ...]]
Rows = list[tuple[Any, ...]]

SLICE_S = 0.05
# The time for a request to cancel, beyond what connecting takes.
CANCEL_S = 0.5
# An operation earns more time for its bytes, at this rate.
_SLOWEST_BYTES_PER_S = 2 * 2**20


class OutOfPatience(psycopg.OperationalError):
    pass


class Patience:
    """The time that one operation may spend waiting for the server, in all and without a sign of life."""

    def __init__(
        self, seconds: float, *, in_all: float | None = None, withdrawn: threading.Event | None = None
    ) -> None:
        self.seconds = seconds
        self.left = seconds if in_all is None else in_all
        # Another thread sets this to end the operation.
        self._withdrawn = withdrawn
        self._silence = 0.0

    def allow_for(self, size: int) -> None:
        self.left += size / _SLOWEST_BYTES_PER_S

    def renew(self, left: float) -> None:
        self.left, self._silence = left, 0.0

    def waited(self, since: float, *, heard: bool) -> None:
        # Anything longer than a slice is not the server's doing: we were stopped, or a compiler held the GIL.
        seconds = min(time.monotonic() - since, 2 * SLICE_S)
        self.left -= seconds
        self._silence = 0.0 if heard else self._silence + seconds

    def check(self) -> None:
        if self.left <= 0 or self._silence >= self.seconds or (self._withdrawn and self._withdrawn.is_set()):
            raise OutOfPatience(f"no answer within {self.seconds:g} s")


class Connection(psycopg.Connection[Any]):
    patience: Patience
    # How long it took to open.
    connect_s = 0.0

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._pid = os.getpid()

    @made_once
    def sql(self) -> "sa.Connection":
        """The same connection for SQLAlchemy, which takes several round trips to get to know the server."""
        return sa.create_engine(
            "postgresql+psycopg://",
            creator=lambda: self,
            poolclass=sa.NullPool,
            isolation_level="AUTOCOMMIT",
            use_native_hstore=False,
            hide_parameters=True,
        ).connect()

    def cursor(self, *args: Any, **options: Any) -> Any:
        # As text, a blob would travel in hex.
        return super().cursor(*args, **options | {"binary": True})

    def exchange(self, statements: Iterable[Statement]) -> list[Rows]:
        """Run statements as one transaction, in one round trip, and give the rows of each.

        psycopg's own pipeline would wait for the server, and log, while an exception passes through it.
        """
        self.pgconn.enter_pipeline_mode()
        count = 0
        for statement in statements:
            self.wait(self._send(*statement))
            count += 1
        return self.wait(self._receive(count))

    def wait(self, gen: PQGen[T], *_: Any, **__: Any) -> T:
        """Every wait for the server comes through here. psycopg's own may take a signal handler's error for its own."""
        try:
            wanted, poll = next(gen), select.poll()
            while True:
                self.patience.check()
                poll.register(self, select.POLLIN * bool(wanted & Wait.R) | select.POLLOUT * bool(wanted & Wait.W))
                started = time.monotonic()
                is_ready = bool(poll.poll(SLICE_S * 1000))
                self.patience.waited(started, heard=is_ready)
                wanted = gen.send(Ready(wanted) if is_ready else Ready.NONE)
        except StopIteration as end:
            result: T = end.value
            return result
        except OutOfPatience:
            self.close()
            raise

    def close(self) -> None:
        """Hang up. A server that waits for a lock or a standby would not notice, so it is first told to stop."""
        if self._pid != os.getpid():
            return  # A forked child is unwinding its parent's stack.
        try:
            # With an older libpq, a request to cancel has no timeout.
            if self.pgconn.transaction_status == TransactionStatus.ACTIVE and psycopg.capabilities.has_cancel_safe():
                with suppress(psycopg.Error):
                    self.cancel_safe(timeout=CANCEL_S + self.connect_s)
        finally:
            super().close()

    def discard(self) -> None:
        """Close it, also for SQLAlchemy. The server rolls back what is unfinished."""
        self.close()
        if sql := vars(self).pop("sql", None):
            if not sql.invalidated:
                sql.invalidate()
            sql.close()

    def _send(self, text: str, *values: object) -> PQGen[None]:
        codec = Transformer(self)
        dumped = codec.dump_sequence(values, [PyFormat.AUTO] * len(values))
        self.pgconn.send_query_params(text.encode(), dumped, codec.types, codec.formats, Format.BINARY)
        if any(value and len(value) > 2**16 for value in dumped):  # Or libpq would gather a copy of every blob.
            yield from self._flush()

    def _flush(self) -> PQGen[None]:
        while self.pgconn.flush():
            yield Wait.RW
            self.pgconn.consume_input()

    def _receive(self, count: int) -> PQGen[list[Rows]]:
        self.pgconn.pipeline_sync()
        yield from self._flush()
        answers: list[Rows] = [[] for _ in range(count)]
        codec, failure = Transformer(self), None
        try:
            for rows in answers:
                with suppress(psycopg.OperationalError):  # Refused for the statements after one that has failed.
                    self.pgconn.set_single_row_mode()  # So that libpq holds one blob at a time.
                while result := (yield from self._result()):
                    if result.status == ExecStatus.SINGLE_TUPLE:
                        codec.set_pgresult(result)
                        rows.extend(codec.load_rows(0, 1, tuple))
                    elif result.status == ExecStatus.FATAL_ERROR:
                        failure = failure or psycopg.errors.error_from_result(result)
            yield from self._result()  # The end of the pipeline.
            self.pgconn.exit_pipeline_mode()
        except psycopg.OperationalError:
            if failure is None:  # Or else it says why the server has hung up.
                raise
        if failure:
            raise failure
        return answers

    def _result(self) -> PQGen["psycopg.pq.abc.PGresult | None"]:
        while self.pgconn.is_busy():
            yield Wait.R
            self.pgconn.consume_input()
        return self.pgconn.get_result()


def placeholders(values: Sequence[object]) -> str:
    return ", ".join(f"${number}" for number in range(1, len(values) + 1))
