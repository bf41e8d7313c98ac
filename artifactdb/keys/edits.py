"""Notices that a Python file on disk is not the code that this process imported.

A fingerprint is taken from files, while the build runs what was imported. If the two differ, old code
would be stored under the new fingerprint. Python keeps no record of the text that it imported, so the
evidence is pieced together, and only for the few files whose times allow for an edit.
"""

import ast
import importlib.util
import marshal
import os
import struct
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from artifactdb.keys import bytecode
from artifactdb.processes import Process

_STARTED_NS = Process.current().start_time_ns()
_PYC_HEADER = struct.Struct("<4sIII")

# Path -> its digest when first seen, and the spec that it was loaded under then. A reload makes a new spec.
_first_seen: dict[str, tuple[str, object]] = {}
# The files whose bytecode was found to be in order.
_sound_bytecode: set[str] = set()
_NOT_LOADED = object()


def edited_since_import(digests: Mapping[str, str]) -> str | None:
    """The first of these files (path -> digest) whose module was loaded from other contents."""
    python = {path: digest for path, digest in digests.items() if path.endswith(".py")}
    modules = _loaded_modules() if python else {}
    for path, digest in python.items():
        module = modules.get(path)
        if module is None:
            continue
        known_digest, known_spec = _first_seen.get(path, ("", _NOT_LOADED))
        if known_spec is module.__spec__:
            if known_digest != digest:
                return path
        elif _changed_at(path) > _STARTED_NS and _runs_other_code(module, path):
            return path
        else:
            _first_seen[path] = (digest, module.__spec__)
    return None


def stale_bytecode(path: str) -> str | None:
    """The `.pyc` that hides an edit of `path`: Python trusts it if the size and time are unchanged."""
    if path in _sound_bytecode or path not in _first_seen or _first_seen[path][1] is None:
        return None
    cached = importlib.util.cache_from_source(path)
    if _changed_at(path) > _changed_at(cached):
        code, trusted = _read_bytecode(path)
        if code and trusted and code != _compile(path):
            return cached
    _sound_bytecode.add(path)
    return None


def _runs_other_code(module: ModuleType, path: str) -> bool:
    fresh = _compile(path)
    if fresh is None:
        return True
    codes = set(bytecode.nested(fresh))
    names = {code.co_qualname for code in codes}
    for code in _live_code(vars(module), module.__name__):
        if code.co_filename == module.__file__ and code.co_qualname in names and code not in codes:
            return True
    # The functions are the same. What is left is the code at the top level, which has run and gone.
    imported, trusted = _read_bytecode(path)
    if imported and module.__spec__ and (trusted or not sys.dont_write_bytecode):
        return imported != fresh
    return any(name in vars(module) and repr(vars(module)[name]) != text for name, text in _literals(path))


def _live_code(namespace: Mapping[str, object], module: str, depth: int = 0) -> Iterator[CodeType]:
    for value in list(namespace.values()):
        if isinstance(value, type) and value.__module__ == module and depth < 2:
            yield from _live_code(vars(value), module, depth + 1)
        for layer in bytecode.layers(value):
            if isinstance(layer, FunctionType):
                yield bytecode.code_of(layer)


def _literals(path: str) -> Iterator[tuple[str, str]]:
    """The names that the file assigns just once, to a literal, each with its value's repr."""
    tree = ast.parse(Path(path).read_bytes())
    stores = Counter(n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                with suppress(ValueError, TypeError):
                    literal = ast.literal_eval(value)
                    # An empty container is there to be filled.
                    if stores[name] == 1 and literal not in ([], {}, set()):
                        yield name, repr(literal)


def _loaded_modules() -> dict[str, ModuleType]:
    # `vars` keeps lazy modules asleep. Other loaders, such as pytest's, rewrite the code that they load.
    found = {}
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and type(vars(module).get("__loader__")) is SourceFileLoader:
            found[module.__loader__.path] = module  # type: ignore[union-attr]
    return found


def _compile(path: str) -> CodeType | None:
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):
        return None


def _read_bytecode(path: str) -> tuple[CodeType | None, bool]:
    """The code in a file's `.pyc`, and whether an import would use it now."""
    try:
        data, status = Path(importlib.util.cache_from_source(path)).read_bytes(), os.stat(path)
        magic, flags, mtime, size = _PYC_HEADER.unpack_from(data)
        if magic != importlib.util.MAGIC_NUMBER or flags:
            return None, False
        return marshal.loads(data[_PYC_HEADER.size :]), (mtime, size) == (
            int(status.st_mtime),
            status.st_size,
        )
    except (OSError, EOFError, ValueError, struct.error):
        return None, False


def _changed_at(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0
