"""A safe, fast cache for compiled GPU kernels, in one SQLite file."""

from artifactdb.decorator import CachedFunction, CacheInfo
from artifactdb.errors import (
    ArtifactDBError,
    ArtifactDBWarning,
    ArtifactTooLargeError,
    BusyError,
    DamageError,
    ExportError,
    FrozenMissError,
    LoadError,
    NotAStoreError,
    RecursiveCompileError,
    SchemaTooNewError,
    SettingError,
    SourceChangedError,
    StoreError,
    TargetError,
    UnsupportedArtifactError,
    UnsupportedKeyError,
    UnwritableError,
    WaitTimeoutError,
)
from artifactdb.keys.target import Target
from artifactdb.objects import ObjectFile
from artifactdb.records import Entry, Stats
from artifactdb.store import Claim, Store, cached, default_store

__all__ = [
    "ArtifactDBError",
    "ArtifactDBWarning",
    "ArtifactTooLargeError",
    "BusyError",
    "CacheInfo",
    "CachedFunction",
    "Claim",
    "DamageError",
    "Entry",
    "ExportError",
    "FrozenMissError",
    "LoadError",
    "NotAStoreError",
    "ObjectFile",
    "RecursiveCompileError",
    "SchemaTooNewError",
    "SettingError",
    "SourceChangedError",
    "Stats",
    "Store",
    "StoreError",
    "Target",
    "TargetError",
    "UnsupportedArtifactError",
    "UnsupportedKeyError",
    "UnwritableError",
    "WaitTimeoutError",
    "cached",
    "default_store",
]
