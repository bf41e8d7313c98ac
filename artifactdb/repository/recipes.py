"""The calls of `cached` functions that a store has seen."""

import hashlib
import time
from dataclasses import asdict

import sqlalchemy as sa

from artifactdb.records import Recipe, timestamp
from artifactdb.repository.schema import recipes


def note(sql: sa.Connection, recipe: Recipe, seen_at: str | None = None) -> None:
    digest = hashlib.sha256(f"{recipe.namespace}\0{recipe.function}\0{recipe.arguments}".encode()).hexdigest()
    sql.execute(recipes.delete().where(recipes.c.digest == digest))
    sql.execute(recipes.insert(), asdict(recipe) | {"digest": digest, "seen_at": seen_at or timestamp(time.time())})


def listed(sql: sa.Connection) -> list[Recipe]:
    """All recipes, oldest first."""
    c = recipes.c
    return [
        Recipe(*row) for row in sql.execute(sa.select(c.namespace, c.function, c.arguments, c.root).order_by(c.seen_at))
    ]
