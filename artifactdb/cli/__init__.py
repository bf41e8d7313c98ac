"""The `artifactdb` command."""

import sys

import typer

from artifactdb.cli import listing, upgrading
from artifactdb.errors import ArtifactDBError

app = typer.Typer(
    help="Look after a store of compiled kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(listing.ls)
app.command()(upgrading.upgrade)


def main() -> None:
    try:
        app(prog_name="artifactdb")
    except ArtifactDBError as error:
        sys.exit(f"artifactdb: {error}")
