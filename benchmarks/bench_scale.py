"""Hits in large and busy stores and in layers, and the commands on large stores. The entries are plain bytes."""

import multiprocessing
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from artifactdb import Store, kinds
from artifactdb.core import prepare
from artifactdb.repository.packing import BATCH_BYTES
from artifactdb.repository.record import Record
from artifactdb.repository.sqlite import lookup
from benchmarks.harness import in_fresh_process, print_table, verdict

# A compressed softmax kernel.
ENTRY_BYTES = 6000
SIZES = (1000, 10_000, 100_000)
# For hits alone. The file takes 10 GB, all of which must fit in the page cache.
MOST = 1_000_000
BUNDLE_ENTRY_BYTES = 10**6
BUNDLE_ENTRIES = (500, 2000)
VARIANTS = 10_000
WRITERS = 8
ROUNDS = 7


def fill(path: Path, start: int, stop: int, size: int) -> None:
    """As `put` would, but with many entries in one transaction."""
    with Store(path, max_size="100GB") as store:
        resolver, at_once = store.resolver, max(BATCH_BYTES // size, 1)

        def record(number: int) -> Record:
            request = resolver.request((f"kernel{number % 50}", number))
            build = prepare.prepare(kinds.BYTES, random.randbytes(size), request.arch, resolver.archs, None)
            return prepare.record(request, build)

        for first in range(start, stop, at_once):
            resolver.chain.local.add([record(number) for number in range(first, min(first + at_once, stop))])


def hit_seconds(path: str, count: int, layers: list[str], in_page_cache: bool = True) -> float:
    """This thread's median CPU time for a hit on a random key."""
    with open(layers[0] if layers else path, "rb") as file:
        while file.read(2**20):
            pass
        if not in_page_cache:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    store, times = Store(path, layers=layers, max_size="100GB", strict=True), []
    for number in random.sample(range(count), 1000):
        started = time.thread_time()
        value = store.get((f"kernel{number % 50}", number))
        times.append(time.thread_time() - started)
        assert len(value) == ENTRY_BYTES
    return median(times)


def add_variants(path: Path, column: str, count: int) -> None:
    """Store one key, and copy its row with other values in `column`. None of the copies serves this process."""
    with Store(path, target="sm_90a") as store:
        for key in ("key", "warm-up"):
            store.put(key, random.randbytes(ENTRY_BYTES))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.row_factory = sqlite3.Row
        row = dict(connection.execute("SELECT * FROM artifacts WHERE id = 1").fetchone())
        for number in range(count):
            other = {"fingerprint": f"{number:064x}", "arch": f"sm_{1000 + number}", "toolchain": f"[{number}]"}
            copy = row | {"id": None, column: other[column]}
            connection.execute(f"INSERT INTO artifacts VALUES ({', '.join('?' * len(copy))})", list(copy.values()))
        connection.execute("INSERT OR IGNORE INTO manifests SELECT id, '', '' FROM artifacts")
        lookup.index_if_crowded(connection, row["key_hash"])  # As each put does.


def key_seconds(path: str) -> tuple[float, float]:
    """This thread's CPU time for the first hit on one key, and the median of many."""
    store, times = Store(path, target="sm_90a", strict=True), []
    store.get("warm-up")
    for _ in range(1000):
        started = time.thread_time()
        value = store.get("key")
        times.append(time.thread_time() - started)
        assert len(value) == ENTRY_BYTES
    return times[0], median(times)


def write_forever(path: Path) -> None:
    store = Store(path)
    while True:
        store.put(("busy", random.randrange(200)), os.urandom(ENTRY_BYTES))


def command(*words: object) -> tuple[float, float]:
    """The seconds and peak megabytes of one `artifactdb` command."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "artifactdb", *map(str, words)], stdout=subprocess.DEVNULL)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    assert child.returncode == 0, words
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def hits(folder: Path, stores: dict[int, Path]) -> None:
    small, large = stores[SIZES[0]], shutil.copy(stores[SIZES[-1]], folder / "largest.db")
    fill(large, SIZES[-1], MOST, ENTRY_BYTES)
    Store(small).export(folder / "layer.db")
    cases = {
        "quiet": (str(small), SIZES[0], []),
        f"Among {MOST:,} entries": (str(large), MOST, []),
        f"Among {SIZES[-1]:,}, not in the page cache": (str(stores[SIZES[-1]]), SIZES[-1], [], False),
        "From a layer": (str(folder / "empty.db"), SIZES[0], [str(folder / "layer.db")]),
    }
    rounds = [{label: in_fresh_process(hit_seconds, *case) for label, case in cases.items()} for _ in range(ROUNDS)]
    times = {label: median(each[label] for each in rounds) for label in cases}
    large.unlink()
    forking = multiprocessing.get_context("fork")
    writers = [forking.Process(target=write_forever, args=(small,), daemon=True) for _ in range(WRITERS)]
    for writer in writers:
        writer.start()
    times[f"While {WRITERS} processes write"] = median(in_fresh_process(hit_seconds, *cases["quiet"]) for _ in rounds)
    for writer in writers:
        writer.kill()
    quiet = times.pop("quiet")
    print_table(
        ["A hit's CPU time", f"Quiet, among {SIZES[0]:,}", "This case", "Ratio", "Target", ""],
        [
            [label, f"{quiet * 1e6:.0f} µs", f"{seconds * 1e6:.0f} µs", *verdict(seconds / quiet, at_most=target)]
            for (label, seconds), target in zip(times.items(), (1.3, 1.3, 1.2, 2), strict=True)
        ],
    )


def variants(folder: Path) -> None:
    """Hits on the oldest of one key's many entries."""
    rows = []
    for label, column in (("sources", "fingerprint"), ("archs", "arch"), ("toolchains", "toolchain")):
        alone, crowded = (folder / f"{column}-{count}.db" for count in (0, VARIANTS))
        for path, count in ((alone, 0), (crowded, VARIANTS)):
            add_variants(path, column, count)
        (first_alone, one), (first, many) = (in_fresh_process(key_seconds, str(path)) for path in (alone, crowded))
        cells = [f"{first / first_alone:.1f}", f"{one * 1e6:.0f} µs", f"{many * 1e6:.0f} µs"]
        rows.append([label, *cells, *verdict(many / one, at_most=2)])
    print_table([f"{VARIANTS:,} other", "First hit's ratio", "Alone", "Among them", "Ratio", "Target", ""], rows)


def growth(title: str, sizes: list[str], factor: float, costs: dict[str, list[tuple[float, float]]]) -> None:
    """A table of commands that may take `factor` times as long on the second size, and 200 MB."""
    rows = []
    for label, ((fewer, _), (more, peak)) in costs.items():
        ratio, target, met = verdict(more / fewer, at_most=factor)
        met = met if peak < 200 else "MISSED"
        rows.append(
            [f"`{label}`", f"{fewer:.1f} s", f"{more:.1f} s", ratio, f"{peak:.0f} MB", f"{target}; 200 MB", met]
        )
    print_table([title, *sizes, "Ratio", "Peak memory", "Target", ""], rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        stores = {count: folder / f"{count}.db" for count in SIZES}
        for start, count in zip((0, *SIZES), SIZES, strict=False):
            if start:
                shutil.copy(stores[start], stores[count])
            fill(stores[count], start, count, ENTRY_BYTES)
        hits(folder, stores)
        variants(folder)
        costs = {
            line: [command(*line.split(), "--path", stores[count]) for count in SIZES[1:]]
            for line in ("ls", "ls --json", "stats", "verify")
        }
        costs["gc --max-size HALF"] = [
            command("gc", "--max-size", stores[count].stat().st_size // 2, "--path", stores[count])
            for count in SIZES[1:]
        ]
        growth("Command", [f"{count:,} entries" for count in SIZES[1:]], SIZES[2] / SIZES[1], costs)

        costs = {"export": [], "import": []}
        for start, count in zip((0, *BUNDLE_ENTRIES), BUNDLE_ENTRIES, strict=False):
            fill(folder / "large.db", start, count, BUNDLE_ENTRY_BYTES)
            costs["export"].append(command("export", folder / "bundle.db", "--force", "--path", folder / "large.db"))
            costs["import"].append(command("import", folder / "bundle.db", "--path", folder / f"import{count}.db"))
        sizes = [f"{count * BUNDLE_ENTRY_BYTES / 1e9:g} GB" for count in BUNDLE_ENTRIES]
        growth("Command", sizes, 1.1 * BUNDLE_ENTRIES[1] / BUNDLE_ENTRIES[0], costs)
