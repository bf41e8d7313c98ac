import functools
import hashlib
import http.server
import threading

import pytest

from artifactdb.toolchains import cpp
from tests.support import compile_c, write

MODULE = """
    from pathlib import Path
    from flashinfer.jit import core

    def spec(*flags):
        project = Path(os.environ["PROJECT"])
        return core.gen_jit_spec("answer", [project / "answer.cu"], extra_cuda_cflags=list(flags))
"""
SOURCE = """
    #include <tvm/ffi/c_api.h>
    #include "number.h"

    extern "C" int __tvm_ffi_answer(void*, const TVMFFIAny*, int32_t, TVMFFIAny* result) {
      result->type_index = kTVMFFIInt;
      result->v_int64 = NUMBER;
      return 0;
    }
"""
CUTE = """
    import cutlass, cutlass.cute as cute, torch
    from flashinfer.jit.cute_dsl_core import build_and_load_cute_dsl_kernel

    @cute.jit
    def double(values: cute.Tensor):
        values[0] = values[0] * 2

    def compile_it():
        vector = cute.runtime.make_fake_compact_tensor(cutlass.Int32, (1,), memspace=cutlass.AddressSpace.generic)
        return cute.compile(double, vector, options="--enable-tvm-ffi")

    def doubled(number):
        values = torch.tensor([number], dtype=torch.int32)
        build_and_load_cute_dsl_kernel("arithmetic", "double", compile_it, [os.environ["HELPER"]])(values)
        return int(values)
"""
TUNING = """
    import torch
    from flashinfer.autotuner import AutoTuner, TunableRunner, TuningConfig, autotune

    class Runner(TunableRunner):
        def get_valid_tactics(self, inputs, profile):
            return [0, 1, 2]

        def forward(self, inputs, tactic=-1, **options):
            pass

    # The stopwatch stands in for a GPU's.
    AutoTuner._profile_single_kernel = lambda self, runner, inputs, tactic, *_, **__: 1 + abs(tactic - FASTEST)
    torch.cuda.is_current_stream_capturing = lambda: False

    def tuned(size=8):
        with autotune():
            return AutoTuner.get().choose_one("gemm", [Runner()], TuningConfig(), [torch.zeros(size)])[1]
"""


@pytest.fixture(autouse=True)
def _offline(containers):
    containers.variables |= {"FLASHINFER_CUDA_ARCH_LIST": "9.0a", "FLASHINFER_NO_DOWNLOAD": 1}


def test_a_module_is_served_without_nvcc_until_a_header_or_flag_changes(containers):
    project, toolkit = containers.folder / "project", cpp.cuda_home()
    write(project / "answer.cu", SOURCE), write(project / "number.h", "#define NUMBER 42")
    driver = compile_c(containers.folder / "stubs/libcuda.so", "").parent
    answer = "print(spec().build_and_load().answer())"
    assert containers.run(MODULE, answer, PROJECT=project, CUDA_HOME=toolkit, LIBRARY_PATH=driver) == "42"
    moved = project.rename(containers.folder / "moved")
    bare = {"PROJECT": moved, "CUDA_HOME": containers.folder / "none"}
    assert containers.frozen(MODULE, answer, FLASHINFER_DISABLE_JIT=1, **bare) == "42"
    others = f"""
        spec().build()
        with pytest.raises(artifactdb.FrozenMissError):
            spec("-DOTHER").build()
        open({str(moved / "number.h")!r}, "w").write("#define NUMBER 43")
        with pytest.raises(artifactdb.FrozenMissError, match="number.h"):
            spec().build()
    """
    containers.frozen(MODULE, others, **bare)


def test_a_cute_kernel_is_served_until_a_source_changes(containers):
    helper = write(containers.folder / "helper.py", "TILE = 1")
    assert containers.run(CUTE, "print(doubled(21))", HELPER=helper) == "42"
    assert containers.frozen(CUTE, "print(doubled(21))", HELPER=helper) == "42"
    write(helper, "TILE = 2")
    with pytest.raises(AssertionError, match=r"(?s)FrozenMissError.*sources_hash is"):
        containers.frozen(CUTE, "print(doubled(21))", HELPER=helper)


def test_a_download_is_served_with_no_network(containers):
    write(containers.folder / "site/gemm/kernel.cubin", "code")
    job = f"""
        from flashinfer.jit import cubin_loader
        data = cubin_loader.get_artifact("gemm/kernel.cubin", {hashlib.sha256(b"code").hexdigest()!r})
        print(data, (cubin_loader.FLASHINFER_CUBIN_DIR / "gemm/kernel.cubin").read_text())
    """
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=containers.folder / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = {"FLASHINFER_CUBINS_REPOSITORY": f"http://127.0.0.1:{server.server_port}/", "no_proxy": "*"}
        first = containers.run(job, FLASHINFER_NO_DOWNLOAD=None, **site)
        server.shutdown()
    assert first == containers.frozen(job, **site) == "b'code' code"


def test_a_tuning_result_is_served_for_its_shape_but_not_to_ranks_that_might_disagree(containers):
    assert containers.run(TUNING, "FASTEST = 1; print(tuned())") == "1"
    assert containers.frozen(TUNING, "FASTEST = 2; print(tuned(), tuned(16))") == "1 2"
    assert containers.frozen(TUNING, "FASTEST = 2; print(tuned())", WORLD_SIZE=2) == "2"


@pytest.mark.gpu
def test_a_served_kernel_gives_the_right_numbers(containers):
    job = """
        import flashinfer, torch
        keys, values = torch.randn(2, 300, 4, 128, dtype=torch.float16, device="cuda")
        query = torch.randn_like(keys[0])
        weights = (torch.einsum("hd,nhd->hn", query.float(), keys.float()) / 128**0.5).softmax(-1)
        attention = flashinfer.single_decode_with_kv_cache(query, keys, values)
        torch.testing.assert_close(attention, torch.einsum("hn,nhd->hd", weights.half(), values), atol=2e-3, rtol=1e-2)

        gated = torch.nn.functional.silu(query[:, :64]) * query[:, 64:]
        torch.testing.assert_close(flashinfer.activation.silu_and_mul(query), gated, atol=2e-3, rtol=1e-2)
    """
    containers.variables["FLASHINFER_CUDA_ARCH_LIST"] = None
    containers.run(job)
    containers.frozen(job)
    containers.frozen(job, FLASHINFER_DISABLE_JIT=1, CUDA_HOME=containers.folder / "none")
    assert [kind for _, kind in containers.entries("flashinfer")].count("built") == 2


@pytest.mark.gpu
def test_a_result_that_the_gpu_timed_is_served(containers):
    job = """
        import torch
        from flashinfer.autotuner import AutoTuner, TunableRunner, TuningConfig, autotune

        class Runner(TunableRunner):
            def get_valid_tactics(self, inputs, profile):
                return [0, 1, 2]

            def forward(self, inputs, tactic=-1, **options):
                for _ in range(1 if tactic == int(os.environ["FASTEST"]) else 20):
                    inputs[0] @ inputs[0]

        with autotune():
            inputs = [torch.zeros(1024, 1024, device="cuda")]
            print(AutoTuner.get().choose_one("gemm", [Runner()], TuningConfig(), inputs)[1])
    """
    assert containers.run(job, FASTEST=1) == containers.frozen(job, FASTEST=2) == "1"
