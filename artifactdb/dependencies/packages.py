"""Installed packages, which count by their distribution's version.

`importlib.metadata` would read every distribution's files to answer this, which takes as long as a thousand hits.
"""

import functools
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from artifactdb import toolchains
from artifactdb.dependencies import edits, origins

_SUFFIX = ".dist-info"


def package_of(namespace: Mapping[str, Any]) -> str:
    """The outermost package around a module that has a file. One above that may be shared by several distributions."""
    parts = str(namespace.get("__name__")).split(".")
    names = (".".join(parts[:count]) for count in range(1, len(parts)))
    return next((name for name in names if origins.file_of(origins.describe(name) or {})), ".".join(parts))


def version_of(package: str) -> str | None:
    """The name and version of the distribution that installed a package, and a digest of its Python files.

    The digest tells two builds of one version apart, as after an edit and another `pip install .`. The result is None
    for code that no distribution lists, and for one installed since this process began, which may run the code before.
    """
    namespace = origins.describe(package) or {}
    root = origins.root_of(namespace)
    if root is None:
        return None
    return _version(root, toolchains.listed(root), package, origins.label_of(namespace))


@functools.lru_cache(maxsize=256)
def _version(root: str, names: tuple[str, ...], package: str, file: str) -> str | None:
    top = origins.top_level(package).lower()
    # Most distributions are named after their package, so those are read first.
    for name in sorted((name for name in names if name.endswith(_SUFFIX)), key=lambda name: top not in name.lower()):
        path = Path(root, name, "RECORD")
        try:
            record = b"\n" + path.read_bytes()
            if b"\n%s," % os.fsencode(file) not in record:
                continue
            if path.stat().st_ctime_ns > edits.STARTED_NS:
                return None
        except OSError:
            continue
        start = re.escape(os.fsencode(package.replace(".", "/")))
        lines = sorted(re.findall(rb"\n%s(?:/[^,\n]*)?\.py,[^,\n]*" % start, record))
        distribution, _, version = name.removesuffix(_SUFFIX).partition("-")
        return f"{distribution.lower()} {version} ({hashlib.sha256(b''.join(lines)).hexdigest()[:12]})"
    return None
