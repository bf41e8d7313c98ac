"""Compiles CuTe kernels in one process, and loads them in a second. It needs no GPU and no torch."""

import os
import subprocess
import sys
import tempfile
import time


def job():
    import numpy as np
    import tvm_ffi  # noqa: F401 (a program that calls kernels has it already, so it is not timed)
    from demo_kernels import add_on_gpu, scale_on_cpu

    for kernel, size in ((scale_on_cpu, 8), (add_on_gpu, 1024), (add_on_gpu, 4096), (add_on_gpu, 16384)):
        misses, started = kernel.cache_info().misses, time.perf_counter()
        kernel(size)
        outcome = "compiled" if kernel.cache_info().misses > misses else "loaded"
        print(f"  {f'{kernel.__name__}({size})':18} {outcome} in {(time.perf_counter() - started) * 1000:8.2f} ms")

    x, out = np.arange(8, dtype=np.float32), np.zeros(8, dtype=np.float32)
    scale_on_cpu(8)(x, out, factor=3.0)
    np.testing.assert_array_equal(out, 3 * x)
    print(f"  3 * {x.astype(int)} = {out.astype(int)}")
    print(f"  The CuTe compiler was {'' if 'cutlass' in sys.modules else 'never '}imported.")


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ARTIFACTDB_PATH"] = os.path.join(folder, "demo.db")
        os.environ.setdefault("CUTE_DSL_ARCH", "sm_90a")
        for title, arguments in (
            ("First process:", [__file__, "job"]),
            ("Second process (its first loads include opening the store and CuTe's runtime):", [__file__, "job"]),
            ("The rows of `artifacts`:", ["-m", "artifactdb", "ls"]),
        ):
            print(title, flush=True)
            subprocess.run([sys.executable, *arguments], check=True)


if __name__ == "__main__":
    job() if sys.argv[1:] == ["job"] else main()
