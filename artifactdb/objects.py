"""Things that describe an artifact to `put`, where there is no live object to give."""

import os
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ObjectFile:
    """A `.o` or `.so` that you built. A hit returns its function `symbol`, or the module if none is named."""

    path: str | os.PathLike[str]
    symbol: str | None = None
