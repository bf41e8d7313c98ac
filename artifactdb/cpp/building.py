"""Find a plan's library in a store, or build it there.

Which headers a build reads is known only once a compiler has looked, and a hit may run none. So the entry under a
plan's key is either the library, or a list of headers. Their contents make a longer key, under which the same holds
again. No entry is ever rewritten, so a library stays for each state of the headers, and layers and remotes serve
lists as they serve libraries.
"""

from typing import Any

import artifactdb.keys.toolchains.cpp
import artifactdb.keys.toolchains.cpp_headers
import artifactdb.loaders.cpp  # noqa: F401 (a kind's modules are imported at first use, which would be the first hit)
from artifactdb.cpp import headers
from artifactdb.cpp.errors import BuildError
from artifactdb.cpp.plans import Plan
from artifactdb.default import default_store
from artifactdb.errors import SettingError
from artifactdb.forks import lazy_import
from artifactdb.loaders.cpp_headers import HeaderList
from artifactdb.settings import Mode
from artifactdb.store import Store

_ATTEMPTS = 3


class _Edited(Exception):
    """A file changed between the making of the key and the end of the build."""


def resolve(store: Store | None) -> Store:
    if store is not None and not isinstance(store, Store):
        raise SettingError(f"store= takes an artifactdb.Store, such as Store(path), not {store!r:.80}")
    return store or default_store()


def obtain(store: Store, plan: Plan) -> Any:
    """The plan's library as a `tvm_ffi.Module`."""
    if store.mode is not Mode.COMPILE_ONLY:
        lazy_import("tvm_ffi")  # Needed in any case, and then its version need not be read from its metadata.
    for _ in range(_ATTEMPTS):
        try:
            return _follow(store, plan, HeaderList())
        except _Edited:
            continue
    raise BuildError(
        f"The headers or linked files of {plan.name!r} changed during each of {_ATTEMPTS} builds, so none is stored. "
        "Finish writing them first."
    )


def _follow(store: Store, plan: Plan, known: HeaderList) -> Any:
    key = _key(plan, known)
    with store.claim(key) as claim:
        if not claim.hit:
            with lazy_import("artifactdb.cpp.compiling").Workshop(plan, store.target.arch) as workshop:
                needed = known | headers.listing(plan, workshop.headers_read())
                if needed == known:
                    # Loading runs the library's initialisers, which may need the GPU.
                    library = workshop.build(try_load=store.mode is not Mode.COMPILE_ONLY)
                    if _key(plan, known) != key:
                        raise _Edited
                    return claim.fill(library)
            module = _follow(store, plan, needed)
    if claim.hit:
        found = claim.artifact
        return _follow(store, plan, known | found) if isinstance(found, HeaderList) else found
    # The list comes last, so that a failed build stores nothing. By a claim of its own, or it would be
    # credited with the library's compile time.
    store.get_or_compile(key, lambda: needed)
    return module


def _key(plan: Plan, known: HeaderList) -> tuple[str, dict[str, object]]:
    return plan.name, plan.key() | headers.key_parts(plan, known)
