"""Keys as canonical, type-tagged JSON: equal keys give one text, and different keys never do.

None, bool, int, finite float, str and tuple are plain JSON, so that a key reads well in SQL. Every
other type is an object with a single tag, such as `{"list":[1,2]}`. `docs/keys.md` has the table.
"""

import dataclasses
import enum
import functools
import math
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from json.encoder import encode_basestring as quote
from pathlib import PurePath
from typing import Any

from artifactdb.errors import UnsupportedKeyError

MAX_DEPTH = 100
MAX_BYTES = 2**20


class _Refusal(Exception):
    """Gathers the position of a bad part on its way out, so that good keys pay nothing for it."""

    def __init__(self, reason: str, *, positional: bool = True) -> None:
        self.reason = reason
        self.positional = positional
        self.position = ""


class Encoder:
    """Encodes the parts of one key, and notes what they were made of."""

    def __init__(self) -> None:
        # The classes and functions met, in order; `cached` follows them to their sources.
        self.referents: dict[Any, None] = {}
        # Whether some part could change in place.
        self.mutable = False
        self._open: list[int] = []
        # A call names one dtype several times. `referents` keeps these ids alive.
        self._classes: dict[int, str] = {}

    def encode(self, value: object, label: str = "key") -> str:
        """The canonical text of `value`. An error calls it `label`."""
        return self._top(label, lambda: self._value(value))

    def encode_fields(self, names: Sequence[str], values: Iterable[object], label: str) -> str:
        """A JSON object of named values, such as a call's arguments. The names are identifiers."""
        return self._top(label, lambda: self._fields(names, values, prefix=" "))

    def _top(self, label: str, work: Callable[[], str]) -> str:
        try:
            text = work()
            if len(text) * 4 > MAX_BYTES and len(text.encode()) > MAX_BYTES:
                raise _too_long()
        except _Refusal as refusal:
            self._open.clear()
            position = refusal.position if refusal.positional else ""
            raise UnsupportedKeyError(f"{label}{position} {refusal.reason}") from None
        return text

    def _value(self, value: Any) -> str:
        scalar = _SCALARS.get(type(value))
        return scalar(value) if scalar else self._compound(value)

    def _compound(self, value: Any) -> str:
        if isinstance(value, type):
            if id(value) not in self._classes:
                self._classes[id(value)] = self._reference("class", value)
            return self._classes[id(value)]
        if id(value) in self._open:
            raise _Refusal("contains itself, so it would nest without limit")
        if len(self._open) >= MAX_DEPTH:
            raise _Refusal(f"nests deeper than the limit of {MAX_DEPTH} levels", positional=False)
        self._open.append(id(value))
        text = self._builtin(value) or self._instance(value)
        self._open.pop()
        return text

    def _builtin(self, value: Any) -> str | None:
        cls = type(value)
        if cls is tuple:
            return _array(self._each(value))
        if cls is frozenset:
            return _tag("frozenset", _array(sorted(self._each(value, lambda _: "{...}"))))
        if cls not in (list, set, dict):
            return None
        self.mutable = True
        if cls is list:
            return _tag("list", _array(self._each(value)))
        if cls is set:
            return _tag("set", _array(sorted(self._each(value, lambda _: "{...}"))))
        names = self._each(value, lambda _: ".keys()")
        values = self._each(value.values(), lambda index: f"[{names[index]}]")
        return _tag("dict", _array(sorted(map(_array, zip(names, values, strict=True)))))

    def _instance(self, value: Any) -> str:
        cls = type(value)
        if callable(getattr(cls, "__cache_key__", None)):
            self.mutable = True
            return self._typed("object", cls, *self._each([value.__cache_key__()], lambda _: ".__cache_key__()"))
        if isinstance(value, enum.Enum):
            try:
                return self._typed("enum", cls, self._value(value._name_), self._value(value._value_))
            except _Refusal:  # A member whose value is an arbitrary object is known by its name.
                del self._open[self._open.index(id(value)) + 1 :]
                return self._typed("enum", cls, self._value(value._name_))
        if isinstance(value, tuple) and hasattr(cls, "_fields"):
            return self._typed("namedtuple", cls, self._fields(cls._fields, value))
        if dataclasses.is_dataclass(cls):
            self.mutable |= not cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
            names = [field.name for field in dataclasses.fields(cls) if hasattr(value, field.name)]
            return self._typed("dataclass", cls, self._fields(names, (getattr(value, n) for n in names)))
        if isinstance(value, PurePath):
            return _tag("path", _string(str(value)))
        if text := self._numpy(value) or self._torch(value):
            return text
        if callable(value) and hasattr(value, "__name__"):
            return self._reference("function", value)
        raise _unsupported(value)

    def _numpy(self, value: Any) -> str | None:
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.dtype):
            return _tag("numpy.dtype", _string(str(value)))
        if numpy and isinstance(value, numpy.generic):
            # A long double has no Python twin, and its bytes include padding.
            item = value.item()
            plain = item if type(item) in _SCALARS else str(value)
            return _tag("numpy", _array([_string(str(value.dtype)), self._value(plain)]))
        return None

    def _torch(self, value: Any) -> str | None:
        cls = type(value)
        if cls.__module__ == "torch" and cls.__name__ in ("dtype", "device", "layout", "memory_format"):
            return _tag(f"torch.{cls.__name__}", _string(str(value).removeprefix("torch.")))
        if cls.__module__ == "torch" and cls.__name__ == "Size":
            return _tag("torch.Size", _array(self._each(value)))
        return None

    def _each(self, items: Iterable[object], step: Callable[[int], str] = "[{}]".format) -> list[str]:
        """The items' texts. For an error, `step` gives what follows the container's name to reach an item."""
        texts: list[str] = []
        size = 0
        for item in items:
            try:
                scalar = _SCALARS.get(type(item))
                text = scalar(item) if scalar else self._compound(item)
            except _Refusal as refusal:
                refusal.position = step(len(texts)) + refusal.position
                raise
            size += len(text) + 1
            if size > MAX_BYTES:
                raise _too_long()
            texts.append(text)
        return texts

    def _fields(self, names: Sequence[str], values: Iterable[object], prefix: str = ".") -> str:
        texts = self._each(values, lambda index: prefix + names[index])
        return _object_template(tuple(names)) % tuple(texts)

    def _typed(self, tag: str, cls: type, *texts: str) -> str:
        self.referents[cls] = None
        return _tag(tag, _array([quote(qualified_name(cls)), *texts]))

    def _reference(self, tag: str, value: Any) -> str:
        name = importable_name(value)
        if name is None:
            raise _Refusal(
                f"is the {tag} {getattr(value, '__qualname__', value.__name__)}, which cannot be imported "
                "by its name. Define it at the top level of a module, or pass a name for it."
            )
        self.referents[value] = None
        return _tag(tag, quote(name))


def encode(key: object) -> str:
    """The canonical text of a key."""
    return Encoder().encode(key)


def module_name(name: str) -> str:
    """A module's name as an importer would know it, also when it runs as the main program."""
    if name not in ("__main__", "__mp_main__"):
        return name
    main = sys.modules.get(name)
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    file = getattr(main, "__file__", None) or "<none>"
    return "__main__" if file.startswith("<") else os.path.splitext(os.path.basename(file))[0]


def qualified_name(value: Any) -> str:
    return f"{module_name(str(value.__module__))}:{value.__qualname__}"


def importable_name(value: Any) -> str | None:
    """`module:qualname`, if that leads back to `value` itself."""
    module = getattr(value, "__module__", None) or ""
    # torch's built-in functions claim to be methods of a class that is not exported.
    for name in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
        found: Any = sys.modules.get(module)
        for attribute in name.split("."):
            found = getattr(found, attribute, None)
        if found is value:
            return f"{module_name(module)}:{name}"
    return None


def _tag(tag: str, text: str) -> str:
    return f'{{"{tag}":{text}}}'


def _array(texts: Iterable[str]) -> str:
    return f"[{','.join(texts)}]"


@functools.lru_cache(maxsize=1024)
def _object_template(names: tuple[str, ...]) -> str:
    return "{" + ",".join(f'"{name}":%s' for name in names) + "}"


def _integer(value: int) -> str:
    # Python refuses to print a huge int in decimal, and JSON readers round it.
    return str(value) if value.bit_length() <= 64 else _tag("int", f'"{value:#x}"')


def _float(value: float) -> str:
    return repr(value) if math.isfinite(value) else _tag("float", f'"{value!r}"')


def _string(value: str) -> str:
    if len(value) > MAX_BYTES:
        raise _too_long()
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:  # As JSON escapes, two lone surrogates would read as one character.
            return _tag("str", f'"{value.encode(errors="surrogatepass").hex()}"')
    return quote(value)


def _bytes(value: bytes) -> str:
    if len(value) > MAX_BYTES:
        raise _too_long()
    return _tag("bytes", f'"{value.hex()}"')


_SCALARS: dict[type, Callable[[Any], str]] = {
    type(None): {None: "null"}.__getitem__,
    bool: {True: "true", False: "false"}.__getitem__,
    int: _integer,
    float: _float,
    str: _string,
    bytes: _bytes,
}


def _too_long() -> _Refusal:
    return _Refusal("passes the limit of 1 MiB once encoded. Key on a digest of it instead.", positional=False)


def _unsupported(value: object) -> _Refusal:
    cls = type(value)
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        remedy = "A kernel depends on a tensor's layout, not its data: use TensorSpec.of(tensor)."
    else:
        remedy = "Pass plain values or a dataclass, or give the class a __cache_key__() method."
    return _Refusal(f"has type {cls.__module__}.{cls.__qualname__}, which cannot be part of a key. {remedy}")
