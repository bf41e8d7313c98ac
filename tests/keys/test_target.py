import pytest

from artifactdb import SettingError, Store, Target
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


DRIVER = """
    static const int majors[] = {MAJORS};
    int initialised, current;
    int cuInit(int flags) { initialised = 1; return 0; }
    int cuDeviceGetCount(int* count) { *count = 2; return 0; }
    int cuDeviceGetAttribute(int* value, int which, int device) { *value = which == 75 ? majors[device] : 0; return 0; }
    int cuCtxGetDevice(int* device) { *device = current; return 0; }
    int nvmlInit_v2(void) { return 0; }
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
    """CI has no GPU, so a small C library answers in the driver's place."""
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        compile_c(tmp_path / "driver.so", DRIVER.replace("MAJORS", majors)).rename(tmp_path / name)
    assert python(ON_TWO_GPUS, LD_LIBRARY_PATH=tmp_path, CUDA_VISIBLE_DEVICES=None).split() == expected.split()
