"""One thread's operations.

Eviction would excuse any lost put, so there are two stores. In `evicting.db`, everyone puts, compiles and deletes
the same keys, under a limit that they pass many times over. `keeping.db` sees that too, but has no limit, and also
holds keys that nobody deletes: those must be compiled once, and must be there at the end.
"""

import os
import random
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from artifactdb import Store
from stress import journal, values

EVICTING_LIMIT = 3 * 2**20
_SHARED_KEYS = 600
_FORKED_OPERATIONS = 5


def open_stores(folder: Path) -> tuple[Store, Store]:
    """Strict, so that trouble which a job would only be warned of counts as a fault here."""
    return (
        Store(folder / "keeping.db", target="sm_90a", max_size="1 TB", strict=True),
        Store(folder / "evicting.db", target="sm_90a", max_size=EVICTING_LIMIT, strict=True),
    )


class Worker:
    def __init__(self, folder: Path, stores: tuple[Store, Store], name: str, round_now: Callable[[], int]) -> None:
        """`name` seeds its choices. `round_now` advances with the run, and is the key that all race to compile."""
        self._folder = folder
        self._stores = stores
        self._name = name
        self._round_now = round_now
        self._random = random.Random(name)
        self._kept: list[tuple[tuple[str, str, int], int]] = []
        self._mix = {self._get: 60, self._get_kept: 6, self._compile_once: 12, self._compile: 8}
        self._mix |= {self._put: 8, self._put_kept: 2, self._delete: 4, self._fork: 0.05}

    def step(self) -> None:
        (operation,) = self._random.choices(list(self._mix), list(self._mix.values()))
        try:
            operation()
        except Exception:
            journal.note(self._folder, "errors", traceback.format_exc(limit=-3))

    def _get(self) -> None:
        store, key = self._shared()
        if (value := store.get(key)) is not None:
            self._check(key, value)

    def _put(self) -> None:
        store, key = self._shared()
        store.put(key, values.make(key, self._nonce()))

    def _compile(self) -> None:
        store, key = self._shared()
        self._check(key, store.get_or_compile(key, lambda: values.make(key, self._nonce())))

    def _delete(self) -> None:
        store, key = self._shared()
        store.delete(key)

    def _put_kept(self) -> None:
        key, nonce = ("kept", self._name, len(self._kept)), self._nonce()
        self._stores[0].put(key, values.make(key, nonce))
        self._kept.append((key, nonce))
        journal.note(self._folder, "put", key, nonce)

    def _get_kept(self) -> None:
        if self._kept:
            key, nonce = self._random.choice(self._kept)
            if (value := self._stores[0].get(key)) is None:
                journal.note(self._folder, "lost puts", repr(key))
            elif self._check(key, value) != nonce:
                journal.note(self._folder, "wrong results", f"{key} has another writer's value")

    def _compile_once(self) -> None:
        key, built = ("once", self._round_now()), []

        def build() -> object:
            time.sleep(self._random.uniform(0, 0.02))  # So that some builders are killed, and some stopped.
            built.append(self._nonce())
            return values.make(key, built[0])

        self._check(key, self._stores[0].get_or_compile(key, build))
        if built:
            journal.note(self._folder, "built", key, built[0])

    def _fork(self) -> None:
        """Fork while this process's other threads are at work, and go on with the same stores in the child."""
        child = Worker(self._folder, self._stores, f"{self._name}/{self._nonce()}", self._round_now)
        if pid := os.fork():
            journal.note(self._folder, "fork")
            if status := os.waitpid(pid, 0)[1]:
                journal.note(self._folder, "errors", f"a forked child ended with the status {status}")
            return
        try:
            child._put_kept()
            for _ in range(_FORKED_OPERATIONS):
                child.step()
        except BaseException:
            journal.note(self._folder, "errors", traceback.format_exc(limit=-3))
        finally:
            os._exit(0)

    def _shared(self) -> tuple[Store, tuple[str, int]]:
        return self._random.choice(self._stores), ("shared", self._random.randrange(_SHARED_KEYS))

    def _nonce(self) -> int:
        return self._random.getrandbits(48)

    def _check(self, key: object, value: bytes) -> int | None:
        if (nonce := values.nonce_of(key, value)) is None:
            journal.note(self._folder, "wrong results", repr(key))
        return nonce
