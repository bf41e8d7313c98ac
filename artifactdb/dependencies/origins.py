"""Where a module comes from, and the digest of its source. Nothing is imported here."""

import enum
import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from typing import Any

from artifactdb.dependencies.fingerprint import file_digest
from artifactdb.system import source_modules
from artifactdb.toolchains import listed

# A module's globals.
Namespace = dict[str, Any]

# The compilers whose stamps an entry can carry, each with the kind that it makes.
COMPILERS = {"cutlass": "cute", "triton": "triton", "flydsl": "flydsl"}
# Toolchain stamps cover these, or they differ between a build machine and the GPU host without harm.
_FRAMEWORKS = frozenset(
    {*COMPILERS, "cuda", "functorch", "numpy", "nvidia_cutlass_dsl", "torch", "torchgen", "tvm_ffi"}
)
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


class Origin(enum.Enum):
    STANDARD = enum.auto()
    # A compiler, torch, NumPy or artifactdb.
    PLATFORM = enum.auto()
    INSTALLED = enum.auto()
    OWN = enum.auto()


def top_level(module: str) -> str:
    return module.partition(".")[0]


def absolute_name(module: str, package: object) -> str:
    """The name of a module that is imported from `package`, perhaps with leading dots."""
    try:
        return importlib.util.resolve_name(module, str(package or ""))
    except ImportError:
        return module


def platform_of(module: str) -> Origin | None:
    """Whether a module is part of Python or of the platform. A user's file may be named `select.py` or `cuda.py`."""
    top = top_level(module)
    if top == "artifactdb":
        return Origin.PLATFORM
    if top not in _FRAMEWORKS and top not in sys.stdlib_module_names:
        return Origin.STANDARD if top.startswith(("_sysconfigdata", "namedtuple_")) else None
    namespace = describe(top) or {}
    file = namespace.get("__file__")
    if top in _FRAMEWORKS:
        # A checkout of a framework has a version, as a folder of kernels that shares its name has not.
        is_theirs = not file or is_in_site_packages(file) or ("__path__" in namespace and _has_version(top, namespace))
        return Origin.PLATFORM if is_theirs else None
    return Origin.STANDARD if not file or file.startswith((_STANDARD_FOLDER, sys.base_exec_prefix + "/lib")) else None


def is_in_site_packages(file: object) -> bool:
    return isinstance(file, str) and ("/site-packages/" in file or "/dist-packages/" in file)


def loaded(module: str) -> Namespace | None:
    # Not through `vars`, which would wake a lazy module.
    try:
        return object.__getattribute__(sys.modules[module], "__dict__")  # type: ignore[no-any-return]
    except (KeyError, AttributeError):
        return None


def describe(module: str) -> Namespace | None:
    """A module's globals or, if it is not loaded, those that an import would begin with. None if there is none."""
    if (namespace := loaded(module)) is not None:
        return namespace
    parent = module.rpartition(".")[0]
    try:
        if parent:
            folders = (describe(parent) or {}).get("__path__")
            # By its last name, since a namespace package would look for its parent in `sys.modules`.
            spec = PathFinder.find_spec(module.rpartition(".")[2], list(folders)) if folders else None
        else:
            spec = importlib.util.find_spec(module) if module.isidentifier() else None
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    found = {"__name__": module, "__loader__": spec.loader, "__file__": spec.origin if spec.has_location else None}
    folders = spec.submodule_search_locations
    return found if folders is None else found | {"__path__": list(getattr(folders, "_path", folders))}


def file_of(namespace: Mapping[str, Any]) -> str | None:
    """The file of the module with these globals, which may lie in a zip. A notebook or `python -c` has none."""
    file = namespace.get("__file__")
    return file if isinstance(file, str) and (_is_file(file) or archive_of(namespace)) else None


def archive_of(namespace: Mapping[str, Any]) -> str | None:
    loader = namespace.get("__loader__")
    return loader.archive if type(loader).__name__ == "zipimporter" else None  # type: ignore[union-attr]


def has_source(namespace: Mapping[str, Any]) -> bool:
    """Whether `source_digest` stands for the module's code."""
    return bool(file_of(namespace) or source_modules.text_of(str(namespace.get("__name__"))))


def source_digest(namespace: Mapping[str, Any]) -> str:
    """Empty for a module with no file. A `SourceModule` has its digest in its name."""
    file = file_of(namespace)
    if file and archive_of(namespace):
        try:
            return hashlib.sha256(namespace["__loader__"].get_data(file)).hexdigest()
        except (OSError, EOFError, ImportError):
            return "unreadable"
    return file_digest(file) if file else ""


def root_of(namespace: Mapping[str, Any]) -> str | None:
    """The folder that holds the module's top-level package, or the script."""
    file = file_of(namespace)
    spec = namespace.get("__spec__")
    return file and _root(file, str(getattr(spec, "name", None) or namespace.get("__name__")))


def label_of(namespace: Mapping[str, Any]) -> str:
    """The module's file below its root, such as `kernels/gemm.py`."""
    file, root = file_of(namespace), root_of(namespace)
    return os.path.abspath(file)[len(root) :].lstrip("/") if file and root else str(namespace.get("__name__"))


@functools.cache
def _root(file: str, module: str) -> str:
    folder = os.path.dirname(os.path.abspath(file))
    for _ in range(module.count(".") + os.path.basename(file).startswith("__init__.")):
        folder = os.path.dirname(folder)
    return folder


def _has_version(top: str, namespace: Namespace) -> bool:
    return "__version__" in namespace or any(
        name.lower().endswith(".dist-info") and top in name.lower() for name in listed(root_of(namespace) or "/")
    )


_is_file = functools.cache(os.path.isfile)
