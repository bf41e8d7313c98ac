import pytest

from artifactdb import SettingError, Store, Target
from artifactdb.addresses import Variant
from artifactdb.core import match
from artifactdb.core.selection import select
from artifactdb.targets.arch import serves
from tests.support import compile_c, python


@pytest.mark.parametrize(
    ("arch", "spellings"),
    [
        ("sm_90", ["90", "9.0", "sm90", " SM_90\n", "compute_90", 90, 9.0, (9, 0)]),
        ("sm_90a", ["90a", "9.0a", "SM90A", "sm_90a"]),
        ("sm_100f", ["10.0f", "sm100f"]),
        ("gfx942", ["GFX942", "gfx942:sramecc+:xnack-"]),
    ],
)
def test_an_arch_is_read_as_people_type_it(arch, spellings):
    assert {Target(each).arch for each in spellings} == {arch}


@pytest.mark.parametrize("text", ["9", "hopper", "sm_90,sm_80", "x86_64"])
def test_an_unclear_arch_is_refused(text):
    with pytest.raises(SettingError, match="such as sm_90a"):
        Target(text)


def test_the_arch_comes_from_the_argument_then_our_variable_then_the_compilers(path, monkeypatch):
    assert Store(path).target.arch is None
    monkeypatch.setenv("CUTE_DSL_ARCH", "sm_80")
    assert Store(path).target.arch == "sm_80"
    monkeypatch.setenv("ARTIFACTDB_ARCH", "sm_90a")
    assert Store(path).target.arch == "sm_90a"
    assert Store(path, target=Target("sm_100a")).target.arch == "sm_100a"


def test_each_gpu_and_cuda_version_has_a_variant_of_its_own(path):
    targets = [
        Target("sm_90a", "12.9"),
        Target("sm_90a", "13.0"),
        Target("sm_100a", "12.9"),
        Target("sm_90a"),
        Target(),
    ]
    for _ in range(2):
        for target in targets:
            assert Store(path, target=target).get_or_compile("key", repr(target).encode) == repr(target).encode()
    assert Store(path, target=Target("9.0", "cuda 12.9")).get("key") == repr(targets[0]).encode()
    assert Store(path, target=targets[1]).delete("key")
    assert len(Store(path).entries()) == 4


@pytest.mark.parametrize(
    ("code", "served"),
    [
        ("sm_100a", "sm_100 sm_100a"),
        ("sm_100f", "sm_100 sm_100a sm_100f sm_103 sm_103a sm_103f"),
        ("sm_100", "sm_100 sm_100a sm_100f sm_103 sm_103a sm_103f"),
        ("sm_103f", "sm_103 sm_103a sm_103f"),
        ("sm_120f", "sm_121a"),
        ("sm_90a", "sm_90 sm_90a"),
        ("sm_80", "sm_80"),
        ("gfx942", "gfx942"),
    ],
)
def test_code_serves_the_targets_that_cuda_says_it_runs_on(code, served):
    targets = "sm_80 sm_86 sm_90 sm_90a sm_100 sm_100a sm_100f sm_101a sm_103 sm_103a sm_103f sm_110a sm_121a gfx942"
    assert [each for each in (*targets.split(), None) if serves(code, each)] == served.split()


def test_data_serves_a_family_only_if_it_was_stored_for_one(path):
    def get(key, *archs):
        return [Store(path, target=arch).get(key) for arch in archs]

    for arch in ("sm_100", "sm_100a", "sm_100f"):
        Store(path, target=arch).put(arch, b"x")
    assert get("sm_100", "sm_100a", "sm_100f", "10.3") == [b"x", None, None]
    assert get("sm_100a", "10.0", "sm_100f", "10.3") == [b"x", None, None]
    assert get("sm_100f", "sm_100a", "sm_100f", "10.3", "12.0") == [b"x", b"x", b"x", None]


def test_a_family_and_its_first_gpu_keep_their_own_entries(path):
    for arch in ("sm_100a", "sm_100f"):
        assert Store(path, target=arch).get_or_compile("key", arch.encode) == arch.encode()
    assert Store(path, target="sm_100f").delete("key")
    assert [entry.arch for entry in Store(path).entries()] == ["sm_100a"]


def test_a_bundle_for_a_gpu_takes_its_familys_code_but_a_removal_does_not(path, tmp_path):
    for arch in ("sm_100a", "sm_100f", "sm_103a", "sm_120f"):
        Store(path, target=arch).put(arch, b"x")
    Store(path).export(tmp_path / "bundle.db", arch="10.3")
    assert [entry.arch for entry in Store(tmp_path / "bundle.db").entries()] == ["sm_100f", "sm_103a"]
    assert select(arch="sm_100f").archs == ("sm_100f",)
    assert select(arch="10.3").archs == ("sm_103", "sm_103a", "sm_103f")


@pytest.mark.parametrize(
    ("kind", "code", "target", "variable", "fits"),
    [
        ("cute", "sm_100a", "sm_100f", "sm_100f", False),
        ("cute", "sm_100a", "sm_100", "sm_100", False),
        ("cute", "sm_100a", "sm_100", "", True),
        ("cute", "sm_100", "sm_100", "sm_100", True),
        ("cute", "sm_100f", "sm_103a", "", True),
        ("cute", "sm_90a", "sm_90", "sm_90", True),
        ("triton", "sm_100a", "sm_100f", "sm_100f", True),  # Triton cannot build for a family.
        ("triton", "sm_103a", "sm_100f", "sm_100f", False),
    ],
)
def test_each_compiler_is_held_to_what_it_was_asked_for(kind, code, target, variable, fits, monkeypatch):
    monkeypatch.setenv("CUTE_DSL_ARCH", variable)
    assert match.fits(Variant(kind, code, None, "{}"), target) == fits


DRIVER = """
    static const int majors[] = {MAJORS};
    int initialised, current, nvml_starts;
    int cuInit(int flags) { initialised = 1; return 0; }
    int cuDeviceGetCount(int* count) { *count = 2; return initialised ? 0 : 3; }
    int cuDeviceGetAttribute(int* value, int which, int device) { *value = which == 75 ? majors[device] : 0; return 0; }
    int cuCtxGetDevice(int* device) { *device = current; return 0; }
    int nvmlInit_v2(void) { nvml_starts++; return 0; }
    int nvmlShutdown(void) { return 0; }
    int nvmlDeviceGetCount_v2(int* count) { *count = 2; return 0; }
    int nvmlDeviceGetHandleByIndex_v2(int index, const int** handle) { *handle = &majors[index]; return 0; }
    int nvmlDeviceGetCudaComputeCapability(int* handle, int* major, int* minor) {
        *major = *handle, *minor = 0;
        return 0;
    }
"""
ON_TWO_GPUS = """
    import ctypes, artifactdb
    driver = ctypes.CDLL("libcuda.so.1")
    initialised, current = (ctypes.c_int.in_dll(driver, name) for name in ("initialised", "current"))
    store = artifactdb.Store()
    kernel = store.cached(lambda: store.target.arch.encode())
    print(initialised.value)
    for current.value in (0, 0, 0, 1, 1, 1, 0):
        print(kernel().decode())
    print(initialised.value, kernel.cache_info().misses)
"""


@pytest.mark.parametrize(
    ("majors", "expected"),
    [("9, 9", f"0 {'sm_90a ' * 7}0 1"), ("8, 9", f"0 {'sm_80 ' * 3}{'sm_90a ' * 3}sm_80 1 2")],
    ids=["alike", "different"],
)
def test_each_gpu_gets_its_own_kernel_and_cuda_is_initialised_only_if_they_differ(tmp_path, majors, expected):
    assert on_two_gpus(tmp_path, majors, ON_TWO_GPUS) == expected.split()


@pytest.mark.parametrize(("majors", "archs"), [("9, 9", ["sm_90a", "sm_90a"]), ("8, 9", ["sm_80", "sm_90a"])])
def test_a_program_that_has_initialised_cuda_does_not_wait_for_nvml(tmp_path, majors, archs):
    code = """
        import ctypes, artifactdb
        (driver := ctypes.CDLL("libcuda.so.1")).cuInit(0)
        for ctypes.c_int.in_dll(driver, "current").value in (0, 1):
            print(artifactdb.Store().target.arch)
        print(ctypes.c_int.in_dll(ctypes.CDLL("libnvidia-ml.so.1"), "nvml_starts").value)
    """
    assert on_two_gpus(tmp_path, majors, code) == [*archs, "0"]


@pytest.mark.parametrize("before", ["", "ctypes.CDLL('libcuda.so.1')"], ids=["not loaded", "loaded"])
def test_an_empty_library_in_the_drivers_place_means_no_gpu(tmp_path, before):
    code = f"""
        import ctypes, artifactdb
        {before}
        store = artifactdb.Store()
        print(store.target.arch, store.cached(lambda: b"built")().decode())
    """
    assert with_driver(tmp_path, "", code) == ["None", "built"]


def on_two_gpus(folder, majors, code):
    return with_driver(folder, DRIVER.replace("MAJORS", majors), code)


def with_driver(folder, source, code):
    """CI has no GPU, so a small C library answers in the driver's place."""
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        compile_c(folder / "driver.so", source).rename(folder / name)
    return python(code, LD_LIBRARY_PATH=folder, CUDA_VISIBLE_DEVICES=None).split()
