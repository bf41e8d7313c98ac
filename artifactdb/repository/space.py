"""The size limit: least recently used rows go first, and their pages go back to the file system."""

import sqlite3

import sqlalchemy as sa

from artifactdb.repository import rows
from artifactdb.repository.channel import Channel
from artifactdb.repository.database import Database
from artifactdb.repository.schema import artifacts, recipes

# Eviction frees a tenth of the limit, up to this much, so that the next puts need none.
_MARGIN_BYTES = 32 * 2**20
# Below this the schema and half-empty pages outweigh the artifacts, so those are counted instead.
_SMALL_STORE_BYTES = 2 * 2**20
# What a row takes in its tables and indexes, roughly.
_ROW_BYTES = 1024
# Recipes outlive their artifacts. The newest are kept, one for each so many bytes of the limit.
_BYTES_PER_RECIPE = 20_000
# Each step of shrinking passes through the log, which must stay short.
_SHRINK_STEP_PAGES = 64


def make_room(channel: Channel, needed: int, max_size: int) -> None:
    """Evict until `needed` more bytes fit. Call it inside a write transaction."""
    if _used(channel) + needed <= max_size:
        return
    rows.remove_orphans(channel.sql)
    kept = sa.select(recipes.c.digest).order_by(recipes.c.seen_at.desc()).limit(max(max_size // _BYTES_PER_RECIPE, 100))
    channel.sql.execute(recipes.delete().where(recipes.c.digest.not_in(kept)))
    goal = max(max_size - _margin(max_size) - needed, 0)
    while (excess := _used(channel) - goal) > 0:
        oldest = sa.select(artifacts.c.id, artifacts.c.stored_bytes).order_by(artifacts.c.last_used_at).limit(500)
        victims = []
        for row_id, size in channel.sql.execute(oldest).all():
            victims.append(row_id)
            if (excess := excess - size - _ROW_BYTES) <= 0:
                break
        if not victims:
            return
        rows.remove(channel.sql, victims, "evicted")


def is_oversized(connection: sqlite3.Connection, max_size: int) -> bool:
    """Whether the file should shrink. A margin of free pages is worth keeping: the next puts fill it."""
    total, free = _sizes(connection)
    return free > 0 and (total > max(max_size, _SMALL_STORE_BYTES) or free > 2 * _MARGIN_BYTES)


def shrink(database: Database) -> None:
    """Cut the free pages off the file."""

    def step(channel: Channel) -> bool:
        # Through `execute`, this pragma would stop after one page.
        channel.raw.executescript(f"PRAGMA incremental_vacuum({_SHRINK_STEP_PAGES})")
        return _sizes(channel.raw)[1] > 0 and channel.raw.execute("PRAGMA auto_vacuum").fetchone()[0] != 0

    more: bool | None = True
    while more:
        more = database.maintain(step, patience=1.0)
        database.checkpoint()


def overhead(channel: Channel) -> float:
    """How much of the limit each byte of `stored_bytes` takes up, on average."""
    return max(_used(channel), 1) / max(_stored(channel), 1)


def _used(channel: Channel) -> int:
    total, free = _sizes(channel.raw)
    return total - free if total - free > _SMALL_STORE_BYTES else _stored(channel)


def _stored(channel: Channel) -> int:
    return channel.sql.scalar(sa.select(sa.func.sum(artifacts.c.stored_bytes))) or 0


def _margin(max_size: int) -> int:
    return min(max_size // 10, _MARGIN_BYTES)


def _sizes(connection: sqlite3.Connection) -> tuple[int, int]:
    """The bytes in all of the file's pages, and in the free ones."""
    page, total, free = (
        connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_size", "page_count", "freelist_count")
    )
    return total * page, free * page
