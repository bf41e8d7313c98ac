"""The key covers the contents of the user's headers that the build read, and not where they are."""

import os
import shutil

import pytest

from artifactdb import FrozenMissError, Store
from artifactdb.cpp import BuildError
from tests.cpp import quick
from tests.support import write

INCLUDE = '#include "top.h"'


@pytest.fixture
def tree(tmp_path):
    """A header that includes others in each way, and one that nothing reads."""
    root = tmp_path / "my tree $x #1"
    top = '#include "sub/near.h"\n#define NAME "../up.h"\n#include NAME\n#if 0\n#include "unread.h"\n#endif\n'
    write(root / "include" / "top.h", top)
    write(root / "include" / "unread.h", "")
    write(root / "include" / "sub" / "near.h", '#include "le af$.h"')
    write(root / "include" / "sub" / "le af$.h", "#define LEAF 1")
    write(root / "up.h", "#define UP 10")
    return root


def total(root, store):
    return quick.value("LEAF + UP", INCLUDE, extra_include_paths=[root / "include"], store=store)


def edit(path, text):
    """With the size and time unchanged."""
    status = path.stat()
    assert len(text) == status.st_size
    path.write_text(text)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_an_edit_is_a_miss_and_undoing_it_is_a_hit(tree, store, path):
    frozen, leaf = Store(path, mode="frozen"), tree / "include" / "sub" / "le af$.h"
    assert total(tree, store) == 11
    edit(leaf, "#define LEAF 2")
    with pytest.raises(FrozenMissError, match=r"header sub/le af\$\.h is"):
        total(tree, frozen)
    assert total(tree, store) == 12
    edit(tree / "up.h", "#define UP 20")
    assert total(tree, store) == 22

    edit(leaf, "#define LEAF 1"), edit(tree / "up.h", "#define UP 10")
    write(tree / "include" / "unread.h", "edited"), write(tree / "include" / "new.h", "")
    assert total(tree, frozen) == 11
    assert len(quick.libraries(store)) == 3


def test_a_moved_tree_hits_from_a_bundle_on_a_gpu_host_with_no_compiler(tree, store, tmp_path, monkeypatch):
    assert total(tree, store) == 11
    store.export(tmp_path / "bundle.db", arch="sm_90a")
    moved = shutil.copytree(tree, tmp_path / "moved", copy_function=shutil.copy)
    shutil.rmtree(tree)
    monkeypatch.setenv("PATH", "")
    assert total(moved, Store(tmp_path / "new.db", layers=tmp_path / "bundle.db", mode="frozen", target="90")) == 11


def test_an_edit_can_bring_in_another_header(tree, store):
    assert total(tree, store) == 11
    write(tree / "up.h", '#include "further.h"')
    for number in (30, 40):
        write(tree / "further.h", f"#define UP {number}")
        assert total(tree, store) == number + 1
    (tree / "further.h").unlink()
    with pytest.raises(BuildError, match=r"further\.h"):
        total(tree, store)


def test_a_new_file_that_the_build_would_now_read_is_a_miss(store, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    write(second / "top.h", '#define TOP 1\n#include <iso646.h>\n#if __has_include("more.h")\n#define MORE\n#endif')
    before = f"{INCLUDE}\n#ifdef MORE\n#define TOP 2\n#endif\n#ifdef MINE\n#define TOP 3\n#endif"
    values = []
    for file, text in (("other.h", ""), ("more.h", ""), ("iso646.h", "#define MINE"), ("top.h", "#define TOP 4")):
        write(first / file, text)
        values.append(quick.value("TOP", before, extra_include_paths=[first, second], store=store))
    assert values == [1, 2, 3, 4]


@pytest.mark.parametrize("way", ["-I{}", "-isystem {}", "-iquote{}", "-include {}/top.h", "absolute", "CPATH"])
def test_every_way_to_name_a_header_is_covered(way, store, tmp_path, monkeypatch):
    def value(folder, number):
        header = write(tmp_path / folder / "top.h", f"#define TOP {number}")
        if way == "CPATH":
            monkeypatch.setenv("CPATH", str(header.parent))
        before = {"absolute": f'#include "{header}"', "-include {}/top.h": ""}.get(way, INCLUDE)
        return quick.value("TOP", before, extra_cflags=[way.format(folder)] if "{}" in way else [], store=store)

    monkeypatch.chdir(tmp_path)
    assert [value("a", 1), value("a", 2), value("b", 1)] == [1, 2, 1]
    assert len(quick.libraries(store)) == (3 if way == "absolute" else 2)


def test_a_header_that_is_edited_during_the_build_is_not_stored_under_its_old_text(tmp_path, store, monkeypatch):
    header = write(tmp_path / "top.h", "#define TOP 1")
    script = f"""\
        #!/bin/sh
        case "$*" in *"-c main.cpp"*)
            [ -e {tmp_path}/edited ] || echo "#define TOP 2" | tee {tmp_path}/edited > {header};;
        esac
        exec g++ "$@"
    """
    write(tmp_path / "editing-c++", script).chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "editing-c++"))
    assert quick.value("TOP", INCLUDE, extra_include_paths=tmp_path, store=store) == 2
    write(header, "#define TOP 1")
    assert quick.value("TOP", INCLUDE, extra_include_paths=tmp_path, store=store) == 1


def test_a_large_tree_keeps_the_key_small(store, tmp_path):
    write(tmp_path / "top.h", "".join(f'#include "{number}.h"\n' for number in range(300)))
    for number in range(300):
        write(tmp_path / f"{number}.h", f"constexpr int n{number} = {number};")
    assert quick.value("n299", INCLUDE, extra_include_paths=tmp_path, store=store) == 299
    write(tmp_path / "299.h", "constexpr int n299 = 0;")
    assert quick.value("n299", INCLUDE, extra_include_paths=tmp_path, store=store) == 0
    assert max(len(entry.key) for entry in store.entries()) < 1000
