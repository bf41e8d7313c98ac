"""FlyDSL with no ROCm and no GPU: kernels compile for an AMD GPU, and host-only artifacts run."""

import importlib.util
import sys
from pathlib import Path

from tests.support import write


def compiler_variables(folder, arch="gfx942"):
    """The variables under which FlyDSL compiles for `arch`. Its own cache goes to `folder / "flydsl-cache"`.

    FlyDSL links each kernel with ROCm's `ld.lld`, of LLVM 19 or later. Triton has that linker built in.
    """
    extensions = Path(importlib.util.find_spec("triton").origin).with_name("_C")
    script = f"""\
        #!{sys.executable} -S
        import sys
        sys.path.insert(0, {str(extensions)!r})
        import libtriton
        _, _, source, _, output = sys.argv
        libtriton.amd.link_hsaco(source, output)
    """
    write(folder / "rocm" / "llvm" / "bin" / "ld.lld", script).chmod(0o755)
    return {
        "ARCH": None,
        "FLYDSL_GPU_ARCH": arch,
        "FLYDSL_RUNTIME_CACHE_DIR": folder / "flydsl-cache",
        "ROCM_PATH": folder / "rocm",
    }


# `compile_fill()` needs no launch, as FlyDSL takes a null pointer for a placeholder.
FILL_KERNEL = """
import flydsl.compiler as flyc
import flydsl.expr as fx

@flyc.kernel
def fill_kernel(out: fx.Pointer, value: fx.Float32):
    fx.ptr_store(value, out + fx.thread_idx.x)

@flyc.jit
def fill(out: fx.Pointer, value: fx.Float32):
    fill_kernel(out, value).launch(grid=(1, 1, 1), block=(64, 1, 1))

def compile_fill():
    return flyc.compile(fill, flyc.from_c_void_p(fx.Float32, 0), 1.0)
"""
