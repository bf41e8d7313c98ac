"""The hit path's SQL: find the variant that serves this process, and verify it."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass

from artifactdb.errors import DamageError
from artifactdb.records import Address, Variant
from artifactdb.repository.packing import Package, checksum

_VARIANTS = """
    SELECT a.id, a.kind, a.arch, a.cuda_version, a.toolchain, m.body, m.checksum
    FROM artifacts AS a JOIN manifests AS m ON m.artifact_id = a.id
    WHERE a.key_hash = ? AND a.namespace = ? AND a.fingerprint = ?
    ORDER BY a.id DESC
"""
_BLOB = "SELECT data FROM blobs WHERE digest = ?"


@dataclass(frozen=True, slots=True)
class Found:
    id: int
    variant: Variant
    package: Package


def find(connection: sqlite3.Connection, address: Address, serves: Callable[[Variant], bool]) -> Found | None:
    """The newest variant at `address` that `serves` accepts. Call it inside a transaction."""

    def fetch(digest: str) -> object:
        row = connection.execute(_BLOB, (digest,)).fetchone()
        return row and row[0]

    rows = connection.execute(_VARIANTS, (address.key_hash, address.namespace, address.fingerprint)).fetchall()
    for row_id, kind, arch, cuda_version, toolchain, manifest, recorded in rows:
        variant = Variant(str(kind), arch and str(arch), cuda_version and str(cuda_version), str(toolchain))
        if serves(variant):
            try:
                if checksum(address, variant, manifest) != recorded:
                    raise DamageError("its manifest fails its checksum")
                return Found(row_id, variant, Package(manifest, fetch))
            except DamageError as error:
                raise DamageError(
                    f"Entry {row_id} of the store is damaged: {error}. It counts as a miss, and the next build "
                    "of its key repairs it. If this recurs, check the disk."
                ) from None
    return None
