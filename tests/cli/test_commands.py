import json
import os
import pty
import re
import subprocess
import sys
import termios

import pytest
from rich.text import Text

from artifactdb import Files, SourceModule, Store, cli
from artifactdb.repository.sqlite import filesystem
from tests.support import as_first_revision, environment, flip, hear, python, run, spawn, sql

HOSTILE = "[bold]\x1b[2J\n'; DROP TABLE artifacts"


@pytest.fixture
def filled(path):
    """Four entries. The first is the oldest, the second the largest, and the third the most used."""
    with Store(path, target="sm_90a") as store:
        store.put(("gemm", 64), Files({"k.ptx": b".version 8\n\x1b[2J", "k.cubin": b"\xff"}), {"by": "me"})
        store.get_or_compile(("softmax", 128), lambda: os.urandom(50_000))
    with Store(path, namespace="other", target="sm_100a") as store:
        store.get_or_compile("epilogue", lambda: SourceModule("def f():\n\treturn 1\n"))
        store.put(HOSTILE, b"x")
        for _ in range(3):
            store.get("epilogue")
    sql(path, "UPDATE artifacts SET last_used_at = '2020-01-01T00:00:00.000000Z' WHERE id = 1")


def ids(path):
    return [row_id for (row_id,) in sql(path, "SELECT id FROM artifacts ORDER BY id")]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", [1, 2, 3, 4]),
        ("-n other", [3, 4]),
        ("--arch 9.0", [1, 2]),
        ("--name SOFT* --name gemm", [1, 2]),
        ("--kind Source", [3]),
        ("--unused-for 30d", [1]),
        ("--used-within 1h --sort SIZE --limit 1", [2]),
        ("--sort hits --limit 1", [3]),
        ("-n absent", []),
    ],
)
def test_ls_filters_and_sorts(filled, command, words, expected):
    assert [entry["id"] for entry in command("ls", "--json", *words.split())] == expected
    assert [int(line.split()[0]) for line in command("ls", *words.split()).splitlines()[1:]] == expected


def test_show_gives_the_entry_and_on_request_its_text(filled, command):
    assert re.search(r'key +\["gemm",64\].*meta +\{"by": "me"\}.*k\.ptx \(15 B\)', command("show", 1), re.S)
    assert [part["size_bytes"] for part in command("show", 1, "--json")["parts"]] == [1, 15]
    assert command("show", 1, "--ir") == command("show", 1, "--part", "PTX") == ".version 8\n\\x1b[2J\n"
    assert command("show", 3, "--source") == "def f():\n\treturn 1\n"
    assert "holds no IR" in command("show", 2, "--ir", status=1)
    assert "is not text" in command("show", 1, "--part", "cubin", status=1)


def test_extract_writes_parts_and_manifest_and_replaces_nothing_unasked(filled, command, tmp_path):
    command("extract", 3, folder := tmp_path / "new" / "parts")
    assert sorted(os.listdir(folder)) == ["manifest.json", "module.py"]
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["entry"]["arch"], list(manifest["parts"])) == ("sm_100a", ["module.py"])
    (folder / "module.py").write_text("mine")
    assert "--force" in command("extract", 3, folder, status=1)
    assert (folder / "module.py").read_text() == "mine"
    command("extract", 3, folder, "--force")
    assert (folder / "module.py").read_text() == "def f():\n\treturn 1\n"


def test_stats(filled, command, path):
    sql(path, "UPDATE artifacts SET compile_ms = id * 1000 WHERE compile_ms")
    as_first_revision(path)  # The entries' columns stand in for the counts.
    stats = command("stats", "--json")
    assert (stats["entries"], stats["hit_rate"], stats["saved_ms"]) == (4, 3 / 5, 3000)
    assert [(each["arch"], each["entries"]) for each in stats["archs"]] == [("sm_90a", 2), ("sm_100a", 2)]
    text = command("stats")
    assert "60% (3 hits, 2 compiles)" in text
    assert "5 s spent, 3 s saved" in text
    assert re.search(r"epilogue +1 +3 +3 s  #{20}\nsoftmax +1 +0 +2 s  #{13}\n", text)


def test_verify_finds_a_changed_byte_and_repair_removes_it(filled, command, path):
    assert command("verify", "--json")["sound"] == 4
    flip(path, "blobs", "data")
    before = path.read_bytes()
    assert "Entry 1 is damaged" in command("verify", status=1)
    assert "damaged" in command("extract", 1, path.parent / "parts", status=1)
    assert path.read_bytes() == before
    assert command("verify", "--repair", "--json")["repaired"]
    assert (ids(path), command("verify", "--json")["damaged"]) == ([2, 3, 4], [])


def test_repair_saves_the_sound_entries_of_a_damaged_file(filled, command, path):
    ((page,),) = sql(path, "SELECT rootpage FROM sqlite_master WHERE name = 'misses'")
    with path.open("r+b") as file:
        file.seek((page - 1) * filesystem.PAGE_SIZE)
        file.write(b"\xff" * 100)
    assert "The file is damaged" in command("verify", status=1)
    assert "A new file holds 4 entries" in command("verify", "--repair")
    assert command("verify", "--json")["sound"] == 4
    os.truncate(path, 70)
    assert "The file is damaged" in command("verify", status=1)
    assert "A new file holds 0 entries" in command("verify", "--repair")


def test_looking_executes_nothing(store, command, path, tmp_path):
    mark = tmp_path / "ran"
    store.put("key", SourceModule(f"open({str(mark)!r}, 'w').close()"))
    mark.unlink(missing_ok=True)
    code = """
        import contextlib, sys
        from artifactdb import cli
        for line in ("ls", "show 1 --source", "verify", "stats", "export b.db", "import b.db -p c.db", "extract 1 d"):
            assert not cli.app(line.split(), standalone_mode=False)
    """
    assert "Imported 1 entry" in python(code, cwd=tmp_path, ARTIFACTDB_PATH=path)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("words", "left"),
    [
        ("rm 1 3", [2, 4]),
        ("rm --namespace other", [1, 2]),
        ("rm --arch sm90 --name gemm", [2, 3, 4]),
        ("rm --all --yes", []),
        ("gc", [1, 2, 3, 4]),
        ("gc --unused-for 1w", [2, 3, 4]),
        ("gc --unused-for 1w --namespace other", [1, 2, 3, 4]),
        ("gc --max-size 10kb", [3, 4]),
    ],
)
def test_removal_and_its_dry_run(filled, command, path, words, left):
    planned = command(*words.split(), "--dry-run", "--json")["ids"]
    assert ids(path) == [1, 2, 3, 4]
    assert command(*words.split(), "--json")["ids"] == planned
    assert ids(path) == left == sorted({1, 2, 3, 4} - {*planned})


@pytest.mark.parametrize("words", ["rm --all", "rm --name *", "gc --unused-for 0"])
@pytest.mark.parametrize(("answer", "left"), [("", 4), ("n\n", 4), ("y\n", 0)])
def test_removing_everything_asks_first(filled, command, path, monkeypatch, tmp_path, words, answer, left):
    (tmp_path / "answer").write_text(answer)
    with (tmp_path / "answer").open() as typed:
        monkeypatch.setattr(sys, "stdin", typed)
        assert "Remove everything (4 entries)" in command(*words.split(), status=int(left > 0))
    assert len(ids(path)) == left


def test_gc_frees_the_bytes_of_rows_deleted_by_hand_and_holds_the_file_to_a_size(store, command, path):
    for key in range(200):
        store.put(key, os.urandom(60_000))
    store.close()
    command("gc", "--max-size", "6 MB")
    assert 5 * 10**6 < path.stat().st_size <= 6.3 * 10**6
    sql(path, "DELETE FROM artifacts")
    command("gc")
    assert path.stat().st_size < 10**6


def test_export_and_import(filled, command, tmp_path):
    bundle, other = tmp_path / "bundle.db", tmp_path / "other.db"
    assert "Exported 2 entries" in command("export", bundle, "--arch", "sm_100a")
    assert "--force" in command("export", bundle, status=1)
    assert command("import", bundle, "-p", other, "--json")["copied"] == 2
    assert "2 already there" in command("import", bundle, "-p", other)


def test_doctor_says_where_settings_come_from_and_who_is_building(filled, command, path, monkeypatch):
    monkeypatch.setenv("ARTIFACTDB_MAX_SIZE", "2 GiB")
    builder = spawn("import artifactdb; artifactdb.Store().get_or_compile('slow', lambda: (print(), input()))")
    hear(builder)
    text = command("doctor")
    for expected in ("2 GiB (ARTIFACTDB_MAX_SIZE)", "normal (default)", f"process {builder.pid} on", "No problems."):
        assert expected in text


def test_doctor_has_a_remedy_for_each_problem(command, monkeypatch, tmp_path, path):
    path.parent.mkdir()
    path.write_text("notes")
    for name, value in {"MODE": "fast", "WAIT": "soon", "LAYERS": tmp_path / "absent.db"}.items():
        monkeypatch.setenv(f"ARTIFACTDB_{name}", str(value))
    monkeypatch.setenv("ARTIFACTDB_REMOTE", f"postgresql://me:secret@/db?host={tmp_path}")
    monkeypatch.setenv("PATH", "")
    report = command("doctor", "--json", status=1)
    problems = [(check["section"], check["name"]) for check in report["checks"] if check["remedy"]]
    assert problems == [
        ("Settings", "mode"),
        ("Settings", "wait"),
        ("Store", "state"),
        ("Host", "linker"),
        ("Layers", "layer 1"),
        ("Remote", "state"),
    ]
    assert "secret" not in str(report)


LOOKS = ["ls", "stats", "explain", "verify", "gc", "rm --all", "doctor"]


@pytest.mark.parametrize("words", LOOKS)
def test_looking_at_a_store_never_creates_one(command, path, tmp_path, monkeypatch, words):
    assert str(path) in command(*words.split(), status=int(words != "doctor"))
    monkeypatch.delenv("ARTIFACTDB_PATH")
    assert command(*words.split(), "--json") is not None
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "words",
    [
        *("lss", "ls --sort colour", "ls --arch hopper", "ls --limit -1", "ls -p /", "show", "show 99", "show one"),
        *("show 99999999999999999999", "rm", "rm 1 99", "rm 1 --all", "gc --max-size 1,5GB", "gc -n other"),
        *("import /absent.db", "export /proc/bundle.db", "extract 1 /dev/null/parts"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(filled, path, monkeypatch, capsys, words):
    monkeypatch.setenv("ARTIFACTDB_PATH", str(path))
    monkeypatch.setattr(sys, "argv", ["artifactdb", *words.split()])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    out, err = capsys.readouterr()
    assert (stop.value.code in (1, 2), out, ids(path)) == (True, "", [1, 2, 3, 4])
    assert re.fullmatch(r"artifactdb: .+\n", err)


def test_piped_output_is_plain_and_keys_stay_text(filled, command):
    for words in ("ls", "show 4", "rm -n other --dry-run"):
        text = command(*words.split())
        assert "[bold]\\x1b[2J\\n'; DROP" in text
        assert "\x1b" not in text


def test_every_report_fits_a_terminal_of_80_columns(filled, path):
    Store(path).get_or_compile(("a_long_name" * 9, "漢字" * 40), bytes)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    code = "from artifactdb.cli import app\nfor line in input().split(','): app(line.split(), standalone_mode=False)"
    variables = environment(ARTIFACTDB_PATH=path, TERM="xterm", COLUMNS=None)
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=theirs, stderr=theirs, env=variables) as child:
        os.close(theirs)
        child.stdin.write(b"ls,show 4,show 5,stats,explain,verify,gc,doctor")
        child.stdin.close()
        shown = b""
        with pytest.raises(OSError, match="Input/output error"):  # The other side has closed.
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    lines = [Text.from_ansi(line) for line in re.split(r"[\r\n]+", shown.decode())]
    assert (child.returncode, max(line.cell_len for line in lines)) == (0, 80)
    assert "Verifying" in shown.decode()
    assert b"\x1b[2J" not in shown


def test_help_imports_no_database_or_compiler():
    code = """
        import sys
        from artifactdb import cli
        for words in ([], *([each.name] for each in cli.app.registered_commands)):
            cli.app([*words, "--help"], standalone_mode=False)
        print({"sqlite3", "sqlalchemy", "alembic", "psycopg", "tvm_ffi", "torch", "cutlass", "triton"} & {*sys.modules})
    """
    assert python(code).endswith("set()")


def test_starting_a_job_imports_no_other_command():
    report = run(sys.executable, "-X", "importtime", "-m", "artifactdb", "run", "--", "true").stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "artifactdb.cli.common" in imported
    assert imported.isdisjoint({"artifactdb.cli.output", "rich.console", "sqlalchemy"})
