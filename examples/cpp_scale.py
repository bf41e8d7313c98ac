"""A Triton kernel behind a C++ wrapper. It needs a GPU. Run it twice: the second run compiles nothing."""

import time
from pathlib import Path

import torch
import triton
import triton.language as tl

import artifactdb.cpp


@triton.jit
def scale_kernel(x, out, factor, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets, offsets < n) * factor, offsets < n)


@artifactdb.cpp.torch_wrap([scale_kernel], Path(__file__).with_suffix(".cc"))
def scale(x: torch.Tensor, out: torch.Tensor, factor: float = 2.0) -> None: ...


if __name__ == "__main__":
    x, out = torch.randn(2, 100_000, device="cuda")
    started = time.perf_counter()
    scale(x, out, factor=3.0)
    print(f"the first call took {time.perf_counter() - started:.3f} s")
    print(f"matches torch: {torch.equal(out, 3 * x)}")
