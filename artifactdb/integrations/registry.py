"""Every integration. A new one is a module next to this file, and a `Library` below.

`startup/sitecustomize.py` runs this file at the start of any Python, even an old one. So its top imports nothing.
"""

from __future__ import annotations


class Library:
    def __init__(
        self,
        name: str,  # Also the namespace of its entries, and with underscores its module.
        title: str,
        # For each module of the library, our function that gets it once it has run, and returns True if too late.
        hooks: dict[str, str],
        distributions: tuple[str, ...],  # What it may be installed as.
        *,
        tested: tuple[str, ...],  # Oldest first. The range from the first to the last counts as tested.
        aliases: tuple[str, ...] = (),  # What else turns it on, beside its name and title.
        needs: tuple[str, ...] = (),  # The integrations that it turns on as well.
        new: bool = False,  # The last release lacked it, so a store that was frozen back then has none of its entries.
    ) -> None:
        self.name, self.title, self.aliases, self.hooks = name, title, aliases, hooks
        self.distributions, self.tested, self.needs, self.new = distributions, tested, needs, new

    def is_tested(self, version: str | None) -> bool:
        from packaging.version import InvalidVersion, Version

        try:
            # Without the build's label, as in 2.13.0+cpu.
            return Version(self.tested[0]) <= Version(Version(version or "").public) <= Version(self.tested[-1])
        except InvalidVersion:
            return False

    def version(self) -> str | None:
        from importlib import metadata

        return next((each.version for name in self.distributions for each in metadata.distributions(name=name)), None)


_INDUCTOR = "torch._inductor.runtime"
# FlashAttention 4, and the copies that vLLM and SGLang carry.
_FA4 = "flash_attn.cute", "vllm.vllm_flash_attn.cute", "vllm.third_party.tml_fa4"
_SGLANGS_FA4 = "sglang.kernels.ops.attention.flash_attn.cute"
_ALL = (
    Library(
        "quack",
        "QuACK",
        {"quack.cache": "attach", "quack.autotuner": "attach_autotuner", "quack": "confirm"},
        ("quack-kernels",),
        tested=("0.6.5",),
        aliases=("quack-kernels",),
    ),
    Library(
        "flash-attn",
        "FlashAttention 4",
        {
            **{f"{package}.cache_utils": "attach" for package in _FA4},
            **{f"{package}.interface": "attach_interface" for package in (*_FA4, _SGLANGS_FA4)},
            **dict.fromkeys(_FA4, "confirm"),
            "sglang.kernels.jit.cute_aot_cache": "attach_sglang",
        },
        ("flash-attn-4", "fa4"),
        tested=("4.0.0b43",),
        aliases=("flash-attn-4", "fa4", "flash-attention"),
    ),
    Library(
        "inductor",
        "Inductor",
        {f"{_INDUCTOR}.cutedsl_cache": "attach", f"{_INDUCTOR}.compile_tasks": "attach_workers"},
        ("torch",),
        tested=("2.13.0", "2.14.1"),
        aliases=("torch", "torch-inductor"),
    ),
    Library(
        "triton",
        "Triton",
        {"triton": "attach"},
        ("triton", "pytorch-triton", "triton-rocm"),
        tested=("3.6.0", "3.8.0", "3.9.0"),
        aliases=("pytorch-triton", "triton-rocm"),
    ),
    Library(
        "flydsl",
        "FlyDSL",
        {"flydsl.compiler.jit_function": "attach", "flydsl.autotune": "attach_autotuner", "flydsl.compiler": "confirm"},
        ("flydsl",),
        tested=("0.5.0",),
    ),
    Library(
        "torch-compile",
        "torch.compile",
        {
            "torch._functorch._aot_autograd.autograd_cache": "attach_autograd",
            "torch._inductor.codecache": "attach",
            "torch._inductor.compile_fx": "attach_compiler",
            "torch._inductor.cpu_vec_isa": "attach_probes",
            "torch._inductor.fx_passes.pad_mm": "attach_padding",
            "torch._inductor.runtime.autotune_cache": "attach_kernels",
        },
        ("torch",),
        tested=("2.11.0", "2.13.0", "2.14.1"),
        needs=("inductor", "triton"),
        new=True,
    ),
    Library(
        "torch-extension",
        "torch.utils.cpp_extension",
        {"torch.utils.cpp_extension": "attach"},
        ("torch",),
        tested=("2.11.0", "2.13.0"),
        aliases=("torch-extensions", "cpp-extension"),
        new=True,
    ),
    Library(
        "tvm-ffi",
        "tvm_ffi.cpp",
        {"tvm_ffi.cpp.extension": "attach"},
        ("apache-tvm-ffi",),
        tested=("0.1.12", "0.1.16"),
        aliases=("apache-tvm-ffi",),
        new=True,
    ),
    Library(
        "flashinfer",
        "FlashInfer",
        {"flashinfer": "attach"},
        ("flashinfer-python",),
        tested=("0.7.8",),
        aliases=("flashinfer-python",),
        new=True,
    ),
    Library("jax", "JAX", {"jax._src.compiler": "attach"}, ("jax",), tested=("0.10.2", "0.11.2"), new=True),
    Library(
        "cupy",
        "CuPy",
        {"cupy.cuda.compiler": "attach"},
        ("cupy", "cupy-cuda12x", "cupy-cuda13x"),
        tested=("14.2.0",),
        new=True,
    ),
    Library(
        "tilelang", "TileLang", {"tilelang.cache.kernel_cache": "attach"}, ("tilelang",), tested=("0.1.16",), new=True
    ),
)
LIBRARIES = {library.name: library for library in _ALL}
