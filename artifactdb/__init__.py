"""A safe, fast cache for compiled GPU kernels, in one SQLite file."""

import importlib
from types import ModuleType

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
from artifactdb.objects import Files, ObjectFile, SourceModule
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
    "Files",
    "FrozenMissError",
    "LoadError",
    "NotAStoreError",
    "ObjectFile",
    "RecursiveCompileError",
    "SchemaTooNewError",
    "SettingError",
    "SourceChangedError",
    "SourceModule",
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


def __getattr__(name: str) -> ModuleType:
    if name in ("cpp", "integrations"):  # Imported at first use, so that `import artifactdb` stays quick.
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
