"""Holds the stores against the journal, once the workers have gone."""

from collections import Counter
from pathlib import Path

from artifactdb.repository import files, upkeep
from stress import journal, values
from stress.worker import EVICTING_LIMIT, open_stores


def audit(folder: Path) -> dict[str, list[str]]:
    """The faults of each sort."""
    sorts = ("wrong results", "lost puts", "duplicate compiles", "hangs", "errors", "damage", "overruns")
    faults: dict[str, list[str]] = {sort: [] for sort in sorts}
    if (size := files.total_size(folder / "evicting.db")) > EVICTING_LIMIT * 1.1 + 8 * 2**20:
        faults["overruns"].append(f"{size:,} bytes under a limit of {EVICTING_LIMIT:,}")
    keeping, evicting = open_stores(folder)
    builds = Counter[object]()
    for sort, *details in journal.read(folder):
        if sort in faults:
            faults[sort].append(details[0])
        elif sort in ("put", "built"):
            key, nonce = tuple(details[0]), details[1]
            builds[key] += 1
            if (value := keeping.get(key)) is None:
                faults["lost puts"].append(repr(key))
            elif values.nonce_of(key, value) != nonce and builds[key] == 1:
                faults["wrong results"].append(repr(key))
    faults["duplicate compiles"] = [repr(key) for key, count in builds.items() if count > 1]
    for store in (keeping, evicting):
        store.close()
        found = upkeep.verify(store.path, lambda done, total: None)  # This includes `integrity_check`.
        faults["damage"] += [*found.file, *found.damaged.values(), *map(str, folder.glob(f"{store.path.name}.damaged"))]
    return faults
