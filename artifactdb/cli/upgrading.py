"""`artifactdb upgrade`."""

from contextlib import closing

import typer

from artifactdb.cli.common import PathOption
from artifactdb.repository import revisions
from artifactdb.repository.opening import open_local
from artifactdb.settings import Mode, Settings
from artifactdb.trouble import Policy


def upgrade(path: PathOption = None) -> None:
    """Create the store, or bring its schema up to date."""
    settings = Settings.resolve(path, mode=Mode.NORMAL)
    with closing(open_local(settings, Policy(strict=True).report, create=True)) as store:
        typer.echo(f"{store.database.path} is at revision {revisions.HEAD}.")
