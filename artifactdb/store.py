"""The store: look in memory, then in the file, and otherwise compile once and publish."""

import logging
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, overload

from artifactdb import builds, kinds
from artifactdb.builds import NOT_LOADED, Build
from artifactdb.decorator import CachedFunction, decorate
from artifactdb.errors import FrozenMissError, SettingError, UnwritableError
from artifactdb.forks import ForkLock
from artifactdb.keys import canonical
from artifactdb.keys.fingerprint import Fingerprint, Sources, parse_sources, store_files
from artifactdb.keys.matching import Matcher
from artifactdb.keys.target import ArchSource, Target
from artifactdb.records import Description, Entry, Stats
from artifactdb.repository.local import LocalRepository, unstored_entry
from artifactdb.repository.lookup import Found
from artifactdb.repository.opening import open_local
from artifactdb.requests import Request, meta_json, name_in
from artifactdb.settings import Mode, Settings, configure_logging
from artifactdb.trouble import Policy, log
from artifactdb.turns import Turn

if TYPE_CHECKING:
    from artifactdb.repository.leases import Lease

P = ParamSpec("P")
R = TypeVar("R")

_MISSING: Any = object()


class Claim:
    """Either an artifact, or the turn to build it. `fill` stores a build, and returns what a hit would."""

    def __init__(self, value: Any, fill: Callable[[Any], Any]) -> None:
        self.hit = value is not _MISSING
        self.artifact = value if self.hit else None
        self.fill = fill


class Store:
    """A cache of compiled artifacts in one SQLite file, shared safely by threads and processes.

    `docs/api.md` describes the methods, and `docs/settings.md` the arguments and their variables.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        namespace: str = "default",
        sources: Sources | None = None,
        target: Target | str | None = None,
        max_size: int | str | None = None,
        mode: str | None = None,
        strict: bool | None = None,
        wait: float | str | None = None,
    ) -> None:
        if not isinstance(namespace, str) or not namespace or not namespace.isprintable():
            raise SettingError(f"namespace={namespace!r} cannot be used: expected printable text")
        configure_logging()
        settings = Settings.resolve(path, max_size, mode, strict, wait)
        target = target if isinstance(target, Target) else Target(target)
        listed = parse_sources(() if sources is None else sources)

        self.namespace = namespace
        self.mode = settings.mode
        self._settings = settings
        self._has_sources = sources is not None
        self._archs = ArchSource(target.arch)
        self._matcher = Matcher(target.cuda_version)
        self._policy = Policy(settings.strict)
        # Slot -> what this process has loaded or built, and the slots among them that are not on disk.
        self._memory: dict[str, Any] = {}
        self._unstored: set[str] = set()
        self._local: LocalRepository | None = None
        if self.mode is not Mode.OFF:
            create = self.mode in (Mode.NORMAL, Mode.COMPILE_ONLY)
            self._local = open_local(settings, self._policy.report, create=create)
            store_files.add(str(self._local.database.path))
            weakref.finalize(self, self._local.close)  # Also runs at exit.
        self._fingerprint = Fingerprint(listed)

    @property
    def path(self) -> Path | None:
        """The database file, or None in mode "off"."""
        return self._local.database.path if self._local else None

    @property
    def target(self) -> Target:
        """The target now. Unless an arch is named, that is the current GPU's."""
        return Target(self._archs.current(), self._matcher.cuda_version)

    def get(self, key: object, default: Any = None) -> Any:
        """The artifact stored under `key`: bytes, a callable or a module. Or else `default`."""
        request = self._request_for(key)
        value = self._fetch(request)
        if value is not _MISSING:
            return value
        if request.slot not in self._unstored:
            self._forget(request)  # Another process has deleted it.
        return self._memory.get(request.slot, default)

    def get_or_compile(self, key: object, compile_fn: Callable[[], Any]) -> Any:
        """The artifact under `key`. On a miss, one caller among all threads and processes builds it."""
        return self._obtain(self._request_for(key), compile_fn)

    @contextmanager
    def claim(self, key: object) -> Iterator[Claim]:
        """`get_or_compile` for a build that is not a function: unless the claim is a `hit`, build and `fill` it."""
        request = self._request_for(key)
        value = self._recall(request)
        with self._claim(request) if value is _MISSING else nullcontext(Claim(value, lambda _: value)) as claim:
            yield claim

    def put(self, key: object, artifact: object, meta: Mapping[str, Any] | None = None) -> Entry:
        """Store `artifact` in place of whatever `get(key)` would have returned. Raises if it cannot."""
        request = self._request_for(key)
        kind, meta_text = kinds.of(artifact), meta_json(meta)
        if self.mode is Mode.READ_ONLY:
            raise UnwritableError(f"{self.path} is opened in mode 'read-only', so nothing can be put in it.")
        build = self._prepare(request, kind, artifact)
        description = Description(request.name, request.key, meta_text, None, build.export_ms, build.load_ms)
        if self._local is None:
            self._remember(request, self._result(kind, artifact, build), stored=False)
            return unstored_entry(request.address, build.variant, build.package, description)
        self._forget(request)
        return self._publish(request, build, description, lease=None)

    def __contains__(self, key: object) -> bool:
        """Whether `key` is a hit. This verifies the entry, but neither loads it nor counts as a use."""
        request = self._request_for(key)
        with self._policy:
            if self._find(request):
                return True
        return request.slot in self._unstored

    def delete(self, key: object) -> bool:
        """Remove what `get(key)` would return, and say whether there was any. Other variants stay."""
        request = self._request_for(key)
        deleted = self._local is not None and self._local.delete(request.address, request.serves)
        deleted |= request.slot in self._unstored
        self._forget(request)
        return deleted

    def entries(self) -> list[Entry]:
        """This namespace's rows, oldest first, those for other GPUs and sources included."""
        return self._local.entries(self.namespace) if self._local else []

    def stats(self) -> Stats:
        return self._local.stats(self.namespace) if self._local else Stats(max_size=self._settings.max_size)

    @overload
    def cached(self, function: Callable[P, R], /) -> CachedFunction[P, R]: ...

    @overload
    def cached(
        self, *, sources: Sources = (), env: str | Iterable[str] = (), name: str | None = None
    ) -> Callable[[Callable[P, R]], CachedFunction[P, R]]: ...

    def cached(self, *function: Any, **options: Any) -> Any:
        """Decorate a function that compiles, so that each of its calls is built once. See `artifactdb.cached`."""
        return decorate(lambda: self, *function, **options)

    def close(self) -> None:
        """Write the hit counts and let go of the file. Loaded functions keep working; a later call reopens."""
        self._memory.clear()
        self._unstored.clear()
        if self._local:
            self._local.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({self.path and str(self.path)!r}, namespace={self.namespace!r}, mode='{self.mode}')"

    # The path of a look-up.

    def _request_for(self, key: object) -> Request:
        return self._request(canonical.encode(key), name_in(key), (), self._archs.current())

    def _request(self, key: str, name: str, fingerprints: Sequence[Fingerprint], arch: str | None) -> Request:
        return Request(self.namespace, key, name, (self._fingerprint, *fingerprints), arch, self._matcher)

    def _obtain(self, request: Request, compile_fn: Callable[[], Any]) -> Any:
        value = self._recall(request)
        if value is not _MISSING:
            return value
        with self._claim(request) as claim:
            return claim.artifact if claim.hit else claim.fill(compile_fn())

    @contextmanager
    def _claim(self, request: Request) -> Iterator[Claim]:
        """After a miss: wait until the artifact appears, or until it is this thread's turn to build it."""
        self._missed(request)
        lease = self._local.lease(request.slot, request.name) if self._local and self._local.is_writable else None
        with Turn((self.path or self, request.slot), request.label, lease, self._settings.wait, self._policy) as turn:
            while True:
                is_mine = turn.is_mine()
                # Look again in any case: the turn may be ours because the last builder has just published.
                value = self._recall(request)
                if is_mine or value is not _MISSING:
                    break
                turn.pause()
            yield Claim(value, partial(self._keep, request, turn, time.perf_counter()))

    def _missed(self, request: Request) -> None:
        log.info("miss: %s", request.label)
        if self.mode is Mode.FROZEN:
            if self._local and request.recipe:
                self._local.note_recipe(request.recipe())
            raise FrozenMissError(
                f"{request.label} is not in {self.path} for {request.arch or 'a machine with no GPU'}, and the "
                "store is frozen. Build it in the mode 'normal' or 'compile-only' first."
            )

    def _recall(self, request: Request) -> Any:
        value = self._memory.get(request.slot, _MISSING)
        return self._fetch(request) if value is _MISSING else value

    def _fetch(self, request: Request) -> Any:
        with self._policy:
            found = self._find(request)
            if found and self._local and (kind := kinds.named(found.variant.kind)):
                value = NOT_LOADED if self._skips_loading(kind) else kind.load(found.package)
                self._local.count_hit(found, request.address)
                self._remember(request, value, stored=True)
                if log.isEnabledFor(logging.DEBUG):
                    log.debug("hit: %s", request.label)
                return value
        return _MISSING

    def _find(self, request: Request) -> Found | None:
        if self._local is None:
            return None
        request.check_running()
        return self._local.find(request.address, request.serves)

    def _keep(self, request: Request, turn: Turn, started: float, value: Any) -> Any:
        """Publish what has just been built if that can be done, and remember it in any case."""
        compile_ms, stored = builds.milliseconds_since(started), False
        kind, build = kinds.find(value), None
        if kind and not kind.live:
            build = self._prepare(request, kind, value)  # There is nothing to fall back on, so errors go up.
        if turn.lease:
            with self._policy:
                build = build or self._prepare(request, kinds.of(value), value)
                timings = (compile_ms, build.export_ms, build.load_ms)
                self._publish(request, build, Description(request.name, request.key, "{}", *timings), turn.lease)
                stored = True
        if kind:
            value = self._result(kind, value, build)
        self._remember(request, value, stored)
        return value

    def _prepare(self, request: Request, kind: kinds.Kind, value: object) -> Build:
        return builds.prepare(kind, value, request.arch, self._archs, self._matcher.cuda_version)

    def _publish(self, request: Request, build: Build, description: Description, lease: "Lease | None") -> Entry:
        assert self._local is not None
        request.check_unchanged()
        recipe = request.recipe() if request.recipe else None
        entry = self._local.publish(
            request.address, build.variant, build.package, description, request.serves, lease=lease, recipe=recipe
        )
        if build.kind.needs_sources and not self._has_sources and request.recipe is None:
            self._policy.warn_once(
                "sources",
                "A compiled kernel was stored under an explicit key in a store with no sources=, so editing it will "
                "not rebuild it. Pass the kernel's files as sources=, or sources=() if the key covers the code.",
            )
        return entry

    def _result(self, kind: kinds.Kind, fresh: Any, build: Build | None) -> Any:
        """What a miss returns: where possible the very thing that a hit would, so the first run is like the rest."""
        if self._skips_loading(kind):
            return NOT_LOADED
        if build and build.loaded is not None:
            return build.loaded
        return kind.load(build.package) if build and not kind.live else fresh

    def _skips_loading(self, kind: kinds.Kind) -> bool:
        return self.mode is Mode.COMPILE_ONLY and kind.compiled

    def _remember(self, request: Request, value: Any, stored: bool) -> None:
        if not stored:
            self._memory[request.slot] = value
            self._unstored.add(request.slot)
        elif type(value) is bytes:  # They may be large, and are quick to read again.
            self._forget(request)
        else:
            self._memory[request.slot] = value
            self._unstored.discard(request.slot)

    def _forget(self, request: Request) -> None:
        self._unstored.discard(request.slot)
        self._memory.pop(request.slot, None)


_default_lock = ForkLock()
_default: list[Store] = []


def default_store() -> Store:
    """The store behind `artifactdb.cached`. It reads its settings from the environment at first use."""
    with _default_lock.lock:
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
