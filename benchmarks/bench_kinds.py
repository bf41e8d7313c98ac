"""Triton and FlyDSL kernels: a hit in a new process, and the bytes on disk, beside each compiler's own cache."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import artifactdb
from benchmarks.harness import disk_usage, in_fresh_process, print_table, verdict
from tests import flydsl_support

ROUNDS = 5
MATMULS = list(itertools.product(itertools.product((64, 128), (64, 128, 256), (32, 64)), ("fp16", "bf16")))
# The number of multiply-adds that each FlyDSL kernel unrolls.
FLYDSL_SIZES = {"small": range(1, 25), "large": range(1500, 1512)}


def times_of(hit: Callable[[Any], Any], keys: Iterable[Any]) -> list[float]:
    """The time of the first hit, which pays for whatever is done once, and the median of the others, in ms."""
    times, held = [], []
    for key in keys:
        started = time.perf_counter()
        held.append(hit(key))
        times.append((time.perf_counter() - started) * 1000)
    assert all(held)
    return [times[0], statistics.median(times[1:])]


def triton_hits(side: str, path: str) -> list[float]:
    import triton

    from tests.triton_kernels import HOPPER, matmul_source

    def compile_matmul(key: Any) -> Any:
        return triton.compile(matmul_source(*key), target=HOPPER)

    if side == "own":
        return times_of(compile_matmul, MATMULS)
    with artifactdb.Store(path, sources=(), target="sm_90a", strict=True) as store:
        return times_of(store.get if side == "ours" else lambda key: store.put(key, compile_matmul(key)), MATMULS)


def flydsl_hits(side: str, path: str, size: str) -> list[float]:
    from flydsl.compiler.jit_function import JitCacheManager

    keys, own = list(map(str, FLYDSL_SIZES[size])), JitCacheManager(Path(path).with_name("flydsl"))
    if side == "own":
        return times_of(own.get, keys)
    with artifactdb.Store(path, sources=(), strict=True) as store:
        if side == "fill":
            for key in keys:
                artifact = _compile_polynomial(int(key))
                own.set(key, artifact)
                store.put(key, artifact)
        return times_of(store.get, keys)


def _compile_polynomial(degree: int) -> Any:
    import flydsl.compiler as flyc
    import flydsl.expr as fx

    @flyc.kernel
    def polynomial(data: fx.Pointer):
        total = x = fx.ptr_load(data + fx.thread_idx.x)
        for power in fx.range_constexpr(degree):
            total = total * x + 1 / (power + 2)
        fx.ptr_store(total, data + fx.thread_idx.x)

    @flyc.jit
    def launch(data: fx.Pointer):
        polynomial(data).launch(grid=(1, 1, 1), block=(64, 1, 1))

    return flyc.compile(launch, flyc.from_c_void_p(fx.Float32, 0))._keepalive


def compare(name: str, hits: Callable[..., list[float]], *args: str, **variables: object) -> list[str]:
    in_fresh_process(hits, "fill", *args, **variables)
    runs: dict[str, list[list[float]]] = {"own": [], "ours": []}
    for _, side in itertools.product(range(ROUNDS), runs):
        runs[side].append(in_fresh_process(hits, side, *args, **variables))
    (own_first, own), (our_first, ours) = (map(statistics.median, zip(*run, strict=True)) for run in runs.values())
    return [name, *(f"{ms:.3f}" for ms in (own_first, our_first, own, ours)), *verdict(ours / own, at_most=1.25)]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        own, ours = Path(scratch, "triton"), Path(scratch, "store")
        rows = [compare("Triton matmul", triton_hits, str(ours / "kernels.db"), TRITON_CACHE_DIR=own)]
        (own_files, own_bytes), (our_files, our_bytes) = disk_usage(own), disk_usage(ours)
        variables = flydsl_support.compiler_variables(Path(scratch)) | {"ARCH": ""}
        for size in FLYDSL_SIZES:
            rows.append(compare(f"FlyDSL, {size}", flydsl_hits, f"{scratch}/{size}/kernels.db", size, **variables))

    times = ["First hit, own cache (ms)", "First hit, artifactdb", "Later hit, own cache", "Later hit, artifactdb"]
    print_table(["Kernel", *times, "Ratio of later hits", "Target", ""], rows)
    sizes = [f"{own_bytes:,} in {own_files}", f"{our_bytes:,} in {our_files}"]
    print_table(
        ["On disk", "Triton (bytes in files)", "artifactdb", "Ratio", "Target", ""],
        [[f"{len(MATMULS)} matmuls", *sizes, *verdict(our_bytes / own_bytes, at_most=0.2)]],
    )
