"""Modules that build in a tenth of a second, because tvm-ffi's C++ headers are switched off by their guards."""

import artifactdb.cpp

FLAGS = [f"-DTVM_FFI_{name}_H_" for name in ("CONTAINER_TENSOR", "DTYPE", "ERROR", "FUNCTION")]


def source(expression, before=""):
    """A module whose function `value` returns an integer."""
    return f"""{before}
        extern "C" int __tvm_ffi_value(void*, const TVMFFIAny*, int, TVMFFIAny* result) {{
          result->type_index = kTVMFFIInt;
          result->v_int64 = {expression};
          return 0;
        }}
    """


def load(expression, before="", *, extra_cflags=(), **options):
    flags = [*FLAGS, *extra_cflags]
    return artifactdb.cpp.load_inline("quick", cpp_sources=source(expression, before), extra_cflags=flags, **options)


def value(*args, **options):
    return load(*args, **options).value()


def libraries(store):
    return [entry for entry in store.entries() if entry.kind == "cpp"]
