"""FlyDSL's installation, examined without importing it (which imports torch)."""

import functools
import os
from pathlib import Path

from artifactdb.keys import toolchains

# Those that change the generated code. ARCH and FLYDSL_GPU_ARCH are the row's arch.
_VARIABLES = (
    "FLYDSL_COMPILE_BACKEND",
    "FLYDSL_COMPILE_LLVM_DIR",
    "FLYDSL_COMPILE_OPT_LEVEL",
    "FLYDSL_DEBUG_ENABLE_DEBUG_INFO",
    "FLYDSL_KTRACE_BLOCKS",
    "FLYDSL_KTRACE_BUFFER_BYTES",
    "FLYDSL_KTRACE_ENABLE",
    "LLVM_GFX1250_ANY_XNACK_CODEGEN",
)


@functools.cache
def _rocm_version() -> str | None:
    """The release whose device libraries get linked into a kernel, from the folder that MLIR would take."""
    root = next(filter(None, map(os.environ.get, ("ROCM_PATH", "ROCM_ROOT", "ROCM_HOME"))), "/opt/rocm")
    try:
        return Path(root, ".info", "version").read_text(errors="replace").strip() or None
    except OSError:
        return None


STAMPS: toolchains.Stamps = {
    "flydsl": lambda: toolchains.package_version("flydsl"),
    "rocm": _rocm_version,
    "machine": toolchains.machine,
    "env": lambda: toolchains.variables(_VARIABLES),
}
