"""With no GPU, CuPy can compile but not load. Its LTO IR takes the same way through the cache as a cubin."""

import pytest

from tests.support import write

BUILD = """
    import hashlib
    from cupy.cuda import compiler

    # Its memo of this is kept by device, of which there is none.
    compiler._get_arch_for_options_for_nvrtc = compiler._get_arch_for_options_for_nvrtc.__wrapped__

    def build(source='#include "number.h"', *options, arch="90"):
        source += '\\nextern "C" __global__ void fill(int* out) { *out = NUMBER; }'
        options = (f"-I{os.environ['HEADERS']}", *options)
        code = compiler._compile_module_with_cache(source, options, arch=arch, to_ltoir=True)
        return hashlib.sha256(code).hexdigest()
"""


def test_a_new_container_is_served_from_moved_headers_but_not_from_edited_ones(containers):
    for folder in ("first", "moved"):
        write(containers.folder / folder / "number.h", '#include "deep/inner.h"')
        inner = write(containers.folder / folder / "deep" / "inner.h", "#define NUMBER 1")
    built = containers.run(BUILD, "print(build())", HEADERS=containers.folder / "first")
    frozen = f"""
        served = build()
        for other in (lambda: build(arch="80"), lambda: build('#include "number.h"', "--use_fast_math")):
            with pytest.raises(artifactdb.FrozenMissError):
                other()
        open({str(inner)!r}, "w").write("#define NUMBER 2")
        with pytest.raises(artifactdb.FrozenMissError, match="header deep/inner.h"):
            build()
        print(served)
    """
    assert containers.frozen(BUILD, frozen, HEADERS=containers.folder / "moved") == built
    assert (containers.entries("cupy"), list(containers.home.rglob("*.ltoir"))) == ([("fill", "built")], [])


def test_a_header_that_cannot_be_followed_is_built_with_a_warning(containers):
    write(containers.folder / "number.h", "#define NUMBER 1")
    job = """
        with pytest.warns(artifactdb.ArtifactDBWarning, match="through the macro WHICH"):
            build('#define WHICH "number.h"\\n#include WHICH')
    """
    containers.run(BUILD, job, HEADERS=containers.folder)
    assert containers.entries("cupy") == []


def test_in_the_mode_off_it_keeps_its_own_cache(containers):
    containers.run(BUILD, "build('#define NUMBER 1')", HEADERS=containers.folder, ARTIFACTDB_MODE="off")
    assert len(list(containers.home.rglob("*.ltoir"))) == 1


ON_THE_GPU = {
    "expressions": "answer = (cupy.sort(-x) ** 2).sum() - cupy.cumsum(x)[-1] * 5 - x[x > 8].max() * 2",
    "fusion": "answer = cupy.fuse(kernel_name='twice')(lambda x: cupy.sum(x + x))(x) - 48",
    "template": """
        source = "template <int N> __global__ void fill(long* out) { *out = N; }"
        cupy.RawModule(code=source, name_expressions=["fill<42>"]).get_function("fill<42>")((1,), (1,), (x,))
        answer = x[0]
    """,
    "nvcc": """
        source = 'extern "C" __global__ void fill(long* out) { *out = 42; }'
        cupy.RawKernel(source, "fill", backend="nvcc")((1,), (1,), (x,))
        answer = x[0]
    """,
    "python": """
        from cupyx import jit

        @jit.rawkernel()
        def fill(out):
            out[0] = 42

        fill[1, 1](x)
        answer = x[0]
    """,
}


@pytest.mark.gpu
@pytest.mark.parametrize("way", ON_THE_GPU)
def test_a_served_kernel_gives_the_right_numbers(containers, way):
    job = "import cupy; x = cupy.arange(10)", ON_THE_GPU[way], "print(int(answer))"
    assert containers.run(*job) == containers.frozen(*job) == "42"
    assert containers.compiles() == len(containers.entries("cupy")) > 0
    assert list(containers.home.rglob("*.cubin")) == []
    assert containers.run(*job, ARTIFACTDB_MODE="check") == "42"
