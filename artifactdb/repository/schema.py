"""The tables. `artifacts` is public; the others may change in any release."""

import sqlalchemy as sa

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

# SQLite makes a primary key its row id only if the type is spelled INTEGER.
_Integer = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

artifacts = sa.Table(
    "artifacts",
    metadata,
    sa.Column("id", _Integer, primary_key=True),
    sa.Column("namespace", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("key_hash", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("arch", sa.Text),
    sa.Column("cuda_version", sa.Text),
    sa.Column("toolchain", sa.Text, nullable=False),
    sa.Column("size_bytes", _Integer, nullable=False),
    sa.Column("stored_bytes", _Integer, nullable=False),
    sa.Column("compile_ms", sa.Double),
    sa.Column("export_ms", sa.Double),
    sa.Column("load_ms", sa.Double),
    sa.Column("hits", _Integer, nullable=False),
    sa.Column("created_at", sa.Text, nullable=False),
    sa.Column("last_used_at", sa.Text, nullable=False),
    sa.Column("meta", sa.Text, nullable=False),
    sa.Index(None, "key_hash"),
    sa.Index(None, "name"),
    sa.Index(None, "last_used_at"),
    # The sqlite3 shell ignores foreign keys, so a row deleted by hand leaves its manifest behind.
    # Ids are never reused, so that no new row can adopt it.
    sqlite_autoincrement=True,
)

manifests = sa.Table(
    "manifests",
    metadata,
    sa.Column(
        "artifact_id",
        sa.ForeignKey(artifacts.c.id, ondelete="CASCADE"),
        primary_key=True,
        autoincrement=False,
    ),
    sa.Column("checksum", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
)

blobs = sa.Table(
    "blobs",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

# Which rows use which blobs. A blob is deleted with its last user.
artifact_blobs = sa.Table(
    "artifact_blobs",
    metadata,
    sa.Column("artifact_id", sa.ForeignKey(artifacts.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Index(None, "digest"),
    sqlite_with_rowid=False,
)

# The calls that the store has seen. They outlive their artifacts. `digest` covers the next three columns.
recipes = sa.Table(
    "recipes",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("namespace", sa.Text, nullable=False),
    sa.Column("function", sa.Text, nullable=False),
    sa.Column("arguments", sa.Text, nullable=False),
    sa.Column("root", sa.Text, nullable=False),
    sa.Column("seen_at", sa.Text, nullable=False),
    sa.Index(None, "seen_at"),
)

# Who is compiling what. `slot` stands for the address and the GPU. Each heartbeat raises `beat`: in a file it
# counts them, and on a server it is when the lease runs out, in milliseconds on the server's clock.
leases = sa.Table(
    "leases",
    metadata,
    sa.Column("slot", sa.Text, primary_key=True),
    sa.Column("token", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("pid", _Integer, nullable=False),
    sa.Column("scope", sa.Text, nullable=False),
    sa.Column("start_ticks", _Integer, nullable=False),
    sa.Column("beat", _Integer, nullable=False),
    sa.Column("taken_at", sa.Text, nullable=False),
    sqlite_with_rowid=False,
)

# The remaining tables only explain misses. `sources` is compressed JSON: each file's digest, by name.
fingerprints = sa.Table(
    "fingerprints",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("sources", sa.LargeBinary, nullable=False),
)

removals = sa.Table(
    "removals",
    metadata,
    sa.Column("id", _Integer, primary_key=True),
    sa.Column("namespace", sa.Text, nullable=False),
    sa.Column("key_hash", sa.Text, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("arch", sa.Text),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("at", sa.Text, nullable=False),
    sa.Index(None, "key_hash"),
)

misses = sa.Table(
    "misses",
    metadata,
    sa.Column("id", _Integer, primary_key=True),
    sa.Column("at", sa.Text, nullable=False),
    sa.Column("pid", _Integer, nullable=False),
    sa.Column("namespace", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("differences", sa.Text, nullable=False),
)
