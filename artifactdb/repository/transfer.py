"""Copies entries between two databases of this schema, verifying each, in bounded memory."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import sqlalchemy as sa

from artifactdb.errors import DamageError
from artifactdb.records import Address, Selection, Variant
from artifactdb.repository import history, packing, recipes, rows
from artifactdb.repository.schema import artifacts, blobs, manifests

# A row of `artifacts`, with its manifest's `body` and `checksum`.
Row = dict[str, Any]

# One batch is one transaction at the target, so it must be quick to write.
_BATCH_ROWS = 200
_BATCH_BYTES = 16 * 2**20

_WHOLE = sa.select(artifacts, manifests.c.body, manifests.c.checksum).outerjoin(manifests)
_TWINS = _WHOLE.where(*(artifacts.c[field.name] == sa.bindparam(field.name) for field in fields(Address)))
_BLOB = sa.select(blobs.c.data).where(blobs.c.digest == sa.bindparam("digest"))


def next_batch(sql: sa.Connection, selection: Selection, after: int) -> list[Row]:
    """The next selected rows with ids above `after`."""
    query = _WHOLE.where(rows.selected(selection), artifacts.c.id > after).order_by(artifacts.c.id).limit(_BATCH_ROWS)
    batch, size = [], 0
    with sql.execute(query) as result:
        for row in result.mappings():
            batch.append(dict(row))
            size += len(str(row["key"])) + (row["stored_bytes"] if isinstance(row["stored_bytes"], int) else 0)
            if size >= _BATCH_BYTES:
                break
    return batch


def batches(sql: sa.Connection, selection: Selection) -> Iterator[list[Row]]:
    after = 0
    while batch := next_batch(sql, selection, after):
        yield batch
        after = batch[-1]["id"]


def verified_blobs(sql: sa.Connection, row: Row) -> Iterator[tuple[str, bytes]]:
    """An entry's blobs, one at a time. A `DamageError` may come at any point, up to the very end."""
    if packing.checksum(address_of(row), variant_of(row), row["body"]) != row["checksum"]:
        raise DamageError("its manifest is missing or fails its checksum")
    return packing.verify(row["body"], lambda digest: sql.scalar(_BLOB, {"digest": digest}))


def damage_of(sql: sa.Connection, row: Row) -> str | None:
    """What is wrong with an entry, if anything. Nothing is executed."""
    try:
        for _ in verified_blobs(sql, row):
            pass
    except DamageError as error:
        return str(error)
    return None


def copy(source: sa.Connection, target: sa.Connection, row: Row, **changes: object) -> bool:
    """Add an entry to `target`, with `changes` to its columns, unless a sound twin as new is there.

    A damaged entry raises `DamageError`, and leaves the target's rows as they were.
    """
    address, variant = address_of(row), variant_of(row)
    found = target.execute(_TWINS, {field.name: row[field.name] for field in fields(Address)}).mappings().all()
    twins = [dict(twin) for twin in found if variant_of(dict(twin)) == variant]
    for twin in twins:
        is_as_new = twin["body"] == row["body"] or str(twin["created_at"]) >= str(row["created_at"])
        if is_as_new and not damage_of(target, twin):
            return False
    verified = verified_blobs(source, row)
    columns = {column.name: row[column.name] for column in artifacts.c if column.name != "id"} | changes
    row_id = rows.insert_row(target, columns, row["body"], row["checksum"])
    try:
        rows.attach_blobs(target, row_id, verified)
    except DamageError:
        rows.remove(target, [row_id])
        raise
    rows.remove(target, [twin["id"] for twin in twins])
    if not history.knows_sources(target, address.fingerprint) and (
        text := history.sources(source, address.fingerprint)
    ):
        history.note_sources(target, address.fingerprint, text)
    return True


def copy_recipes(source: sa.Connection, target: sa.Connection, selection: Selection) -> None:
    """Copy the recipes of the selected namespaces, so that `warm --from` works on a bundle."""
    known = set(recipes.listed(target))
    for recipe in recipes.listed(source):
        if recipe not in known and (not selection.namespaces or recipe.namespace in selection.namespaces):
            recipes.note(target, recipe)


def address_of(row: Row) -> Address:
    return Address(row["namespace"], row["key_hash"], row["fingerprint"])


def variant_of(row: Row) -> Variant:
    return Variant(row["kind"], row["arch"], row["cuda_version"], row["toolchain"])
