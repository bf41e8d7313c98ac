"""Inductor's template for a grouped GEMM, filled in as its code generator does. That needs a Blackwell GPU."""

import functools
from pathlib import Path

import jinja2
import torch
from torch._inductor.codecache import PyCodeCache

_TEMPLATE = Path(torch.__file__).with_name("_inductor") / "kernel" / "templates" / "cutedsl_mm_grouped.py.jinja"
_DEFINES = {
    "TILE_M": 128,
    "TILE_N": 64,
    "CLUSTER_M": 1,
    "CLUSTER_N": 1,
    "USE_2_CTA": False,
    "ACC_DTYPE": "cutlass.Float32",
    "TENSORMAP_UPDATE_MODE": "TensorMapUpdateMode.SMEM",
}

SOURCE = "import torch, cutlass, cutlass.cute as cute, cuda.bindings.driver as cuda\n"
SOURCE += jinja2.Template(_TEMPLATE.read_text()).render(
    kernel_name="grouped",
    gen_defines=lambda: "\n".join(f"{name}: cutlass.Constexpr = {value}" for name, value in _DEFINES.items()),
    def_kernel=lambda *names: f"def grouped_main({', '.join(names)}, out, stream):",
    get_output=lambda: "out",
)


@functools.cache
def module():
    return PyCodeCache.load(SOURCE)


def metadata(rows):
    """What a worker is told, to compile the first of the template's two kernels."""
    given = _tensors(rows).items()
    return {
        "precompile_shapes": {name: list(tensor.shape) for name, tensor in given},
        "precompile_strides": {name: list(tensor.stride()) for name, tensor in given},
        "precompile_dtypes": {name: str(tensor.dtype).removeprefix("torch.") for name, tensor in given},
        "device_capability": (9, 0),
    }


def look_up(rows):
    """The first steps of the generated `grouped_main`, on a Hopper GPU."""
    generated, (a, b, out, _) = module(), _tensors(rows).values()
    keys = generated._KERNEL_CONFIG_KEY, generated.get_prep_cache_key(a, b.transpose(1, 2), out)
    return generated.disk_cache_get(generated._prep_fn_cache, generated.__file__, *keys, 0, (9, 0))


def _tensors(rows):
    shapes = {"input_a": (rows, 64), "input_b": (2, 64, 32), "output": (rows, 32)}
    matrices = {name: torch.empty(shape, dtype=torch.bfloat16) for name, shape in shapes.items()}
    return matrices | {"input_a_offs": torch.empty(2, dtype=torch.int32)}
