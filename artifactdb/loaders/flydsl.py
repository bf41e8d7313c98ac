"""A real `CompiledArtifact`. As in a fresh one, its engine starts at the first call and runs the processors."""

import functools
import importlib
import sys
from typing import Any

from flydsl.compiler.jit_executor import CompiledArtifact

from artifactdb.errors import LoadError
from artifactdb.keys import canonical
from artifactdb.records import Contents


def load(contents: Contents) -> Any:
    details = contents.details
    processors = [_processor(reference, details) for reference in details["processors"]]
    source_ir = contents.read("source.mlir").decode() if "source.mlir" in contents.names else None
    artifact = object.__new__(CompiledArtifact)
    artifact.__setstate__(
        details["state"] | {"ir_text": contents.read("compiled.mlir").decode(), "source_ir": source_ir}
    )
    artifact._post_load_processors = processors
    return artifact


def _processor(reference: str, details: Any) -> Any:
    module, _, name = reference.partition(":")
    try:
        home = _script(module) if module == details["script"] else importlib.import_module(module)
        processor = functools.reduce(getattr, name.split("."), home)
        if not callable(processor):
            raise TypeError("it is not a function")
    except Exception as error:  # An import may raise anything.
        raise LoadError(
            f"The stored FlyDSL kernel {details['state']['entry']} is not used, because its post-load processor "
            f"{reference} is missing here ({type(error).__name__}: {error}). Make it importable, or rebuild.",
            reference,
        ) from error
    return processor


def _script(name: str) -> Any:
    """Importing a script would run it, and another script's function of the same name is not the one."""
    if name == canonical.module_name("__main__"):
        return sys.modules["__main__"]
    if name == "__main__" or name not in sys.modules:
        raise ImportError(f"it was defined in the script {name}, and this is another program")
    return sys.modules[name]
