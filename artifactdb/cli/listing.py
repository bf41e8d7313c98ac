"""`artifactdb ls`."""

import json
from dataclasses import asdict
from datetime import datetime
from typing import Annotated

import typer
from rich.filesize import decimal

from artifactdb.cli.common import JsonOption, PathOption, existing_store, print_table
from artifactdb.selections import select


def ls(
    path: PathOption = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Only this namespace.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the entries, oldest first."""
    with existing_store(path) as store:
        entries = store.entries(select(namespace=namespace))
    if as_json:
        typer.echo(json.dumps([asdict(entry) for entry in entries], indent=2, default=datetime.isoformat))
    elif not entries:
        typer.echo(f"No entries in {store.database.path}.")
    else:
        rows = [
            (
                entry.id,
                entry.namespace,
                entry.name or entry.key[:60],
                entry.kind,
                entry.arch,
                decimal(entry.size_bytes),
                None if entry.compile_ms is None else f"{entry.compile_ms / 1000:.2f} s",
                entry.hits,
            )
            for entry in entries
        ]
        headings = ("id", "namespace", "name", "kind", "arch", "size", "compile", "hits")
        print_table(headings, rows, right=("id", "size", "compile", "hits"))
