"""Triton kernels for tests and benchmarks, and the calls that compile them with or without a GPU."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

HOPPER = GPUTarget("cuda", 90, 32)


def describe_launch(grid, metadata, arguments):
    return {"items": arguments["n"]}


@triton.jit
def double(x):
    return 2 * x


@triton.jit(launch_metadata=describe_launch)
def apply(pair, n, FUNCTION: tl.constexpr, DTYPE: tl.constexpr, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
    """Has an argument and constants of each awkward type."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = FUNCTION(tl.load(pair[0] + offsets, offsets < n).to(DTYPE))
    tl.store(pair[1] + offsets, tl.minimum(values, LIMIT), offsets < n)


APPLY_CONSTANTS = {"FUNCTION": double, "DTYPE": tl.float32, "LIMIT": float("inf"), "BLOCK": 128}


def compile_apply(target=HOPPER):
    signature = {"pair": ("*fp32", "*fp32"), "n": "i32"} | dict.fromkeys(APPLY_CONSTANTS, "constexpr")
    return triton.compile(ASTSource(apply, signature, APPLY_CONSTANTS, _aligned((0, 0), (0, 1))), target=target)


@triton.jit
def matmul(a, b, c, n, k, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
    """c = a @ b, for row-major matrices that the tiles divide."""
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)[:, None]
    columns = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)[None, :]
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, TILE_K):
        depth = start + tl.arange(0, TILE_K)
        total = tl.dot(tl.load(a + rows * k + depth[None, :]), tl.load(b + depth[:, None] * n + columns), total)
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty))


def matmul_source(tiles, dtype="fp16"):
    constants = dict(zip(("TILE_M", "TILE_N", "TILE_K"), tiles, strict=True))
    signature = dict.fromkeys("abc", f"*{dtype}") | dict.fromkeys("nk", "i32") | dict.fromkeys(constants, "constexpr")
    return ASTSource(matmul, signature, constants, _aligned(*((index,) for index in range(5))))


@triton.jit
def copy_tile(source, target, TILE: tl.constexpr):
    """Takes tensor descriptors, which the launcher expands according to the kernel's metadata."""
    corner = [tl.program_id(0) * TILE, tl.program_id(1) * TILE]
    target.store(corner, source.load(corner))


def _aligned(*paths):
    return {path: [["tt.divisibility", 16]] for path in paths}
