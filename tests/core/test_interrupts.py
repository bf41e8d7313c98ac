"""A signal handler may raise, fork or use the store between any two lines of a call.

A trace function stands in for the handler: like one, it runs in the middle of the call and is given its frame.
"""

import errno
import random
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

import artifactdb
from artifactdb import ArtifactDBWarning, Store
from artifactdb.repository.sqlite import leases, staging, usage
from tests.support import DEADLINE_S, ROOT, python, sql

PACKAGE = str(ROOT / "artifactdb")
LIBRARIES = ("sqlalchemy", "threading.py", "contextlib.py")
# A miss runs thousands of the libraries' lines. This many are tried.
LIBRARY_LINES = 20


def get(store, key):
    return store.get("old")


def put(store, key):
    store.put(key, b"code")
    return b"code"


def miss(store, key):
    return store.get_or_compile(key, lambda: b"code")


def claim(store, key):
    with store.claim(key) as turn:
        return turn.fill(b"code")


def abandoned_claim(store, key):
    with store.claim(key):
        pass
    return b"code"


def traced(call, on_line, only_file=None):
    """Run `call`, and `on_line(place)` before each line. In a shared helper, a place names the caller too."""

    def trace(frame, event, argument):
        file = frame.f_code.co_filename
        if event == "line":
            on_line((file, frame.f_lineno, frame.f_back.f_lineno if file.endswith("/interrupts.py") else 0))
        return trace if only_file in (None, file) else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        # An exception at an `except` line can leave `sys.exception()` set. A generator keeps that to itself.
        return next(call() for _ in range(1))
    finally:
        sys.settrace(previous)


def places_of(call, files=PACKAGE):
    """Every place in `files` that `call` passes, and a seeded choice of those in the libraries."""
    seen = set()
    traced(call, seen.add)
    theirs = sorted(place for place in seen if any(name in place[0] for name in LIBRARIES))
    ours = sorted(place for place in seen if place[0].startswith(files))
    return ours + random.Random(0).sample(theirs, min(LIBRARY_LINES, len(theirs)))


def interrupted(call, where, handler):
    """Run `call`, and `handler` when it first comes to a place."""
    handlers = [handler]
    return traced(call, lambda place: place == where and handlers and handlers.pop()(), only_file=where[0])


def assert_free(path):
    """Another connection can write at once, no lease is held, and no reader holds the log back."""
    with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert other.execute("SELECT * FROM leases").fetchall() == []
        other.execute("COMMIT")
        assert other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0


@pytest.fixture
def warm(path, monkeypatch):
    """A store in which any trouble raises, whose imports are done, and which writes nothing in the background."""
    monkeypatch.setattr(usage, "_BATCH_S", 10 * DEADLINE_S)
    monkeypatch.setattr(leases, "BEAT_S", 10 * DEADLINE_S)
    with Store(path, strict=True, wait=5) as store:
        assert miss(store, "old") == get(store, "old")
        yield store


def each_place(store, call, files=PACKAGE):
    """Pairs of a place in `call`, and the call with a new key."""
    call(store, "first")
    places = places_of(lambda: call(store, "second"), files)
    assert len(places) > 20
    return [(place, lambda key=key: call(store, key)) for key, place in enumerate(places)]


@pytest.mark.parametrize("call", [get, put, miss, claim])
def test_ctrl_c_at_any_line_leaves_nothing_held(warm, path, call):
    kept = []  # As a notebook keeps its last exception.

    def press():
        raise KeyboardInterrupt

    files = PACKAGE if call is not claim else (__file__, f"{PACKAGE}/system/interrupts", f"{PACKAGE}/core/compile_once")
    places = each_place(warm, call, files)
    with ThreadPoolExecutor(1) as other_thread:
        for place, attempt in places:
            try:
                interrupted(attempt, place, press)
            except KeyboardInterrupt as error:
                kept.append(error)
            assert_free(path)
            assert other_thread.submit(attempt).result(DEADLINE_S) == attempt() == b"code", place
    assert len(kept) > 0.9 * len(places)


def test_ctrl_c_at_any_line_of_a_large_put_leaves_no_reservation(warm, path, monkeypatch):
    def press():
        raise KeyboardInterrupt

    monkeypatch.setattr(staging, "STEP_BYTES", 1)
    kept = []
    for place, attempt in each_place(warm, put, (staging.__file__, staging.reservations.__file__)):
        try:
            interrupted(attempt, place, press)
        except KeyboardInterrupt as error:
            kept.append(error)
        assert_free(path)
        assert attempt() == b"code", place
    assert len(kept) > 20


@pytest.mark.parametrize("call", [get, abandoned_claim])
def test_a_handlers_timeout_reaches_the_program(warm, path, call):
    raised = []

    def time_out():
        raised.append(TimeoutError(errno.ETIMEDOUT, "the step took too long"))
        raise raised[-1]

    with Store(path) as lenient:
        for place, attempt in each_place(lenient, call):
            raised.clear()
            try:
                interrupted(attempt, place, time_out)
            except TimeoutError as error:
                assert [error] == raised, place
            else:
                assert not raised, place
            assert_free(path)


def test_a_handlers_error_is_not_wrapped_by_sqlalchemy(warm):
    def give_up():
        raise RuntimeError("preempted")

    def listing(store, key):
        return store.entries() and b"code"

    for place, attempt in each_place(warm, listing, f"{PACKAGE}/repository/sqlite/filesystem.py"):
        with suppress(RuntimeError):
            interrupted(attempt, place, give_up)
        assert attempt() == b"code"


def test_a_timeout_during_an_export_is_no_export_error(store):
    class Slow(dict):
        def __iter__(self):
            signal.raise_signal(signal.SIGUSR1)

        items = keys = values = __iter__

    def time_out(number, frame):
        signal.signal(number, signal.SIG_DFL)
        raise TimeoutError

    for call in (store.put, lambda key, value: store.get_or_compile(key, lambda: value)):
        value = artifactdb.Files(Slow(part=b"1"))
        signal.signal(signal.SIGUSR1, time_out)
        with pytest.raises(TimeoutError):
            call("key", value)


def test_a_timeout_that_the_program_is_handling_is_not_raised_again(tmp_path):
    def time_out(number, frame):
        signal.signal(number, signal.SIG_DFL)
        raise TimeoutError

    (tmp_path / "file").touch()
    signal.signal(signal.SIGUSR1, time_out)
    try:
        signal.raise_signal(signal.SIGUSR1)
    except TimeoutError:
        with pytest.warns(ArtifactDBWarning, match="cannot be written"):
            assert miss(Store(tmp_path / "file" / "store.db"), "key") == b"code"


@pytest.mark.parametrize("file_system", ["ext4", "nfs4"])
def test_a_handler_may_use_the_store_at_any_line(path, tmp_path, file_system):
    (tmp_path / "mountinfo").write_text(f"1 1 8:1 / / rw - {file_system} source rw\n")
    assert python(ROOT / "tests" / "handlers.py", path, tmp_path / "mountinfo") == "ok"
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_ctrl_c_during_the_first_import_of_sqlalchemy_leaves_it_usable(path):
    code = """
        import os, signal, sys, artifactdb

        def press(event, details):
            if event == "import" and details[0] == "sqlalchemy.sql.dml":
                os.kill(os.getpid(), signal.SIGINT)

        store = artifactdb.Store(sys.argv[1], strict=True)
        store.put("key", b"1")
        sys.addaudithook(press)
        try:
            store.entries()
        except KeyboardInterrupt:
            print([entry.name for entry in store.entries()])
    """
    assert python(code, path) == "['key']"


def test_an_interrupt_in_a_first_call_cannot_leave_pythons_import_lock_held(path):
    code = """
        import _imp, contextlib, sys, artifactdb
        store = artifactdb.Store(sys.argv[1])
        kernel = store.cached(lambda: b"code")

        def handler(frame, event, function):
            if event == "c_return" and function is _imp.acquire_lock:
                raise KeyboardInterrupt

        for call in (lambda: store.put("key", b"code"), lambda: store.get("key"), kernel):
            sys.setprofile(handler)
            with contextlib.suppress(KeyboardInterrupt):
                call()
            sys.setprofile(None)
            print(_imp.lock_held())
    """
    assert python(code, path).split() == ["False"] * 3
