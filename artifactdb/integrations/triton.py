"""Triton: a `CacheManager`, also for `TRITON_CACHE_MANAGER=artifactdb.integrations.triton:CacheManager`."""

import functools
import hashlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from triton import knobs
from triton.compiler import compiler
from triton.runtime import cache

from artifactdb import Files, Store
from artifactdb.integrations import activation, hooks, inductor, lookups, scratch, triton_hits
from artifactdb.integrations.files import StoredFiles, as_bytes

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
        caller = sys._getframe(1)
        in_compile = caller.f_globals is vars(compiler)
        lookup = lookups.look_up(*self._address(filename, caller.f_locals if in_compile else {}))
        if lookup.artifact is None:
            self._fill_group = lookup.fill
            return None
        group = triton_hits.Group(lookup.artifact.contents, self._write)
        if not in_compile or knobs.compilation.listener:
            return dict(group)
        essentials = triton_hits.Essentials(group)
        if _inductors_folder():
            essentials.write()
        return essentials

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
        return _inductors_folder() or scratch.folder()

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


def _inductors_folder() -> str | None:
    """Inductor launches and bundles kernels straight from Triton's folder, whose variable it always sets."""
    return os.environ.get("TRITON_CACHE_DIR") if "torch._inductor.runtime.triton_heuristics" in sys.modules else None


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


@functools.cache
def _prepare() -> bool:
    """Check Triton's hook, and let its kernels be made from memory. False if the hook has changed."""
    try:
        hooks.expect(cache, "FileCacheManager", "key, override, dump")
        hooks.expect_replaceable(cache.CacheManager, CacheManager)
        initialise = hooks.expect(compiler, "CompiledKernel.__init__", "self, src, metadata_group, hash")
    except hooks.HookChangedError as error:
        activation.give_up("triton", error)
        return False
    compiler.CompiledKernel.__init__ = triton_hits.reading_from_memory(initialise)
    return True
