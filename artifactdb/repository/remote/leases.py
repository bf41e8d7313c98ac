"""Leases across hosts: a row that says who is compiling a key, and until when by the server's clock.

The holder's heartbeat keeps moving that time on. When a host dies or is cut off the time passes, and one waiter
takes over.
"""

import hashlib
import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from artifactdb.errors import StoreError
from artifactdb.processes import Process
from artifactdb.repository.remote import heartbeat
from artifactdb.repository.remote.server import NOW, Server
from artifactdb.repository.schema import leases

BEAT_S = 3.0
TERM_S = 15.0
# A build that fails on every host must not make them all take turns. After so many, a waiter builds by itself.
_FRUITLESS_HOLDERS = 3

_c = leases.c
_NOW_MS = "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS bigint)"
_IS_OVER = _c.beat <= sa.literal_column(_NOW_MS)
_HOLDER = sa.select(_c.token, _c.host, _c.pid, _IS_OVER.label("is_over")).where(_c.slot == sa.bindparam("slot"))
_NEW = postgresql.insert(leases).values(beat=sa.literal_column(_NOW_MS) + sa.bindparam("term_ms"), taken_at=NOW)
_TAKE = _NEW.on_conflict_do_update(index_elements=[_c.slot], set_=dict(_NEW.excluded), where=_IS_OVER).returning(
    _c.slot
)
# In the driver's own notation, since the heartbeat does without SQLAlchemy.
_MINE = "slot = %(slot)s AND token = %(token)s"
_RENEW = f"UPDATE leases SET beat = {_NOW_MS} + %(term_ms)s WHERE {_MINE}"
_RELEASE = f"DELETE FROM leases WHERE {_MINE}"


class RemoteLease:
    """One host's attempt to be the builder of one slot."""

    # Each look is a new connection, and a thousand hosts may be waiting.
    shortest_pause_s = 0.1
    longest_pause_s = 2.0

    def __init__(self, server: Server, slot: str, name: str) -> None:
        self.held_by: str | None = None
        self.is_held = False
        self._server = server
        self._name = name
        self._me = Process.current()
        # A namespace may be longer than an index allows.
        slot = hashlib.sha256(slot.encode()).hexdigest()
        self._mine = {"slot": slot, "token": os.urandom(16).hex(), "term_ms": round(TERM_S * 1000)}
        self._holders: set[str] = set()
        self._was_taken = False
        self._heartbeat: subprocess.Popen[bytes] | None = None

    def try_take(self) -> bool:
        """Take the lease if it is free or has run out. A role that can only read just waits for its end."""
        may_build = self._server.coordinate(self._try_take)
        if self.is_held and self._heartbeat is None:
            with suppress(OSError):  # Without a heartbeat, the lease lasts for one term.
                self._start_heartbeat()
        return may_build

    def release_in(self, sql: sa.Connection) -> None:
        """Release as part of the transaction that publishes. Call `published` once it has committed."""
        sql.exec_driver_sql(_RELEASE, self._mine)

    def published(self) -> None:
        self.is_held = False

    def release(self) -> None:
        if os.getpid() != self._me.pid:
            return  # A forked child is unwinding its parent's stack.
        if self._heartbeat:
            self._heartbeat.kill()
            self._heartbeat.wait()
        if self.is_held:
            self.is_held = False
            with suppress(StoreError):  # Without its heartbeat, it runs out by itself.
                self._server.read(self.release_in, None)

    def _try_take(self, sql: sa.Connection, may_write: bool) -> bool:
        holder = sql.execute(_HOLDER, {"slot": self._mine["slot"]}).first()
        was_taken, self._was_taken = self._was_taken, False
        if holder and holder.token == self._mine["token"]:
            self.is_held = True  # The answer to an earlier attempt was lost.
            return True
        if holder and not holder.is_over:
            self.held_by, self._was_taken = f"process {holder.pid} on {holder.host}", True
            self._holders.add(holder.token)
            return len(self._holders) > _FRUITLESS_HOLDERS
        if was_taken and not holder:
            return False  # It has probably published, so let the caller look before every waiter writes here.
        if not may_write:
            return True
        self.is_held = True  # Set first: Ctrl-C may come between the commit and the next line.
        self.is_held = sql.scalar(_TAKE, self._mine | asdict(self._me) | {"name": self._name}) is not None
        if not self.is_held:
            self.held_by, self._was_taken = "another host", True
        return self.is_held

    def _start_heartbeat(self) -> None:
        orders = {
            "path": [folder for folder in sys.path if isinstance(folder, str)],
            "connect": self._server.link.connector.arguments(),
            "lease": self._mine,
            "renew": _RENEW,
            "release": _RELEASE,
        }
        # In a session of its own, it outlives a signal to the job's process group, and can release the lease.
        self._heartbeat = subprocess.Popen(
            [sys.executable, "-S", "-P", heartbeat.__file__, str(self._me.pid), str(BEAT_S)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._heartbeat.stdin is not None
        with self._heartbeat.stdin as pipe:
            pipe.write(json.dumps(orders).encode())
