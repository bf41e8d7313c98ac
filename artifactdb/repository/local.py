"""The local store file, as `Store` sees it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from artifactdb.errors import ArtifactTooLargeError, StoreError
from artifactdb.forks import lazy_import
from artifactdb.records import Address, Description, Entry, Recipe, Stats, Variant
from artifactdb.repository import files, lookup
from artifactdb.repository.database import Absent, Channel, Database
from artifactdb.repository.lookup import Found
from artifactdb.repository.packing import Package
from artifactdb.repository.usage import Usage

if TYPE_CHECKING:
    from artifactdb.repository import leases, recipes, rows, space
else:

    class _Deferred:
        """A module that needs SQLAlchemy, and so is imported at its first use."""

        def __init__(self, name: str) -> None:
            self._name = f"artifactdb.repository.{name}"

        def __getattr__(self, attribute: str) -> Any:
            return getattr(lazy_import(self._name), attribute)

    leases, recipes, rows, space = map(_Deferred, ("leases", "recipes", "rows", "space"))

Serves = Callable[[Variant], bool]


class LocalRepository:
    def __init__(
        self,
        path: Path,
        *,
        max_size: int,
        writable: bool,
        private: bool,
        report: Callable[[StoreError], None],
    ) -> None:
        self.database = Database(path, writable=writable, private=private, report=report)
        self.is_writable = writable
        self._max_size = max_size
        self._usage = Usage(self.database)

    def open(self, *, create: bool) -> None:
        """Check the file, and create or upgrade it if need be."""
        try:
            self.database.read(lambda channel: None)
        except Absent:
            if self.is_writable:
                with suppress(Absent):
                    self.database.write(lambda channel: None, create=create)

    def find(self, address: Address, serves: Serves) -> Found | None:
        try:
            return self.database.read(lambda channel: lookup.find(channel.raw, address, serves))
        except Absent:
            return None

    def count_hit(self, found: Found, address: Address) -> None:
        if self.is_writable:
            self._usage.record(found.id, address.key_hash)

    def lease(self, slot: str, name: str) -> "leases.Lease":
        return leases.Lease(self.database, slot, name)

    def publish(
        self,
        address: Address,
        variant: Variant,
        package: Package,
        description: Description,
        replaces: Serves,
        *,
        lease: "leases.Lease | None" = None,
        recipe: Recipe | None = None,
    ) -> Entry:
        """Add an artifact, drop the variants that it replaces and end its lease, all in one transaction."""
        if package.stored_bytes > self._max_size:
            raise ArtifactTooLargeError(
                f"An artifact of {package.stored_bytes:,} compressed bytes is larger than the whole store may "
                f"be ({self._max_size:,}). Raise max_size or ARTIFACTDB_MAX_SIZE.",
                "max_size",
            )
        make_room = space.make_room  # Imports SQLAlchemy now, and not while holding the write lock.

        def work(channel: Channel) -> tuple[Entry, bool]:
            sql = channel.sql
            rows.remove(sql, rows.ids_at(sql, address, lambda other: other == variant or replaces(other)))
            make_room(channel, package.stored_bytes, self._max_size)
            entry = rows.insert(sql, address, variant, package, description)
            if recipe:
                recipes.note(sql, recipe)
            if lease:
                lease.release_in(sql)
            return entry, space.is_oversized(channel.raw, self._max_size)

        self._usage.flush(patience=0)  # Eviction must know what this process has just used.
        entry, oversized = self.database.write(work, sqlalchemy=True)
        if lease:
            lease.published()
        if oversized:
            space.shrink(self.database)
        return entry

    def note_recipe(self, recipe: Recipe) -> None:
        """Record a call that could not be built, if the store can be written."""
        note = recipes.note
        with suppress(StoreError):
            self.database.write(lambda channel: note(channel.sql, recipe), sqlalchemy=True, patience=1.0)

    def all_recipes(self) -> list[Recipe]:
        try:
            return self.database.read(lambda channel: recipes.listed(channel.sql), sqlalchemy=True)
        except Absent:
            return []

    def delete(self, address: Address, serves: Serves) -> bool:
        ids_at = rows.ids_at

        def work(channel: Channel) -> tuple[bool, bool]:
            ids = ids_at(channel.sql, address, serves)
            rows.remove(channel.sql, ids)
            return bool(ids), space.is_oversized(channel.raw, 0)

        try:
            deleted, oversized = self.database.write(work, sqlalchemy=True, create=False)
        except Absent:
            return False
        if oversized:
            space.shrink(self.database)
        return deleted

    def entries(self, namespace: str | None) -> list[Entry]:
        self._usage.flush()
        try:
            return self.database.read(lambda channel: rows.entries(channel.sql, namespace), sqlalchemy=True)
        except Absent:
            return []

    def stats(self, namespace: str | None) -> Stats:
        self._usage.flush()
        try:
            totals = self.database.read(lambda channel: rows.totals(channel.sql, namespace), sqlalchemy=True)
        except Absent:
            totals = Stats()
        return replace(totals, file_bytes=files.total_size(self.database.path), max_size=self._max_size)

    def close(self) -> None:
        self._usage.finish()
        self.database.close()


def unstored_entry(address: Address, variant: Variant, package: Package, description: Description) -> Entry:
    """The row that `publish` would add, without an id."""
    return rows.to_entry(rows.new_row(address, variant, package, description) | {"id": None})
