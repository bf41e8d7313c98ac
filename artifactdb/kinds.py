"""The kinds of artifact. Each has a module in `exporters`, `loaders` and `keys.toolchains`.

Those modules are imported at first use, and an object's kind is told from the names of its classes, so
no compiler is imported until it is needed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from artifactdb.errors import ArtifactDBError, ExportError, LoadError, UnsupportedArtifactError
from artifactdb.forks import lazy_import
from artifactdb.keys.toolchains import Stamps
from artifactdb.records import Contents, Export


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    module: str
    # The classes that it stores, with their subclasses, as "top-level package:class name".
    classes: tuple[str, ...]
    # The extra that installs what it needs.
    extra: str | None = None
    # Whether it is code to run, which mode "compile-only" replaces with a callable that does nothing.
    compiled: bool = True
    # Whether the object is of use as it is. If not, it only describes what `load` makes.
    live: bool = True
    # Whether it is built from source that an explicit key does not cover, unless the caller sees to that.
    needs_sources: bool = True
    # How its compiler is told the GPU: the last sentence of an error about a wrong arch.
    arch_advice: str = ""

    def export(self, value: object, arch: str | None) -> Export:
        """Turn `value` into parts. `arch` is the store's target."""
        try:
            return lazy_import(f"artifactdb.exporters.{self.module}").export(value, arch)  # type: ignore[no-any-return]
        except ArtifactDBError:
            raise
        except Exception as error:  # A compiler may raise anything.
            raise ExportError(f"A {self.name} artifact could not be exported: {self._why(error)}", self.name) from error

    def load(self, contents: Contents) -> Any:
        try:
            return lazy_import(f"artifactdb.loaders.{self.module}").load(contents)
        except ArtifactDBError:
            raise
        except Exception as error:
            raise LoadError(f"A {self.name} artifact cannot be loaded here: {self._why(error)}", self.name) from error

    def stamps(self) -> Stamps:
        return lazy_import(f"artifactdb.keys.toolchains.{self.module}").STAMPS  # type: ignore[no-any-return]

    def _why(self, error: Exception) -> str:
        cause = f"{type(error).__name__}: {str(error).strip().removesuffix('.')}."
        if self.extra and isinstance(error, ImportError):
            return f"{cause} Install artifactdb with the extra [{self.extra}]."
        return cause


_BYTES_LIKE = ("builtins:bytes", "builtins:bytearray", "builtins:memoryview")
BYTES = Kind("bytes", "plain", _BYTES_LIKE, compiled=False, needs_sources=False)

KINDS = (
    BYTES,
    Kind(
        "cute",
        "cute",
        ("cutlass:JitCompiledFunction",),
        extra="cute",
        arch_advice="CuTe builds for the arch in CUTE_DSL_ARCH, if that is set before it is imported.",
    ),
    Kind(
        "triton",
        "triton",
        ("triton:CompiledKernel",),
        extra="triton",
        arch_advice="Triton builds for the current GPU, or for the target= of triton.compile.",
    ),
    Kind(
        "flydsl",
        "flydsl",
        ("flydsl:CompiledArtifact",),
        extra="flydsl",
        arch_advice="FlyDSL builds for the arch in ARCH, or else in FLYDSL_GPU_ARCH.",
    ),
    Kind("object-file", "object_file", ("artifactdb:ObjectFile",), extra="cute", live=False),
    Kind(
        "cpp",
        "cpp",
        ("artifactdb:BuiltLibrary",),
        live=False,
        needs_sources=False,
        arch_advice="nvcc builds for the target, unless a CUDA flag such as -arch or -gencode names another GPU.",
    ),
    Kind("cpp-headers", "cpp_headers", ("artifactdb:HeaderList",), compiled=False, needs_sources=False),
    Kind("files", "files", ("artifactdb:Files",), compiled=False, needs_sources=False),
    Kind("source", "source", ("artifactdb:SourceModule",), compiled=False, live=False, needs_sources=False),
)

_BY_NAME = {kind.name: kind for kind in KINDS}
_BY_CLASS = {name: kind for kind in KINDS for name in kind.classes}

# What is easily taken for an artifact, and what to do instead.
_USE_RUN = "Store a CompiledArtifact, or start the program with `artifactdb run`, which stores all FlyDSL kernels."
_NEAR_MISSES = {
    "triton:KernelInterface": "It is not compiled yet. Store what triton.compile or the kernel's warmup returns.",
    "flydsl:CompiledFunction": _USE_RUN,
    "flydsl:JitFunction": _USE_RUN,
    "builtins:str": "Encode it as bytes or, if it is Python source, wrap it in SourceModule.",
}


def named(name: str) -> Kind | None:
    """The kind of a stored row, or None if this release does not know it."""
    return _BY_NAME.get(name)


def find(value: object) -> Kind | None:
    """The kind that stores `value`, if any does."""
    return next(filter(None, map(_BY_CLASS.get, _class_names(value))), None)


def of(value: object) -> Kind:
    if kind := find(value):
        return kind
    name = f"{type(value).__module__}.{type(value).__qualname__}"
    advice = next(filter(None, map(_NEAR_MISSES.get, _class_names(value))), None)
    advice = advice or f"Use one of these kinds: {', '.join(_BY_NAME)}."
    raise UnsupportedArtifactError(f"An object of type {name} cannot be stored. {advice}", name)


def _class_names(value: object) -> Iterator[str]:
    return (f"{str(cls.__module__).partition('.')[0]}:{cls.__name__}" for cls in type(value).__mro__)
