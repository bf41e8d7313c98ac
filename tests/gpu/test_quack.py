"""QuACK's kernels, compiled with no GPU in sight, give torch's results when another process loads them.

On a host with no CuTe compiler, ARTIFACTDB_TEST_QUACK_STORE names what `python -m tests.gpu.test_quack STORE` built.
QuACK must be installed there too, since the entries are for one release of it.
"""

import os
import shutil
import sys

import pytest

import artifactdb
from tests.support import python, run

pytestmark = pytest.mark.gpu

WIDTH = 4096


@artifactdb.cached
def kernel(name):
    from benchmarks import quack_kernels

    variant = {"softmax": (WIDTH - 256) // 64, "rmsnorm": (WIDTH - 1024) // 256, "gemm": 0}[name]
    return quack_kernels.function(name, "bare")(*quack_kernels.arguments(name, variant))


def check():
    import torch

    def compare(name, ours, theirs, tolerance):
        torch.testing.assert_close(ours.float(), theirs, rtol=2**-7, atol=tolerance)
        print(f"{name} {tuple(ours.shape)} matches torch; largest difference {(ours - theirs).abs().max():.2g}")

    torch.manual_seed(0)
    x, w = torch.randn(2, 512, WIDTH, dtype=torch.bfloat16, device="cuda")
    out = torch.empty_like(x)
    kernel("softmax")(x, out)
    compare("softmax", out, x.float().softmax(-1), 1e-7)

    kernel("rmsnorm")(x, w[0], None, None, out, None, None, None, 1e-6)
    compare("rmsnorm", out, torch.nn.functional.rms_norm(x.float(), (WIDTH,), w[0].float(), 1e-6), 1e-5)

    # QuACK's named tuples are in modules that import the compiler, and a plain one does as well.
    product = torch.empty(1, 512, 512, dtype=torch.bfloat16, device="cuda")
    scheduler = (torch.cuda.get_device_properties(0).multi_processor_count, None, 8, None, None, None)
    kernel("gemm")(x[None], w[None], product, None, (None,) * 12, scheduler, None, None, None)
    compare("gemm", product[0], x.float() @ w.float().T, 1e-2)

    print(f"{torch.cuda.get_device_name()}: compiled {kernel.cache_info().misses}; cutlass:", "cutlass" in sys.modules)


def test_quacks_kernels_match_torch_after_a_hit(tmp_path):
    store = tmp_path / "kernels.db"
    if prebuilt := os.environ.get("ARTIFACTDB_TEST_QUACK_STORE"):
        shutil.copyfile(prebuilt, store)
    else:
        run(sys.executable, "-m", "tests.gpu.test_quack", store)
    said = python("from tests.gpu.test_quack import check; check()", ARTIFACTDB_PATH=store, ARTIFACTDB_MODE="frozen")
    print(said)
    assert said.count("matches torch") == 3 and said.endswith("compiled 0; cutlass: False")


if __name__ == "__main__":
    os.environ.update(CUTE_DSL_ARCH="sm_90a", QUACK_ARCH="90", CUDA_VISIBLE_DEVICES="")
    os.environ.update(ARTIFACTDB_PATH=sys.argv[1], ARTIFACTDB_STRICT="1")
    for each in ("softmax", "rmsnorm", "gemm"):
        kernel(each)
