"""The default store, and `cached` on it."""

from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, overload

from artifactdb.decorator import CachedFunction, decorate
from artifactdb.forks import ForkLock
from artifactdb.keys.fingerprint import Sources
from artifactdb.store import Store

P = ParamSpec("P")
R = TypeVar("R")

_opening = ForkLock()
_default: list[Store] = []


def default_store() -> Store:
    """The store behind `artifactdb.cached`. It reads its settings from the environment at first use."""
    with _opening.lock:
        if not _default:
            _default.append(Store())
        return _default[0]


@overload
def cached(function: Callable[P, R], /) -> CachedFunction[P, R]: ...


@overload
def cached(
    *, sources: Sources = (), env: str | Iterable[str] = (), name: str | None = None
) -> Callable[[Callable[P, R]], CachedFunction[P, R]]: ...


def cached(*function: Any, **options: Any) -> Any:
    """Decorate a function that compiles, so that each of its calls is built once, into the default store.

    The key is the function, its arguments, what it closes over and the constants that it reads. The
    fingerprint covers its package and the user's own modules that it reaches. `sources` adds files,
    `env` names the variables that the build reads, and `name` labels the rows.
    """
    return decorate(default_store, *function, **options)
