"""What the commands share: choosing the store, and printing users' text as text."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from artifactdb.errors import SettingError
from artifactdb.repository.local import LocalRepository
from artifactdb.repository.opening import open_local
from artifactdb.settings import Mode, Settings
from artifactdb.trouble import Policy

PathOption = Annotated[
    str | None,
    typer.Option("--path", "-p", help="The store. By default ARTIFACTDB_PATH, or the user's cache."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@contextmanager
def existing_store(path: str | None, mode: Mode = Mode.READ_ONLY) -> Iterator[LocalRepository]:
    """Open a store without creating it. Only the default one may be missing: it is then empty."""
    settings = Settings.resolve(path, mode=mode)
    if settings.path and not settings.path.exists():
        raise SettingError(f"There is no store at {settings.path}.")
    with closing(open_local(settings, Policy(strict=True).report, create=False)) as repository:
        yield repository


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]], *, right: Sequence[str] = ()) -> None:
    """A table that fits the terminal or, when piped, is plain and whole."""
    console = Console()
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        # Only the name gives way in a narrow terminal.
        flexible = heading == "name"
        table.add_column(
            heading, justify="right" if heading in right else "left", no_wrap=not flexible, overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable("-" if cell is None else str(cell))) for cell in row))
    if not console.is_terminal:
        console.width = 10_000
    console.print(table)


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that they cannot act on the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
