"""Adding, removing and listing artifacts. Each function runs inside its caller's transaction."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from artifactdb.records import Address, Description, Entry, Stats, Variant, timestamp
from artifactdb.repository.packing import Package, checksum
from artifactdb.repository.schema import artifact_blobs, artifacts, blobs, manifests

# Well under every database's limit on the parameters of one statement.
_BATCH = 500

_VARIANTS = sa.select(
    artifacts.c.id, artifacts.c.kind, artifacts.c.arch, artifacts.c.cuda_version, artifacts.c.toolchain
).where(*(artifacts.c[name] == sa.bindparam(name) for name in ("key_hash", "namespace", "fingerprint")))
_BLOB_IS_SOUND = sa.select(blobs.c.data == sa.bindparam("data")).where(blobs.c.digest == sa.bindparam("digest"))
_IS_UNUSED = ~sa.exists().where(artifact_blobs.c.digest == blobs.c.digest)


def insert(sql: sa.Connection, address: Address, variant: Variant, package: Package, description: Description) -> Entry:
    row = new_row(address, variant, package, description)
    row_id = sql.execute(artifacts.insert(), row).inserted_primary_key[0]  # type: ignore[index]
    seal = checksum(address, variant, package.manifest)
    sql.execute(manifests.insert(), {"artifact_id": row_id, "checksum": seal, "body": package.manifest})
    for digest, data in package.blobs.items():
        blob = {"digest": digest, "data": data}
        is_sound = sql.execute(_BLOB_IS_SOUND, blob).scalar()
        if is_sound is None:
            sql.execute(blobs.insert(), blob)
        elif not is_sound:  # This also repairs the other rows that share it.
            sql.execute(blobs.update().where(blobs.c.digest == digest).values(data=data))
        sql.execute(artifact_blobs.insert(), {"artifact_id": row_id, "digest": digest})
    return to_entry(row | {"id": row_id})


def new_row(address: Address, variant: Variant, package: Package, description: Description) -> dict[str, Any]:
    now = timestamp(time.time())
    sizes = {"size_bytes": package.size_bytes, "stored_bytes": package.stored_bytes}
    return (
        asdict(address)
        | asdict(variant)
        | asdict(description)
        | sizes
        | {"hits": 0, "created_at": now, "last_used_at": now}
    )


def ids_at(sql: sa.Connection, address: Address, wanted: Callable[[Variant], bool]) -> list[int]:
    """The rows at `address` whose variant is `wanted`."""
    return [row_id for row_id, *variant in sql.execute(_VARIANTS, asdict(address)) if wanted(Variant(*variant))]


def remove(sql: sa.Connection, ids: Sequence[int]) -> None:
    """Delete rows, with those of their blobs that no other row uses."""
    for start in range(0, len(ids), _BATCH):
        batch = ids[start : start + _BATCH]
        used = sql.scalars(sa.select(artifact_blobs.c.digest).where(artifact_blobs.c.artifact_id.in_(batch))).all()
        sql.execute(artifacts.delete().where(artifacts.c.id.in_(batch)))
        if used:
            unused = blobs.delete().where(blobs.c.digest == sa.bindparam("used"), _IS_UNUSED)
            sql.execute(unused, [{"used": digest} for digest in used])


def remove_orphans(sql: sa.Connection) -> None:
    """Delete what is left of rows that were deleted by hand."""
    for table in (manifests, artifact_blobs):
        sql.execute(table.delete().where(~sa.exists().where(artifacts.c.id == table.c.artifact_id)))
    # The inner query reads only the index, not the pages that hold the blobs.
    sql.execute(blobs.delete().where(blobs.c.digest.in_(sa.select(blobs.c.digest).where(_IS_UNUSED))))


def entries(sql: sa.Connection, namespace: str | None) -> list[Entry]:
    """The rows of one namespace, or of all, oldest first."""
    query = artifacts.select().where(_in_namespace(namespace)).order_by(artifacts.c.id)
    return [to_entry(dict(row)) for row in sql.execute(query).mappings()]


def totals(sql: sa.Connection, namespace: str | None) -> Stats:
    c = artifacts.c
    sums = (c.size_bytes, c.stored_bytes, c.hits, c.compile_ms, c.hits * c.compile_ms)
    query = sa.select(sa.func.count(), *(sa.func.coalesce(sa.func.sum(term), 0) for term in sums))
    count, size, stored, hits, compile_ms, saved_ms = sql.execute(query.where(_in_namespace(namespace))).one()
    return Stats(count, int(size), int(stored), int(hits), float(compile_ms), float(saved_ms))


def to_entry(row: dict[str, Any]) -> Entry:
    """A row as an `Entry`. A column that is damaged, or was edited by hand, does not stop a listing."""
    for name in ("toolchain", "meta"):
        try:
            row[name] = dict(json.loads(row[name]))
        except (ValueError, TypeError):
            row[name] = {"unreadable": str(row[name])}
    for name in ("created_at", "last_used_at"):
        try:
            # SQLite's own datetime() leaves the zone out.
            row[name] = datetime.fromisoformat(f"{row[name].removesuffix('Z')}Z")
        except (ValueError, AttributeError):
            row[name] = datetime.fromisoformat(timestamp(0))
    return Entry(**row)


def _in_namespace(namespace: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if namespace is None else artifacts.c.namespace == namespace
