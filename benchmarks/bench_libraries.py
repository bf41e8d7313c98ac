"""Each library's first call: in a new container below `artifactdb run --mode frozen`, and with its own folder kept.

The programs run in tox's environment `libraries`. On a host with a GPU, others run, in this Python.
"""

import statistics
import sys
import tempfile
import textwrap
from pathlib import Path

from artifactdb.targets import nvidia
from artifactdb.toolchains import cpp
from benchmarks import library_jobs
from benchmarks.harness import ROOT, print_table
from tests.libraries.conftest import BYTECODE
from tests.support import compile_c, environment, run, write

HAS_GPU = nvidia.current_arch() is not None
PYTHON = Path(sys.executable) if HAS_GPU else ROOT / ".tox/libraries/bin/python"
PROGRAMS = library_jobs.ON_A_GPU if HAS_GPU else library_jobs.WITHOUT_A_GPU
ROUNDS = 3


def main() -> None:
    rows = []
    for name, (before, call) in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as folder:
            cold, own, ours = measure(Path(folder), before, call)
        is_met = ours <= max(1.1 * own, own + 20)
        rows.append(
            [name, *(f"{each:,.0f}" for each in (cold, own, ours)), f"{ours / own:.2f}", "met" if is_met else "MISSED"]
        )
    print_table(
        ["First call, ms", "Cold", "Own folder", "artifactdb", "Time ratio", "At most 1.1, or 20 ms more"], rows
    )


def measure(folder: Path, before: str, call: str) -> tuple[float, float, float]:
    timed = f"started = time.perf_counter()\n{call}\nprint((time.perf_counter() - started) * 1000)"
    script = write(folder / "job.py", f"import os, time\n{textwrap.dedent(before)}\n{timed}")
    variables = BYTECODE | {
        "PATH": f"{PYTHON.parent}:{environment()['PATH']}",
        "XDG_CACHE_HOME": None,
        "HEADERS": folder,
        "ARTIFACTDB_PATH": folder / "kernels.db",
        "CUDA_HOME": cpp.cuda_home(),
        "FLASHINFER_CUDA_ARCH_LIST": "9.0a",
        "FLASHINFER_NO_DOWNLOAD": 1,
        "TILELANG_DEFAULT_TARGET": '{"kind":"cuda","arch":"sm_90a"}',
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    if not HAS_GPU:
        variables["LIBRARY_PATH"] = compile_c(write(folder / "stubs/libcuda.so", ""), "").parent

    def first_call(home: str, mode: str | None = None) -> float:
        prefix = [PYTHON, "-m", "artifactdb", "run", "--mode", mode, "--"] if mode else []
        places = {"HOME": folder / home, "JAX_COMPILATION_CACHE_DIR": folder / home / "jax"}
        return float(run(*prefix, PYTHON, script, **variables, **places).stdout.split()[-1])

    cold = first_call("kept")
    first_call("builder", "normal")
    pairs = [(first_call("kept"), first_call(f"new{number}", "frozen")) for number in range(ROUNDS)]
    own, ours = map(statistics.median, zip(*pairs, strict=True))
    return cold, own, ours
