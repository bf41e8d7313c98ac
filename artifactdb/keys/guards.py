"""Type guards for the memory tier.

A dict finds `(1,)` when asked for `(True,)` or `(1.0,)`, and those are three keys. Encoding the
arguments on every call would cost several times the look-up. So each entry has a function, written
for its arguments, that checks just what `==` leaves open.
"""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable
from pathlib import PurePath
from types import FunctionType
from typing import Any

Guard = Callable[[Any], bool]

# Larger arguments take the slow path: their guard would cost more to compile than it saves.
_MAX_CHECKS = 400


class _Unguardable(Exception):
    """The value may change in place, or its `==` is not known."""


def guard_for(arguments: tuple[Any, ...]) -> Guard | None:
    """A test that a tuple equal to `arguments` is also the same key, or None if there is no quick one."""
    writer = _Writer()
    try:
        writer.unpack("x", arguments)
    except _Unguardable:
        return None
    constants = ", ".join(f"c{index}" for index in range(len(writer.constants)))
    body = "".join(f"\n        {line}" for line in writer.lines)
    source = f"def bind({constants}):\n    def guard(x):{body}\n        return True\n    return guard"
    return _compiled(source)(*writer.constants)


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> Callable[..., Guard]:
    namespace: dict[str, Any] = {"copysign": math.copysign}
    exec(source, namespace)  # The source holds only generated names and dataclass field names.
    return namespace["bind"]  # type: ignore[no-any-return]


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: list[object] = []

    def unpack(self, name: str, values: tuple[Any, ...]) -> None:
        names = [f"{name}_{index}" for index in range(len(values))]
        if names:
            self.lines.append(f"{', '.join(names)}, = {name}")
        for item_name, item in zip(names, values, strict=True):
            self._check(item_name, item)

    def _check(self, name: str, value: Any) -> None:
        cls: Any = type(value)
        if len(self.lines) > _MAX_CHECKS or hasattr(cls, "__cache_key__"):
            raise _Unguardable
        if value is None or cls is FunctionType or (isinstance(value, type) and cls.__module__ != "numpy"):
            return  # Equal only to itself.
        if cls is bool:
            self._refuse_if(f"{name} is not {value}")
        elif isinstance(value, enum.Enum) or (cls.__module__, cls.__name__) == ("torch", "dtype"):
            self._refuse_if(f"{name} is not {self._constant(value)}")
        elif cls in (int, str, bytes, float) or isinstance(value, PurePath):
            self._refuse_if(f"type({name}) is not {self._constant(cls)}")
            if cls is float and value == 0:
                self._refuse_if(f"copysign(1.0, {name}) != {math.copysign(1.0, value)}")
        elif isinstance(value, tuple) and cls.__eq__ is tuple.__eq__:
            self._refuse_if(f"type({name}) is not {self._constant(cls)}")
            self.unpack(name, value)
        elif dataclasses.is_dataclass(cls) and value.__dataclass_params__.frozen:
            self._refuse_if(f"type({name}) is not {self._constant(cls)}")
            # A dataclass's own == may leave fields out, so compare them here.
            fields = [field.name for field in dataclasses.fields(cls) if hasattr(value, field.name)]
            values = tuple(getattr(value, field) for field in fields)
            self.lines.append(f"{name} = ({''.join(f'{name}.{field}, ' for field in fields)})")
            self._refuse_if(f"{name} != {self._constant(values)}")
            self.unpack(name, values)
        else:
            raise _Unguardable

    def _refuse_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return False")

    def _constant(self, value: object) -> str:
        for index, constant in enumerate(self.constants):
            if constant is value:
                return f"c{index}"
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"
