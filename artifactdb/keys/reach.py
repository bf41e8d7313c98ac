"""What a function depends on and Python can see: source files, constants and closed-over values.

The walk starts at a function or class, and follows the names in its code through the user's own
modules. It is done once. After that, each look-up only checks that the names are still bound to the
same objects, and encodes the few values that can change in place.
"""

import functools
import logging
import operator
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from json.encoder import encode_basestring as quote
from pathlib import PurePath
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from artifactdb.errors import UnsupportedKeyError
from artifactdb.keys import bytecode, modules
from artifactdb.keys.canonical import Encoder, importable_name, module_name, qualified_name
from artifactdb.keys.fingerprint import Fingerprint, Source
from artifactdb.keys.modules import Namespace

# What a build may hold without depending on it. `cute.compile` is usually called under a lock.
_INERT_CLASSES = (logging.Logger, type(threading.Lock()), type(threading.RLock()))
_INERT_PACKAGES = ("threading", "multiprocessing", "queue", "_queue")
_UNBOUND = object()


class Reach:
    """The dependencies of `root`. For a function or class passed to a cached function, `caller` is its reach."""

    def __init__(self, root: Any, caller: "Reach | None" = None) -> None:
        # The cached function's package counts as the user's own even where it is installed.
        function = bytecode.layers(root)[-1]
        self.home: str = caller.home if caller else modules.top_level(_globals_of(function))
        walk = _Walk(root, self.home, frozenset())
        if walk.written:
            walk = _Walk(root, self.home, frozenset(walk.written))
        known = caller.sources if caller else set()
        self.sources: set[Source] = walk.sources | modules.with_imports(walk.importers - known)
        # The function's own globals and closure show in the key. A whole library's would drown it.
        nearby = (f"{_name_of(_globals_of(function))}.", f"{qualified_name(root)}.")
        shown = {label: text for label, text in walk.constants.items() if label.startswith(nearby)}
        hidden = {label: text for label, text in walk.constants.items() if label not in shown}
        self.fingerprint = Fingerprint(sorted(self.sources - known), walk.code | hidden)
        self._constants = [f"{quote(label)}:{text}" for label, text in sorted(shown.items())]
        self._variables = sorted(walk.variables.items())
        self._cells = walk.cells
        # Laid out flat, so that checking hundreds of names at each disk hit runs no Python.
        watched = walk.watched.values()
        self._namespaces = [namespace for namespace, _ in watched]
        self._sizes = list(map(len, self._namespaces))
        self._homes: list[Any] = [namespace for namespace, names in watched for _ in names]
        self._names = [name for _, names in watched for name in names]
        self._bound = [value for _, names in watched for value in names.values()]
        self.is_empty = not (self.fingerprint.files or self.fingerprint.extra or self._constants or self._variables)

    def is_current(self) -> bool:
        """Whether every name that the walk followed is still bound to the same object."""
        return (
            list(map(len, self._namespaces)) == self._sizes
            and all(map(operator.is_, map(dict.get, self._homes, self._names), self._bound))
            and all(_contents(cell) is value for cell, value in self._cells)
        )

    def values(self, encoder: Encoder) -> list[str]:
        """The values that the code reads, as members of a JSON object."""
        return self._constants + [
            f"{quote(label)}:{encoder.encode(value, f'The value of {label}')}" for label, value in self._variables
        ]


class _Walk:
    def __init__(self, root: Any, home: str, skipped: frozenset[str]) -> None:
        self.sources: set[Source] = set()
        # The sources whose imports count as a whole.
        self.importers: set[Source] = set()
        # Label -> text, for the fingerprint: which code a name stands for, and code that has no file.
        self.code: dict[str, str] = {}
        # Label -> canonical text of an immutable value.
        self.constants: dict[str, str] = {}
        # Label -> value to encode at each look-up.
        self.variables: dict[str, Any] = {}
        # The globals that the build itself assigns: counters and lazy caches, not inputs.
        self.written: set[str] = set()
        self.watched: dict[int, tuple[Namespace, dict[str, Any]]] = {}
        self.cells: list[tuple[CellType, Any]] = []

        self._home = home
        self._skipped = skipped
        self._root_globals = _globals_of(bytecode.layers(root)[-1])
        self._owned: dict[int, bool] = {}
        self._seen: dict[int, Any] = {}
        self._labels: dict[str, Any] = {}
        self._pending: list[tuple[Any, bool]] = []
        self._bind(getattr(root, "__qualname__", "function"), root, self._root_globals, strict=True, aliased=False)
        while self._pending:
            self._visit(*self._pending.pop())

    def _visit(self, value: Any, strict: bool) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        namespace = _globals_of(value)
        if not self._is_own(namespace):
            name = modules.top_level(namespace)
            if version := modules.installed_version(name):
                self.code[f"{name}.__version__"] = version
        elif isinstance(value, FunctionType):
            self._visit_function(value, strict)
        elif isinstance(value, type):
            self._visit_class(value, namespace)

    def _visit_function(self, function: FunctionType, strict: bool) -> None:
        code, namespace, label = bytecode.code_of(function), function.__globals__, qualified_name(function)
        names = bytecode.names_in(code)
        self.written.update(f"{_name_of(namespace)}.{name}" for name in names.written)
        for name in names.read:
            self._read(namespace, name, names.attributes)
        for name in names.imported:
            self.importers.update(modules.find_own(name.partition(".")[0]))
        defaults = [*enumerate(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
        for position, value in defaults:
            self._bind(f"default {position} of {label}", value, namespace, strict=False)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=False):
            value = _contents(cell)
            if value is not _UNBOUND and not bytecode.only_records_in(code, name):
                self.cells.append((cell, value))
                self._bind(f"{label}.{name}", value, namespace, strict, attributes=names.attributes)

    def _visit_class(self, cls: type, namespace: Namespace) -> None:
        self._pending += [(base, False) for base in cls.__bases__]
        for name, value in sorted(vars(cls).items()):
            inner = bytecode.layers(value)[-1]
            if isinstance(inner, FunctionType):
                # What `dataclass` and its like generate differs between versions of Python.
                if not inner.__code__.co_filename.startswith("<string") or not modules.file_of(namespace):
                    self._bind(f"{qualified_name(cls)}.{name}", value, namespace, strict=False, aliased=False)
            elif not name.startswith("_") and not hasattr(type(value), "__get__"):
                self._bind(f"{qualified_name(cls)}.{name}", value, namespace, strict=False)

    def _read(self, namespace: Namespace, name: str, attributes: Iterable[str]) -> None:
        """Follow one global. If it is a module, the code may read any of `attributes` from it."""
        label = f"{_name_of(namespace)}.{name}"
        watched = self.watched.setdefault(id(namespace), (namespace, {"__spec__": namespace.get("__spec__")}))[1]
        if name in namespace and not name.startswith("__") and label not in self._skipped:
            value = namespace[name]
            if name not in watched or isinstance(value, ModuleType):
                watched[name] = value
                self._bind(label, value, namespace, strict=False, attributes=attributes)

    def _bind(
        self,
        label: str,
        value: Any,
        namespace: Namespace,
        strict: bool,
        *,
        attributes: Iterable[str] = (),
        aliased: bool = True,
    ) -> None:
        """Record that the code in `namespace` knows `value` as `label`. If strict, it must be seen whole."""
        if isinstance(value, ModuleType):
            self._bind_module(label, value, attributes)
            return
        if _is_inert(value):
            return
        # Functions made by one factory share their names.
        while self._labels.setdefault(label, value) is not value:
            label += "'"
        layers = bytecode.layers(value)
        if isinstance(layers[-1], FunctionType | type) or any(map(importable_name, layers)):
            self._bind_code(label, layers, namespace, strict, aliased)
        elif strict or hasattr(type(value), "__cache_key__"):
            self.variables[label] = value
        elif not self._bind_constant(label, value, namespace):
            # Its state is out of sight, and it may have been made by any module that this one imports.
            self.importers.update(modules.sources_of(namespace) or self._modules_in(namespace))
            members = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
            for index, member in enumerate([type(value), *members]):
                inner = bytecode.layers(member)[-1]
                # A container's members may come and go, so only notebooks, which have no files, need them.
                if isinstance(inner, FunctionType | type) and not (index and modules.file_of(namespace)):
                    self._bind(f"{label}[{index}]", member, namespace, strict=False, aliased=False)

    def _bind_module(self, label: str, module: ModuleType, attributes: Iterable[str]) -> None:
        namespace = vars(module)
        self._pending.append((module, False))
        if self._is_own(namespace):
            self.code[label] = _name_of(namespace)
            self._include(namespace)
            attributes = tuple(attributes)
            for name in attributes:
                if name in namespace:
                    self._read(namespace, name, [other for other in attributes if other != name])

    def _bind_code(self, label: str, layers: list[Any], namespace: Namespace, strict: bool, aliased: bool) -> None:
        for depth, layer in enumerate(layers):
            if isinstance(layer, MethodType):
                self._bind(f"{label}.self", layer.__self__, namespace, strict)
            elif isinstance(layer, functools.partial):
                for position, value in [*enumerate(layer.args), *layer.keywords.items()]:
                    self._bind(f"{label}.argument[{position}]", value, namespace, strict)
            elif isinstance(layer, FunctionType | type):
                # A decorator's closure holds its own affairs; the innermost function's holds inputs.
                self._pending.append((layer, strict and layer is layers[-1]))
                if self._is_own(home := _globals_of(layer)):
                    self._include(home)
                    self.code[label + "@" * depth] = _identity(layer, home)
        # `DTYPE = cutlass.Float16` is a choice. `from cutlass import Float16` is not.
        if aliased and not self._is_own(_globals_of(layers[-1])):
            named = next(filter(importable_name, layers), None)
            if named and not label.endswith(f".{getattr(named, '__name__', '')}"):
                self._bind_constant(label, named, namespace)

    def _bind_constant(self, label: str, value: Any, namespace: Namespace) -> bool:
        if isinstance(value, list | dict | set):
            return False
        encoder = Encoder()
        try:
            text = encoder.encode(_relative(value, namespace))
        except UnsupportedKeyError:
            return False
        if encoder.mutable:
            return False
        self.constants[label] = text
        for referent in encoder.referents:
            self._bind(qualified_name(referent), referent, namespace, strict=False, aliased=False)
        return True

    def _include(self, namespace: Namespace) -> None:
        if id(namespace) not in self._seen:
            self._seen[id(namespace)] = namespace
            sources = modules.sources_of(namespace)
            self.sources.update(sources)
            # A script imports much that its kernels never use, so there only the names in the code count.
            if namespace is not self._root_globals or namespace.get("__package__"):
                self.importers.update(sources)

    def _is_own(self, namespace: Namespace) -> bool:
        if id(namespace) not in self._owned:
            at_home = modules.top_level(namespace) == self._home != "artifactdb"
            self._owned[id(namespace)] = namespace is not _NOWHERE and (at_home or modules.is_own(namespace))
        return self._owned[id(namespace)]

    def _modules_in(self, namespace: Namespace) -> Iterator[Source]:
        for value in list(namespace.values()):
            if isinstance(value, ModuleType) and self._is_own(vars(value)):
                yield from modules.sources_of(vars(value))


_NOWHERE: Namespace = {}


def _globals_of(value: Any) -> Namespace:
    if isinstance(value, FunctionType):
        return value.__globals__
    module = value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", ""))
    if module or not isinstance(value, type):
        return vars(module) if module else _NOWHERE
    # A class from `exec`, or from a file that was loaded by its path. Its methods know their globals.
    methods = (bytecode.layers(member)[-1] for member in vars(value).values())
    homes = (method.__globals__ for method in methods if isinstance(method, FunctionType))
    return next((home for home in homes if home.get("__name__") == value.__module__), _unlisted(value.__module__))


@functools.cache
def _unlisted(module: str) -> Namespace:
    return {"__name__": module}


def _name_of(namespace: Namespace) -> str:
    return module_name(str(namespace.get("__name__")))


def _identity(value: FunctionType | type, namespace: Namespace) -> str:
    """Tells a function or class from others of its name, and covers its text where no file does."""
    if isinstance(value, type):
        return qualified_name(value)
    code = bytecode.code_of(value)
    has_file = modules.file_of(namespace) and not code.co_filename.startswith("<") and code.co_name != "<lambda>"
    return f"{qualified_name(value)} {code.co_firstlineno if has_file else bytecode.text_digest(value)}"


def _is_inert(value: object) -> bool:
    package = str(type(value).__module__).partition(".")[0]
    is_store = package == "artifactdb" and type(value).__name__ == "Store"
    return is_store or package in _INERT_PACKAGES or isinstance(value, _INERT_CLASSES)


def _relative(value: object, namespace: Namespace) -> object:
    """A path inside the source tree, such as `Path(__file__).parent`, as it would be after a move."""
    if isinstance(value, str | PurePath) and os.path.isabs(value):
        for source in modules.sources_of(namespace):
            root = os.path.dirname(source.path)
            if PurePath(value).is_relative_to(root):
                return ("relative to the sources", os.path.relpath(value, root))
    return value


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND
