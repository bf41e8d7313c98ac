"""Folders that their real owners fill and read.

DeepGEMM's test needs a release of `sgl-deep-gemm` that was built for the host's torch.
"""

import pytest

from tests.support import cli

pytestmark = pytest.mark.gpu

DEEP_GEMM = """
    import deep_gemm, torch
    a, b, out = torch.randn(3, 512, 512, dtype=torch.bfloat16, device="cuda")
    deep_gemm.bf16_gemm_nt(a, b, out)
    torch.testing.assert_close(out, a @ b.T, atol=0.1, rtol=0.02)
"""
DRIVER = """
    import ctypes
    driver, context, module = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    ptx = b".version 8.0\\n.target sm_90\\n.address_size 64\\n.visible .entry nothing() { ret; }"
    assert driver.cuCtxSetCurrent(context) == driver.cuModuleLoadData(ctypes.byref(module), ptx) == 0
"""


@pytest.mark.parametrize(
    ("job", "kernels"),
    [(DEEP_GEMM, ".*/cache/*/kernel.cubin"), (DRIVER, ".nv/ComputeCache/*/*/*")],
    ids=["DeepGEMM", "driver"],
)
def test_its_owner_builds_nothing_after_a_restore(containers, job, kernels):
    def written():
        return {file.relative_to(containers.home): file.stat().st_mtime_ns for file in containers.home.glob(kernels)}

    containers.variables["CUDA_CACHE_PATH"] = None
    containers.run(job)
    built = written()
    cli("save", "--path", containers.path, HOME=containers.home, CUDA_CACHE_PATH=None)
    containers.frozen(job)
    assert written() == built != {}
