"""An RMSNorm kernel in the CuTe DSL, with a warp for each row. Only a compile imports this file."""

import cutlass
from cutlass import cute

WARP = 32
DTYPES = {"torch.float16": cutlass.Float16, "torch.bfloat16": cutlass.BFloat16, "torch.float32": cutlass.Float32}


@cute.kernel
def normalise_row(x: cute.Tensor, weight: cute.Tensor, out: cute.Tensor, epsilon: cutlass.Float32):
    row, lane, width = cute.arch.block_idx()[0], cute.arch.thread_idx()[0], x.shape[1]
    squares = cutlass.Float32(0)
    for column in range(lane, width, WARP):
        value = x[row, column].to(cutlass.Float32)
        squares += value * value
    scale = cute.math.rsqrt(cute.arch.warp_reduction_sum(squares) / width + epsilon)
    for column in range(lane, width, WARP):
        value = x[row, column].to(cutlass.Float32) * scale * weight[column].to(cutlass.Float32)
        out[row, column] = value.to(out.element_type)


@cute.jit
def launch(x: cute.Tensor, weight: cute.Tensor, out: cute.Tensor, epsilon: cutlass.Float32, stream):
    normalise_row(x, weight, out, epsilon).launch(grid=(x.shape[0], 1, 1), block=(WARP, 1, 1), stream=stream)


def build(dtype, width):
    element = DTYPES[str(dtype)]
    matrix = cute.runtime.make_fake_compact_tensor(element, (cute.sym_int(), width), stride_order=(1, 0))
    weight = cute.runtime.make_fake_compact_tensor(element, (width,))
    stream = cute.runtime.make_fake_stream(use_tvm_ffi_env_stream=True)
    return cute.compile(launch, matrix, weight, matrix, cutlass.Float32(0), stream, options="--enable-tvm-ffi")
