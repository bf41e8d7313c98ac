"""The PostgreSQL tier on loopback: a hit beside a compile, and what ranks and single operations cost the server.

Clients log in with a password (SCRAM), and the server syncs its commits to disk.
"""

import importlib
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from artifactdb import Store
from benchmarks.harness import in_fresh_process, print_table, verdict
from tests.postgres import Database, PgBouncer, Postgres
from tests.repository.postgres.relay import Relay

ROUNDS = 2
SIZES = range(512, 17 * 512, 512)
RANKS_PER_HOST = 8
KEYS = 10
# Like the softmax kernel: this long to compile, and this large when compressed.
COMPILE_S = 0.25
KERNEL_BYTES = 8000
OPERATIONS = 50
# Longer than a connection lingers.
APART_S = 0.08

GPU = {"CUTE_DSL_ARCH": "sm_90a", "QUACK_ARCH": "90"}
# All hosts share this machine's cores with the server, which must not pass for an outage.
PATIENT = {"ARTIFACTDB_REMOTE_TIMEOUT": 60}


def main() -> None:
    with Postgres(fsync="on", shared_preload_libraries="pg_stat_statements") as server:
        hit_beside_compile(server)
        load_by_ranks(server)
        cost_by_operation(server)


def hit_beside_compile(server: Postgres) -> None:
    compiles, first, apart, in_a_run = [], [], [], []
    for _ in range(ROUNDS):
        url = server.database().url()
        compiles += in_fresh_process(compile_softmax, url, **GPU)[1:]
        times, times_in_a_run = in_fresh_process(hit_softmax, url, **GPU)
        first.append(times[0])
        apart += times[1:]
        in_a_run += times_in_a_run[1:]
    compile_ms = statistics.median(compiles)

    def row(label: str, times: list[float]) -> list[str]:
        hit_ms = statistics.median(times)
        return [label, f"{hit_ms:.1f}", f"{compile_ms:.0f}", *verdict(compile_ms / hit_ms, at_least=20)]

    print("QuACK's softmax from the server: fetched, verified, copied to the local file and loaded.\n")
    print_table(
        ["Remote hit", "ms", "Compile, ms", "Times faster", "Target", ""],
        [row("On a new connection", apart), row("Right after another", in_a_run)],
    )
    logins = []
    for _ in range(OPERATIONS):
        time.sleep(APART_S)
        started = time.perf_counter()
        with psycopg.connect(url):
            logins.append((time.perf_counter() - started) * 1000)
    print(f"Logging in alone takes {statistics.median(logins):.1f} ms.")
    print(f"A process's first hit takes {statistics.median(first):.0f} ms, with importing the driver.\n")


def compile_softmax(url: str) -> list[float]:
    import cutlass
    from quack.softmax import Softmax

    with new_store(url) as store:
        for n in SIZES:
            store.get_or_compile(n, lambda n=n: Softmax.compile.__wrapped__(cutlass.BFloat16, cutlass.BFloat16, n))
        return [entry.compile_ms for entry in store.entries()]


def hit_softmax(url: str) -> list[list[float]]:
    importlib.import_module("tvm_ffi")  # Any hit pays for this, and so does a compile.
    # A process loads each library once, so no kernel is asked for twice.
    return [time_hits(url, SIZES[::2], APART_S), time_hits(url, SIZES[1::2], 0)]


def time_hits(url: str, sizes: range, pause_s: float) -> list[float]:
    times = []
    with new_store(url) as store:
        for n in sizes:
            time.sleep(pause_s)
            started = time.perf_counter()
            kernel = store.get_or_compile(n, never)
            times.append((time.perf_counter() - started) * 1000)
            assert callable(kernel)
    return times


def load_by_ranks(server: Postgres) -> None:
    rows = []
    for ranks in (8, 32, 128):
        database = server.database()
        for state in ("empty", "filled"):
            with measured(server, database) as (url, cost):
                compiles = in_fresh_process(run_ranks, url, ranks, **PATIENT)
            rows.append([ranks, state, compiles, *cost.per(ranks)])
    print(f"New hosts of {RANKS_PER_HOST} ranks each, which all need the same {KEYS} kernels. Costs are per rank.\n")
    print_table(["Ranks", "Server", "Compiles", *Cost.HEADINGS], rows)


def run_ranks(url: str, ranks: int) -> int:
    for module in ("sql.migrate", "sqlite.leases", "sqlite.space", "postgres.entries", "postgres.leases"):
        importlib.import_module(f"artifactdb.repository.{module}")  # Once for all ranks.
    fork = multiprocessing.get_context("fork")
    start, compiles = fork.Barrier(ranks), fork.Value("i", 0)

    def build() -> bytes:
        with compiles.get_lock():
            compiles.value += 1
        time.sleep(COMPILE_S)
        return os.urandom(KERNEL_BYTES)

    def rank(path: Path) -> None:
        with Store(path, remote=url, strict=True) as store:
            start.wait()
            for key in range(KEYS):
                store.get_or_compile(key, build)

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(number // RANKS_PER_HOST), "kernels.db") for number in range(ranks)]
        processes = [fork.Process(target=rank, args=[path]) for path in paths]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    assert not any(process.exitcode for process in processes)
    return compiles.value


def cost_by_operation(server: Postgres) -> None:
    database, rows = server.database(), []
    with PgBouncer(database) as bouncer:
        for label, operation in (
            ("A miss, with its lease and publication", publish),
            ("A hit on a new connection", hit_apart),
            ("A hit right after another", hit_in_a_run),
            ("One look while another host compiles", poll),
        ):
            with measured(server, database) as (url, cost):
                in_fresh_process(operation, url, "direct", **PATIENT)
            before = server.cpu_seconds + bouncer.cpu_seconds
            in_fresh_process(operation, bouncer.database.url(), "pooled", **PATIENT)
            pooled_ms = (server.cpu_seconds + bouncer.cpu_seconds - before) * 1000 / OPERATIONS
            rows.append([label, *cost.per(OPERATIONS), f"{pooled_ms:.1f}"])
    print(f"One operation on a kernel of {KERNEL_BYTES // 1000} kB, as the mean of {OPERATIONS}.\n")
    print_table(["Operation", *Cost.HEADINGS, "With PgBouncer, and its own"], rows)


def publish(url: str, namespace: str) -> None:
    for_each_key(url, namespace, lambda: random.randbytes(KERNEL_BYTES), APART_S)


def hit_apart(url: str, namespace: str) -> None:
    for_each_key(url, namespace, never, APART_S)


def hit_in_a_run(url: str, namespace: str) -> None:
    for_each_key(url, namespace, never, 0)


def poll(url: str, namespace: str) -> None:
    with new_store(url, namespace) as builder, new_store(url, namespace) as waiter, builder.claim("slow"):
        request = waiter.resolver.request("slow")
        lease = waiter.resolver.chain.remote.lease(request.slot, request.name)
        for _ in range(OPERATIONS):
            assert not lease.try_take()
            assert waiter.get("slow") is None


def for_each_key(url: str, namespace: str, build: Callable[[], bytes], pause_s: float) -> None:
    with new_store(url, namespace) as store:
        for key in range(OPERATIONS):
            store.get_or_compile(key, build)
            time.sleep(pause_s)


@dataclass
class Cost:
    HEADINGS = ("Queries", "Connections", "kB", "Server's CPU, ms")

    queries: int = 0
    connections: int = 0
    bytes: int = 0
    cpu_s: float = 0.0

    def per(self, count: int) -> list[str]:
        totals = (self.queries, self.connections, self.bytes / 1000, self.cpu_s * 1000)
        return [f"{total / count:.1f}" for total in totals]


@contextmanager
def measured(server: Postgres, database: Database) -> Iterator[tuple[str, Cost]]:
    """A URL, and what its use will have cost. Every statement counts as a query, BEGIN and COMMIT too."""
    cost, admin = Cost(), Database(server.port, "postgres")
    admin.sql("CREATE EXTENSION IF NOT EXISTS pg_stat_statements; SELECT pg_stat_statements_reset()")
    before = server.cpu_seconds
    with Relay(database) as relay:
        yield relay.database.url(), cost
    cost.cpu_s, cost.connections, cost.bytes = server.cpu_seconds - before, relay.connections, relay.bytes
    cost.queries = int(admin.value("SELECT sum(calls) FROM pg_stat_statements WHERE userid = 'writer'::regrole"))


@contextmanager
def new_store(url: str, namespace: str = "default") -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder:
        options = {"namespace": namespace, "remote": url, "sources": (), "strict": True}
        with Store(Path(folder, "kernels.db"), **options) as store:
            yield store


def never() -> bytes:
    raise AssertionError("this should have been a hit")
