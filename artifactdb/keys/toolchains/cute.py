"""The CuTe DSL's installation, examined without importing it (which takes a second)."""

import functools
import importlib.util
import os
import re
from pathlib import Path

from artifactdb.keys import devices, toolchains

RUNTIME_LIBRARY = "libcute_dsl_runtime.so"

# Those of the DSL's variables that change the generated code. CUTE_DSL_ARCH is the row's arch.
_VARIABLES = [
    f"CUTE_DSL_{name}"
    for name in (
        "AUTO_M2S",
        "COMPILER_BACKEND",
        "COMPILER_OPT",
        "CUDA_ERROR_CHECK",
        "DEBUG",
        "DRYRUN",
        "ENABLE_ASSERTIONS",
        "ENABLE_PYIR",
        "ENABLE_TVM_FFI",
        "LINEINFO",
        "LOC_TRACEBACKS",
        "MANGLE_SCALAR_BY_TYPE",
        "PIPELINE",
        "PTXAS_PATH",
        "TOLERATE_M2M",
        "USE_EXTENSION_COMPILER",
    )
]


@functools.cache
def runtime_library() -> Path | None:
    """The library that a kernel's host code calls, chosen as the DSL chooses it."""
    for path in map(Path, os.environ.get("CUTE_DSL_LIBS", "").split(os.pathsep)):
        if path.name == RUNTIME_LIBRARY and path.exists():
            return path
    return _newest_usable(f"cu*/lib/{RUNTIME_LIBRARY}")


def _runtime_version() -> str | None:
    return toolchains.package_version("nvidia-cutlass-dsl") if runtime_library() else None


@functools.cache
def _compiler() -> Path | None:
    return _newest_usable("*/cutlass/_mlir/_mlir_libs/_cutlass_ir.cu*.so")


def _compiler_version() -> str | None:
    return toolchains.package_version("nvidia-cutlass-dsl") if _compiler() else None


def _compiler_cuda() -> int | None:
    """The major CUDA version. Each release of the DSL is built on one minor version of it."""
    compiler = _compiler()
    return _cuda_major(compiler) if compiler else None


def _newest_usable(pattern: str) -> Path | None:
    """The DSL installs one flavour for each major CUDA version, and takes the newest that the driver runs."""
    spec = importlib.util.find_spec("nvidia_cutlass_dsl")
    roots = (spec.submodule_search_locations or []) if spec else []
    found = [path for root in roots for path in Path(root).glob(pattern)]
    if len(found) > 1 and (limit := devices.driver_cuda_major()):
        found = [path for path in found if _cuda_major(path) <= limit]
    return max(found, key=_cuda_major, default=None)


def _cuda_major(path: Path) -> int:
    return int(re.findall(r"[./]cu(\d+)[./]", str(path))[-1])


STAMPS: toolchains.Stamps = {
    "cute_dsl": _compiler_version,
    "cuda": _compiler_cuda,
    # The runtime library promises no ABI across releases, so it must match even with no compiler here.
    "cute_runtime": _runtime_version,
    "tvm_ffi_abi": toolchains.tvm_ffi_abi,
    "machine": toolchains.machine,
    "cpu_features": toolchains.cpu_features,
    "env": lambda: toolchains.variables(_VARIABLES),
}
