"""Single files under a hash, as Triton's cache keeps launchers and autotune results, and QuACK's does the latter."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

from artifactdb import Files, Store
from artifactdb.integrations import lookups, scratch


class StoredFiles(ABC):
    def __init__(self, key: str) -> None:
        self.key = key
        self._paths: dict[str, str] = {}
        self._fills: dict[str, Callable[[Files], Any]] = {}

    @cached_property
    def cache_dir(self) -> str:
        path = f"{self._root()}/{self.key}"
        os.makedirs(path, exist_ok=True)
        return path

    def has_file(self, filename: str) -> bool:
        return filename in self._paths or self._key(filename) in self._store

    def get_file(self, filename: str) -> str | None:
        if filename not in self._paths:
            if _is_timings(filename) and self._store.mode == "frozen":
                # Tuning is not compiling, and a store that was built with no GPU cannot have its result.
                files = self._store.get(self._key(filename))
            else:
                lookup = lookups.look_up(self._store, self._key(filename))
                files = lookup.artifact
                if files is None:
                    self._fills[filename] = lookup.fill
            if files is not None:
                self._write(filename, files.contents[filename])
        return self._paths.get(filename)

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        content, fill = as_bytes(data), self._fills.pop(filename, None)
        # In mode "compile-only", kernels that do nothing were timed.
        if self._store.mode == "normal" or (self._store.mode != "frozen" and not _is_timings(filename)):
            if fill is None:  # The library did not like what it got: a launcher that failed to load, old timings.
                lookups.discard(self._store, self._key(filename))
                fill = lookups.look_up(self._store, self._key(filename)).fill
            fill(Files({filename: content}))
        return self._write(filename, content)

    @property
    @abstractmethod
    def _store(self) -> Store: ...

    def _root(self) -> str:
        return scratch.folder()

    def _key(self, filename: str) -> lookups.Key:
        return filename, {"hash": self.key}

    def _write(self, filename: str, content: bytes) -> str:
        self._paths[filename] = scratch.write(self.cache_dir, filename, content)
        return self._paths[filename]


def as_bytes(data: object) -> bytes:
    """Triton also gives text, and MLIR modules."""
    return data if isinstance(data, bytes) else str(data).encode()


def _is_timings(filename: str) -> bool:
    return filename.endswith(".autotune.json")
