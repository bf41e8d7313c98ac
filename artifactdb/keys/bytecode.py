"""What a function's code reads, writes and imports."""

import dis
import functools
import hashlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from types import CodeType, FunctionType, MethodType
from typing import Any

_EXTENDED_ARG = dis.opmap["EXTENDED_ARG"]
_MAX_LAYERS = 20
_ADDING = frozenset({"append", "add", "extend"})


@dataclass(frozen=True, slots=True)
class Names:
    """The names in a function's code, that of its inner functions included."""

    read: tuple[str, ...]
    written: frozenset[str]
    attributes: tuple[str, ...]
    imported: tuple[str, ...]


def code_of(function: FunctionType) -> CodeType:
    """A function's code as written. CuTe swaps `__code__` at the first compile, and keeps the original."""
    return vars(function).get("_original_code", function.__code__)  # type: ignore[no-any-return]


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def layers(value: Any) -> list[Any]:
    """`value` and whatever it wraps, outermost first."""
    found = [value]
    while len(found) < _MAX_LAYERS:
        if isinstance(value, MethodType | staticmethod | classmethod):
            value = value.__func__
        elif isinstance(value, functools.partial | functools.cached_property):
            value = value.func
        elif isinstance(value, property):
            value = value.fget
        elif callable(value) and not isinstance(value, type):
            # Triton's decorators keep the function in `fn`.
            attributes = getattr(value, "__dict__", {})
            value = attributes.get("__wrapped__", attributes.get("fn"))
        else:
            break
        if not callable(value):
            break
        found.append(value)
    return found


def names_in(code: CodeType) -> Names:
    read: set[str] = set()
    written: set[str] = set()
    imported: set[str] = set()
    mentioned: set[str] = set()
    for part in nested(code):
        names = part.co_names
        mentioned.update(names)
        # The low bit of LOAD_GLOBAL's argument is a flag. Class bodies use LOAD_NAME.
        read.update(names[index >> 1] for index in _arguments(part, "LOAD_GLOBAL"))
        read.update(names[index] for index in _arguments(part, "LOAD_NAME"))
        written.update(names[index] for index in _arguments(part, "STORE_GLOBAL"))
        imported.update(names[index] for index in _arguments(part, "IMPORT_NAME"))
    return Names(tuple(sorted(read)), frozenset(written), tuple(sorted(mentioned)), tuple(sorted(imported)))


def only_records_in(code: CodeType, variable: str) -> bool:
    """Whether a closed-over variable is the function's output: it assigns to it, or only adds to it."""
    parts, uses = [part for part in nested(code) if variable in part.co_freevars], []
    # Most code does neither to any variable, and need not be disassembled.
    if not any(_ADDING & {*part.co_names} or [*_arguments(part, "STORE_DEREF")] for part in parts):
        return False
    for part in parts:
        for instruction, following in pairwise(dis.get_instructions(part)):
            if instruction.argval == variable and instruction.opname == "STORE_DEREF":
                return True
            if instruction.argval == variable and instruction.opname == "LOAD_DEREF":
                uses.append(following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _ADDING)
    return bool(uses) and all(uses)


def text_digest(function: FunctionType) -> str:
    """A digest of a function that has no file: of its source if a notebook kept it, or else of its code."""
    code = code_of(function)
    try:
        # A lambda's source is its whole line, which may hold others.
        text = _describe(code) if code.co_name == "<lambda>" else inspect.getsource(code)
    except OSError:
        text = _describe(code)
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _describe(value: object) -> str:
    """Code and its constants as text, without line numbers, addresses or hash order."""
    if isinstance(value, CodeType):
        return _describe((value.co_code, value.co_names, value.co_varnames, value.co_freevars, value.co_consts))
    if isinstance(value, tuple):
        return f"({','.join(map(_describe, value))})"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(_describe, value)))}}}"
    return repr(value)


def _arguments(code: CodeType, operation: str) -> Iterator[int]:
    """The argument of each use of an operation. `dis` would take seconds on a whole kernel library."""
    raw, opcode = code.co_code, dis.opmap[operation]
    opcodes = raw[::2]
    index = opcodes.find(opcode)
    while index >= 0:
        extended = index > 0 and opcodes[index - 1] == _EXTENDED_ARG
        yield raw[2 * index + 1] | (raw[2 * index - 1] << 8 if extended else 0)
        index = opcodes.find(opcode, index + 1)
