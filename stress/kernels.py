"""`python -m stress.kernels`: 32 processes all need the same 20 real CuTe kernels, and must compile 20 in all."""

import multiprocessing
import os
import random
import sys
import tempfile

PROCESSES = 32
SIZES = [1024 * number for number in range(1, 21)]


def rank(number: int) -> int:
    from examples.demo_kernels import add_on_gpu

    for size in random.Random(number).sample(SIZES, len(SIZES)):
        assert callable(add_on_gpu(size))
    return add_on_gpu.cache_info().misses


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="artifactdb-stress-") as folder:
        os.environ.update(ARTIFACTDB_PATH=f"{folder}/store.db", ARTIFACTDB_STRICT="1", CUTE_DSL_ARCH="sm_90a")
        import cutlass.cute  # noqa: F401 (once here, and not in every process)
        import tvm_ffi  # noqa: F401

        with multiprocessing.get_context("fork").Pool(PROCESSES, maxtasksperchild=1) as pool:
            compiles = sum(pool.map(rank, range(PROCESSES), chunksize=1))
    print(f"{PROCESSES} processes needed {len(SIZES)} kernels, and compiled {compiles}.")
    sys.exit(compiles != len(SIZES))
