import os
import sqlite3
from contextlib import closing

import pytest

import artifactdb
from artifactdb import ArtifactDBWarning, Store
from artifactdb.repository import files, packing
from tests.support import python, sql

MIB = 2**20


@pytest.mark.parametrize("unit", [10_000, MIB // 2])
def test_the_least_recently_used_go_first(path, unit):
    store = Store(path, max_size=10 * unit)
    for key in range(30):
        store.put(key, os.urandom(unit))
        store.get(0)
    kept = [key for key in range(30) if key in store]
    assert kept == [0, *range(31 - len(kept), 30)]
    assert 6 <= len(kept) <= 10
    assert store.explain(1).reason == "evicted"


def test_a_blob_stays_while_any_row_uses_it(store, path):
    value = os.urandom(1000)
    for key in "ab":
        store.put(key, value)
    store.delete("a")
    assert (store.get("b"), sql(path, "SELECT count(*) FROM blobs")) == (value, [(1,)])
    store.delete("b")
    assert sql(path, "SELECT count(*) FROM blobs") == [(0,)]


def test_the_file_shrinks_after_a_lower_limit_and_after_deletes(store, path):
    for key in range(40):
        store.put(key, os.urandom(MIB))
    store.close()
    with Store(path, max_size="8 MiB") as smaller:
        smaller.put("one more", b"1")
    assert path.stat().st_size <= 8 * MIB
    for key in range(40):
        store.delete(key)
    store.close()
    assert path.stat().st_size <= 2 * MIB


def test_an_artifact_larger_than_the_limit_does_not_empty_the_store(path):
    store, large = Store(path, max_size="1MB"), os.urandom(2 * MIB)
    store.put("small", b"1")
    with pytest.raises(artifactdb.ArtifactTooLargeError, match="ARTIFACTDB_MAX_SIZE"):
        store.put("small", large)
    with pytest.warns(ArtifactDBWarning, match="larger than the whole store"):
        assert store.get_or_compile("large", lambda: large) == large
    assert store.get("small") == b"1"
    assert sql(path, "SELECT * FROM leases") == []


def test_an_artifact_past_1_gib_is_refused(store):
    with pytest.raises(artifactdb.ArtifactTooLargeError, match="1 GiB"):
        store.put("key", bytes(packing.MAX_ARTIFACT_BYTES + 1))


def test_ten_times_the_limit_from_several_writers_stays_within_bounds(path):
    code = """
        import os, sys, artifactdb
        from artifactdb.repository import files
        from tests.crowds import together, kill_after
        opened = lambda: artifactdb.Store(sys.argv[1], max_size="8 MiB", strict=True)

        def write(count, tell):
            store = opened()
            for _ in range(count):
                store.put(os.urandom(8), os.urandom(200_000))
                tell(files.total_size(store.path))

        def rank(number):
            sizes = []
            if number == 0:
                for _ in range(5):
                    sizes += kill_after(0.05, lambda tell: write(1000, tell))
            else:
                write(150, sizes.append)
            return max(sizes)

        print(max(together(4, rank)))
    """
    assert int(python(code, path)) <= 8 * MIB * 1.1 + 8 * MIB
    assert sql(path, "SELECT count(*) > 25 FROM artifacts") == [(1,)]


def test_a_reader_that_never_finishes_stops_no_writer(store, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as shell:
        shell.executescript("BEGIN; SELECT * FROM artifacts")
        for key in range(7):
            store.put(key, os.urandom(MIB))
    for key in range(3):
        store.put(key, b"small")
    assert files.size_of(path, "-wal") <= 2 * MIB


def test_there_are_at_most_three_files_and_no_lock_file(store, path):
    for key in range(50):
        store.get_or_compile(key, lambda: os.urandom(100))
    assert {file.name for file in path.parent.iterdir()} <= {path.name + end for end in ("", "-wal", "-shm")}


def test_a_hit_reads_no_table_from_end_to_end(store, path):
    store.put("key", b"value")
    store.get("key")
    statements = []
    store._local.database._reader.raw.set_trace_callback(statements.append)
    assert store.get("key") == b"value"
    queries = [each for each in statements if each.lstrip().startswith("SELECT")]
    steps = [step for query in queries for *_, step in sql(path, f"EXPLAIN QUERY PLAN {query}")]
    assert steps
    assert [step for step in steps if not step.startswith("SEARCH")] == []
