"""Things that describe an artifact to `put`, where there is no live object to give."""

import os
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ObjectFile:
    """A `.o` or `.so` that you built. A hit returns its function `symbol`, or the module if none is named."""

    path: str | os.PathLike[str]
    symbol: str | None = None


@dataclass(frozen=True, slots=True)
class SourceModule:
    """Generated Python source. A hit returns the imported module."""

    text: str


@dataclass(frozen=True, slots=True)
class Files:
    """Several files' contents by name, stored and evicted as one. A hit returns a `Files` again."""

    contents: Mapping[str, bytes]
