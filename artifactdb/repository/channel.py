"""One SQLite connection, for `sqlite3` and for SQLAlchemy alike."""

import sqlite3
from contextlib import suppress
from typing import TYPE_CHECKING

from artifactdb.forks import ForkLock, lazy_import

if TYPE_CHECKING:
    import sqlalchemy


class ChannelError(Exception):
    """SQLite's error, with the channel that it came from.

    A copy works on two files at once. Without this, damage in one could get the other set aside.
    """

    def __init__(self, channel: "Channel", error: BaseException) -> None:
        super().__init__(str(error))
        self.channel, self.error = channel, error


class Channel(ForkLock):
    """One connection, used by one thread at a time.

    A child that inherits an open connection loses commits or corrupts the file, whether it closes the
    connection or leaves it alone. So it is closed before a fork, and each side opens its own later.
    """

    def __init__(self) -> None:
        self.connection: sqlite3.Connection | None = None
        self.inode = 0
        # For a connection that cannot see changes, the state of the files when it was opened.
        self.snapshot: object = None
        self._sql: sqlalchemy.Connection | None = None
        super().__init__()

    @property
    def raw(self) -> sqlite3.Connection:
        assert self.connection is not None
        return self.connection

    @property
    def sql(self) -> "sqlalchemy.Connection":
        """The same connection, for SQLAlchemy. Transactions stay with `Database`."""
        if self._sql is None:
            sa = lazy_import("sqlalchemy")
            engine = sa.create_engine(
                "sqlite://", creator=lambda: self.raw, poolclass=sa.NullPool, pool_reset_on_return=None
            )
            sa.event.listen(engine, "handle_error", self._own_up)
            # Connecting rolls back, so this must not happen inside a transaction.
            self._sql = engine.connect()
            self._sql.begin()
        return self._sql

    def close(self) -> None:
        with self.lock:
            connection, sql = self.connection, self._sql
            self.connection = self._sql = self.snapshot = None
            if sql is not None:
                with suppress(Exception):  # Rolling back fails if the disk has.
                    sql.close()
            if connection is not None:
                connection.close()

    before_fork = close

    def unwrap(self, error: BaseException) -> BaseException:
        """SQLite's own error if it came from this channel, and any other as it is."""
        return error.error if isinstance(error, ChannelError) and error.channel is self else error

    def _own_up(self, context: "sqlalchemy.engine.ExceptionContext") -> None:
        if isinstance(context.original_exception, sqlite3.Error | UnicodeDecodeError):
            raise ChannelError(self, context.original_exception)
