"""Keep a Triton kernel. The second run compiles nothing, and does not look in Triton's own cache.

Without a GPU, name one to compile for: ARTIFACTDB_ARCH=sm_90a python examples/triton_add.py
"""

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import artifactdb

BLOCK = 1024


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    tl.store(out + offsets, tl.load(x + offsets, inside) + tl.load(y + offsets, inside), inside)


@artifactdb.cached
def add_kernel(dtype):
    print("compiling for", dtype)
    signature = {"x": f"*{dtype}", "y": f"*{dtype}", "out": f"*{dtype}", "n": "i32", "BLOCK": "constexpr"}
    target = None if torch.cuda.is_available() else GPUTarget("cuda", 90, 32)
    return triton.compile(triton.compiler.ASTSource(add, signature, {"BLOCK": BLOCK}), target=target)


if __name__ == "__main__":
    kernel = add_kernel("fp32")
    print(f"{kernel.name}: {len(kernel.kernel):,} bytes for {kernel.metadata.arch}")
    if torch.cuda.is_available():
        x, y, out = torch.randn(3, 100_000, device="cuda")
        kernel[triton.cdiv(len(x), BLOCK), 1, 1](x, y, out, len(x), BLOCK)
        print("matches torch:", torch.equal(out, x + y))
