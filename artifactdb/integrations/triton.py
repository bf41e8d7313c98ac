"""Triton: a `CacheManager`, also for `TRITON_CACHE_MANAGER=artifactdb.integrations.triton:CacheManager`."""

import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from triton import knobs
from triton.compiler import compiler
from triton.runtime import cache

from artifactdb import Files, Store
from artifactdb.integrations import activation, hooks, inductor, lookups, scratch
from artifactdb.integrations.files import StoredFiles, as_bytes

# Nine tenths of a kernel's bytes are its IR, which a launch does not need.
_IR_SUFFIXES = (".source", ".ttir", ".ttgir", ".glir", ".llir", ".ptx", ".amdgcn")
_SHOWN_OPTIONS = ("num_warps", "num_stages", "num_ctas")


def attach(package: Any) -> None:
    chosen = knobs.cache.manager_class
    if chosen not in (None, CacheManager):
        activation.give_up("triton", f"TRITON_CACHE_MANAGER names {chosen.__module__}:{chosen.__name__}")
    elif _prepare():
        knobs.cache.manager_class = CacheManager


class CacheManager(StoredFiles, cache.CacheManager):  # type: ignore[misc]
    """The files of one of Triton's hashes. A kernel's are a group, which is stored as one artifact."""

    def __new__(cls, key: str, override: bool = False, dump: bool = False) -> Any:
        # These are for looking at files and editing them, or ask for no cache at all.
        how = knobs.compilation
        by_hand = override or dump or how.override or how.use_ir_loc
        if by_hand or how.always_compile or inductor.caches_are_disabled() or not _prepare():
            return cache.FileCacheManager(key, override=override, dump=dump)
        return super().__new__(cls)

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        super().__init__(key)
        # Set from a miss on a group until it is put.
        self._fill_group: Callable[[Files], Any] | None = None
        self._members: dict[str, bytes] = {}

    def get_group(self, filename: str) -> Mapping[str, str] | None:
        lookup = lookups.look_up(*self._address(filename, sys._getframe(1).f_locals))
        if lookup.artifact is None:
            self._fill_group = lookup.fill
            return None
        group = _Group(lookup.artifact.contents, self._write)
        return dict(group) if knobs.compilation.listener else group

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        if self._fill_group is None:
            return super().put(data, filename)
        self._members[filename] = as_bytes(data)
        return self._write(filename, self._members[filename])

    def put_group(self, filename: str, group: Mapping[str, str]) -> None:
        fill, self._fill_group = self._fill_group, None
        if fill is None:
            store, key = self._address(filename, {})
            lookups.discard(store, key)
            fill = lookups.look_up(store, key).fill
        # From memory where possible: in Inductor's folder, another process may have replaced a file by now.
        fill(Files({name: self._members.get(name) or Path(path).read_bytes() for name, path in group.items()}))

    @property
    def _store(self) -> Store:
        return lookups.open_store("triton")

    def _root(self) -> str:
        # Inductor launches and bundles kernels straight from this folder, whose variable it always sets.
        shared = "torch._inductor.runtime.triton_heuristics" in sys.modules and os.environ.get("TRITON_CACHE_DIR")
        return shared or scratch.folder()

    def _address(self, filename: str, caller: Mapping[str, Any]) -> tuple[Store, lookups.Key]:
        """Where a group is stored.

        Triton tells a manager only a hash, which alone decides a hit. The variables of its `compile` add the arch,
        so that a machine with no GPU files a kernel rightly, and what a miss needs to say how two kernels differ.
        """
        name, parts = filename.removesuffix(".json"), {"triton_hash": self.key}
        source, target, options = caller.get("src"), caller.get("target"), caller.get("options")
        if not isinstance(target, compiler.GPUTarget):
            return self._store, (name, parts)
        arch = f"sm_{target.arch}" if target.backend == "cuda" else str(target.arch)
        return lookups.open_store("triton", arch), (name, _described(source, options) | parts)


def _described(source: Any, options: Any) -> dict[str, Any]:
    parts = {name: getattr(options, name, None) for name in _SHOWN_OPTIONS}
    if override := getattr(options, "ir_override", None):  # Triton's hash has only this file's name.
        parts["ir_override"] = hashlib.sha256(Path(override).read_bytes()).hexdigest()
    if isinstance(source, compiler.ASTSource):
        parts["source"] = source.fn.cache_key[:12]
        parts["signature"] = " ".join(map(str, source.signature.values()))
        for (index, *inner), value in source.constants.items():
            if not inner and type(value) in (bool, int, float, str):
                parts.setdefault(source.fn.arg_names[index], value)
    return parts


class _Group(Mapping[str, str]):
    """A stored kernel's paths by file name. A file is written when its path is first asked for."""

    def __init__(self, contents: Mapping[str, bytes], write: Callable[[str, bytes], str]) -> None:
        self.contents = contents
        self._write = write
        self._paths: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        if name not in self._paths:
            self._paths[name] = self._write(name, self.contents[name])
        return self._paths[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents)

    def __len__(self) -> int:
        return len(self.contents)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _UnreadAsm(compiler.AsmDict):  # type: ignore[misc]
    """A kernel's `asm` with only its binary. Anything that could tell first turns it into the whole, plain one."""

    def __init__(self, binary: Mapping[str, Any], contents: Mapping[str, bytes]) -> None:
        super().__init__(binary)
        self._contents = contents

    def _complete(self) -> None:
        if contents := vars(self).get("_contents"):
            unread = [name for name in contents if name.endswith(_IR_SUFFIXES)]
            dict.update(
                self, {name.rpartition(".")[2]: contents[name].decode() for name in unread} | dict(dict.items(self))
            )
            self.__class__ = compiler.AsmDict
            self.__dict__.clear()


def _after_completing(method: str) -> Callable[..., Any]:
    def call(self: Any, *args: Any) -> Any:
        _UnreadAsm._complete(self)
        return self[args[0]] if method == "__missing__" else getattr(self, method)(*args)

    return call


for _method in (
    *("__contains__", "__delitem__", "__eq__", "__iter__", "__len__", "__missing__", "__ne__", "__or__"),
    *("__reduce_ex__", "__repr__", "__reversed__", "__ror__", "clear", "copy", "get", "items", "keys"),
    *("pop", "popitem", "setdefault", "values"),
):
    setattr(_UnreadAsm, _method, _after_completing(_method))


@functools.cache
def _prepare() -> bool:
    """Check Triton's hook, and spare its kernels the reading of their IR. False if the hook has changed."""
    try:
        hooks.expect(cache, "FileCacheManager", "key, override, dump")
        hooks.expect_replaceable(cache.CacheManager, CacheManager)
        initialise = hooks.expect(compiler, "CompiledKernel.__init__", "self, src, metadata_group, hash")
    except hooks.HookChangedError as error:
        activation.give_up("triton", error)
        return False

    @functools.wraps(initialise)
    def without_ir(self: Any, src: Any, metadata_group: Any, hash: str) -> None:
        if type(metadata_group) is not _Group:
            initialise(self, src, metadata_group, hash)
            return
        initialise(
            self, src, {name: metadata_group[name] for name in metadata_group if not name.endswith(_IR_SUFFIXES)}, hash
        )
        self.metadata_group = metadata_group
        self.asm = _UnreadAsm(self.asm, metadata_group.contents)

    compiler.CompiledKernel.__init__ = without_ir
    return True
