import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

KERNEL = """
    import hashlib, tilelang, tilelang.language as T

    def add(number, **options):
        @T.prim_func
        def add(a: T.Tensor((128,), "float32"), out: T.Tensor((128,), "float32")):
            with T.Kernel(1, threads=128):
                for i in T.Parallel(128):
                    out[i] = a[i] + number

        return add

    def build(number):
        return hashlib.sha256(tilelang.compile(add(number), out_idx=[1]).get_kernel_source().encode()).hexdigest()
"""


@pytest.fixture(autouse=True)
def _hopper(containers):
    containers.variables["TILELANG_DEFAULT_TARGET"] = '{"kind":"cuda","arch":"sm_90a"}'


def test_a_new_container_is_served_unless_a_template_differs(containers):
    built = containers.run(KERNEL, "print(build(1))")
    frozen = """
        with pytest.raises(artifactdb.FrozenMissError):
            build(2)
        print(build(1))
    """
    assert containers.frozen(KERNEL, frozen) == built
    assert containers.run(KERNEL, "print(build(1))", ARTIFACTDB_MODE="check") == built
    assert containers.entries("tilelang") == [("add", "built")]

    templates = Path(find_spec("tilelang").origin).parent / "src" / "tl_templates"
    with (shutil.copytree(templates, containers.folder / "tl_templates") / "cuda" / "common.h").open("a") as header:
        header.write("// Edited.\n")
    edited = """
        with pytest.raises(artifactdb.FrozenMissError, match="common.h"):
            build(1)
    """
    containers.frozen(KERNEL, edited, TL_TEMPLATE_PATH=containers.folder)


def test_kernels_that_are_built_in_parallel_are_stored(containers):
    job = "print(len(tilelang.par_compile([add(1), add(2)], out_idx=[1], num_workers=2)))"
    guarded = f"if __name__ == '__main__': {job}"
    assert containers.run(KERNEL, guarded) == containers.frozen(KERNEL, guarded) == "2"


@pytest.mark.gpu
def test_a_served_kernel_gives_the_right_numbers(containers):
    job = """
        import torch
        values = torch.randn(128, device="cuda")
        print(torch.equal(tilelang.compile(add(3), out_idx=[1])(values), values + 3))
    """
    containers.variables["TILELANG_DEFAULT_TARGET"] = None
    assert containers.run(KERNEL, job) == containers.frozen(KERNEL, job) == "True"
    assert containers.compiles() == 1
