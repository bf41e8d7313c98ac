"""Which rows a listing, export or removal is about."""

import time
from collections.abc import Iterable

from artifactdb.keys.target import device_of, parse_arch
from artifactdb.records import ANY_ARCH, Selection, timestamp
from artifactdb.settings import parse_seconds, parsed

Names = str | Iterable[str] | None


def select(
    *,
    ids: Iterable[int] = (),
    namespace: Names = (),
    name: Names = (),
    kind: Names = (),
    arch: Names = (),
    used_within: object = None,
    unused_for: object = None,
    portable: bool = False,
) -> Selection:
    """Read filters as people give them. With `portable`, an arch also selects what runs on any GPU."""
    archs = [spelling for each in _listed(arch) for spelling in _spellings(each)]
    return Selection(
        ids=tuple(ids),
        namespaces=_listed(namespace),
        names=_listed(name),
        kinds=tuple(each.strip().lower() for each in _listed(kind)),
        archs=(*archs, ANY_ARCH) if archs and portable else tuple(archs),
        used_since=_ago("used_within", used_within),
        used_before=_ago("unused_for", unused_for),
    )


def _listed(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _spellings(archs: str) -> list[str]:
    found = []
    for arch in archs.split(","):
        device = ANY_ARCH if arch.strip().lower() == ANY_ARCH else str(device_of(parsed("arch", arch, parse_arch)))
        found += [device, f"{device}a", f"{device}f"] if device.startswith("sm_") else [device]
    return found


def _ago(name: str, age: object) -> str | None:
    return None if age is None else timestamp(max(time.time() - parsed(name, age, parse_seconds), 0))
