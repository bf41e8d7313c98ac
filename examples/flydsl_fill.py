"""Keep a FlyDSL kernel. The second run neither traces nor compiles it.

Without an AMD GPU, name one: FLYDSL_GPU_ARCH=gfx942 python examples/flydsl_fill.py
"""

import flydsl.compiler as flyc
import flydsl.expr as fx

import artifactdb


@flyc.kernel
def fill_kernel(out: fx.Pointer, value: fx.Float32):
    fx.ptr_store(value, out + fx.thread_idx.x)


@flyc.jit
def fill(out: fx.Pointer, value: fx.Float32, threads: fx.Constexpr[int]):
    fill_kernel(out, value).launch(grid=(1, 1, 1), block=(threads, 1, 1))


@artifactdb.cached
def fill_artifact(threads):
    print("compiling for", threads, "threads")
    compiled = flyc.compile(fill, flyc.from_c_void_p(fx.Float32, 0), 0.0, threads)
    return compiled._keepalive  # FlyDSL has no public name for a function's CompiledArtifact.


if __name__ == "__main__":
    artifact = fill_artifact(64)
    print(f"{len(artifact.ir):,} characters of compiled IR, from:")
    artifact.dump(compiled=False)
