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
        writer.check_items("x", arguments)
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

    def check_items(self, name: str, values: tuple[Any, ...]) -> None:
        for index, item in enumerate(values):
            self._check(f"{name}[{index}]", item)

    def _check(self, place: str, value: Any) -> None:
        cls: Any = type(value)
        if len(self.lines) > _MAX_CHECKS or hasattr(cls, "__cache_key__"):
            raise _Unguardable
        if value is None or cls is FunctionType or (isinstance(value, type) and cls.__module__ != "numpy"):
            return  # Equal only to itself.
        if cls is bool:
            self._refuse_if(f"{place} is not {value}")
        elif _is_only_one(value):
            self._refuse_if(f"{place} is not {self._constant(value)}")
        elif cls is int:
            self._refuse_if(f"type({place}) is not int")
        elif cls in (str, bytes, float) or isinstance(value, PurePath):
            differs = f"type({place}) is not {self._constant(cls)}"
            if cls is float and value == 0:
                differs += f" or copysign(1.0, {place}) != {math.copysign(1.0, value)}"
            # Most are literals, and so the very same object at each call.
            self._refuse_if(f"{place} is not {self._constant(value)} and ({differs})")
        elif isinstance(value, tuple) and cls.__eq__ is tuple.__eq__:
            name = self._named(place)
            self._refuse_if(f"type({name}) is not {self._constant(cls)}")
            self.check_items(name, value)
        elif dataclasses.is_dataclass(cls) and value.__dataclass_params__.frozen:
            self._refuse_if(f"type({place}) is not {self._constant(cls)}")
            # A dataclass's own == may leave fields out, so compare them here.
            fields = [field.name for field in dataclasses.fields(cls) if hasattr(value, field.name)]
            values = tuple(getattr(value, field) for field in fields)
            name = self._named(f"({''.join(f'{place}.{field}, ' for field in fields)})")
            self._refuse_if(f"{name} != {self._constant(values)}")
            self.check_items(name, values)
        else:
            raise _Unguardable

    def _named(self, expression: str) -> str:
        name = f"x{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def _refuse_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return False")

    def _constant(self, value: object) -> str:
        for index, constant in enumerate(self.constants):
            if constant is value:
                return f"c{index}"
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"


def _is_only_one(value: Any) -> bool:
    """Whether Python keeps one object for this value. Should there be a second, it only takes the slow path."""
    cls = type(value)
    if cls is int:
        return bool(-5 <= value <= 256)
    if cls is tuple:
        return not value
    return isinstance(value, enum.Enum) or (cls.__module__, cls.__name__) == ("torch", "dtype")
