"""What Inductor learns by timing kernels. That is not compiling, so a frozen job may do it, and nobody waits for it."""

import functools
import json
import os
from contextlib import suppress
from typing import Any

from artifactdb import Mode
from artifactdb.integrations.kit import hooks, lookups
from artifactdb.integrations.torch_compile import common, cpu, ranks


def attach_kernels(autotune_cache: Any) -> None:
    """The best configuration of a Triton kernel, which is found at its first launch."""
    # Graphs are pickled with instances of this class, so it stays torch's own.
    cache = hooks.expect(autotune_cache, "LocalAutotuneCache")
    own_get = hooks.expect(cache, "get", "self, key")
    own_put = hooks.expect(cache, "put", "self, key, value")
    config_class = hooks.expect(autotune_cache, "Config")

    @functools.wraps(own_get)
    def get(self: Any, key: str) -> Any:
        if common.is_off():
            return own_get(self, key)
        path = _in_this_folder(key)
        if (stored := _get(_kernel_key(key))) is not None:
            with suppress(OSError):  # Through the folder, torch also notes it for its own bundles.
                self.backend.put(path, json.dumps(stored).encode())
        found = own_get(self, path)
        if stored is None and found is not None:
            _put(_kernel_key(key), found)
        return stored or found

    @functools.wraps(own_put)
    def put(self: Any, key: str, value: Any) -> None:
        if common.is_off():
            own_put(self, key, value)
        else:
            own_put(self, _in_this_folder(key), value)
            _put(_kernel_key(key), value)

    cache.get, cache.put = get, put
    _keep_through_pickle(config_class)


def _keep_through_pickle(config_class: Any) -> None:
    """Inductor marks the configuration that a coordinate descent ended at, and Triton drops that mark in unpickling.

    So a kernel from a compile worker would descend again at every start, perhaps to a kernel that is not stored.
    """
    if own := getattr(config_class, "__setstate__", None):

        @functools.wraps(own)
        def set_state(self: Any, state: dict[str, Any]) -> None:
            own(self, state)
            if state.get("found_by_coordesc") and not common.is_off():
                self.found_by_coordesc = True

        config_class.__setstate__ = set_state


def attach_choices(codecache: Any) -> None:
    """How fast each way to multiply two matrices is, under max-autotune. It outlives a change to the graph."""
    own = hooks.expect(codecache, "PersistentCache.lookup", "self, choices, op, inputs, benchmark, hint_override")

    @functools.wraps(own)
    def lookup(self: Any, choices: list[Any], op: str, inputs: str, benchmark: Any, hint_override: Any = None) -> Any:
        import torch

        if not choices or common.is_off() or not codecache.config.autotune_local_cache or ranks.talk_in_inductor():
            return own(self, choices, op, inputs, benchmark, hint_override)
        problem = inputs, hint_override, torch.get_float32_matmul_precision(), [each.hash_key() for each in choices]
        machine = cpu.for_graphs() if "'cpu'" in inputs else {}
        key = f"{op} timings", {"problem_hash": cpu.digest(repr(problem))} | _system() | machine
        if (stored := _get(key)) is not None:
            return dict(zip(choices, stored, strict=True))
        timings = own(self, choices, op, inputs, benchmark, hint_override)
        if all(each in timings for each in choices):
            _put(key, [float(timings[each]) for each in choices])
        return timings

    codecache.PersistentCache.lookup = lookup


def attach_padding(pad_mm: Any) -> None:
    """Whether a matrix is worth padding. That decides what the graph is, so it must come out the same each time."""
    own = hooks.expect(pad_mm, "get_pad_cache", "")
    pad_mm.get_pad_cache = functools.wraps(own)(lambda: own() if common.is_off() else _Padding(own()))


class _Padding:
    def __init__(self, own: Any) -> None:
        self._own = own

    def lookup(self, key: str) -> Any:
        found = _get(self._key(key))
        if found is None and (found := self._own.lookup(key)) is not None:
            _put(self._key(key), found)
        return found

    def set_value(self, key: str, value: Any) -> None:
        self._own.set_value(key, value=value)
        _put(self._key(key), value)

    def _key(self, problem: str) -> lookups.Key:
        return "padding timings", {"problem_hash": cpu.digest(problem)} | _system()


def _kernel_key(path: str) -> lookups.Key:
    """The file's name is a hash of the kernel's source, which describes the GPU, and of torch."""
    return "kernel timings", {"kernel_hash": os.path.basename(path)}


def _in_this_folder(path: str) -> str:
    """A stored graph holds paths from the host that compiled it, which may be out of reach here."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return os.path.join(cache_dir(), *path.split(os.sep)[-2:])


def _system() -> dict[str, Any]:
    from torch._inductor.codecache import CacheBase

    return {"system_hash": CacheBase.get_system()["hash"]} | common.versions()


def _get(key: lookups.Key) -> Any:
    stored = common.store().get(key)
    return None if stored is None else json.loads(stored)


def _put(key: lookups.Key, value: Any) -> None:
    if common.store().mode is not Mode.COMPILE_ONLY:  # There, kernels that do nothing may have been timed.
        common.replace(key, json.dumps(value).encode())
