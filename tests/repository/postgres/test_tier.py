"""Hits, write-through, roles and damage."""

import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from artifactdb import Files, FrozenMissError, Store, UnwritableError
from artifactdb.records import RemoteStatus
from artifactdb.repository.postgres import RemoteRepository, link
from artifactdb.repository.sql.revisions import HEAD
from tests.expect import warns
from tests.postgres import PgBouncer
from tests.support import never, python, wait_until


def test_a_compile_is_written_through_and_a_hit_is_copied(host, database):
    first, second = host(), host()
    assert first.get_or_compile(("softmax", 64), lambda: b"code") == b"code"
    assert second.explain(("softmax", 64)).tier == "remote"
    assert ("softmax", 64) in second
    assert second.entries() == []

    assert second.get_or_compile(("softmax", 64), never) == b"code"
    [built], [copied] = first.entries(), second.entries()
    assert (copied.name, copied.key, copied.compile_ms) == (built.name, built.key, built.compile_ms)
    # Looking is not a use, and the lease ended with the publication.
    wait_until(lambda: database.value("SELECT hits FROM artifacts"))
    assert database.sql("SELECT name, hits, last_used_at > created_at FROM artifacts") == [("softmax", 1, True)]
    assert database.sql("SELECT * FROM leases") == []


def test_a_local_hit_needs_neither_the_network_nor_the_driver(host, relay):
    store = host(relay.database.url())
    store.put("key", b"code")
    before = relay.connections
    code = """
        import sys, artifactdb
        store = artifactdb.Store(sys.argv[1])
        print(store.get_or_compile("key", None), "key" in store, {"psycopg", "sqlalchemy"} & set(sys.modules))
    """
    assert python(code, store.path, ARTIFACTDB_REMOTE=relay.database.url()) == "b'code' True set()"
    assert relay.connections == before


def test_a_job_that_hits_and_misses_on_the_server_imports_no_sqlalchemy(host, database, path):
    host().put("old", b"code")
    code = """
        import sys, artifactdb
        with artifactdb.Store(sys.argv[1], remote=sys.argv[2], strict=True) as store:
            print(store.get_or_compile("old", None), store.get_or_compile("new", lambda: b"more"))
        print("sqlalchemy" in sys.modules)
    """
    assert python(code, path, database.url(), ARTIFACTDB_JOB="job") == "b'code' b'more'\nFalse"
    assert database.value("SELECT count(*) FROM artifacts") == 2


def test_without_the_driver_a_miss_compiles_and_says_what_to_install(database, path):
    code = """
        import sys, warnings, artifactdb
        sys.modules["psycopg"] = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", artifactdb.ArtifactDBWarning)
            store = artifactdb.Store(sys.argv[1], remote=sys.argv[2])
            print([store.get_or_compile(key, lambda: b"code") for key in "ab"], len(caught), caught[0].message)
    """
    printed = python(code, path, database.url())
    assert printed.startswith("[b'code', b'code'] 1 ")
    assert "extra `postgres`" in printed


def test_variants_stay_apart(host, database):
    for arch in ("sm_90a", "sm_100a"):
        host(target=arch).get_or_compile("key", arch.encode)
    assert [host(target=arch).get("key") for arch in ("sm_90", "sm_100a", "sm_80")] == [b"sm_90a", b"sm_100a", None]
    assert host(target="sm_90a", namespace="other").get("key") is None


def test_put_replaces_and_delete_removes_with_the_blobs(host, database):
    store = host()
    store.put("key", b"old")
    store.put("key", b"new", meta={"tile": 128})
    store.put("twin", b"new")
    reader = host()
    assert reader.get("key") == b"new"
    assert reader.entries()[0].meta == {"tile": 128}
    assert database.value("SELECT count(*) FROM blobs") == 1

    assert host().delete("key")
    assert not host().delete("key")
    assert (host().get("key"), host().get("twin")) == (None, b"new")
    assert store.delete("twin")
    assert database.value("SELECT count(*) FROM blobs") == 0


def test_users_text_stays_text(host):
    namespace, key = "'; DROP TABLE blobs; -- %s :x " + os.urandom(3000).hex(), ("\0 \udcff 核 %(slot)s", "\\")
    host(namespace=namespace).get_or_compile(key, lambda: b"code")
    assert host(namespace=namespace).get(key) == b"code"


def test_a_database_in_another_encoding(host, postgres):
    url = postgres.database("TEMPLATE template0 ENCODING 'SQL_ASCII'").url()
    host(url).put("核", b"code")
    assert host(url).get("核") == b"code"


def test_an_artifact_of_several_blobs_travels_in_binary(host, relay):
    data = os.urandom(17 * 2**20)
    host(relay.database.url()).put("key", data)
    assert host(relay.database.url()).get("key") == data
    assert relay.bytes < 2.01 * len(data)


def test_a_large_artifact_is_never_held_twice(host):
    data, writer, reader = os.urandom(64 * 2**20), host(strict=True), host(strict=True)
    writer.put("imports", b"")
    tracemalloc.start()
    try:
        writer.put("key", data)
        assert tracemalloc.get_traced_memory()[1] < 0.3 * len(data)
        assert reader.get("key") == data
        assert tracemalloc.get_traced_memory()[1] < 1.4 * len(data)
    finally:
        tracemalloc.stop()
    assert reader.entries()[0].size_bytes == len(data)


def test_a_run_of_hits_shares_one_connection(host, relay, monkeypatch):
    writer, reader = host(), host(relay.database.url())
    for key in range(5):
        writer.put(key, bytes([key]))
    monkeypatch.setattr(link, "LINGER_S", 600)
    assert [reader.get(key) for key in range(5)] == [bytes([key]) for key in range(5)]
    assert (relay.connections, relay.open) == (1, 1)
    reader.close()
    assert relay.database.value("SELECT sum(hits) FROM artifacts") == 5
    wait_until(lambda: relay.open == 0)

    monkeypatch.setattr(link, "LINGER_S", 0.01)
    reader.put("key", b"code")
    wait_until(lambda: relay.open == 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_connection(host, relay, monkeypatch):
    monkeypatch.setattr(link, "LINGER_S", 600)
    store = host(relay.database.url())
    store.put("parent", b"1")
    if (child := os.fork()) == 0:
        try:
            store.put("child", b"2")
            store.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    store.put("after", b"3")
    assert relay.connections == 3
    assert [host().get(key) for key in ("parent", "child", "after")] == [b"1", b"2", b"3"]


def test_a_role_that_can_only_read_gets_hits_and_no_warning(host, database, postgres):
    host().put("shared", b"code")
    errors = postgres.log.count("ERROR")
    reader = host(database.url("reader"), strict=True)
    assert reader.get_or_compile("shared", never) == b"code"
    assert reader.get_or_compile("own", lambda: b"own") == b"own"
    reader.put("put", b"own")
    assert reader.delete("put")
    with pytest.raises(UnwritableError, match="can only read"):
        reader.delete("shared")
    assert database.sql("SELECT name, hits FROM artifacts") == [("shared", 0)]
    assert postgres.log.count("ERROR") == errors


def test_a_read_only_server_is_like_such_a_role(host, database):
    host().put("shared", b"code")
    database.sql(f"ALTER DATABASE {database.name} SET default_transaction_read_only = on")
    store = host(strict=True)
    assert [store.get_or_compile(key, lambda: b"own") for key in ("shared", "own")] == [b"code", b"own"]


def test_modes(host, database):
    assert host(mode="read-only").get_or_compile("key", lambda: b"own") == b"own"
    assert database.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    host(mode="compile-only").get_or_compile("key", lambda: b"code")

    read_only, frozen = host(mode="read-only"), host(mode="frozen")
    assert read_only.get_or_compile("key", never) == frozen.get_or_compile("key", never) == b"code"
    with pytest.raises(FrozenMissError):
        frozen.get_or_compile("other", never)
    assert not read_only.path.exists()
    wait_until(lambda: database.sql("SELECT name, hits FROM artifacts") == [("key", 1)])
    assert Store(mode="off", remote=database.url()).get("key") is None


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE blobs SET data = set_byte(data, 9, 0)",
        "DELETE FROM blobs",
        "UPDATE manifests SET body = body || ' '",
        "DELETE FROM manifests",
    ],
)
def test_damage_is_a_miss_and_one_rebuild_repairs_it(host, database, damage):
    host().put("key", b"code")
    database.sql(damage)
    with warns("of the remote is damaged"):
        assert host().get_or_compile("key", lambda: b"code") == b"code"
    assert host().get_or_compile("key", never) == b"code"


@pytest.mark.filterwarnings("ignore::artifactdb.ArtifactDBWarning")
@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE artifacts SET toolchain = '[1', arch = 'sm_', cuda_version = 'new'",
        "UPDATE artifacts SET toolchain = '7'",
        "UPDATE artifacts SET kind = ''",
        "UPDATE manifests SET body = 'null'",
        "UPDATE artifact_blobs SET digest = 'none'",
        "ALTER TABLE artifacts ALTER kind DROP NOT NULL; UPDATE artifacts SET kind = NULL",
        "ALTER TABLE artifacts ALTER name DROP NOT NULL; UPDATE artifacts SET name = NULL",
        "ALTER TABLE artifacts ALTER compile_ms TYPE text; UPDATE artifacts SET compile_ms = 'long'",
        "ALTER TABLE artifacts ALTER stored_bytes TYPE text",
        "ALTER TABLE blobs ALTER data TYPE text",
    ],
)
def test_a_row_that_was_edited_to_nonsense_is_a_miss(host, database, edit):
    host().put("key", b"code")
    database.sql(edit)
    assert host().get_or_compile("key", lambda: b"rebuilt") == b"rebuilt"


@pytest.mark.parametrize("number", [-(2**63), 2**63 - 1])
def test_nonsense_in_a_count_or_a_lease_holds_nobody_up(host, database, number):
    host().put("key", b"code")
    database.sql("UPDATE artifacts SET stored_bytes = %s, hits = %s, meta = '?', created_at = '?'", number, number)
    with host().claim("other"), host(strict=True, wait=60) as store:
        database.sql("UPDATE leases SET beat = %s", number)
        assert store.get("key") == b"code"
        assert store.get_or_compile("other", lambda: b"other") == b"other"


def test_an_entry_that_is_replaced_during_a_look_up_is_not_damage(host, database):
    writer, reader = host(), host()
    writer.put("key", b"old")
    request, replaced = reader.resolver.request("key"), []

    def serves(variant):  # Called between the query for the row and the one for its blobs.
        if not replaced:
            replaced.append(writer.put("key", b"new"))
        return True

    package = reader.resolver.chain.remote.find(request.address, serves).package
    assert package.read(package.names[0]) == b"new"


def test_racing_writers_leave_whole_entries_and_no_stray_blobs(host, database):
    """All keys share their blobs, so that one writer's removal meets another's reuse."""
    stores = [host(database.url("trusted"), strict=True) for _ in range(4)]
    start = threading.Barrier(len(stores))

    def work(number):
        start.wait()
        for turn in range(12):
            version = (number + turn) % 2
            stores[number].put(turn % 3, Files({"a": b"a%d" % version, "b": b"b%d" % version}))
            if turn % 4 == 3:
                stores[number].delete(number % 2)

    with ThreadPoolExecutor(len(stores)) as pool:
        list(pool.map(work, range(len(stores))))
    assert database.value("SELECT count(*) = count(DISTINCT key) FROM artifacts")
    assert database.sql("SELECT digest FROM blobs ORDER BY 1") == database.sql(
        "SELECT DISTINCT digest FROM artifact_blobs ORDER BY 1"
    )
    files = host(strict=True).get(2).contents
    assert files["a"][1:] == files["b"][1:]


def test_a_locked_row_does_not_hold_up_a_hit(host, database):
    host().put("key", b"code")
    with psycopg.connect(database.url("admin")) as forgotten:
        forgotten.execute("UPDATE artifacts SET hits = 100")
        with host() as store:
            assert store.get("key") == b"code"


def test_behind_pgbouncer_in_transaction_mode(host, database, monkeypatch):
    monkeypatch.setattr(link, "LINGER_S", 600)  # One client connection sees many sessions.
    with PgBouncer(database) as bouncer:
        stores, compiled = [host(bouncer.database.url(), strict=True) for _ in range(6)], []

        def work(store):
            # More than five of each statement, after which psycopg would prepare it.
            return [store.get_or_compile(key, lambda key=key: compiled.append(key) or bytes([key])) for key in range(8)]

        with ThreadPoolExecutor(len(stores)) as pool:
            assert list(pool.map(work, stores)) == [[bytes([key]) for key in range(8)]] * len(stores)
        assert sorted(compiled) == list(range(8))
        assert stores[0].delete(0)
        assert database.sql("SELECT * FROM pg_locks WHERE locktype = 'advisory'") == []


def test_status_changes_nothing(host, database):
    def status(role):
        remote = RemoteRepository(database.url(role), writable=True)
        try:
            return remote.status()
        finally:
            remote.close()

    version = "PostgreSQL " + database.value("SHOW server_version").split()[0]
    assert status("writer") == status("writer") == RemoteStatus(version, None, True, 0)
    assert status("reader") == RemoteStatus(version, None, False, 0)
    host().put("key", b"code")
    assert [status("writer"), status("reader")] == [RemoteStatus(version, HEAD, may, 1) for may in (True, False)]
