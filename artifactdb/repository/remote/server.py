"""The shared database: what this role may do in it, its transactions, and its set-up and upgrades."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import psycopg
import sqlalchemy as sa

from artifactdb.errors import StoreError, UnwritableError
from artifactdb.forks import lazy_import
from artifactdb.records import Selection
from artifactdb.repository import revisions, rows
from artifactdb.repository.files import APPLICATION_ID
from artifactdb.repository.remote import driver
from artifactdb.repository.remote.link import Link, UnusableError
from artifactdb.repository.remote.tier import RemoteStatus
from artifactdb.repository.remote.urls import Url
from artifactdb.repository.schema import artifacts

T = TypeVar("T")
U = TypeVar("U")

# The server's clock, as `records.timestamp` writes a time.
NOW = sa.func.to_char(sa.func.timezone("UTC", sa.func.now()), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')

# The classes of advisory locks. A transaction takes them in this order, so none can deadlock.
SCHEMA_LOCK, ADDRESS_LOCK, BLOB_LOCK = range(APPLICATION_ID, APPLICATION_ID + 3)

# The server ends the transaction of a host that has been silent for this long, and so frees its locks.
_ABANDONED_S = 10
# An upgrade waits this long for running transactions.
_UPGRADE_LOCK_S = 30
# Two hosts may both find that a shared row, such as a fingerprint, is missing. The second one starts over.
_ATTEMPTS = 4
_CONFLICTS = (psycopg.errors.UniqueViolation, psycopg.errors.DeadlockDetected)

_NOT_READ_ONLY = "current_setting('transaction_read_only') = 'off'"
# The second column is null where the table of revisions is another program's.
_ACCESS = sa.text(
    f"SELECT version_num, has_table_privilege(to_regclass('artifact_blobs'), 'INSERT'), {_NOT_READ_ONLY} "
    "FROM (SELECT) AS one LEFT JOIN alembic_version ON true"
)
_CAN_SET_UP = sa.text(f"SELECT has_schema_privilege(current_schema(), 'CREATE') AND {_NOT_READ_ONLY}")
_LIMITS = sa.text(
    "SELECT set_config('lock_timeout', :lock_ms, true), "
    "set_config('idle_in_transaction_session_timeout', :idle_ms, true)"
)
_LOCK = sa.text(
    "SELECT count(pg_advisory_xact_lock(CAST(:kind AS integer), key)) FROM unnest(CAST(:keys AS integer[])) AS key"
)

# A fleet hits one row at one moment. A count is not worth queueing for, nor waiting for the disk.
_UNLOCKED = sa.select(artifacts.c.id).where(
    artifacts.c.id == sa.any_(sa.bindparam("ids", type_=sa.ARRAY(sa.BigInteger)))
)
_COUNT_HITS = (
    artifacts.update()
    .where(artifacts.c.id.in_(_UNLOCKED.with_for_update(skip_locked=True)))
    .values(hits=artifacts.c.hits + 1, last_used_at=NOW)
    .returning(sa.func.set_config("synchronous_commit", "off", sa.true()))
)


@dataclass(frozen=True, slots=True)
class Access:
    revision: str
    can_write: bool


class Server:
    def __init__(self, url: Url, timeout: float) -> None:
        self.url = url.shown
        self.link = Link(url, timeout, probe=self._look_around, on_idle=self.hang_up)
        # As last seen, or None if there were no tables. Each transaction looks again.
        self._access: Access | None = None
        # The rows whose hits have not been counted yet. A deque, because it needs no lock.
        self._used: deque[int] = deque()

    def read(self, work: Callable[[sa.Connection], T], absent: U, *, bulk: bool = False) -> T | U:
        """Run `work` outside a transaction. A database that has not been set up gives `absent`."""

        def attempt(sql: sa.Connection) -> T | U:
            return work(sql) if self._access or self._look_around(sql) else absent

        return self._run(attempt, bulk)

    def write(self, work: Callable[[sa.Connection], T], refused: U, *, bulk: bool = False) -> T | U:
        """Run `work` in a transaction. A role that can only read gives `refused`."""

        def attempt(sql: sa.Connection) -> T | U:
            self._access = self._access or self._set_up(sql)
            self._begin(sql, self.link.timeout)
            # Reading the revision also holds off an upgrade until the commit.
            result = work(sql) if self._permits(self._read_access(sql)) else refused
            sql.exec_driver_sql("COMMIT")
            return result

        return self._run(attempt, bulk)

    def coordinate(self, work: Callable[[sa.Connection, bool], T]) -> T:
        """Run `work`, each of whose statements stands alone. It is told whether this role may write."""
        return self._run(lambda sql: work(sql, self._permits(self._access or self._set_up(sql))), bulk=False)

    def count_hit(self, row_id: int) -> None:
        """Note a use. It is written before hanging up, so that the hit does not wait for it."""
        if self._access == Access(revisions.HEAD, can_write=True):
            self._used.append(row_id)

    def hang_up(self) -> None:
        ids = []
        with suppress(IndexError):
            while True:
                ids.append(self._used.popleft())
        if ids:
            with suppress(StoreError):
                self.read(lambda sql: sql.execute(_COUNT_HITS, {"ids": ids}).close(), None)
        self.link.hang_up()

    def close(self) -> None:
        self.hang_up()
        self.link.close()

    def status(self) -> RemoteStatus:
        def ask(sql: sa.Connection) -> RemoteStatus:
            version = str(driver.raw(sql).info.parameter_status("server_version")).partition(" ")[0]
            if access := self._look_around(sql):
                return RemoteStatus(version, access.revision, access.can_write, rows.totals(sql, Selection()).entries)
            return RemoteStatus(version, None, bool(sql.scalar(_CAN_SET_UP)), 0)

        return self.link.run(ask, bulk=True)

    def upgrade(self) -> str | None:
        migrate = lazy_import("artifactdb.repository.migrate")

        def work(sql: sa.Connection) -> str | None:
            before = self._look_around(sql)
            access = before or self._set_up(sql)
            if access.revision != revisions.HEAD:
                # The server has answered, and one statement of a revision may take any time.
                driver.raw(sql).patience = driver.Patience(float("inf"))
                self._begin(sql, _UPGRADE_LOCK_S)
                sql.exec_driver_sql("LOCK TABLE alembic_version")
                self._read_access(sql)  # A later release may have got there first.
                migrate.run_revisions(sql)
                self._read_access(sql)
                sql.exec_driver_sql("COMMIT")
            return before.revision if before else None

        return self.link.run(work, bulk=True)

    def _run(self, work: Callable[[sa.Connection], T], bulk: bool) -> T:
        def repeat(sql: sa.Connection) -> T:
            for _ in range(_ATTEMPTS - 1):
                try:
                    return work(sql)
                except sa.exc.DBAPIError as error:
                    if isinstance(error.orig, psycopg.errors.UndefinedTable):
                        self._access = None  # The database has been emptied.
                    elif not isinstance(error.orig, _CONFLICTS):
                        raise
                    driver.raw(sql).rollback()
            return work(sql)

        try:
            return self.link.run(repeat, bulk=bulk)
        except StoreError as error:
            if error.topic == "remote":
                self._access = None  # The role, the schema or the server itself may have changed.
            raise

    def _begin(self, sql: sa.Connection, lock_s: float) -> None:
        sql.exec_driver_sql("BEGIN ISOLATION LEVEL READ COMMITTED")
        idle_s = max(_ABANDONED_S, self.link.timeout)
        sql.execute(_LIMITS, {"lock_ms": f"{lock_s * 1000:.0f}", "idle_ms": f"{idle_s * 1000:.0f}"})

    def _permits(self, access: Access) -> bool:
        if access.can_write and access.revision != revisions.HEAD:
            raise UnwritableError(
                f"The remote {self.url} has schema revision {access.revision!r}, and this release writes only to "
                f"{revisions.HEAD!r}. It still serves hits. To upgrade it, run `artifactdb upgrade --remote`.",
                "remote schema",
            )
        return access.can_write

    def _look_around(self, sql: sa.Connection) -> Access | None:
        """The database as it is now, or None if it has not been set up."""
        self._access = None
        return self._read_access(sql) if sa.inspect(sql).has_table("alembic_version") else None

    def _read_access(self, sql: sa.Connection) -> Access:
        revision, may_insert, is_primary = sql.execute(_ACCESS).all()[0]
        if revision is None or may_insert is None:
            raise self._foreign()
        revisions.check(revision, f"The remote {self.url}", "Upgrade artifactdb on this host.", "remote")
        self._access = access = Access(revision, may_insert and is_primary)
        return access

    def _set_up(self, sql: sa.Connection) -> Access:
        """Create the tables, unless they are there or another host is first. This never upgrades."""
        if access := self._look_around(sql):
            return access
        if not sql.scalar(_CAN_SET_UP):
            raise UnwritableError(
                f"The remote {self.url} has no tables yet, and this role cannot create them. Run "
                "`artifactdb upgrade --remote` as the database's owner.",
                "remote schema",
            )
        migrate = lazy_import("artifactdb.repository.migrate")
        self._begin(sql, self.link.timeout)
        lock(sql, SCHEMA_LOCK, [0])
        if not self._look_around(sql):
            try:
                migrate.run_revisions(sql)
            except sa.exc.DBAPIError as error:
                if isinstance(error.orig, psycopg.errors.DuplicateTable):
                    raise self._foreign() from error
                raise
        sql.exec_driver_sql("COMMIT")
        return self._read_access(sql)

    def _foreign(self) -> StoreError:
        return UnusableError(
            f"The remote {self.url} holds another program's tables, and has been left as it is. Name a database, "
            "or a schema, of its own.",
            "remote",
        )


def lock(sql: sa.Connection, kind: int, keys: Iterable[int]) -> None:
    """Take advisory locks until the transaction ends."""
    sql.execute(_LOCK, {"kind": kind, "keys": sorted(set(keys))})


_servers: dict[tuple[Url, float], Server] = {}


def server_at(url: Url, timeout: float) -> Server:
    """A process's stores share this, so that they share a connection and wait for an outage only once."""
    return _servers.get((url, timeout)) or _servers.setdefault((url, timeout), Server(url, timeout))
