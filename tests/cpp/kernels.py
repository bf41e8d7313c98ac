"""Triton kernels, and a wrapper that passes whatever it is given to one of their stubs."""

import triton
import triton.language as tl
from triton.compiler import ASTSource

import artifactdb.cpp
from tests.triton_kernels import HOPPER, matmul

TILES = {"TILE_M": 128, "TILE_N": 128, "TILE_K": 64}


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    """out = x + y, or x if y is None."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + offsets, offsets < n)
    if y is not None:
        total += tl.load(y + offsets, offsets < n)
    tl.store(out + offsets, total, offsets < n)


@triton.jit
def negate(x):
    return -x


@triton.jit
def scalars(
    out,
    flag,
    whole,
    single,
    small: tl.int8,
    half: tl.float16,
    brain: tl.bfloat16,
    double: tl.float64,
    TEXT: tl.constexpr,
    offset=-5,
    SCALE: tl.constexpr = 0.1,
    DTYPE: tl.constexpr = tl.float64,
    FUNCTION: tl.constexpr = negate,
):
    """Writes out its arguments, which are of every type that a stub passes."""
    tl.store(out + 0, flag.to(DTYPE))
    tl.store(out + 1, whole)
    tl.store(out + 2, single)
    tl.store(out + 3, small)
    tl.store(out + 4, half)
    tl.store(out + 5, brain)
    tl.store(out + 6, double)
    tl.store(out + 7, TEXT == 'a "text" \\ é')
    tl.store(out + 8, FUNCTION(offset) * SCALE)


@triton.jit
def copy_tiles(source, target, n):
    """Makes its tensor descriptors on the GPU, in Triton's scratch memory."""
    corner = [tl.program_id(0) * 32, tl.program_id(1) * 32]
    tile = tl.make_tensor_descriptor(source, [n, n], [n, 1], [32, 32]).load(corner)
    tl.make_tensor_descriptor(target, [n, n], [n, 1], [32, 32]).store(corner, tile)


def compiled(function, types, constants, aligned, **options):
    signature = dict(zip(function.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    attributes = {(index,): [["tt.divisibility", 16]] for index in aligned}
    source = ASTSource(function, signature, constants, attributes)
    return triton.compile(source, target=HOPPER, options=options)


def compiled_matmul(**options):
    return compiled(matmul, ["*fp16"] * 3 + ["i32"] * 2, TILES, range(5), num_stages=3, **options)


CODE = """
using tvm::ffi::AnyView;

void Launch(tvm::ffi::PackedArgs all, tvm::ffi::Any*) {
  auto kernel = all[0].cast<std::string>();
  auto rows = all[1].cast<int32_t>(), columns = all[2].cast<int32_t>();
  tvm::ffi::Tuple<int32_t, int32_t, int32_t> grid(rows, columns, 1);
  auto warps = all[3].cast<tvm::ffi::Optional<int32_t>>();
  auto a = all.Slice(4);
  auto first = a[0].cast<tvm::ffi::TensorView>();
  void* stream = TVMFFIEnvGetStream(first.device().device_type, first.device().device_id);
  if (kernel == "add") ADD_STUB(grid, stream, warps, 3, first, a[1], a[2], a[3], a[4]);
  if (kernel == "matmul") MATMUL_STUB({rows, columns}, stream, warps, 3, a[0], a[1], a[2], a[3], a[4], a[5], a[6], 64);
  if (kernel == "copy_tiles") COPY_TILES_STUB(grid, stream, warps, std::nullopt, a[0], a[1], a[2]);
  if (kernel == "scalars") SCALARS_STUB(rows, stream, warps, 3, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8]);
  auto* raw = static_cast<float*>(first.data_ptr());
  if (kernel == "typed") ADD_STUB(grid, stream, warps, 3, raw, nullptr, raw, size_t{16}, 128u);
  if (kernel == "untyped") ADD_STUB(grid, stream, warps, 3, first.data_ptr(), nullptr, raw, 16, 128);
  DLTensor remote{raw, {kDLCUDA, 1}, 0, first.dtype(), nullptr, nullptr, 32};
  if (kernel == "remote") ADD_STUB(grid, stream, warps, 3, &remote, nullptr, &remote, 16, 128);
}

TVM_FFI_STATIC_INIT_BLOCK() { tvm::ffi::reflection::GlobalDef().def_packed(LAUNCH_NAME, Launch); }
"""


def launcher(matmuls, **options):
    """launch(kernel, grid rows, grid columns, num_warps, *arguments)"""
    flags = "-O0 -Wall -Werror"
    return artifactdb.cpp.wrap([add, scalars, copy_tiles, *matmuls], CODE, extra_cflags=flags, **options)("launch")
