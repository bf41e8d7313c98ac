"""The default location. A store holds native code, so only a folder private to the user will do."""

import functools
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from artifactdb.errors import StoreError, UnwritableError

FILE_NAME = "artifacts.db"


def default_path(*, create: bool, report: Callable[[StoreError], None] = lambda error: None) -> Path:
    """The default store: in the user's cache folder, or else in a private temp folder."""
    for folder in _usual_folders():
        try:
            if create:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            check_private(folder / FILE_NAME)
        except UnwritableError as error:
            report(error)
        except OSError:
            pass  # No usable home, which is common in containers.
        else:
            if _can_hold_store(folder):
                return folder.resolve() / FILE_NAME
    return (_folder_of_last_resort() if create else folder) / FILE_NAME


def check_private(path: Path) -> None:
    """Raise unless only this user, and root, can decide what is at `path`."""
    me = os.geteuid()
    # The sticky bit of a shared parent such as /tmp keeps others from swapping our folder.
    for parent in _statuses(path.parent.parent):
        shared = stat.S_ISDIR(parent.st_mode) and parent.st_mode & stat.S_IWOTH
        if parent.st_uid not in (me, 0) or (shared and not parent.st_mode & stat.S_ISVTX):
            raise _not_private(path.parent.parent)
    for own in (path.parent, path):
        for status in _statuses(own):
            others_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not stat.S_ISLNK(status.st_mode)
            if status.st_uid != me or others_write:
                raise _not_private(own)


def _usual_folders() -> list[Path]:
    temp = Path(tempfile.gettempdir(), f"artifactdb-{os.geteuid()}")
    try:
        cache = platformdirs.user_cache_path("artifactdb")
    except RuntimeError:  # There is no home folder.
        return [temp]
    return [cache, temp] if cache.is_absolute() else [temp]


def _can_hold_store(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    return nearest.is_dir() and (os.access(nearest, os.W_OK) or (folder / FILE_NAME).exists())


def _statuses(path: Path) -> list[os.stat_result]:
    """The status of `path` and, if it is a link, of its target."""
    return [read(path) for read, exists in ((os.lstat, os.path.lexists), (os.stat, os.path.exists)) if exists(path)]


def _not_private(path: Path) -> UnwritableError:
    return UnwritableError(
        f"{path} belongs to another user or can be written by others, so the default store is not kept "
        "there. Make it yours alone (chmod 700), or set ARTIFACTDB_PATH.",
        topic="not private",
    )


@functools.cache
def _folder_of_last_resort() -> Path:
    return Path(tempfile.mkdtemp(prefix="artifactdb-"))
