"""`load_inline`: building, hits, modes, compilers and errors."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

from artifactdb import FrozenMissError, LoadError, SettingError, Store, TargetError
from artifactdb.cpp import BuildError, load_inline
from tests.cpp import quick
from tests.support import ROOT, compile_c, python, write

DOC = 'Adds "one".\n\\ ??/ é */'
ADD_ONE = """
    void add_one(tvm::ffi::TensorView x) {
      for (int64_t i = 0; i < x.numel(); ++i) static_cast<float*>(x.data_ptr())[i] += step();
    }
"""
ARGUMENTS = {
    "cpp_sources": ["int step() { return 1; }", ADD_ONE],
    "functions": {"add_one": DOC},
    "extra_cflags": ["-O0 -DTVM_FFI_DLL_EXPORT_INCLUDE_METADATA=1"],
}


def fake_compiler(folder, comment=""):
    """A `c++` that notes each run and hands it on."""
    script = write(
        folder / "c++", f'#!/bin/sh\n# {comment}\necho "$@" >> {folder}/runs\nexec {shutil.which("g++")} "$@"\n'
    )
    script.chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def test_a_hit_in_another_process_runs_no_program_with_or_without_a_compiler(store, path, without_torch):
    x = np.zeros(3, np.float32)
    load_inline("adder", store=store, **ARGUMENTS).add_one(x)
    assert x.tolist() == [1, 1, 1]
    (entry,) = store.entries()
    assert (entry.name, entry.kind, entry.arch) == ("adder", "cpp", "any")

    code = f"""
        import sys, numpy, tvm_ffi, artifactdb.cpp
        started = []
        starts = ("subprocess", "os.exec", "os.posix_spawn")
        sys.addaudithook(lambda event, _: event.startswith(starts) and started.append(event))
        module = artifactdb.cpp.load_inline("adder", **{ARGUMENTS!r})
        x = numpy.ones(2, "float32")
        module.add_one(x)
        print(x.tolist(), module.get_function_doc("add_one") == {DOC!r}, started, "triton" in sys.modules)
    """
    for variables in ({}, {"PATH": "", "ARTIFACTDB_ARCH": "sm_100a"}):
        assert python(code, ARTIFACTDB_PATH=path, **without_torch, **variables) == "[2.0, 2.0] True [] False"


def test_32_processes_build_once(path, tmp_path, without_torch):
    write(tmp_path / "include" / "answer.h", "#define ANSWER 42")
    code = """
        import multiprocessing, sys, tvm_ffi, artifactdb
        from tests.cpp import quick
        artifactdb.Store(sys.argv[1] + "-other").put("imports what a write needs, once for all", b"")
        context = multiprocessing.get_context("fork")
        start = context.Barrier(32)

        def work():
            start.wait()
            store = artifactdb.Store(sys.argv[1], strict=True)
            assert quick.value("ANSWER", '#include "answer.h"', extra_include_paths="include", store=store) == 42

        workers = [context.Process(target=work) for _ in range(32)]
        for worker in workers:
            worker.start()
        print({worker.join() or worker.exitcode for worker in workers})
    """
    assert python(code, path, cwd=tmp_path, PATH=fake_compiler(tmp_path / "bin"), **without_torch) == "{0}"
    assert (tmp_path / "bin" / "runs").read_text().count("-c main.cpp") == 1


def test_another_compiler_is_a_miss_and_both_libraries_stay(path, tmp_path, monkeypatch):
    old, new = (fake_compiler(tmp_path / name, name) for name in ("old", "new"))
    monkeypatch.setenv("PATH", old)
    assert quick.value(1, store=Store(path)) == 1
    monkeypatch.setenv("PATH", new)
    with pytest.raises(FrozenMissError, match=r"cxx is 'c\+\+ \w+' \(was 'c\+\+ \w+'\)"):
        quick.load(1, store=Store(path, mode="frozen"))
    quick.load(1, store=Store(path))
    for search_path in (old, new, ""):
        monkeypatch.setenv("PATH", search_path)
        assert quick.value(1, store=Store(path, mode="frozen")) == 1
    assert len(Store(path).entries()) == 2


def test_each_argument_is_in_the_key(store, path):
    quick.load("N", extra_cflags=["-DN=1"], store=store)
    frozen = Store(path, mode="frozen")
    changes = {
        "cpp_sources": {"before": "int unused;"},
        "extra_cflags": {"extra_cflags": ["-DN=2"]},
        "extra_ldflags": {"extra_ldflags": "-lm"},
        "embed_cubin": {"embed_cubin": {"data": b"1"}},
        "cuda_sources": {"cuda_sources": "int unused;"},
        "include_paths": {"extra_include_paths": "."},
    }
    for part, change in changes.items():
        with pytest.raises(FrozenMissError, match=part):
            quick.load("N", store=frozen, **{"extra_cflags": ["-DN=1"]} | change)


def test_input_as_people_type_it_is_one_key(store):
    text = quick.source("A + B")
    for source, flags in (
        (text, [*quick.FLAGS, "-DA=1", "-DB=2"]),
        ("\ufeff" + text.replace("\n", "\r\n"), " ".join(quick.FLAGS) + "  -D A=1 '-DB=2' "),
        (text.split("\n"), (*quick.FLAGS, "", " -DA=1", "-D", "B=2")),
    ):
        assert load_inline(" sum ", cpp_sources=source, extra_cflags=flags, backend="CUDA", store=store).value() == 3
    assert len(store.entries()) == 1


def test_embedded_cubins_are_in_the_library(store):
    declarations = 'extern "C" const char __tvm_ffi__cubin_data[], __tvm_ffi__cubin_data_end[];'
    expression = "(__tvm_ffi__cubin_data_end - __tvm_ffi__cubin_data) * 1000 + __tvm_ffi__cubin_data[1]"
    for data, expected in ((b"abc", 3098), (bytearray(b"a\0cde"), 5000)):
        assert quick.value(expression, declarations, embed_cubin={"data": data}, store=store) == expected


def test_linked_objects_and_archives_are_in_the_key_wherever_they_are(store, tmp_path):
    def linked(folder, number):
        compile_c(tmp_path / folder / "one.o", f"int one(void) {{ return {number}; }}")
        flags = [tmp_path / folder / "one.o"] if number < 3 else [f"-L{tmp_path / folder}", "-l:one.o"]
        return quick.value("one()", 'extern "C" int one();', extra_ldflags=flags, store=store)

    assert [linked("a", 1), linked("a", 2), linked("b c", 2), linked("a", 3), linked("b c", 4)] == [1, 2, 2, 3, 4]
    assert len(store.entries()) == 4


def test_a_copied_tree_loads_its_own_shared_library(store, tmp_path):
    def linked(folder):
        library = tmp_path / folder / "libone.so"
        return quick.value("one()", 'extern "C" int one();', extra_ldflags=[library], store=store)

    for folder, number in (("a", 1), ("b", 2)):
        compile_c(tmp_path / folder / "libone.so", f"int one(void) {{ return {number}; }}")
    assert [linked("a"), linked("b")] == [1, 2]


def test_code_tuned_to_this_cpu_is_stamped_with_it(store):
    quick.load(1, store=store), quick.load(1, extra_cflags=["-march=native"], store=store)
    assert ["cpu_features" in entry.toolchain for entry in store.entries()] == [False, True]


def test_the_example(without_torch):
    assert python(ROOT / "examples" / "cpp_inline.py", **without_torch).endswith("the sum is 5050")


def test_libraries_with_the_same_symbols_each_run_their_own_code(store):
    import tvm_ffi

    before = """
        inline int& number() { static int value = N; return value; }
        int Call(void*, const TVMFFIAny*, int, TVMFFIAny* result) {
          result->type_index = kTVMFFIInt;
          result->v_int64 = N;
          return 0;
        }
        __attribute__((constructor)) void Register() {
          TVMFFIObjectHandle function;
          TVMFFIByteArray name{"tests.number", 12};
          TVMFFIFunctionCreate(nullptr, Call, nullptr, &function);
          if (TVMFFIFunctionSetGlobal(&name, function, 0)) __builtin_trap();
        }
    """
    modules = [quick.load("number()++", before, extra_cflags=[f"-DN={n}"], store=store) for n in (10, 20)]
    assert [module.value() for module in modules] == [10, 20]
    assert tvm_ffi.get_global_func("tests.number")() == 20


def test_the_modes(path, tmp_path, monkeypatch):
    write(tmp_path / "answer.h", "#define ANSWER 42")

    def load(mode, extra=0):
        store = mode if isinstance(mode, Store) else Store(path, mode=mode, strict=True)
        return quick.load(f"ANSWER + {extra}", '#include "answer.h"', extra_include_paths=tmp_path, store=store)

    off = Store(path, mode="off")
    assert load(off).value() == 42 and not path.parent.exists()
    with pytest.raises(FrozenMissError):
        load("frozen")
    assert load("compile-only").value() is None
    stored = Store(path).entries()
    assert load("read-only", 1).value() == 43
    assert [entry.id for entry in Store(path).entries()] == [entry.id for entry in stored]

    monkeypatch.setenv("PATH", "")
    assert load("compile-only").value() is None
    assert [load(mode).value() for mode in (off, "frozen", "read-only", "normal")] == [42] * 4
    with pytest.raises(BuildError, match=r"no C\+\+ compiler"):
        load("normal", 1)


def test_compile_only_runs_none_of_the_library(path):
    trap = "__attribute__((constructor)) void Start() { __builtin_trap(); }"
    store = Store(path, mode="compile-only")
    assert quick.value(1, trap, store=store) is None
    assert len(store.entries()) == 1


def test_a_failed_build_shows_the_message_and_leaves_nothing(store, tmp_path, monkeypatch):
    header = write(tmp_path / "my include" / "broken.h", "\nint broken = missing_name; // \x1b]0;title\x07")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with pytest.raises(BuildError, match="missing_name") as caught:
        quick.load("oops", '#include "broken.h"', extra_include_paths=header.parent, store=store)
    assert f"{header}:2:" in str(caught.value) and "cpp_sources:4:" in str(caught.value)
    assert "\x1b" not in str(caught.value)
    with pytest.raises(BuildError, match=r"absent\.h: No such file"):
        quick.load(1, '#include "absent.h"', store=store)
    with pytest.raises(BuildError, match="cannot find -labsent"):
        quick.load(1, extra_ldflags="-labsent", store=store)
    with pytest.raises(LoadError, match="undefined symbol: absent"):
        quick.load("absent()", 'extern "C" int absent();', store=store)
    assert store.entries() == [] and list(scratch.iterdir()) == []


def test_build_directory_keeps_the_files_and_is_not_in_the_key(store, tmp_path):
    for folder in ("first", "second"):
        assert quick.value(5, build_directory=tmp_path / folder, store=store) == 5
    assert len(list(tmp_path.glob("first/*/main.cpp"))) == 1 and not (tmp_path / "second").exists()


def test_cuda_is_built_for_the_target_with_no_gpu_and_text_stays_text(path, tmp_path, monkeypatch):
    mark = tmp_path / "ran"
    text = f"$(touch {mark}) `touch {mark}`, $HOME"
    header = write(tmp_path / "a, b $(false) `x` \"'" / "size.h", "#define SIZE sizeof(TEXT)")
    options = {
        "cuda_sources": quick.source("SIZE", '#include "size.h"\n__global__ void kernel(int* x) { *x = 1; }'),
        "extra_cuda_cflags": [*quick.FLAGS, f"-DTEXT='\"{text}\"'"],
        "extra_include_paths": header.parent,
    }
    store = Store(path, target="sm_90a")
    assert load_inline("cuda", store=store, **options).value() == len(text) + 1
    (entry,) = quick.libraries(store)
    assert entry.arch == "sm_90a" and entry.cuda_version and "cuda_toolkit" in entry.toolchain

    with pytest.raises(FrozenMissError, match="the arch is sm_80"):
        load_inline("cuda", store=Store(path, target="sm_80", mode="frozen"), **options)
    with pytest.raises(TargetError, match="ARTIFACTDB_ARCH"):
        load_inline("cuda", store=Store(path), **options)
    with pytest.raises(SettingError, match="shell"):
        load_inline("cuda", store=store, **options | {"extra_cuda_cflags": ["-Xcompiler", f"-g;>{mark}"]})
    assert not mark.exists()

    other = write(tmp_path / "toolkit" / "bin" / "nvcc", "another release")
    other.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(other.parent.parent))
    with pytest.raises(FrozenMissError, match="cuda_toolkit"):
        load_inline("cuda", store=Store(path, target="9.0", mode="frozen"), **options)
    monkeypatch.setenv("PATH", "")
    assert load_inline("cuda", store=Store(path, target="9.0", mode="frozen"), **options).value() == len(text) + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cpp_sources": None}, "has no code"),
        ({"cpp_sources": Path("add.cc")}, "read_text"),
        ({"cpp_sources": b"int x;"}, "takes text"),
        ({"functions": ["f); int x = (1"]}, r"no C\+\+ name"),
        ({"embed_cubin": {"../x": b""}}, r"no C\+\+ name"),
        ({"embed_cubin": {"x": "x.cubin"}}, "names and bytes"),
        ({"extra_cflags": ["-DX='a"]}, "no closing quotation"),
        ({"extra_cflags": ["-I"]}, "no path after it"),
        ({"extra_cflags": [3]}, "takes text"),
        ({"backend": "sycl"}, "nvcc only"),
        ({"store": "kernels.db"}, "takes an artifactdb.Store"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(SettingError, match=message):
        load_inline("bad", **{"cpp_sources": "int x;"} | arguments)
