"""Adding and removing entries on the server.

Adding takes one round trip, and another if there are older rows to remove. Writers run side by side, so each first
locks the address and the blobs that it will touch.
"""

import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from artifactdb.addresses import Address, Serves
from artifactdb.errors import DamageError
from artifactdb.records import Recipe
from artifactdb.repository import packing
from artifactdb.repository.postgres.driver import Rows, Statement, placeholders
from artifactdb.repository.postgres.lookups import variant_of
from artifactdb.repository.postgres.server import ADDRESS_LOCK, BLOB_LOCK, SOURCES_LOCK, Server, lock
from artifactdb.repository.record import Record
from artifactdb.repository.sql import revisions, values
from artifactdb.system.forks import Deferred
from artifactdb.system.times import timestamp

if TYPE_CHECKING:
    import sqlalchemy

    from artifactdb.repository.sql import transfer
else:
    transfer = Deferred("artifactdb.repository.sql.transfer")

# Blobs share this many locks, since the server has room for only some thousands.
_BLOB_LOCKS = 1024

_OCCUPANTS = """
    SELECT id, kind, arch, cuda_version, toolchain, ARRAY(SELECT digest FROM artifact_blobs WHERE artifact_id = id)
    FROM artifacts WHERE namespace = $1 AND key_hash = $2 AND fingerprint = $3
"""

_NEW_ID = "currval(pg_get_serial_sequence('artifacts', 'id'))"
_ADD_MANIFEST = f"INSERT INTO manifests (artifact_id, checksum, body) VALUES ({_NEW_ID}, $1, $2)"
_ATTACH = f"INSERT INTO artifact_blobs (artifact_id, digest) SELECT {_NEW_ID}, unnest($1::text[])"
# A row that is right is not even locked. One that is wrong is repaired, also for the other entries that share it.
_KEEP = """
    INSERT INTO {0} (digest, {1}) SELECT $1::text, $2::bytea
    WHERE NOT EXISTS (SELECT FROM {0} WHERE digest = $1 AND {1} = $2)
    ON CONFLICT (digest) DO UPDATE SET {1} = excluded.{1}
"""
_KEEP_BLOB, _KEEP_SOURCES = _KEEP.format("blobs", "data"), _KEEP.format("fingerprints", "sources")
_NOTE_RECIPE = """
    INSERT INTO recipes (digest, namespace, function, arguments, root, seen_at) VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT (digest) DO UPDATE SET root = excluded.root, seen_at = excluded.seen_at
"""
# An unsigned recipe does not take the place of a signed one.
_NOTE_SIGNED_RECIPE = """
    INSERT INTO recipes (digest, namespace, function, arguments, root, seen_at, signature)
    VALUES ($1, $2, $3, $4, $5, $6, $7)
    ON CONFLICT (digest) DO UPDATE SET root = excluded.root, seen_at = excluded.seen_at, signature = excluded.signature,
        namespace = excluded.namespace, function = excluded.function, arguments = excluded.arguments
    WHERE excluded.signature != '' OR coalesce(recipes.signature, '') = ''
"""
_DELETE_ROWS = "DELETE FROM artifacts WHERE id = ANY($1::bigint[])"
_DELETE_IF_UNUSED = """
    DELETE FROM blobs WHERE digest = ANY($1::text[])
    AND NOT EXISTS (SELECT FROM artifact_blobs WHERE artifact_blobs.digest = blobs.digest)
"""
_SOUND_BLOBS = "SELECT count(*) FROM blobs WHERE digest = ANY(%s::text[]) AND digest = encode(sha256(data), 'hex')"


def publish(server: Server, record: Record, replaces: Serves, also: Sequence[Statement] = (), *, bulk: bool) -> bool:
    """Add an entry, in one transaction with `also`. False for a role that can only read."""
    address, variant, package = record.address, record.variant, record.package
    row, sources = values.new_row(record), record.sources()

    def statements() -> Iterator[Statement]:
        yield from _locks(address, package.blobs)
        yield _OCCUPANTS, *address
        yield lock(SOURCES_LOCK, [lock_number(address.fingerprint)])
        yield f"INSERT INTO artifacts ({', '.join(row)}) VALUES ({placeholders(list(row))})", *row.values()
        yield _ADD_MANIFEST, packing.checksum(address, variant, package.manifest), package.manifest
        for digest, blob in package.blobs.items():
            yield _KEEP_BLOB, digest, blob
        yield _ATTACH, list(package.blobs)
        if sources:
            yield _KEEP_SOURCES, address.fingerprint, packing.compress_text(sources)
        if record.recipe:
            yield recipe_row(server, record.recipe)
        yield from also

    answers = server.write(statements, size=0 if bulk else package.stored_bytes, bulk=bulk)
    if answers is None:
        return False
    # The newest row wins, so nobody is served by these from now on in place of the new one.
    _, _, occupants, *_ = answers
    if doomed := [old for old in occupants if variant_of(old) == variant or replaces(variant_of(old))]:
        _remove(server, address, doomed, bulk=bulk)
    return True


def delete(server: Server, address: Address, serves: Serves) -> bool | None:
    """Whether there was anything to remove, or None if there is and this role can only read."""
    [occupants] = server.ask((_OCCUPANTS, *address)) or [[]]
    doomed = [row for row in occupants if serves(variant_of(row))]
    return bool(doomed) and (_remove(server, address, doomed, bulk=False) or None)


def recipe_row(server: Server, recipe: Recipe) -> Statement:
    """Call this inside `server.write`. The first revision has no place for a recipe's signature."""
    call = recipe.namespace, recipe.function, recipe.arguments
    row = values.digest_of(recipe), *call, recipe.root, timestamp(time.time())
    return (_NOTE_RECIPE, *row) if server.revision == revisions.FIRST else (_NOTE_SIGNED_RECIPE, *row, recipe.signature)


def is_damaged(sql: "sqlalchemy.Connection", row: "transfer.Row") -> bool:
    """Check an entry's blobs where they lie, without downloading them."""
    try:
        digests = packing.digests_in(transfer.manifest_of(row))
    except DamageError:
        return True
    return sql.exec_driver_sql(_SOUND_BLOBS, (digests,)).scalar() != len(digests)


def removing(ids: Sequence[int]) -> Statement:
    """What only these entries used is left for `sweeping`."""
    return _DELETE_ROWS, list(ids)


def lock_number(digest: str) -> int:
    return _number(digest) % _BLOB_LOCKS


def _remove(server: Server, address: Address, occupants: Rows, *, bulk: bool) -> bool:
    ids, used = [row[0] for row in occupants], [digest for row in occupants for digest in row[-1]]
    statements: list[Statement] = [*_locks(address, used), (_DELETE_ROWS, ids), (_DELETE_IF_UNUSED, used)]
    return server.write(lambda: statements, bulk=bulk) is not None


def _locks(address: Address, digests: Iterable[str]) -> tuple[Statement, Statement]:
    return lock(ADDRESS_LOCK, [_number(address.key_hash)]), lock(BLOB_LOCK, map(lock_number, digests))


def _number(digest: str) -> int:
    return zlib.crc32(digest.encode()) >> 1
