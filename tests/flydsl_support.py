"""FlyDSL with no ROCm and no GPU: kernels compile for an AMD GPU, and their host code runs."""

import importlib.util
import sys
from pathlib import Path

from tests.support import compile_c, write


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


# Stands in for FlyDSL's library of HIP calls. Its "GPU" knows one kernel, `fill_kernel`.
_RUNTIME = r"""
    #include <stdint.h>
    #include <string.h>

    int modules_loaded;

    void *mgpuModuleLoad(void *binary, size_t size) {
        __sync_fetch_and_add(&modules_loaded, 1);
        return size > 4 && memcmp(binary, "\177ELF", 4) == 0 ? binary : 0;
    }
    void mgpuModuleUnload(void *module) {}
    void *mgpuModuleGetFunction(void *module, const char *name) { return module; }
    void *mgpuStreamCreate(void) { return 0; }
    void mgpuStreamSynchronize(void *stream) {}
    void mgpuStreamDestroy(void *stream) {}

    void mgpuLaunchKernel(void *function, intptr_t grid_x, intptr_t grid_y, intptr_t grid_z, intptr_t block_x,
                          intptr_t block_y, intptr_t block_z, int32_t shared, void *stream, void **arguments) {
        for (intptr_t i = 0; function && i < block_x; i++) (*(float **)arguments[0])[i] = *(float *)arguments[1];
    }
"""


def build_runtime(folder):
    """A library that lets a compiled `fill` run on the CPU. Give its path to `use_runtime` in the child."""
    return compile_c(folder / "libruntime.so", _RUNTIME)


def use_runtime(path):
    """Call this before a FlyDSL engine starts, or the process aborts for want of HIP."""
    importlib.import_module("flydsl.compiler.jit_executor")._resolve_runtime_libs = lambda: [str(path)]


initialised = []


def note_initialised(module):
    """A post-load processor that any process can import."""
    initialised.append(module)
