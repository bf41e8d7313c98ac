"""Two CuTe kernels. The compiler is imported only to build them, so a process that hits never pays for it."""

import artifactdb


@artifactdb.cached
def scale_on_cpu(size):
    """A function that launches nothing runs on the CPU, so its numbers can be checked anywhere."""
    import cutlass
    import cutlass.cute as cute

    @cute.jit
    def scale(x: cute.Tensor, out: cute.Tensor, factor: cutlass.Float32 = 2.0):
        for i in range(size):
            out[i] = x[i] * factor

    vector = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (size,), memspace=cutlass.AddressSpace.generic)
    return cute.compile(scale, vector, vector, 2.0, options="--enable-tvm-ffi")


@artifactdb.cached
def add_on_gpu(size, threads=128):
    import cutlass
    import cutlass.cute as cute

    @cute.kernel
    def add(x: cute.Tensor, y: cute.Tensor, out: cute.Tensor):
        i = cute.arch.block_idx()[0] * threads + cute.arch.thread_idx()[0]
        if i < size:
            out[i] = x[i] + y[i]

    @cute.jit
    def launch(x: cute.Tensor, y: cute.Tensor, out: cute.Tensor):
        add(x, y, out).launch(grid=(-(-size // threads), 1, 1), block=(threads, 1, 1))

    vector = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (size,))
    return cute.compile(launch, vector, vector, vector, options="--enable-tvm-ffi")
