"""Tells the user's own modules from installed ones, and follows their imports without running them."""

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from artifactdb.keys.fingerprint import Source, module_sources

# Toolchain stamps cover these, or they differ between a build machine and the GPU host without harm.
_PLATFORM = frozenset(
    {
        "artifactdb",
        "cuda",
        "cutlass",
        "flydsl",
        "numpy",
        "torch",
        "triton",
        "tvm_ffi",
        *sys.stdlib_module_names,
    }
)
# Far quicker than parsing. A match inside a string only matters if it names one of the user's modules.
_IMPORT = re.compile(
    rb"\bfrom[ \t]+(\w+)[\w.]*[ \t\\\r\n]+import\b|(?:^|[;:])[ \t]*import[ \t]+((?:[\w., \t]|\\\r?\n)+)", re.M
)

Namespace = Mapping[str, Any]


def top_level(namespace: Namespace) -> str:
    """The top-level package of the module with these globals, also under `python -m`."""
    spec = namespace.get("__spec__")
    return str(spec.name if spec else namespace.get("__name__", "")).partition(".")[0]


def file_of(namespace: Namespace) -> str | None:
    """The file of the module with these globals. A notebook or `python -c` has none."""
    file = namespace.get("__file__")
    return file if isinstance(file, str) and _is_file(file) else None


def sources_of(namespace: Namespace) -> list[Source]:
    """The top-level package of the module with these globals, or else its file."""
    name = top_level(namespace)
    folders = getattr(sys.modules.get(name), "__path__", None) if namespace.get("__package__") else None
    return module_sources(name, file_of(namespace), folders)


def is_own(namespace: Namespace) -> bool:
    """Whether the module with these globals is the user's, and not Python's or an installed package's."""
    name = top_level(namespace)
    if name in _PLATFORM and not _shadows_standard_module(name, namespace.get("__file__")):
        return False
    return not any(is_installed(source) for source in sources_of(namespace))


def installed_version(name: str) -> str | None:
    """The version of an imported top-level package, unless it is part of the platform."""
    version = None if name in _PLATFORM else getattr(sys.modules.get(name), "__dict__", {}).get("__version__")
    return version if isinstance(version, str) else None


def is_installed(source: Source) -> bool:
    return _holds_installed_packages(os.path.dirname(source.path))


def find_own(name: str) -> list[Source]:
    """The user's top-level module of this name, which need not have been imported."""
    if name in _PLATFORM or not name.isidentifier():
        return []
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    found = module_sources(name, spec.origin if spec.has_location else None, spec.submodule_search_locations)
    return [source for source in found if not is_installed(source)]


def with_imports(sources: Iterable[Source]) -> set[Source]:
    """`sources`, and the user's modules that they import, transitively."""
    found, pending = set(sources), list(sources)
    while pending:
        source = pending.pop()
        if not is_installed(source):
            new = {other for name in _imported_names(source) for other in find_own(name)} - found
            found |= new
            pending += new
    return found


def _imported_names(source: Source) -> set[str]:
    names: set[bytes] = set()
    for _, path in source.files():
        if path.endswith(".py"):
            with suppress(OSError):
                for package, modules in _IMPORT.findall(Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")):
                    names.update([package] if package else re.findall(rb"(?:^|,)[\s\\]*(\w+)", modules))
    return {name.decode() for name in names}


def _shadows_standard_module(name: str, file: object) -> bool:
    """Whether this is a user's file with a name like `select.py` or `profile.py`."""
    standard = name in sys.stdlib_module_names
    return standard and isinstance(file, str) and not file.startswith((sys.base_prefix, sys.base_exec_prefix, "<"))


@functools.cache
def _holds_installed_packages(folder: str) -> bool:
    if {"site-packages", "dist-packages"} & set(Path(folder).parts):
        return True
    return any(Path(folder).glob("*.dist-info"))  # As `pip install --target` leaves them.


_is_file = functools.cache(os.path.isfile)
