"""What a killed writer leaves half done, as a process that may not write meets it.

SQLite recovers such a file when it is next opened for writing. Until then, it refuses a reader.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from artifactdb.errors import DamageError, UnwritableError
from artifactdb.repository import files, revisions, wal
from artifactdb.repository.channel import Channel

T = TypeVar("T")


def is_needed(path: Path, error: BaseException) -> bool:
    """Whether `error` stands for a journal that must be rolled back, or a log whose index must be made again."""
    if files.error_code(error) == sqlite3.SQLITE_CANTOPEN:
        return wal.has_pages(path) and not Path(f"{path}-shm").exists()
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_READONLY_ROLLBACK


def read_regardless(path: Path, channel: Channel, look_up: Callable[[Channel], T] | None) -> T | None:
    """What `look_up` finds in the main file alone, or None if the writer died before there was a schema.

    The pages may be from two commits. Checksums vouch for a hit, but nothing does for a miss or a query.
    """
    channel.close()
    with closing(channel), suppress(sqlite3.Error, UnicodeDecodeError, DamageError):
        channel.connection = files.connect(path, "immutable=1")
        channel.raw.execute("PRAGMA writable_schema=ON")  # The header may count pages that were never written.
        if revisions.revision_of(channel.raw, path) is None and not wal.has_pages(path):
            return None
        if look_up and (found := look_up(channel)) is not None:
            return found
    raise UnwritableError(
        f"A process died while it wrote to {path}, and only one that may write there can recover it: the "
        "next job that writes to it, or `artifactdb verify --repair`. Keep the -journal or -wal file beside it.",
        "recovery",
    )


def recover(path: Path) -> None:
    """Let SQLite recover the file if it can. Unlike opening it as a store, this never sets it aside."""
    with suppress(sqlite3.Error), closing(files.connect(path, "mode=rw")) as connection:
        connection.execute("PRAGMA schema_version")
