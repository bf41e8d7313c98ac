import pytest

from tests import flydsl_support
from tests.flydsl_support import FILL_KERNEL
from tests.support import sql


@pytest.fixture(autouse=True)
def _for_an_amd_gpu(programs, tmp_path):
    programs.server = "_flydsl_server"
    programs.variables = flydsl_support.compiler_variables(tmp_path) | programs.variables


def test_a_second_process_compiles_nothing(programs, path):
    show = "print(compile_fill()._keepalive.ir, *fill.cache_info())"
    cold = programs.forked(FILL_KERNEL, show)
    other_arch = """
        import os
        os.environ["FLYDSL_GPU_ARCH"] = "gfx950"
        with pytest.raises(artifactdb.FrozenMissError, match="the arch is gfx950 .was gfx942"):
            compile_fill()
    """
    warm = programs.fresh(FILL_KERNEL, show, other_arch, ARTIFACTDB_MODE="frozen")
    assert cold.endswith(" 0 1 1 1") and warm == cold.removesuffix(" 0 1 1 1") + " 1 0 1 1"
    assert sql(path, "select namespace, name, arch, hits from artifacts") == [("flydsl", "fill", "gfx942", 1)]
    assert programs.own_files() == []


def test_processes_that_miss_together_compile_once(programs, tmp_path):
    programs.forked(
        FILL_KERNEL,
        """
        import multiprocessing
        from flydsl.compiler.jit_function import MlirCompiler

        context = multiprocessing.get_context("fork")
        compiles, all_missed = context.Value("i"), context.Barrier(3)
        lower = MlirCompiler.compile

        def counted(*args, **kwargs):
            with compiles.get_lock():
                compiles.value += 1
            return lower(*args, **kwargs)

        def miss_then_compile():
            manager = flyc.jit_function.JitCacheManager
            get = manager.get
            manager.get = lambda *args: (get(*args), all_missed.wait())[0]
            compile_fill()

        MlirCompiler.compile = counted
        ranks = [context.Process(target=miss_then_compile) for _ in range(3)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
        assert [rank.exitcode for rank in ranks] == [0, 0, 0] and compiles.value == 1
        """,
    )


def test_its_switches_still_work(programs, path):
    programs.forked(FILL_KERNEL, "compile_fill(); assert fill.cache_info() is None", FLYDSL_RUNTIME_ENABLE_CACHE=0)
    assert not path.exists()
    run_only = "with pytest.raises(RuntimeError, match='no usable AOT cache'): compile_fill()"
    programs.forked(FILL_KERNEL, run_only, FLYDSL_RUNTIME_RUN_ONLY=1)
    programs.forked(FILL_KERNEL, "assert compile_fill() is None", COMPILE_ONLY=1)
    programs.forked(FILL_KERNEL, "compile_fill()", FLYDSL_RUNTIME_RUN_ONLY=1)
    optimised = "with pytest.raises(artifactdb.FrozenMissError): compile_fill()"
    programs.forked(FILL_KERNEL, optimised, FLYDSL_COMPILE_OPT_LEVEL=3, ARTIFACTDB_MODE="frozen")


def test_compile_only_launches_nothing_and_keeps_no_timings(programs, path):
    """A launch would abort here, for want of the HIP runtime."""
    code = """
        from flydsl.autotune import Config, autotune

        pointer = flyc.from_c_void_p(fx.Float32, 4096)
        fill(pointer, 1.0)
        compile_fill()(pointer, 1.0)
        tuned = autotune([Config()], key=[], do_bench=lambda call, **_: call() or 1.0)(fill)
        tuned(pointer, 1.0)
        assert tuned.cache
    """
    for _ in ("a miss", "a hit"):
        programs.forked(FILL_KERNEL, code, ARTIFACTDB_MODE="compile-only")
    assert sql(path, "select name, hits from artifacts") == [("fill", 1)]
    assert programs.own_files() == []


def test_an_artifact_that_it_rejects_is_replaced(programs, path):
    programs.forked(
        FILL_KERNEL,
        """
        artifact, manager = compile_fill()._keepalive, fill.cache_manager
        [key] = manager.memory_cache
        assert key in manager and "0" * 64 not in manager
        with manager.compile_lock(key, accept_cached=lambda _: False) as (existing, write):
            assert existing is None
            artifact._ktrace_names = {"rebuilt": 1}
            write(artifact)
        """,
    )
    assert programs.forked(FILL_KERNEL, "print(compile_fill()._keepalive._ktrace_names)") == "{'rebuilt': 1}"
