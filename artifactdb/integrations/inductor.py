"""Inductor: the CuTe kernels of its generated modules, which a worker compiles and the parent loads."""

import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from artifactdb.integrations import hooks, lookups

_KEYS = "mem_cache, module_path, config_key, runtime_key"
_DEVICE = "device_index, device_capability"
_ENTRY_POINT = re.compile(rb"^def (\w+)_main\(", re.MULTILINE)

_fills: dict[tuple[Any, ...], Callable[[Any], Any]] = {}


def attach(cache: Any) -> bool:
    own = hooks.expect(cache, "disk_cache_get", f"{_KEYS}, {_DEVICE}")
    hooks.expect(cache, "disk_cache_set", f"{_KEYS}, compiled_fn, {_DEVICE}")
    cache.disk_cache_get, cache.disk_cache_set = disk_cache_get, disk_cache_set
    # Generated modules import the functions by name.
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return any(vars(module).get("disk_cache_get") is own for module in modules)


def disk_cache_get(
    mem_cache: dict[Any, Any],
    module_path: str,
    config_key: tuple[Any, ...],
    runtime_key: tuple[Any, ...],
    device_index: int = 0,
    device_capability: tuple[int, int] | None = None,
) -> Any:
    kernel = mem_cache.get((runtime_key, device_index))
    if kernel is None:
        lookup = _look_up(module_path, config_key, runtime_key, device_index, device_capability)
        if lookup.artifact is None:
            _fills[module_path, config_key, runtime_key, device_index, device_capability] = lookup.fill
        else:
            kernel = mem_cache[runtime_key, device_index] = lookup.artifact
    return kernel


def disk_cache_set(
    mem_cache: dict[Any, Any],
    module_path: str,
    config_key: tuple[Any, ...],
    runtime_key: tuple[Any, ...],
    compiled_fn: Any,
    device_index: int = 0,
    device_capability: tuple[int, int] | None = None,
) -> None:
    call = module_path, config_key, runtime_key, device_index, device_capability
    # A worker compiles without asking first.
    fill = _fills.pop(call, None) or _look_up(*call).fill
    mem_cache[runtime_key, device_index] = fill(compiled_fn)


def caches_are_disabled() -> bool:
    """Whether TORCHINDUCTOR_FORCE_DISABLE_CACHES, or its setting in Python, is on."""
    return bool(getattr(sys.modules.get("torch._inductor.config"), "force_disable_caches", False))


def _look_up(
    module_path: str,
    config_key: tuple[Any, ...],
    runtime_key: tuple[Any, ...],
    device_index: int,
    capability: tuple[int, int] | None,
) -> lookups.Lookup:
    unstored = lookups.Lookup(None, lambda built: built)
    if caches_are_disabled():
        return unstored
    try:
        text = Path(module_path).read_bytes()
    except OSError as error:
        lookups.warn_once(
            __name__, f"Inductor's generated module cannot be read, so its kernels are not stored: {error}"
        )
        return unstored
    cuda = sys.modules["torch"].cuda
    if capability is None and cuda.is_available():
        capability = cuda.get_device_capability(device_index)
    arch = "sm_{}{}".format(*capability) if capability else None
    store = lookups.open_store("inductor", arch, _sources(b"cutlass_api" in text))
    name = match[1].decode() if (match := _ENTRY_POINT.search(text)) else "kernel"
    # The CUDA version is the row's, and comes from the compiler. A build machine's torch may have none.
    parts = {"module": hashlib.sha256(text).hexdigest(), "config": config_key, "runtime": runtime_key}
    return lookups.look_up(store, (name, parts))


@functools.cache
def _sources(uses_cutlass_api: bool) -> tuple[Path | ModuleType, ...]:
    """A generated module only configures a kernel, whose code is in torch or in `cutlass_api`."""
    templates = Path(sys.modules["torch._inductor"].__path__[0], "kernel", "vendored_templates")
    api = sys.modules.get("cutlass_api") if uses_cutlass_api else None
    return (*([templates] if templates.is_dir() else []), *([api] if api else []))
