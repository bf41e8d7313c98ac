"""Locks that keep `os.fork` from splitting an operation in two.

A child has only the thread that forked. Whatever another thread was doing stays half done there: a
held lock, a half-imported module, an SQLite transaction. So a fork waits until it owns every
`ForkLock`, and both sides release them afterwards.
"""

import importlib
import logging  # noqa: F401 (Hooks that are registered later run earlier. We must not wait while its lock is held.)
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, Generic, TypeVar

from artifactdb.system.interrupts import Flag, holding, is_held_here, start, tolerating

T = TypeVar("T")

# How long a fork waits for one lock before it lets go of the others, in case their order is the trouble.
_BACK_OFF_S = 0.1
# SQLAlchemy cannot be imported again after an import of it was interrupted.
_FRAGILE = ("sqlalchemy", "psycopg", "artifactdb.repository", "artifactdb.core.maintenance")
# These may be the first to import their compiler, which may expect the main thread.
_WITH_A_COMPILER = ("artifactdb.loaders.flydsl", "artifactdb.loaders.triton")


class ForkLock:
    """Holds `lock`, a reentrant lock that no other thread owns at the moment of a fork."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        holding(_registry_lock, partial(_registry.add, self))

    def before_fork(self) -> None:
        """Drop whatever a child must not inherit. Called with `lock` held."""


_registry_lock = threading.RLock()
_registry: "weakref.WeakSet[ForkLock]" = weakref.WeakSet()
_held: list[threading.RLock] = []
_imports = ForkLock()
_imported: dict[str, ModuleType] = {}


def lazy_import(name: str) -> Any:
    """Import a slow module at its first use, such that no child inherits it half imported."""
    module = _imported.get(name)
    if module is None or module is not sys.modules.get(name):
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and not is_held_here(_imports.lock) and _is_for_another_thread(name):
            _import_in_thread(name)
        module = _imported[name] = _import(name)
    return module


def held_here() -> list[ForkLock]:
    """Those whose lock this thread holds."""
    return [owner for owner in holding(_registry_lock, lambda: list(_registry)) if is_held_here(owner.lock)]


def _is_for_another_thread(name: str) -> bool:
    """Signal handlers run in the main thread. One that raises in an import can leave Python's import lock held."""
    if name.startswith(_FRAGILE):
        return True
    if name in sys.modules or name in _WITH_A_COMPILER or not name.startswith("artifactdb."):
        return False
    # The other thread might have to wait for a module that this one is in the middle of.
    return all(frame.f_code.co_name != "_find_and_load" for frame, _ in traceback.walk_stack(sys._getframe()))


def _import(name: str) -> ModuleType:
    return holding(_imports.lock, partial(importlib.import_module, name))


def _import_in_thread(name: str) -> None:
    done = Flag()

    def work() -> None:
        with tolerating(Exception):  # The caller's own import raises it again.
            _import(name)
        done.set()

    thread = threading.Thread(target=work, name="artifactdb-import", daemon=True)
    if start(thread):
        while not done.wait(_BACK_OFF_S) and thread.is_alive():
            pass
        thread.join()


class Deferred:
    """Stands for a module, which is imported when one of its attributes is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(lazy_import(self._name), attribute)


class made_once(Generic[T]):
    """`functools.cached_property` without the lock that it has in Python 3.11, which a child may inherit held."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, instance: object, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._make.__name__, self._make(instance))  # type: ignore[no-any-return]


def _acquire_all() -> None:
    while True:
        _registry_lock.acquire()
        _held.append(_registry_lock)
        owners = list(_registry)
        for owner in owners:
            if not owner.lock.acquire(timeout=_BACK_OFF_S):
                _release_all()
                time.sleep(_BACK_OFF_S / 10)  # Locks are not fair: whoever waits for these needs time to wake.
                break
            _held.append(owner.lock)
        else:
            for owner in owners:
                owner.before_fork()
            return


def _release_all() -> None:
    while _held:
        _held.pop().release()


os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
