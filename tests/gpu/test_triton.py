"""Triton kernels that another process stored give torch's results."""

import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.gpu

TILES = (128, 128, 64)


def build(store):
    import torch
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    from tests import triton_kernels as kernels

    x = torch.zeros(256, 256, device="cuda")
    store.put("matmul", triton.compile(kernels.matmul_source(TILES)))
    store.put("apply", kernels.apply.warmup((x, x), 1000, grid=(1,), **kernels.APPLY_CONSTANTS))
    descriptor = TensorDescriptor.from_tensor(x, [32, 32])
    store.put("copy", kernels.copy_tile.warmup(descriptor, descriptor, 32, grid=(1,)))


def use(store):
    import torch
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    a, b, c = torch.randn(3, 512, 512, device="cuda", dtype=torch.float16)
    matmul = store.get("matmul")
    assert matmul.metadata.shared > 48 * 1024
    matmul[4, 4, 1](a, b, c, 512, 512, *TILES)
    torch.testing.assert_close(c, a @ b, atol=0.05, rtol=0.01)
    assert matmul.n_regs > 0

    x, y = torch.randn(2, 256, 256, device="cuda")
    descriptors = [TensorDescriptor.from_tensor(tensor, [32, 32]) for tensor in (x, y)]
    store.get("copy")[8, 8, 1](*descriptors, 32)
    assert torch.equal(x, y)

    from tests.triton_kernels import APPLY_CONSTANTS

    launches = []
    triton.knobs.runtime.launch_enter_hook.add(lambda metadata: launches.append(metadata.get()["items"]))
    store.get("apply")[8, 1, 1]((x, y), 1000, *APPLY_CONSTANTS.values())
    assert torch.equal(y.flatten(), torch.cat([2 * x.flatten()[:1000], x.flatten()[1000:]]))
    assert launches == [1000]


def test_kernels_launch_after_a_hit(path, tmp_path):
    code = """
        import sys, artifactdb
        from tests.gpu import test_triton
        getattr(test_triton, sys.argv[1])(artifactdb.Store(sys.argv[2], sources=(), strict=True))
    """
    for step in ("build", "use"):
        python(code, step, path, TRITON_CACHE_DIR=tmp_path / step)
    assert list((tmp_path / "use").rglob("*.cubin")) == []


def test_the_example_matches_torch_cold_and_warm(tmp_path):
    first, second = (python(ROOT / "examples" / "triton_add.py", TRITON_CACHE_DIR=tmp_path / run) for run in "ab")
    assert first == f"compiling for fp32\n{second}"
    assert second.endswith("matches torch: True")
