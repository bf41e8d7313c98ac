"""Chooses and opens the file that a store's settings stand for."""

from collections.abc import Callable
from functools import partial

from artifactdb import locations
from artifactdb.errors import SchemaTooNewError, StoreError
from artifactdb.repository import revisions
from artifactdb.repository.local import LocalRepository
from artifactdb.settings import Mode, Settings


def open_local(settings: Settings, report: Callable[[StoreError], None], *, create: bool) -> LocalRepository:
    """The repository for `settings`. Trouble is reported, and each later operation tries again."""
    is_default = settings.path is None
    path = settings.path or locations.default_path(create=create, report=report)
    at = partial(
        LocalRepository,
        max_size=settings.max_size,
        writable=settings.mode is not Mode.READ_ONLY,
        private=is_default,
        report=report,
    )
    repository = at(path)
    try:
        try:
            repository.open(create=create)
        except SchemaTooNewError:
            if not is_default:
                raise
            # All of a user's environments share the default location, so an older one moves next door.
            repository = at(path.with_stem(f"{path.stem}-{revisions.HEAD}"))
            repository.open(create=create)
    except StoreError as error:
        report(error)
    return repository
