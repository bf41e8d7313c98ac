"""Each library's first call, as what a program does before the clock starts, and the call."""

from tests.libraries import test_cupy, test_jax, test_tilelang

_ADD = '"add", cpp_sources="int add(int a, int b) { return a + b; }", functions=["add"]'

# These compile for Hopper, and launch nothing.
WITHOUT_A_GPU = {
    "FlashInfer, `page`": ("import flashinfer", "flashinfer.page.gen_page_module().build(False)"),
    "torch, C++": ("from torch.utils.cpp_extension import load_inline", f"load_inline({_ADD})"),
    "tvm-ffi, C++": ("from tvm_ffi.cpp import load_inline", f"load_inline({_ADD})"),
    "JAX, on the CPU": (test_jax.MODEL + "\n    jax.devices()", "gradient(256)"),
    "CuPy": (test_cupy.BUILD, "build('#define NUMBER 1')"),
    "TileLang": (test_tilelang.KERNEL, "build(1)"),
}

_ATTENTION = """
    import flashinfer, torch
    keys = torch.randn(1024, 8, 128, dtype=torch.float16, device="cuda")
"""
_EXTENSION = """
    import torch
    from torch.utils.cpp_extension import load_inline
    source = '''
        __global__ void kernel(int* out) { *out = 42; }
        void fill(torch::Tensor out) { kernel<<<1, 1>>>(out.data_ptr<int>()); }
    '''
    out = torch.zeros(1, dtype=torch.int32, device="cuda")
"""
_TRANSFORMER = """
    import jax, numpy

    def loss(layers, x):
        for attend, up, down in layers:
            query, key, value = (jax.nn.standardize(x) @ attend).reshape(4, 256, 3, 8, 64).transpose(2, 0, 1, 3, 4)
            x += jax.nn.dot_product_attention(query, key, value, is_causal=True).reshape(x.shape)
            x += jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
        return (x * x).mean()

    def weights(*shape):
        return jax.device_put(numpy.random.default_rng(0).normal(0, 0.02, shape).astype("float32"))

    layers = [(weights(512, 1536), weights(512, 2048), weights(2048, 512)) for _ in range(4)]
    x = weights(4, 256, 512)
"""
_EXPRESSIONS = "float(cupy.sort(cupy.exp(x / 1e3).cumsum())[::2].std() + x[x % 3 == 0].mean() + x.argmax())"

ON_A_GPU = {
    "FlashInfer, decode attention": (
        _ATTENTION,
        "flashinfer.single_decode_with_kv_cache(keys[0], keys, keys).cpu()",
    ),
    "torch, a CUDA extension": (
        _EXTENSION,
        'load_inline("filler", "void fill(torch::Tensor);", source, functions=["fill"]).fill(out); out.cpu()',
    ),
    "JAX, a transformer's gradient": (_TRANSFORMER, "jax.block_until_ready(jax.jit(jax.grad(loss))(layers, x))"),
    "CuPy, a few expressions": ("import cupy, numpy; x = cupy.asarray(numpy.arange(1000.0))", _EXPRESSIONS),
}
