"""`cached`: a memory tier in front of a store, and the key and fingerprint of a call."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from json.encoder import encode_basestring as quote
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Protocol, TypeVar

from artifactdb import explaining, overrides
from artifactdb.errors import SettingError
from artifactdb.explaining import Explanation
from artifactdb.keys import bytecode, modules
from artifactdb.keys.canonical import Encoder, module_name, qualified_name
from artifactdb.keys.fingerprint import Fingerprint, Sources, parse_sources
from artifactdb.keys.guards import Guard, guard_for
from artifactdb.keys.reach import Reach
from artifactdb.records import Recipe
from artifactdb.requests import Request

if TYPE_CHECKING:
    from artifactdb.store import Store

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

# Separates a call's positional arguments from its keywords in the memory tier.
_KEYWORDS = type("Keywords", (), {})


class CacheInfo(NamedTuple):
    """As for `functools.lru_cache`. A miss is a compile; a hit is any other call, from memory or from disk."""

    hits: int
    misses: int
    maxsize: None
    currsize: int


class CachedFunction(Protocol[P, R_co]):
    __name__: str

    @property
    def __wrapped__(self) -> Callable[P, R_co]: ...

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation:
        """Where this call would hit, or how it differs from the nearest entry."""

    def cache_info(self) -> CacheInfo: ...

    def cache_clear(self) -> None:
        """Empty the memory tier and reset the counts. The store keeps its entries."""


def decorate(
    store: Callable[[], "Store"],
    function: Any = None,
    *,
    sources: Sources = (),
    env: str | Iterable[str] = (),
    name: str | None = None,
) -> Any:
    """Wrap `function`, or return a decorator if there is none yet. `store` is called at the first miss."""
    if function is None:
        return functools.partial(decorate, store, sources=sources, env=env, name=name)
    calls = Calls(store, function, sources, env, name)
    quick = calls.quick
    hits = 0

    # A closure over plain variables, because this is all that a warm call costs.
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        nonlocal hits
        call = (*args, _KEYWORDS, *kwargs, _KEYWORDS, *kwargs.values()) if kwargs else args
        try:
            guard, value = quick[call]
            if guard(call):
                hits += 1
                return value
        except (KeyError, TypeError, ValueError):  # Not there, not hashable, or an array that will not compare.
            pass
        return calls.obtain(call, args, kwargs)

    def cache_info() -> CacheInfo:
        return CacheInfo(hits + calls.hits, calls.misses, None, len(calls.results))

    def cache_clear() -> None:
        nonlocal hits
        hits = 0
        calls.clear()

    vars(wrapper).update(cache_info=cache_info, cache_clear=cache_clear, explain=calls.explain, _calls=calls)
    return wrapper


def calls_of(function: object) -> "Calls | None":
    """The state behind a `cached` function, or None for any other object."""
    return getattr(function, "_calls", None)


class Calls:
    """The calls of one cached function: their results in memory, and their requests to the store."""

    def __init__(
        self,
        store: Callable[[], "Store"],
        function: Any,
        sources: Sources,
        env: str | Iterable[str],
        name: str | None,
    ) -> None:
        if not isinstance(bytecode.layers(function)[-1], FunctionType) or not hasattr(function, "__qualname__"):
            raise SettingError(f"cached takes a Python function, not {function!r}. Options go by keyword.")
        self._variables = sorted({env} if isinstance(env, str) else set(env))
        if not all(isinstance(text, str) for text in (*self._variables, name or "")):
            raise SettingError("cached takes text as name=, and the names of variables as env=")
        # Arguments as given -> (guard, result). Filled at a call's second time, as a guard is slow to make.
        self.quick: dict[tuple[Any, ...], tuple[Guard, Any]] = {}
        # (canonical arguments, arch) -> (request, result).
        self.results: dict[tuple[str, str | None], tuple[Request, Any]] = {}
        self.hits = self.misses = 0
        self.store = store
        self._function = function
        self._sources = parse_sources(sources)
        self._name = name
        self._binder = _Binder(function)
        self._root: _Root | None = None
        self._passed: dict[Any, Reach] = {}

    def obtain(self, call: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        store, encoder = self.store(), Encoder()
        arguments = encoder.encode_fields(self._binder.names, self._binder.bind(args, kwargs), "The argument")
        arch = store._archs.current()
        if known := self.results.get((arguments, arch)):
            self.hits += 1
            if not encoder.mutable:
                self._add_quick(store, call, arch, known[1])
            return known[1]

        compiled = False

        def compile_fn() -> Any:
            nonlocal compiled
            compiled = True
            self.misses += 1
            return self._function(*args, **kwargs)

        request = self._request(store, arguments, encoder, arch)
        result = store._obtain(request, compile_fn)
        self.hits += not compiled
        return self.results.setdefault((arguments, arch), (request, result))[1]

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        store, encoder = self.store(), Encoder()
        arguments = encoder.encode_fields(self._binder.names, self._binder.bind(args, kwargs), "The argument")
        arch = store._archs.current()
        if known := self.results.get((arguments, arch)):
            return explaining.hit(known[0], "memory")
        return store._explain(self._request(store, arguments, encoder, arch))

    def clear(self) -> None:
        for request, _ in list(self.results.values()):
            self.store()._memory.forget(request.slot)
        self.quick.clear()
        self.results.clear()
        self._passed.clear()
        self._root = None
        self.hits = self.misses = 0

    def _request(self, store: "Store", arguments: str, encoder: Encoder, arch: str | None) -> Request:
        root = self._root
        if root is None or not root.reach.is_current():
            self._passed.clear()
            root = self._root = _Root(qualified_name(self._function), Reach(self._function), Fingerprint(self._sources))
        values, fingerprints = root.reach.values(encoder), [root.listed, root.reach.fingerprint]
        # The functions and classes among the values have code of their own, and it may hold more values.
        followed = 0
        while followed < len(encoder.referents):
            referents = list(encoder.referents)[followed:]
            followed += len(referents)
            for referent in referents:
                reach = self._passed.get(referent)
                if reach is None or not reach.is_current():
                    reach = self._passed[referent] = Reach(referent, root.reach)
                if not reach.is_empty:
                    values = values + reach.values(encoder)
                    fingerprints.append(reach.fingerprint)
        key = f'{{"call":{quote(root.name)},"args":{arguments}'
        if values:
            key += f',"values":{{{",".join(sorted(set(values)))}}}'
        if self._variables:
            key += f',"env":{encoder.encode({name: overrides.key_variable(name) for name in self._variables})}'
        fingerprints[2:] = sorted(fingerprints[2:], key=lambda fingerprint: fingerprint.digest)
        request = store._request(key + "}", self._name or root.name.replace(":", "."), fingerprints, arch)
        request.recipe = lambda: Recipe(store.namespace, root.name, arguments, self._origin(root.name, arguments))
        return request

    def _origin(self, function: str, arguments: str) -> str:
        """Where `warm` finds the code: the running script if the call names it, or else the package's folder."""
        main, prefix = vars(sys.modules["__main__"]), f"{module_name('__main__')}:"
        script = None if main.get("__spec__") else modules.file_of(main)
        if script and (function.startswith(prefix) or f'"{prefix}' in arguments):
            return os.path.abspath(script).encode(errors="replace").decode()
        sources = modules.sources_of(bytecode.layers(self._function)[-1].__globals__)
        return os.path.dirname(sources[0].path).encode(errors="replace").decode() if sources else ""

    def _add_quick(self, store: "Store", call: tuple[Any, ...], arch: str | None, result: Any) -> None:
        if guard := guard_for(call):
            archs = store._archs
            for_this_gpu = guard if archs.is_fixed() else lambda call: guard(call) and archs.current() == arch
            self.quick[call] = (for_this_gpu, result)


class _Root(NamedTuple):
    name: str
    reach: Reach
    # Of the decorator's `sources=`.
    listed: Fingerprint


class _Binder:
    """Gives a call's arguments in the order of the signature, with the defaults filled in."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # Not the signature of what it wraps: a decorator may take other arguments.
        self._signature = inspect.signature(function, follow_wrapped=not isinstance(function, FunctionType))
        parameters = self._signature.parameters.values()
        self.names = list(self._signature.parameters)
        self._is_plain = all(parameter.kind <= parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
        self._defaults = tuple(parameter.default for parameter in parameters)
        self._required = sum(parameter.default is parameter.empty for parameter in parameters)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterable[Any]:
        if self._is_plain and not kwargs and self._required <= len(args) <= len(self.names):
            return args + self._defaults[len(args) :]
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments.values()
