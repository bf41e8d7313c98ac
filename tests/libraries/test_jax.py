import socket

import pytest

from tests.support import sql

MODEL = """
    import jax, numpy

    def loss(x):
        return (x @ x.T).sum()

    def gradient(size=4):
        return float(numpy.asarray(jax.jit(jax.grad(loss))(numpy.ones((size, size), "float32"))).sum())
"""


def test_a_new_container_compiles_nothing_and_gets_the_same_numbers(containers):
    assert containers.run(MODEL, "print(gradient())") == "128.0"
    frozen = """
        jax._src.compiler.backend_compile_and_load = None
        with pytest.raises(artifactdb.FrozenMissError, match="jit_loss"):
            gradient(5)
        print(gradient())
    """
    assert containers.frozen(MODEL, frozen, JAX_COMPILATION_CACHE_DIR=containers.folder / "own") == "128.0"
    assert containers.run("\n\n", MODEL, "print(gradient())", ARTIFACTDB_MODE="check") == "128.0"
    assert containers.entries("jax") == [("jit_loss", "built")]
    assert "cpu_features" in sql(containers.path, "SELECT key FROM artifacts")[0][0]


@pytest.mark.gpu
def test_a_served_program_gives_the_right_numbers_on_the_gpu(containers):
    job, expected = "print(jax.default_backend(), gradient(256))", f"gpu {2.0 * 256**3}"
    containers.variables |= {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    assert containers.run(MODEL, job) == expected
    assert containers.frozen(MODEL, "jax._src.compiler.backend_compile_and_load = None", job) == expected
    assert containers.frozen(MODEL, job, JAX_COMPILATION_CACHE_DIR=containers.folder / "own") == expected
    assert containers.run(MODEL, job, ARTIFACTDB_MODE="check") == expected
    assert containers.entries("jax") == [("jit_loss", "built")]


def test_code_with_a_callback_and_a_cache_that_is_off_store_nothing(containers):
    assert containers.frozen("import jax; jax.jit(lambda x: jax.debug.print('{}', x))(1)") == "1"
    containers.run(MODEL, "gradient()", JAX_ENABLE_COMPILATION_CACHE="false")
    assert not containers.path.exists() or not containers.entries("jax")


RANKS = """
    import subprocess
    if "RANK" not in os.environ:
        ranks = [subprocess.Popen([sys.executable, __file__], env=os.environ | {"RANK": str(n)}) for n in range(2)]
        sys.exit(max(each.wait() for each in ranks))
"""


def test_processes_that_miss_together_compile_once(containers):
    assert containers.run(RANKS, MODEL, "assert gradient() == 128") == ""
    assert containers.compiles() == 1


def test_the_ranks_of_one_job_compile_side_by_side(containers):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    # As in XLA's shared tuning, no rank's compile ends before the other's has begun.
    job = f"""
        jax.distributed.initialize({address!r}, 2, int(os.environ["RANK"]), coordinator_bind_address={address!r})
        compile_it = jax._src.compiler.backend_compile_and_load

        def meeting(backend, module, devices, options, callbacks):
            assert ("xla_gpu_shard_autotuning", False) in options.env_option_overrides
            jax._src.distributed.global_state.client.wait_at_barrier("compiling", 60_000)
            return compile_it(backend, module, devices, options, callbacks)

        jax._src.compiler.backend_compile_and_load = meeting
        jax._src.compilation_cache.get_cache_key = lambda *given: "the same on all ranks"
        jax._src.compiler.compilation_cache.is_cache_used(jax.local_devices()[0].client)
        assert gradient() == 128
    """
    assert containers.run(RANKS, MODEL, job, JAX_CPU_COLLECTIVES_IMPLEMENTATION=None) == ""
    assert containers.compiles() == 2
