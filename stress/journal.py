"""What the workers tell the audit. Each line is one append, so a kill cannot tear it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def note(folder: Path, *fields: object) -> None:
    descriptor = os.open(folder / "journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    try:
        os.write(descriptor, f"{json.dumps(fields)}\n".encode())
    finally:
        os.close(descriptor)


def read(folder: Path) -> Iterator[list[Any]]:
    (folder / "journal").touch()
    with (folder / "journal").open() as lines:
        yield from map(json.loads, lines)
