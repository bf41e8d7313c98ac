"""The shared database: what this role may do in it, its transactions, and its set-up and upgrades.

A transaction is sent whole, with its commit. It costs one round trip, and no lock is held while a reply travels.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

from psycopg import errors

from artifactdb.errors import StoreError, UnwritableError
from artifactdb.records import RemoteStatus, Selection
from artifactdb.repository.breaker import UnusableError
from artifactdb.repository.postgres.driver import Connection, Patience, Rows, Statement
from artifactdb.repository.postgres.link import Link
from artifactdb.repository.postgres.urls import Url
from artifactdb.repository.sql import revisions
from artifactdb.repository.sqlite.filesystem import APPLICATION_ID
from artifactdb.system.forks import Deferred

if TYPE_CHECKING:
    import sqlalchemy as sa

    from artifactdb.repository.sql import migrate, rows
else:
    sa = Deferred("sqlalchemy")
    migrate, rows = (Deferred(f"artifactdb.repository.sql.{name}") for name in ("migrate", "rows"))

T = TypeVar("T")
U = TypeVar("U")

# The server's clock, as `records.timestamp` writes a time.
NOW = """to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"""

# The classes of advisory locks. A transaction takes them in this order, so none can deadlock.
SCHEMA_LOCK, ADDRESS_LOCK, BLOB_LOCK, SOURCES_LOCK, REVOCATIONS_LOCK = range(APPLICATION_ID, APPLICATION_ID + 5)

# The server ends the transaction of a host that has been silent for this long, and so frees its locks.
_ABANDONED_S = 10
# An upgrade waits this long for running transactions.
_UPGRADE_LOCK_S = 30

_ATTEMPTS = 4
_CONFLICTS = (errors.UniqueViolation, errors.DeadlockDetected)
# The database is not as it was last seen: it has been emptied or upgraded, or is now a standby.
_CHANGES = (errors.UndefinedTable, errors.UndefinedColumn, errors.DivisionByZero, errors.ReadOnlySqlTransaction)

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_LOCK = "SELECT count(pg_advisory_xact_lock($1::integer, key)) FROM unnest($2::integer[]) AS key"
_NOT_READ_ONLY = "current_setting('transaction_read_only') = 'off'"
_MAY_INSERT = "has_table_privilege(to_regclass('artifact_blobs'), 'INSERT')"
# Unlike `to_regclass`, this sees a table that was committed while we waited for a lock.
_IS_SET_UP = "SELECT count(*) > 0 FROM pg_class WHERE relname = 'alembic_version' AND pg_table_is_visible(oid)"
_CAN_SET_UP = f"SELECT has_schema_privilege(current_schema(), 'CREATE') AND {_NOT_READ_ONLY}"
# The second column is null where the table of revisions is another program's.
_ACCESS = f"SELECT version_num, {_MAY_INSERT}, {_NOT_READ_ONLY} FROM (SELECT) AS one LEFT JOIN alembic_version ON true"
# Plain SQL has no other way to fail on a condition. Reading the revision also holds off an upgrade until the commit.
_STILL_WRITABLE = f"SELECT 1 / count(*) FROM alembic_version WHERE version_num = $1 AND {_MAY_INSERT}"

# A fleet hits one row at one moment. A count is not worth queueing for.
_COUNT_HITS = f"""
    UPDATE artifacts SET hits = hits + 1, last_used_at = {NOW}
    WHERE id IN (SELECT id FROM artifacts WHERE id = ANY($1::bigint[]) FOR UPDATE SKIP LOCKED)
"""
_READ_TABLES = "artifacts, manifests, blobs, artifact_blobs, fingerprints"


class Since0002(str):
    """A statement that does nothing, and gives no rows, on a server that is still at the first revision."""


@dataclass(frozen=True, slots=True)
class Access:
    revision: str
    can_write: bool


class Server:
    def __init__(self, url: Url, timeout: float) -> None:
        self.url = url.shown
        self.link = Link(url, timeout, probe=self._probe, on_idle=self.hang_up)
        # As last seen, or None if there were no tables. Each transaction looks again.
        self._access: Access | None = None
        # The rows whose hits have not been counted yet. A deque, because it needs no lock.
        self._used: deque[int] = deque()

    def ask(
        self, *statements: Statement, size: int = 0, for_writing: bool = False, bulk: bool = False
    ) -> list[Rows] | None:
        """The rows of each query, about `size` bytes in all. A database that has not been set up gives None.

        A query is `for_writing` if it reads a table that a hit does not.
        """

        def attempt(connection: Connection) -> list[Rows] | None:
            connection.patience.allow_for(size)
            was_first, opening = self.revision == revisions.FIRST, [(limits(self.link.timeout),), (_ACCESS,)]
            _, access, *answers = connection.exchange([*opening, *map(self._suited, statements)])
            is_first = self._note_access(access).revision == revisions.FIRST
            return attempt(connection) if was_first and not is_first else answers

        return self._run(attempt, None, writes=for_writing, bulk=bulk)

    def read(self, work: Callable[["sa.Connection"], T], absent: U) -> T | U:
        """Run a command's queries, outside a transaction. A database that has not been set up gives `absent`."""

        def attempt(connection: Connection) -> T | U:
            return work(connection.sql) if self._access or self._look_around(connection) else absent

        return self._run(attempt, absent, bulk=True)

    def write(
        self, statements: Callable[[], Iterable[Statement]], *, size: int = 0, durable: bool = True, bulk: bool = False
    ) -> list[Rows] | None:
        """Run statements of about `size` bytes as a transaction. A role that can only read gives None.

        Unless it is `durable`, the commit waits neither for the disk nor for a standby.
        """

        def attempt(connection: Connection) -> list[Rows] | None:
            if not self._is_writable() and not self._set_up(connection).can_write:
                return None
            connection.patience.allow_for(size)
            return self._transact(connection, statements(), durable)

        return self._run(attempt, None, writes=True, bulk=bulk)

    def is_read_only(self) -> bool:
        """Whether the last answer said that this role cannot write."""
        access = self._access
        return access is not None and not access.can_write

    @property
    def revision(self) -> str | None:
        """As last seen. Only an operator upgrades a server, so statements must suit whichever revision it has."""
        access = self._access
        return access.revision if access else None

    def count_hit(self, row_id: int) -> None:
        """Note a use. It is written before hanging up, so that the hit does not wait for it."""
        if self._is_writable():
            self._used.append(row_id)

    def hang_up(self) -> None:
        ids = []
        with suppress(IndexError):
            while True:
                ids.append(self._used.popleft())
        if ids and self._is_writable():
            with suppress(StoreError):
                self.write(lambda: [(_COUNT_HITS, ids)], durable=False)
        self.link.hang_up()

    def close(self) -> None:
        self.hang_up()
        self.link.close()

    def status(self) -> RemoteStatus:
        def ask(connection: Connection) -> RemoteStatus:
            server = f"PostgreSQL {str(connection.info.parameter_status('server_version')).partition(' ')[0]}"
            if access := self._look_around(connection):
                entries = rows.totals(connection.sql, Selection()).entries
                return RemoteStatus(server, access.revision, access.can_write, entries)
            return RemoteStatus(server, None, _holds(connection, _CAN_SET_UP), 0)

        return self.link.run(ask, bulk=True)

    def upgrade(self) -> str | None:
        def work(connection: Connection) -> str | None:
            before = self._look_around(connection)
            access = before or self._set_up(connection)
            if access.revision != revisions.HEAD:
                # The server has answered, and one statement of a revision may take any time.
                sql, connection.patience = connection.sql, Patience(float("inf"))
                connection.exchange([(_BEGIN,), (limits(_UPGRADE_LOCK_S),), ("LOCK TABLE alembic_version",)])
                self._note_access(connection.exchange([(_ACCESS,)])[0])  # A later release may have got there first.
                migrate.run_revisions(sql)
                connection.commit()
                self._look_around(connection)
            return before.revision if before else None

        return self.link.run(work, bulk=True)

    def _run(self, work: Callable[[Connection], T], absent: U, *, writes: bool = False, bulk: bool = False) -> T | U:
        def repeat(connection: Connection) -> T | U:
            for _ in range(_ATTEMPTS - 1):
                try:
                    return work(connection)
                except Exception as raised:
                    error = getattr(raised, "orig", raised)  # SQLAlchemy wraps the driver's errors.
                    if not isinstance(error, (*_CHANGES, *_CONFLICTS)):
                        raise
                connection.rollback()
                if not self._look_around(connection) and not writes:
                    return absent
            return work(connection)

        try:
            return self.link.run(repeat, writes=writes, bulk=bulk)
        except StoreError as error:
            if error.topic == "remote":
                self._access = None  # The role, the schema or the server itself may have changed.
            raise

    def _transact(self, connection: Connection, statements: Iterable[Statement], durable: bool) -> list[Rows]:
        opening: list[Statement] = [
            (_BEGIN,),
            (limits(self.link.timeout, durable=durable),),
            (_STILL_WRITABLE, self.revision),
        ]
        return connection.exchange(chain(opening, map(self._suited, statements), [("COMMIT",)]))[len(opening) : -1]

    def _suited(self, statement: Statement) -> Statement:
        is_too_new = isinstance(statement[0], Since0002) and self.revision == revisions.FIRST
        return ("SELECT WHERE false",) if is_too_new else statement

    def _probe(self, connection: Connection, writes: bool) -> None:
        """Wait for all that a look-up or a publication would wait for, and change nothing."""
        access = self._look_around(connection)
        if access and writes and access.can_write:
            slot = os.urandom(16).hex()
            statements: list[Statement] = [
                (f"LOCK TABLE {_READ_TABLES}, recipes IN ROW EXCLUSIVE MODE",),
                ("INSERT INTO leases VALUES ($1, '', '', '', 0, '', 0, 0, '')", slot),
                ("DELETE FROM leases WHERE slot = $1", slot),
            ]
            self._transact(connection, statements, durable=True)
        elif access:
            tables = "leases" if writes else _READ_TABLES
            connection.exchange([(limits(self.link.timeout),), (f"SELECT FROM {tables} LIMIT 0",)])

    def _is_writable(self) -> bool:
        access = self._access
        return access is not None and access.can_write

    def _look_around(self, connection: Connection) -> Access | None:
        """The database as it is now, or None if it has not been set up."""
        self._access = None
        try:
            return self._note_access(connection.exchange([(limits(self.link.timeout),), (_ACCESS,)])[1])
        except errors.UndefinedTable:
            return None

    def _note_access(self, answer: Rows) -> Access:
        revision, may_insert, is_primary = answer[0]
        if revision is None or may_insert is None:
            raise self._foreign()
        revisions.check(revision, f"The remote {self.url}", "Upgrade artifactdb on this host.", "remote")
        self._access = access = Access(revision, may_insert and is_primary)
        return access

    def _set_up(self, connection: Connection) -> Access:
        """Create the tables, unless they are there or another host is first. This never upgrades."""
        if access := self._look_around(connection):
            return access
        if not _holds(connection, _CAN_SET_UP):
            raise UnwritableError(
                f"The remote {self.url} has no tables yet, and this role cannot create them. Run "
                "`artifactdb upgrade --remote` as the database's owner.",
                "remote schema",
            )
        # This takes some fifty round trips, once in the life of the database.
        left, connection.patience.left = connection.patience.left, float("inf")
        sql = connection.sql
        connection.exchange([(_BEGIN,), (limits(self.link.timeout),), lock(SCHEMA_LOCK, [0])])
        if not _holds(connection, _IS_SET_UP):
            try:
                migrate.run_revisions(sql)
            except sa.exc.DBAPIError as error:
                if isinstance(error.orig, errors.DuplicateTable):
                    raise self._foreign() from error
                raise
        connection.commit()
        connection.patience.left = left
        return self._note_access(connection.exchange([(_ACCESS,)])[0])

    def _foreign(self) -> StoreError:
        return UnusableError(
            f"The remote {self.url} holds another program's tables, and has been left as it is. Name a database, "
            "or a schema, of its own.",
            "remote",
        )


def lock(kind: int, keys: Iterable[int]) -> Statement:
    """Takes advisory locks until the transaction ends."""
    return _LOCK, kind, sorted(set(keys))


def limits(lock_s: float, *, durable: bool = True) -> str:
    """SQL that bounds how long a transaction waits for a lock, and how long it keeps its own for a silent host."""
    settings = {
        "lock_timeout": f"{max(lock_s * 1000, 1):.0f}",
        "idle_in_transaction_session_timeout": f"{max(_ABANDONED_S, lock_s) * 1000:.0f}",
        # In the middle of an upload, only these tell that a host has gone.
        "tcp_keepalives_idle": "5",
        "tcp_keepalives_interval": "2",
        "tcp_keepalives_count": "3",
    } | ({} if durable else {"synchronous_commit": "off"})
    return "SELECT " + ", ".join(f"set_config('{name}', '{value}', true)" for name, value in settings.items())


def _holds(connection: Connection, condition: str) -> bool:
    return bool(connection.exchange([(condition,)])[0][0][0])


_servers: dict[tuple[Url, float], Server] = {}


def server_at(url: Url, timeout: float) -> Server:
    """A process's stores share this, so that they share a connection and wait for an outage only once."""
    return _servers.get((url, timeout)) or _servers.setdefault((url, timeout), Server(url, timeout))
