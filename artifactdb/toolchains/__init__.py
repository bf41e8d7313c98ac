"""Toolchain stamps: the facts about a compiler and host that an artifact depends on.

Each compiler has a module here with `STAMPS`, which maps a stamp's name to a probe of this host. An
exporter records the stamps that apply, and a row is a hit only where each probe gives the recorded
value. A probe returns None for a compiler that is absent here, which matches any version. Probes run
on the hit path: they import no compiler, and remember what is slow to find.

A module may also have `COMPILER`, and `settings()`: a quick look at what its compiler keeps in memory, whose
answer changes whenever a probe's may have for another reason than the environment.
"""

import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from artifactdb.system.forks import lazy_import
from artifactdb.system.interrupts import tolerating

Stamps = Mapping[str, Callable[[], Any]]


class Compiler(NamedTuple):
    """What it takes to tell a user that the installed compiler is too old."""

    name: str
    version: Callable[[], str | None]
    oldest: str


def take(stamps: Stamps, *names: str) -> dict[str, Any]:
    """This host's values of the named stamps, for a new row."""
    return {name: stamps[name]() for name in names}


def named(module: str) -> Any:
    return lazy_import(f"{__name__}.{module}")


def stamps_of(module: str) -> Stamps:
    return named(module).STAMPS  # type: ignore[no-any-return]


def differences(stamps: Stamps, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """This host's value of each recorded stamp that it does not match."""
    here = {name: stamps[name]() if name in stamps else "unknown to this release" for name in recorded}
    return {name: value for name, value in here.items() if value is not None and value != recorded[name]}


@functools.cache
def package_version(distribution: str) -> str | None:
    """As `importlib.metadata` gives it. That parses a whole README, so it is asked only about unusual installations."""
    if version := _version_of_a_wheel(distribution.lower().replace("-", "_")):
        return version
    metadata = lazy_import("importlib.metadata")
    try:
        return metadata.version(distribution)  # type: ignore[no-any-return]
    except metadata.PackageNotFoundError:
        return None


def _version_of_a_wheel(name: str) -> str | None:
    """None unless the first on `sys.path` that may be this distribution is the only one there, and a plain wheel."""
    for entry in map(str, sys.path):
        found = [each for each in _distributions_in(entry) if _name_in(each) == name]
        if len(found) == 1 and found[0].endswith(".dist-info"):
            with tolerating(OSError), open(os.path.join(entry, found[0], "METADATA"), "rb") as file:
                lines = file.read(1024).decode(errors="replace").splitlines()[:-1]
                return next((line[8:].strip() for line in lines if line.startswith("Version:")), None)
        if found or entry.endswith(".egg") or os.path.isfile(entry):
            break
    return None


def _name_in(folder: str) -> str:
    return folder.rpartition(".")[0].partition("-")[0].lower().replace(".", "_")


def _distributions_in(folder: str) -> list[str]:
    return [name for name in listed(folder or ".") if name.endswith((".dist-info", ".egg-info"))]


def listed(folder: str) -> tuple[str, ...]:
    """The names in a folder, which is read again only when it has changed."""
    with tolerating(OSError, ValueError):
        return _listed(os.path.abspath(folder), os.stat(folder).st_ctime_ns)
    return ()


@functools.lru_cache(maxsize=64)
def _listed(folder: str, changed_at: int) -> tuple[str, ...]:
    return tuple(sorted(os.listdir(folder)))


def variables(names: Iterable[str]) -> dict[str, str]:
    """Those of the named environment variables that are set."""
    return {name: value for name in names if (value := os.environ.get(name, "").strip())}


def environment() -> dict[bytes, bytes]:
    """The dict behind `os.environ`. Comparing it with a copy takes a microsecond; decoding it takes fifty."""
    return os.environ._data  # type: ignore[attr-defined,no-any-return]


def names_starting(*prefixes: bytes) -> list[str]:
    """The environment variables that have one of these prefixes."""
    return [os.fsdecode(name) for name in list(environment()) if name.startswith(prefixes)]


def machine() -> str:
    return os.uname().machine


def tvm_ffi_abi() -> str | None:
    """tvm-ffi keeps its ABI within a minor version."""
    version = package_version("apache-tvm-ffi")
    return version and ".".join(version.split(".")[:2])


@functools.cache
def cpu_features() -> str:
    """A digest of the CPU's feature flags, for host code that was tuned to the machine that built it."""
    flags = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return hashlib.sha256(" ".join(sorted(flags[1].split() if flags else [])).encode()).hexdigest()[:16]
