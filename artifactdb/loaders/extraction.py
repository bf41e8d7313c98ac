"""Private temp files for the loaders that need a path."""

import errno
import functools
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import platformdirs

from artifactdb.errors import LoadError

T = TypeVar("T")

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC


def with_file(data: bytes, suffix: str, use: Callable[[str], T]) -> T:
    """Call `use` with the path of a file that holds `data`, and is gone afterwards.

    The name is new every time: asked for a path that it has seen, `dlopen` returns the old code.
    """
    failure: OSError | None = None
    for folder in folders():
        path = f"{folder}/artifactdb-{os.urandom(12).hex()}{suffix}"
        try:
            try:
                _write(path, data)
            except OSError as error:
                failure = error
            else:
                return use(path)
        finally:
            with suppress(OSError):
                os.unlink(path)
    raise LoadError(
        f"There is no temp folder to load code from ({failure or 'all are read-only or mounted noexec'}). "
        "Point TMPDIR at one with free space that allows execution.",
        "temp folder",
    )


@functools.cache
def folders() -> list[str]:
    """The folders that code can be run from, best first. Memory is a third quicker than a disk here."""
    candidates = ["/dev/shm", os.environ.get("XDG_RUNTIME_DIR", "")]
    with suppress(OSError):
        candidates.append(tempfile.gettempdir())
    candidates += ["/tmp", "/var/tmp"]
    with suppress(RuntimeError):
        candidates += [platformdirs.user_cache_dir("artifactdb"), os.path.expanduser("~")]
    return [folder for folder in dict.fromkeys(candidates) if _is_usable(folder)]


def _is_usable(folder: str) -> bool:
    try:
        status, mount = os.stat(folder), os.statvfs(folder)
    except OSError:
        return False
    # Nobody else may be able to swap the file between our write and the load.
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not status.st_mode & stat.S_ISVTX
    safe = status.st_uid in (0, os.geteuid()) and not shared
    return safe and os.path.isabs(folder) and not mount.f_flag & (os.ST_NOEXEC | os.ST_RDONLY)


def _write(path: str, data: bytes) -> None:
    descriptor = os.open(path, _CREATE, 0o600)
    try:
        # Linux writes a regular file whole unless space runs out. Loading half of one would be a SIGBUS.
        if os.write(descriptor, data) != len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    finally:
        os.close(descriptor)
