"""What is on an entry's list of inputs, how `ignore=` takes things off it, and how a miss is explained."""

import json
import os
import sys
import threading
import zlib

import pytest

from artifactdb import ArtifactDBWarning, SettingError
from artifactdb.repository.packing import decompress_text
from tests.support import flip, python, sql, write

KERNELS = """
    import os, types

    RANK = rank
    OPTIONS = {"tile": tile, "rank": rank}
    args = types.SimpleNamespace(tile=tile, rank=rank)

    class Op:
        TILE, RANK = tile, rank

    @cached(ignore=ignore)
    def kernel():
        print(%s)
        return repr((OPTIONS["tile"], args.tile, Op.TILE)).encode()
"""


@pytest.mark.parametrize(
    ("read", "ignore"),
    [
        ("RANK", "RANK"),
        ("RANK", " RANK "),
        ("RANK", "kernels.RANK"),
        ("RANK", "kernels:RANK"),
        ("RANK, args.rank", "RANK, args.rank"),
        ("RANK, args.rank", ["RANK", "args.rank"]),
        pytest.param("RANK, args.rank", {"RANK", "rank"}, id="a set"),  # Its text differs between processes.
        ("OPTIONS['rank']", "OPTIONS['rank']"),
        ("OPTIONS['rank']", 'OPTIONS["rank"]'),
        ("OPTIONS['rank']", "OPTIONS.rank"),
        ("OPTIONS", "OPTIONS['rank']"),
        ("OPTIONS", "rank"),
        ("args", "args.rank"),
        ("Op.RANK", "Op.RANK"),
        ("Op().RANK", "Op.RANK"),
        ("os.environ['NODE_RANK']", "NODE_RANK"),
        ("os.environ['NODE_RANK']", "$NODE_RANK"),
        ("os.environ['NODE_RANK']", "${NODE_RANK}"),
        ("os.environ['NODE_RANK']", "NODE_*"),
        ("os.environ['NODE_RANK']", "os.environ"),
        ("os.environ['NODE_RANK']", "os.environ['NODE_RANK']"),
        ("open('logs/rank.txt').read()", "rank.txt"),
        ("open('logs/rank.txt').read()", "./logs/rank.txt"),
        ("open('logs/rank.txt').read()", "logs/"),
        ("open('logs/rank.txt').read()", "*.txt"),
        ("open('logs/rank.txt').read()", "~/logs"),
    ],
    ids=str,
)
def test_ignore_leaves_out_what_it_names_and_no_more(load, tmp_path, monkeypatch, read, ignore):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    def builds(tile, rank, ignore):
        monkeypatch.setenv("NODE_RANK", str(rank))
        write(tmp_path / "logs" / "rank.txt", str(rank))
        kernel = load(KERNELS % read, tile=tile, rank=rank, ignore=ignore)["kernel"]
        assert kernel() == repr((tile,) * 3).encode()
        return kernel.cache_info().misses

    assert [builds(1, 0, ignore), builds(1, 1, ignore), builds(2, 1, ignore)] == [1, 0, 1]
    assert [builds(1, 0, ()), builds(1, 1, ())] == [1, 1]


def test_ignore_takes_a_path_and_refuses_an_object(load, tmp_path):
    log = tmp_path / "a [1], b.txt"
    for text, builds in (("1", 1), ("2", 0)):
        log.write_text(text)
        kernel = load("kernel = cached(ignore=log)(lambda: log.read_bytes()[:0])", log=log)["kernel"]
        assert (kernel(), kernel.cache_info().misses) == (b"", builds)
    with pytest.raises(SettingError, match="names of globals"):
        load("cached(ignore=[print])(lambda: b'')")


OPAQUE = """
    import itertools
    SOURCE = itertools.repeat(tile)

    @cached(ignore=ignore)
    def kernel(n):
        return bytes(next(SOURCE))
"""


def test_what_cannot_be_covered_stays_in_memory_with_one_warning_that_has_the_remedies(load, store):
    module = load(OPAQUE, tile=1, ignore=())
    with pytest.warns(ArtifactDBWarning, match=r"kernels\.SOURCE .*itertools\.repeat.*ignore=.*__cache_key__") as seen:
        assert [module["kernel"](n) for n in (0, 0, 0, 1)] == [bytes(1)] * 4
    assert (len(seen), module["kernel"].cache_info().misses, store.entries()) == (1, 2, [])
    load(OPAQUE, tile=1, ignore="SOURCE")["kernel"](0)
    assert len(store.entries()) == 1


def test_no_variable_or_text_is_stored_as_it_is(load, path, monkeypatch):
    source = """
        import os
        TOKEN, PIN = os.environ["TOKEN"], os.environ["PIN"]

        def make(closed_over):
            @cached
            def kernel():
                return bytes(len(os.environ["TOKEN"] + os.getenv("PIN") + TOKEN + PIN + closed_over))
            return kernel

        kernel = make(TOKEN)
    """
    for number in (1, 2):  # The second miss is explained, and that is stored too.
        monkeypatch.setenv("TOKEN", f"hf_secret_of_some_length{number}")
        monkeypatch.setenv("PIN", f"90817263{number}")
        load(source)["kernel"]()
    stored = b"".join(file.read_bytes() for file in path.parent.iterdir()).decode("latin-1")
    stored += "".join(decompress_text(row) for (row,) in sql(path, "SELECT sources FROM fingerprints"))
    assert "TOKEN" in stored
    assert "hf_secret" not in stored
    assert "90817263" not in stored


EXPLAINED = """
    import os
    OPTIONS = {"tile": tile, "stages": stages}

    @cached
    def kernel():
        return repr((OPTIONS["tile"], OPTIONS["stages"], os.getenv("UNROLL"), open("tuned.csv").read())).encode()
"""


def test_a_miss_names_the_input_that_differs_from_the_closest_entry(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tuned = write(tmp_path / "tuned.csv", "1")
    for tile, stages in ((64, 2), (128, 3), (256, 4)):
        load(EXPLAINED, tile=tile, stages=stages)["kernel"]()

    def explained(tile=64):
        return str(load(EXPLAINED, tile=tile, stages=2)["kernel"].explain()).partition("Compared with ")[2]

    assert explained(32) == "entry 1: kernels.OPTIONS['tile'] is 32 (was 64)."
    tuned.write_text("2")
    assert explained() == "entry 1: tuned.csv changed."
    tuned.write_text("1")
    monkeypatch.setenv("UNROLL", "4")
    assert explained() == "entry 1: the variable UNROLL is now set."


@pytest.mark.filterwarnings("ignore::artifactdb.ArtifactDBWarning")
@pytest.mark.parametrize("row", [None, b"", "text", zlib.compress(b"{}"), zlib.compress(b'{"values":[1]}')], ids=repr)
def test_an_entry_whose_list_is_damaged_is_a_miss_and_is_mended(load, path, row):
    def call(tile):
        kernel = load("kernel = cached(lambda: bytes(TILE))", TILE=tile)["kernel"]
        return kernel(), kernel.cache_info().misses

    call(1)
    if row is None:
        flip(path, "fingerprints", "sources")
    else:
        sql(path, "UPDATE fingerprints SET sources = ?", row)
    assert [call(2), call(1), call(1)] == [(bytes(2), 1), (bytes(1), 1), (bytes(1), 0)]


def test_a_build_that_calls_a_cached_function_does_not_depend_on_the_stores_own_libraries(load, path):
    load("inner = cached(lambda: b'')\nouter = cached(lambda n=0: inner())")["outer"]()
    lists = [json.loads(decompress_text(row)) for (row,) in sql(path, "SELECT sources FROM fingerprints")]
    assert [each["packages"] for each in lists] == [{}, {}]


@pytest.mark.parametrize("find", ["globals()['x'.upper()]", "sys._getframe().f_globals['x'.upper()]"])
def test_what_cannot_be_covered_is_reported_where_a_computed_name_may_find_it(load, find):
    module = load(f"import io, sys\nX = io.BytesIO(b'1')\nkernel = cached(lambda: {find}.getvalue())")
    with pytest.warns(ArtifactDBWarning, match="X holds an object of type _io.BytesIO"):
        assert module["kernel"]() == b"1"


def test_the_table_of_a_generic_function_counts_where_a_computed_name_finds_it(load):
    source = """
        import functools
        X = functools.singledispatch(lambda a: b"")
        X.register(int, lambda a, tile=vars().pop("tile"): tile)
        kernel = cached(lambda: globals()["x".upper()](0))
    """
    assert [load(source, tile=tile)["kernel"]() for tile in (b"1", b"2")] == [b"1", b"2"]


@pytest.mark.parametrize(
    ("default", "printed"), [("sys.argv.pop()", ["reported 1", "reported 2"]), ("'3'", ["3", "3"])]
)
def test_a_function_that_no_name_leads_to_is_reported_if_its_defaults_were_computed(tmp_path, default, printed):
    script = f"""
        import codecs, sys, warnings, artifactdb
        warnings.showwarning = lambda message, *_: print("no name leads to it" in str(message) and "reported", end=" ")
        codecs.register_error("tile", lambda error, tile={default}: (tile, error.end))
        print(artifactdb.cached(lambda: chr(233).encode("ascii", "tile"))().decode())
    """
    assert [python(write(tmp_path / "job.py", script), tile) for tile in "12"] == printed


def test_a_build_leaves_the_process_as_it_found_it(load):
    def state():
        return os.stat, type(os.environ).__getitem__, threading.Thread.start, list(sys.meta_path), sys.gettrace()

    before = state()
    with pytest.raises(ZeroDivisionError):
        load("kernel = cached(lambda: 1 / 0)")["kernel"]()
    assert state() == before


def test_a_thread_that_outlives_its_build_is_let_go(load):
    source = """
        import concurrent.futures, sys, threading
        go, seen = threading.Event(), []

        def later():
            seen.append(sys.gettrace())

        def work():
            go.wait()
            (lambda: None)()
            later()

        thread = threading.Thread(target=work)
        kernel = cached(lambda: thread.start() or b"")
    """
    module = load(source)
    module["kernel"]()
    module["go"].set()
    module["thread"].join()
    assert [getattr(hook, "__module__", "") for hook in module["seen"]] != ["artifactdb.dependencies.tracer"]


def test_a_memoised_helper_that_is_out_of_date_does_not_poison_the_store(load):
    source = """
        import functools
        tile = functools.cache(lambda: TILE)
        kernel = cached(lambda: bytes(tile()))
    """
    module = load(source, TILE=1)
    module["tile"]()
    module["TILE"] = 2
    assert module["kernel"]() == bytes(1)
    assert load(source, TILE=2)["kernel"]() == bytes(2)


@pytest.mark.parametrize("read", ["TILE", "globals()['TILE']"])
def test_a_value_that_another_thread_changes_during_the_build_is_reported(load, store, read):
    source = f"""
        @cached(ignore="meet")
        def kernel():
            meet(), meet()
            return bytes({read})
    """
    barrier = threading.Barrier(2)
    module = load(source, TILE=1, meet=barrier.wait)
    threading.Thread(target=lambda: (barrier.wait(), module.update(TILE=2), barrier.wait())).start()
    with pytest.warns(ArtifactDBWarning, match="kernels.TILE changed while the build was running"):
        assert module["kernel"]() == bytes(2)
    assert store.entries() == []


@pytest.mark.parametrize(("name", "entries"), [("ARTIFACTDB_OTHER", 1), ("ARTIFACTDB_NOT-OURS", 2)])
def test_our_own_variables_are_no_inputs(load, store, monkeypatch, name, entries):
    for value in "12":
        monkeypatch.setenv(name, value)
        load(f"import os\nkernel = cached(lambda: os.environ[{name!r}].encode())")["kernel"]()
    assert len(store.entries()) == entries
