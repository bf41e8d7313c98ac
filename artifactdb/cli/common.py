"""What the commands share: options, choosing the store, and printing users' text as text."""

import dataclasses
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as ProgressDisplay
from rich.table import Table
from rich.text import Text

from artifactdb.errors import SettingError
from artifactdb.records import Progress, Transfer
from artifactdb.settings import Mode, Settings
from artifactdb.trouble import Policy

if TYPE_CHECKING:
    from artifactdb.repository.local import LocalRepository

PathOption = Annotated[
    str | None,
    typer.Option("--path", "-p", metavar="FILE", help="The store. By default ARTIFACTDB_PATH, or the user's cache."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
NamespaceOption = Annotated[
    list[str] | None, typer.Option("--namespace", "-n", help="Only this namespace. Can be repeated.")
]
NameOption = Annotated[list[str] | None, typer.Option("--name", help="Only this name; * and ? are wildcards.")]
ArchOption = Annotated[list[str] | None, typer.Option("--arch", help="Only this GPU, such as sm_90a.")]
UsedWithinOption = Annotated[
    str | None, typer.Option("--used-within", metavar="AGE", help="Only entries used in this time, such as 7d.")
]


@contextmanager
def existing_store(path: str | None, mode: Mode = Mode.READ_ONLY) -> Iterator["LocalRepository"]:
    """Open a store without creating it. Only the default one may be missing: it is then empty."""
    from artifactdb.repository.opening import open_local

    settings = Settings.resolve(path, mode=mode)
    if settings.path and not settings.path.exists():
        raise SettingError(f"There is no store at {settings.path}.")
    with closing(open_local(settings, Policy(strict=True).report, create=False)) as repository:
        yield repository


@contextmanager
def writable_store(path: str | None) -> Iterator["LocalRepository"]:
    """Open a store, which is created at the first write."""
    from artifactdb.repository.opening import open_local

    settings = Settings.resolve(path, mode=Mode.NORMAL)
    with closing(open_local(settings, Policy(strict=True).report, create=False)) as repository:
        yield repository


def say(text: str, style: str = "") -> None:
    """Print one line, with no markup. On a terminal it wraps between words."""
    console = Console(highlight=False)
    console.print(Text(printable(text), style), soft_wrap=not console.is_terminal)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=to_json))


def to_json(value: Any) -> object:
    """What `json` cannot encode by itself."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.isoformat() if isinstance(value, datetime) else str(value)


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


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """A callback that draws a bar on a terminal, and nothing anywhere else."""
    columns = (TextColumn(label), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with ProgressDisplay(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def report_transfer(verb: str, place: str, done: Transfer, as_json: bool) -> None:
    """Say what an export, import, push or pull did, as in "Exported" and "to x.db". Damage makes the status 1."""
    if as_json:
        print_json(done)
    else:
        present = f"; {done.present:,} already there" if done.present else ""
        say(f"{verb} {counted(done.copied, 'entry', 'entries')} ({decimal(done.stored_bytes)}) {place}{present}.")
        for line in done.damaged:
            say(f"Left out as damaged: {line}", "red")
    if done.damaged:
        raise typer.Exit(1)


def counted(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that they cannot act on the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
