"""Bundles: stores in one self-contained file, with a rollback journal so that read-only folders can hold them."""

import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from artifactdb.errors import ArtifactTooLargeError, DamageError, SettingError, StoreError, UnwritableError
from artifactdb.records import Progress, Selection, Transfer, timestamp
from artifactdb.repository import files, migrate, revisions, rows, space, transfer
from artifactdb.repository.database import Absent, Channel, Database
from artifactdb.repository.transfer import Row


def export(store: Database, path: Path, selection: Selection, overwrite: bool, progress: Progress) -> Transfer:
    """Write the selected entries, as they are at one moment, to a new file that appears whole or not at all."""
    if path == store.path:
        raise SettingError(f"{path} is the store itself. Name another file for the bundle.")
    if path.exists() and not overwrite:
        raise _exists(path)
    if path.is_dir() or files.size_of(path, "-wal"):
        raise SettingError(f"{path} is a folder, or a store in use. Name another file for the bundle.")

    def copy_all(target: sa.Connection, channel: Channel) -> Transfer:
        done, total = Transfer(), rows.totals(channel.sql, selection).entries
        for batch in transfer.batches(channel.sql, selection):
            done += copy_batch(channel.sql, target, batch)
            progress(done.total, total)
        transfer.copy_recipes(channel.sql, target, selection)
        return done

    # A connection of its own, so that this process's hits do not queue behind the export.
    with _new_bundle(path, overwrite) as target, closing(store.reopened(writable=store.writable)) as source:
        try:
            return source.read(partial(copy_all, target), sqlalchemy=True)
        except Absent:
            return Transfer()


def import_(store: Database, path: Path, max_size: int, progress: Progress) -> Transfer:
    """Merge a bundle in batches. Each is a transaction, so a repeat after a kill picks up the rest."""
    if path == store.path:
        raise SettingError(f"{path} is the store itself, so there is nothing to import.")
    everything = Selection()

    def add(source: sa.Connection, batch: list[Row], channel: Channel) -> Transfer:
        # The entries count as just used, or the size limit would evict them first.
        done = copy_batch(source, channel.sql, batch, hits=0, last_used_at=timestamp(time.time()))
        space.make_room(channel, 0, max_size)
        return done

    def copy_all(bundle: Channel) -> Transfer:
        source, done = bundle.sql, Transfer()
        if (size := rows.blob_bytes(source)) > max_size:
            raise ArtifactTooLargeError(
                f"{path} holds {size:,} bytes, and the store's limit is {max_size:,}. Raise ARTIFACTDB_MAX_SIZE, "
                "or serve the bundle where it is, through ARTIFACTDB_LAYERS."
            )
        total = rows.totals(source, everything).entries
        for batch in transfer.batches(source, everything):
            done += store.write(partial(add, source, batch), sqlalchemy=True)
            progress(done.total, total)
        store.write(lambda channel: transfer.copy_recipes(source, channel.sql, everything), sqlalchemy=True)
        return done

    with _at_current_revision(path) as bundle:
        return bundle.read(copy_all, sqlalchemy=True)


def copy_batch(source: sa.Connection, target: sa.Connection, batch: list[Row], **changes: object) -> Transfer:
    done = Transfer()
    for row in batch:
        try:
            with _reading(source):
                copied = transfer.copy(source, target, row, **changes)
        except DamageError as error:
            if error.topic:
                raise
            done += Transfer(damaged=(f"entry {row['id']}: {error}",))
        else:
            done += Transfer(copied=1, stored_bytes=row["stored_bytes"]) if copied else Transfer(present=1)
    return done


@contextmanager
def _reading(source: sa.Connection) -> Iterator[None]:
    """Keeps corruption in the source from being taken for corruption in the target, which would be set aside."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        if error.orig and files.is_corruption(error.orig) and not _is_sound(source):
            raise DamageError(f"The file that is being copied is damaged ({error.orig}).", "file") from None
        raise


def _is_sound(sql: sa.Connection) -> bool:
    try:
        return bool(sql.exec_driver_sql("PRAGMA quick_check(1)").scalar() == "ok")
    except sa.exc.DBAPIError:
        return False


@contextmanager
def _at_current_revision(path: Path) -> Iterator[Database]:
    """The bundle or, if it is from an older release, an upgraded copy. The bundle itself is never changed."""
    with closing(Database(path, writable=False)) as bundle:
        try:
            revision = bundle.read(lambda channel: revisions.revision_of(channel.raw, path))
        except Absent:
            raise SettingError(f"There is no bundle at {path}.") from None
        if revision == revisions.HEAD:
            yield bundle
            return
        with tempfile.TemporaryDirectory(prefix="artifactdb-") as folder:
            with closing(sqlite3.connect(Path(folder, path.name))) as target:
                bundle.read(lambda channel: channel.raw.backup(target))
            with closing(Database(Path(folder, path.name), writable=True)) as upgraded:
                upgraded.write(lambda channel: None)
                yield upgraded


@contextmanager
def _new_bundle(path: Path, overwrite: bool) -> Iterator[sa.Connection]:
    partial_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    channel = Channel()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with channel.lock, closing(channel):
            channel.connection = files.connect(partial_path, "mode=rwc")
            files.initialise(channel.raw)
            # Nobody sees the file until it is whole, so its journal need not survive a crash.
            channel.raw.executescript("PRAGMA journal_mode=MEMORY; PRAGMA synchronous=OFF")
            migrate.upgrade(channel.sql, partial_path)
            channel.raw.execute("BEGIN")
            yield channel.sql
            channel.raw.executescript("PRAGMA incremental_vacuum")  # This commits first.
        with partial_path.open("rb") as file:
            os.fsync(file.fileno())
        if path.exists() and not overwrite:
            raise _exists(path)
        partial_path.replace(path)
    except (OSError, sqlite3.Error) as error:
        raise UnwritableError(f"{path} cannot be written ({getattr(error, 'strerror', None) or error}).") from error
    except StoreError as error:
        raise type(error)(f"{path} has not been written. {error}", error.topic) from error
    finally:
        partial_path.unlink(missing_ok=True)


def _exists(path: Path) -> SettingError:
    return SettingError(f"{path} exists already. To replace it, pass --force or overwrite=True.")
