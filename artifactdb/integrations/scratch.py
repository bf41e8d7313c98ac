"""Real files, for libraries that want a path. They are private, and gone soon after the processes that use them.

Compile workers end without running exit handlers. So a process and its forks hold a lock on their folder, and
whoever starts or exits next removes the folders that nobody holds.
"""

import atexit
import fcntl
import glob
import os
import shutil
import tempfile
import threading
from contextlib import suppress

_PREFIX = "artifactdb-files-"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

# This process's folders, each with the descriptor that holds it. The last is in use.
_held: list[tuple[str, int]] = []


def folder() -> str:
    """This process's folder. If a cleaner of old temp files has removed it, a new one."""
    while not _held or not os.path.isdir(_held[-1][0]):
        parent = _parent()
        _sweep(parent)
        path = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        with suppress(FileNotFoundError):  # Until it is held, another process may sweep it.
            descriptor = os.open(path, _FOLDER)
            with suppress(OSError):  # Where there are no locks, nothing is swept either.
                fcntl.flock(descriptor, fcntl.LOCK_SH)
            _held.append((path, descriptor))
    return _held[-1][0]


def write(parent: str, name: str, data: bytes) -> str:
    """Make a file in `parent`, whole or not at all, and return its path. `name` may come from a database."""
    path = f"{parent}/{os.path.basename(name)}"
    partial = f"{parent}/tmp.{os.getpid()}.{threading.get_ident()}"
    with open(partial, "wb") as file:
        file.write(data)
    os.replace(partial, path)
    return path


def _parent() -> str:
    """Triton's launchers are shared libraries, which a folder that is mounted noexec cannot serve."""
    for candidate in (tempfile.gettempdir(), os.environ.get("TRITON_CACHE_DIR", ""), os.path.expanduser("~")):
        if os.access(candidate, os.W_OK) and not os.statvfs(candidate).f_flag & os.ST_NOEXEC:
            return candidate
    return tempfile.gettempdir()


def _sweep(parent: str) -> None:
    for path in glob.glob(f"{glob.escape(parent)}/{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(path, _FOLDER)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(descriptor).st_uid == os.geteuid():
                    shutil.rmtree(path)
            finally:
                os.close(descriptor)


@atexit.register
def _let_go() -> None:
    while _held:
        path, descriptor = _held.pop()
        with suppress(OSError):
            os.close(descriptor)
        _sweep(os.path.dirname(path))
