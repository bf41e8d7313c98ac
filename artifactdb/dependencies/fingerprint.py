"""Fingerprints: the contents and relative paths of source files, never absolute paths or times."""

import functools
import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from artifactdb.dependencies import edits
from artifactdb.errors import SettingError

Sources = str | os.PathLike[str] | ModuleType | Iterable[str | os.PathLike[str] | ModuleType]

# These patterns are not compiled until there is a folder to search.
# What counts in a package, whose folder may also hold data, outputs and binaries for one Python version.
_SOURCE_FILE = r"\.(py|c|cc|cpp|cxx|cu|cuh|h|hpp|hip|inc|inl|ptx|mlir|ll|jinja2?|j2|json|toml|ya?ml)$"
# What never counts. A store in particular: closing a live SQLite file drops this process's locks on it.
_IGNORED = r"^[.#]|^__pycache__$|~$|\.(pyc|swp|log|(db|sqlite3?)(-wal|-shm|-journal|\.damaged)?)$"
# Two edits within one tick of a file system's clock leave the same times, so young digests are not reused.
_SETTLED_NS = 2 * 10**9

# The paths of this process's stores, whatever they are called.
store_files: set[str] = set()

_digests: dict[str, tuple[tuple[int, int, int], str]] = {}


class Source(NamedTuple):
    """A file or folder. `label` stands for it in the fingerprint, so that it can move."""

    label: str
    path: str
    is_package: bool = False

    def files(self) -> Iterator[tuple[str, str]]:
        """The label and path of each file, in a fixed order."""
        if not os.path.isdir(self.path):
            # A path inside a zip stands for the whole archive.
            yield self.label, str(next((each for each in Path(self.path).parents if each.is_file()), self.path))
            return
        seen = set()
        for folder, folders, names in os.walk(self.path, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not re.search(_IGNORED, name))
            for name in sorted(names):
                path = os.path.join(folder, name)
                wanted = re.search(_SOURCE_FILE, name) or not (self.is_package or is_store(path))
                is_bare_bytecode = name.endswith(".pyc") and name[:-1] not in names
                if (is_bare_bytecode or (wanted and not re.search(_IGNORED, name))) and os.path.isfile(path):
                    yield (self.label + path[len(self.path) :]).lstrip("/"), path


class Fingerprint:
    """A digest of the files in `sources=`, as they are now."""

    def __init__(self, sources: Iterable[Source] = ()) -> None:
        self.sources = tuple(sources)
        self._files = self._scan()
        # What the digest is made of, as (label, digest).
        self.files = [(label, digest) for label, _, digest in self._files]
        # Stored entries are addressed by this very text, the empty list included.
        self.digest = hashlib.sha256(json.dumps([self.files, []]).encode()).hexdigest()
        self._outdated = edits.first_outdated({path: digest for _, path, digest in self._files})

    def check_running(self) -> None:
        """Raise if this process runs other code than the digest stands for."""
        if self._outdated:
            raise edits.outdated(self._outdated)

    def check_unchanged(self) -> None:
        """Raise unless what has just been built belongs under the digest. Compilers read source late."""
        self.check_running()
        for _, path, _ in sorted(set(self._scan()) ^ set(self._files)):
            raise edits.changed(path, "changed while this process was running", "Restart to use the new source.")
        for _, path, _ in self._files:
            edits.check_bytecode(path)

    def _scan(self) -> list[tuple[str, str, str]]:
        return [(label, path, file_digest(path)) for source in self.sources for label, path in source.files()]


@functools.lru_cache(maxsize=1024)
def combine(*digests: str) -> str:
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


def parse_sources(sources: Sources) -> list[Source]:
    """Read a `sources=` argument."""
    many = isinstance(sources, Iterable) and not isinstance(sources, str | bytes | ModuleType | Source)
    items: list[Any] = list(sources) if many else [sources]  # type: ignore[arg-type]
    found = [source for item in items for source in _parse_source(item)]
    return sorted(found) if isinstance(sources, set | frozenset) else found


def _module_sources(name: str, file: str | None, folders: Iterable[str] | None) -> list[Source]:
    """A package's folders, or a plain module's file."""
    if folders is not None:
        return [Source(name, os.path.abspath(folder), is_package=True) for folder in folders]
    return [Source(os.path.basename(file), os.path.abspath(file))] if file else []


def file_digest(path: str) -> str:
    """The SHA-256 of a file, or a word for why it has none."""
    try:
        status = os.stat(path)
        # Unlike the modification time, the change time cannot be set back.
        stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
        if (known := _digests.get(path)) and known[0] == stamp:
            return known[1]
        with open(path, "rb", buffering=0) as file:
            if path.endswith(".py"):  # Python reads all line ends alike, and skips a byte order mark.
                digest = hashlib.sha256(file.read().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))
            else:
                file.seek(16 if path.endswith(".pyc") else 0)  # The header has the time of the source.
                digest = hashlib.sha256()
                # Unlike `hashlib.file_digest`, this clears no buffer, which takes longer than hashing a header.
                while chunk := file.read(2**16):
                    digest.update(chunk)
    except OSError:
        return "unreadable"
    if time.time_ns() - status.st_ctime_ns > _SETTLED_NS:
        _digests[path] = (stamp, digest.hexdigest())
    return digest.hexdigest()


def _parse_source(item: object) -> list[Source]:
    if isinstance(item, Source):  # From another store, as `precompile` hands it to its workers.
        return [item]
    if isinstance(item, ModuleType):
        found = _module_sources(item.__name__, getattr(item, "__file__", None), getattr(item, "__path__", None))
        if not found:
            raise SettingError(f"sources= names the module {item.__name__}, which has no file")
        return found
    if not isinstance(item, str | os.PathLike):
        raise SettingError(f"sources= takes files, folders and modules, not {type(item).__name__}")
    path = os.path.abspath(os.path.expanduser(item))
    if not os.fspath(item) or not os.access(path, os.R_OK):
        raise SettingError(f"sources= names {os.fspath(item)!r}, which does not exist or cannot be read")
    return [Source("" if os.path.isdir(path) else os.path.basename(path), path)]


def is_store(path: str) -> bool:
    return re.sub(r"(-wal|-shm|-journal|\.damaged)$", "", os.path.realpath(path)) in store_files
