"""Artifacts, their manifests and blobs, recipes, leases, and what explains a miss."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Integer = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "artifacts",
        sa.Column("id", Integer, nullable=False),
        *_texts("namespace", "name", "kind", "key_hash", "key", "fingerprint"),
        sa.Column("arch", sa.Text),
        sa.Column("cuda_version", sa.Text),
        *_texts("toolchain"),
        *_integers("size_bytes", "stored_bytes"),
        sa.Column("compile_ms", sa.Double),
        sa.Column("export_ms", sa.Double),
        sa.Column("load_ms", sa.Double),
        *_integers("hits"),
        *_texts("created_at", "last_used_at", "meta"),
        sa.PrimaryKeyConstraint("id", name="pk_artifacts"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_artifacts_key_hash", "artifacts", ["key_hash"])
    op.create_index("ix_artifacts_name", "artifacts", ["name"])
    op.create_index("ix_artifacts_last_used_at", "artifacts", ["last_used_at"])
    op.create_table(
        "manifests",
        *_integers("artifact_id"),
        *_texts("checksum", "body"),
        sa.PrimaryKeyConstraint("artifact_id", name="pk_manifests"),
        _belongs_to_artifact("manifests"),
    )
    op.create_table(
        "blobs",
        *_texts("digest"),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_blobs"),
    )
    op.create_table(
        "artifact_blobs",
        *_integers("artifact_id"),
        *_texts("digest"),
        sa.PrimaryKeyConstraint("artifact_id", "digest", name="pk_artifact_blobs"),
        _belongs_to_artifact("artifact_blobs"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_artifact_blobs_digest", "artifact_blobs", ["digest"])
    op.create_table(
        "recipes",
        *_texts("digest", "namespace", "function", "arguments", "root", "seen_at"),
        sa.PrimaryKeyConstraint("digest", name="pk_recipes"),
    )
    op.create_index("ix_recipes_seen_at", "recipes", ["seen_at"])
    op.create_table(
        "leases",
        *_texts("slot", "token", "name", "host"),
        *_integers("pid"),
        *_texts("scope"),
        *_integers("start_ticks", "beat"),
        *_texts("taken_at"),
        sa.PrimaryKeyConstraint("slot", name="pk_leases"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "fingerprints",
        *_texts("digest"),
        sa.Column("sources", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_fingerprints"),
    )
    op.create_table(
        "removals",
        sa.Column("id", Integer, nullable=False),
        *_texts("namespace", "key_hash", "fingerprint"),
        sa.Column("arch", sa.Text),
        *_texts("reason", "at"),
        sa.PrimaryKeyConstraint("id", name="pk_removals"),
    )
    op.create_index("ix_removals_key_hash", "removals", ["key_hash"])
    op.create_table(
        "misses",
        sa.Column("id", Integer, nullable=False),
        *_texts("at"),
        *_integers("pid"),
        *_texts("namespace", "name", "reason", "text", "differences"),
        sa.PrimaryKeyConstraint("id", name="pk_misses"),
    )


def downgrade() -> None:
    for table in ("misses", "removals", "fingerprints", "leases", "recipes"):
        op.drop_table(table)
    for table in ("artifact_blobs", "blobs", "manifests", "artifacts"):
        op.drop_table(table)


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _integers(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, Integer, nullable=False, autoincrement=False) for name in names]


def _belongs_to_artifact(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        ["artifact_id"], ["artifacts.id"], name=f"fk_{table}_artifact_id", ondelete="CASCADE"
    )
