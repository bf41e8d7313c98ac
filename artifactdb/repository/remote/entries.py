"""Finding, adding and removing entries on the server.

`rows` is written for one writer at a time, as SQLite has it. Here writers run side by side, so each first locks
the address and the blobs that it will touch.
"""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import sqlalchemy as sa

from artifactdb.errors import DamageError
from artifactdb.records import Address, Description, Variant
from artifactdb.repository import rows, transfer
from artifactdb.repository.layers import Serves
from artifactdb.repository.packing import Package, Publication
from artifactdb.repository.remote import driver
from artifactdb.repository.remote.server import ADDRESS_LOCK, BLOB_LOCK, lock
from artifactdb.repository.schema import blobs
from artifactdb.repository.transfer import Row

if TYPE_CHECKING:
    from artifactdb.repository.remote.leases import RemoteLease

# Blobs share this many locks, since the server has room for only some thousands.
_BLOB_LOCKS = 1024

_DESCRIPTION = [field.name for field in fields(Description)]
_SOUND_BLOBS = sa.select(sa.func.count()).where(
    blobs.c.digest.in_(sa.bindparam("digests", expanding=True)),
    blobs.c.digest == sa.func.encode(sa.func.sha256(blobs.c.data), "hex"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Hit(Publication):
    # Of the row on the server.
    id: int


def find(sql: sa.Connection, address: Address, serves: Serves) -> Hit | None:
    """The newest variant at `address` that `serves` accepts, verified."""
    while row := next((row for row in transfer.rows_at(sql, address) if serves(transfer.variant_of(row))), None):
        try:
            driver.raw(sql).patience.allow_for(0, row["stored_bytes"])
            if (fetched := transfer.fetch_blobs(sql, row)) is not None:
                package = Package(row["body"], fetched.get)
                description = Description(*(row[name] for name in _DESCRIPTION))
                return Hit(address, transfer.variant_of(row), package, description, id=row["id"])
        except DamageError as error:
            raise DamageError(
                f"Entry {row['id']} of the remote is damaged: {error}. It counts as a miss, and the next build of "
                "its key repairs it.",
                "remote entry",
            ) from None
    return None


def publish(sql: sa.Connection, publication: Publication, replaces: Serves, lease: "RemoteLease | None") -> bool:
    package = publication.package
    driver.raw(sql).patience.allow_for(len(package.blobs), package.stored_bytes)
    old = _lock(sql, publication.address, lambda other: other == publication.variant or replaces(other), package.blobs)
    rows.publish(sql, publication)
    rows.remove(sql, old)  # Afterwards, so that a blob which both use need not be sent.
    if lease:
        lease.release_in(sql)
    return True


def add(sql: sa.Connection, parcel: transfer.Parcel) -> bool:
    """Add an entry of another store, in place of its twin."""
    variant = transfer.variant_of(parcel.row)
    _lock(sql, transfer.address_of(parcel.row), lambda other: other == variant, parcel.blobs)
    transfer.add(sql, parcel)
    return True


def delete(sql: sa.Connection, address: Address, serves: Serves) -> bool:
    ids = _lock(sql, address, serves, ())
    rows.remove(sql, ids)
    return bool(ids)


def is_sound(sql: sa.Connection, row: Row) -> bool:
    """Check an entry's blobs where they lie, without downloading them."""
    try:
        digests = transfer.digests_of(row)
    except DamageError:
        return False
    return sql.scalar(_SOUND_BLOBS, {"digests": digests}) == len(digests)


def _lock(sql: sa.Connection, address: Address, doomed: Callable[[Variant], bool], new: Iterable[str]) -> list[int]:
    """Lock what replacing the `doomed` rows with `new` blobs will touch, and return those rows' ids."""
    lock(sql, ADDRESS_LOCK, [_number(address.key_hash)])
    ids = rows.ids_at(sql, address, doomed)
    lock(sql, BLOB_LOCK, [_number(digest) % _BLOB_LOCKS for digest in (*new, *rows.blobs_of(sql, ids))])
    return ids


def _number(digest: str) -> int:
    return zlib.crc32(digest.encode()) >> 1
