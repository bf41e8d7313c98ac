"""FlyDSL imports torch and has an LLVM of its own, so it runs in a few child processes that each check many things.

The children are the functions of `flydsl_children.py`.
"""

import pytest

from tests import flydsl_support
from tests.support import ROOT, python, sql, write

CHILDREN = ROOT / "tests" / "kinds" / "flydsl_children.py"


def test_an_artifact_is_stored_by_one_process_and_run_by_another(path, tmp_path):
    runtime, variables = flydsl_support.build_runtime(tmp_path), flydsl_support.compiler_variables(tmp_path)
    write(tmp_path / "rocm" / ".info" / "version", "6.4.1\n")
    write(tmp_path / "removed_later.py", "def initialise(module): pass")
    assert python(CHILDREN, "build", path, runtime, cwd=tmp_path, **variables) == "built"
    assert set(sql(path, "SELECT kind, arch, cuda_version FROM artifacts")) == {("flydsl", "gfx942", None)}

    (tmp_path / "removed_later.py").unlink()
    # The same functions in another script, on a host that has no ROCm to compile with.
    other = write(tmp_path / "other.py", CHILDREN.read_text())
    assert python(other, "use", path, runtime, cwd=tmp_path, ARCH="gfx942", ROCM_PATH=tmp_path / "none") == "used"

    # None of these imports FlyDSL.
    look = "import artifactdb, sys; print('fill' in artifactdb.Store(sys.argv[1]), 'flydsl' in sys.modules)"
    write(tmp_path / "newer" / "flydsl-9.0.dist-info" / "METADATA", "Name: flydsl\nVersion: 9.0\n")
    write(tmp_path / "rocm7" / ".info" / "version", "7.0.0\n")
    for changed, hit in [
        ({}, True),
        ({"FLYDSL_GPU_ARCH": "gfx950"}, False),
        ({"FLYDSL_COMPILE_OPT_LEVEL": 0}, False),
        ({"ROCM_PATH": tmp_path / "rocm7"}, False),
        ({"PYTHONPATH": f"{tmp_path / 'newer'}:{ROOT}"}, False),
    ]:
        assert python(look, path, **variables | changed) == f"{hit} False", changed

    absent = "import artifactdb, sys; sys.modules['flydsl'] = None; artifactdb.Store(sys.argv[1]).get('fill')"
    with pytest.raises(AssertionError, match=r"Install artifactdb with the extra \[flydsl\]"):
        python(absent, path, ARTIFACTDB_STRICT=1, **variables)


def test_the_example_compiles_once(tmp_path):
    variables = flydsl_support.compiler_variables(tmp_path)
    first, second = (python(ROOT / "examples" / "flydsl_fill.py", **variables) for _ in range(2))
    assert first == f"compiling for 64 threads\n{second}"
    assert "fly.ptr.store" in second
