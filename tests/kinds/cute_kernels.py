"""CuTe functions that run on the CPU, each with calls that the fresh function takes. Run it to make those calls."""

import ctypes
import dataclasses
import json
import sys
from typing import NamedTuple

import cutlass
import cutlass.cute as cute
import numpy as np

import artifactdb

FFI = "--enable-tvm-ffi"
HOST = cutlass.AddressSpace.generic
VECTOR = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (4,), memspace=HOST)


class Pair(NamedTuple):
    a: cutlass.Float32
    b: cutlass.Float32


@dataclasses.dataclass
class Terms:
    a: cutlass.Float32
    b: cutlass.Float32


@cute.jit
def fill(out: cute.Tensor, n: cutlass.Constexpr, a: cutlass.Float32 = 2.0, *, b: cutlass.Float32 = 0.5):
    for i in range(n):
        out[i] = a * i + b


@cute.jit
def fill_from(out: cute.Tensor, terms):
    out[0] = terms.a - terms.b


@cute.jit
def takes_a_pair(pair: Pair):
    pass


@cute.jit
def poke(pointer: cute.Pointer, value: cutlass.Float32):
    cute.make_tensor(pointer, (4,))[1] = value


def host_tensor(array):
    return cute.runtime.from_dlpack(array)


def terms(cls):
    return cls(cutlass.Float32(1), cutlass.Float32(1))


POINTER = cute.runtime.make_ptr(cutlass.Float32, 0, HOST)
CASES = {
    "keywords": (
        lambda: cute.compile(fill, VECTOR, 4, 1.0, b=1.0, options=FFI),
        [lambda f, out: f(out), lambda f, out: f(out, 3.0), lambda f, out: f(b=7.0, out=out, a=1.0)],
    ),
    "without tvm-ffi": (
        lambda: cute.compile(fill, host_tensor(np.zeros(4, np.float32)), 4, 1.0, b=1.0),
        [lambda f, out: f(host_tensor(out)), lambda f, out: f(host_tensor(out), a=3.0, b=1.0)],
    ),
    "named tuple": (
        lambda: cute.compile(fill_from, VECTOR, terms(Pair), options=FFI),
        [lambda f, out: f(out, Pair(5.0, 2.0)), lambda f, out: f(out, terms=(9.0, 2.0))],
    ),
    "dataclass": (
        lambda: cute.compile(fill_from, VECTOR, terms(Terms), options=FFI),
        [lambda f, out: f(out, Terms(5.0, 2.0))],
    ),
    "pointer": (
        lambda: cute.compile(poke, POINTER, 1.0, options=FFI),
        [lambda f, out: f(out.ctypes.data, 6.0), lambda f, out: f(ctypes.c_void_p(out.ctypes.data), value=8.0)],
    ),
}


def results(function, calls):
    outs = [np.zeros(4, np.float32) for _ in calls]
    for call, out in zip(calls, outs, strict=True):
        call(function, out)
    return [out.tolist() for out in outs]


if __name__ == "__main__":
    store, fresh, given = artifactdb.Store(sys.argv[1], sources=(), strict=True), {}, {}
    for name, (build, calls) in CASES.items():

        def build_and_try(name=name, build=build, calls=calls):
            fresh[name] = results(function := build(), calls)
            return function

        given[name] = results(store.get_or_compile(name, build_and_try), calls)
    print(json.dumps({"fresh": fresh, "given": given}))
